-- decant's records in a PostgreSQL target. docs/architecture.md describes them. "target" is a table's quoted name.
CREATE TABLE _decant.format (version integer PRIMARY KEY);
CREATE TABLE _decant.tables (
    target text PRIMARY KEY, relation regclass, origin text, fingerprint text, row_count bigint, columns text, mark text,
    definition text, attempt text, loaded_at timestamptz);
CREATE TABLE _decant.loads (
    target text PRIMARY KEY, attempt text, staging text[], resume_as text, columns text, file oid, started_at timestamptz);
CREATE TABLE _decant.receipts (target text, chunk bigint, xid bigint, receipt text, PRIMARY KEY (target, chunk));
CREATE TABLE _decant.saved (target text PRIMARY KEY, definitions text);
CREATE TABLE _decant.notes (key text PRIMARY KEY, value text);
