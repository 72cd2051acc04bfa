-- The history of runs, format 1. docs/architecture.md describes it. "report" is the JSON that `decant run --json` prints.
CREATE TABLE runs (
    process_id INTEGER PRIMARY KEY, plan TEXT NOT NULL, status TEXT NOT NULL, started_at INTEGER NOT NULL,
    stop_asked INTEGER NOT NULL DEFAULT 0, report TEXT NOT NULL);
CREATE INDEX runs_of_plan ON runs (plan, process_id);
CREATE TABLE tasks (
    process_id INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, position INTEGER NOT NULL, name TEXT NOT NULL,
    status TEXT NOT NULL, report TEXT NOT NULL, PRIMARY KEY (process_id, position));
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = 1;
