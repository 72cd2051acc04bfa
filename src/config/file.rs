//! What `decant.toml` can hold. The comments here are the descriptions in its JSON Schema.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::parameters::LoadType;
use super::server::ServerSettings;
use super::settings::CopySettings;
use crate::policy::Rule;

/// A decant project.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(title = "decant.toml")]
pub struct File {
    /// The names of the phases, in order.
    pub phases: Vec<String>,
    /// The databases. `source` and `target` are the tasks' defaults.
    pub connections: BTreeMap<String, Connection>,
    /// Limits for a run, and the defaults of every copy task.
    pub executor: Executor,
    /// The settings of `decant serve`.
    pub server: ServerSettings,
    /// Values for `@DAC_NAME`.
    pub parameters: Parameters,
    /// Rules about how many rows changed.
    pub heuristics: BTreeMap<String, Rule>,
    /// SQL that tasks run around their work, or in place of parts of it.
    pub actions: BTreeMap<String, Action>,
    /// The work.
    pub tasks: BTreeMap<String, Task>,
    /// Tasks that run in turn, publish together, or are skipped together.
    pub groups: BTreeMap<String, Group>,
    /// Named sets of tasks.
    pub subject_areas: BTreeMap<String, SubjectArea>,
    /// What `decant run` runs.
    pub plans: BTreeMap<String, Plan>,
    /// Foreign keys that the source's catalog lacks.
    pub foreign_keys: Vec<DeclaredKey>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-shorthand" = "url"))]
pub struct Connection {
    /// A connection string or a DuckDB file. `${NAME}` stands for a variable, and `${file:PATH}` for a file's text.
    pub url: String,
    /// The most connections that a run opens to it.
    #[schemars(range(min = 1))]
    pub max_connections: Option<usize>,
    /// Index builds at once, for all its tables.
    #[schemars(range(min = 1))]
    pub index_jobs: Option<usize>,
    /// The indexes' tablespace, as NAME, or as TYPE=NAME for the tasks with that `table_type`.
    pub index_tablespace: Vec<String>,
}

/// Leaves out the URL, which may hold a password.
impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Executor {
    /// The most reader, writer and statement threads, in all jobs together.
    #[schemars(range(min = 1))]
    pub workers: Option<usize>,
    /// Runs and their logs are kept for this many days. The default is 90.
    pub history_days: Option<u32>,
    /// And at most this many of each plan. The default is 1,000.
    #[schemars(range(min = 1))]
    pub history_runs: Option<u32>,
    #[serde(flatten)]
    pub copy: CopySettings,
}

pub type Parameters = BTreeMap<String, Parameter>;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-shorthand" = "value"))]
pub struct Parameter {
    #[serde(flatten)]
    pub both: Definition,
    /// Its definition in full loads.
    pub full: Option<Definition>,
    /// Its definition in incremental loads.
    pub incremental: Option<Definition>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-shorthand" = "value"))]
pub struct Definition {
    /// Text, which may use other parameters and run-time variables.
    pub value: Option<String>,
    /// One text for each instance of a loop.
    pub values: Vec<String>,
    /// A query that gives one value.
    pub sql: Option<String>,
    /// The connection for that query. The default is `target`.
    pub on: Option<String>,
    /// Reads the value as a timestamp and writes it like this, as in `%Y%m%d` or `yyyyMMdd`.
    pub format: Option<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-shorthand" = "blocks"))]
pub struct Action {
    /// They run in order.
    pub blocks: Vec<SqlBlock>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-shorthand" = "sql"))]
pub struct SqlBlock {
    /// It may use parameters, and functions such as getTableName().
    pub sql: String,
    /// How often to try again after it fails.
    #[schemars(range(max = 100))]
    pub retries: u32,
    /// Whether the action goes on after that.
    pub continue_on_fail: bool,
    /// The kinds of database that it is valid for. None means all.
    pub databases: Vec<DatabaseKind>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DatabaseKind {
    Postgresql,
    Duckdb,
    Clickhouse,
    #[serde(skip)]
    Files,
}

impl DatabaseKind {
    /// By a connection's string. Whatever is no other kind's is taken for PostgreSQL's.
    pub fn of(text: &str) -> DatabaseKind {
        match text.trim_start().split(':').next() {
            Some("clickhouse" | "clickhouses") => DatabaseKind::Clickhouse,
            Some("files") => DatabaseKind::Files,
            Some("duckdb") => DatabaseKind::Duckdb,
            _ if text.to_lowercase().ends_with(".duckdb") && !text.contains("://") => DatabaseKind::Duckdb,
            _ => DatabaseKind::Postgresql,
        }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct ActionUse {
    /// The action's name.
    pub action: String,
    /// When it runs, or what it runs in place of.
    pub when: When,
    /// The index, for `drop_index` and `create_index`.
    pub index: Option<String>,
    /// The one type of load that it is for.
    pub load: Option<LoadType>,
    /// The connection to run on, if not the task's target.
    pub on: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum When {
    Before,
    Success,
    Failure,
    Restart,
    Truncate,
    Analyze,
    DropIndex,
    CreateIndex,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-shorthand" = "sql"))]
pub struct Command {
    /// Statements to run.
    pub sql: Option<String>,
    /// A file of them.
    pub sql_file: Option<PathBuf>,
    /// A procedure to call, as in `refresh_totals(2020)`.
    pub call: Option<String>,
    /// A program and its arguments. No shell reads them.
    pub program: Vec<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Task {
    /// The tables to copy: names, globs or FROM=TO. Each table becomes a task.
    pub copy: Vec<String>,
    /// The connection to copy from. The default is `source`.
    pub source: Option<String>,
    /// The connection to copy to. The default is `target`.
    pub target: Option<String>,
    #[serde(flatten)]
    pub command: Command,
    /// The command for the first load, and for the one after a reset.
    pub full: Option<Command>,
    /// The command for later loads.
    pub incremental: Option<Command>,
    /// The connection that a command runs on. The default is `target`.
    pub on: Option<String>,
    /// The tables that it reads, each as TABLE or CONNECTION:TABLE.
    pub reads: Vec<String>,
    /// The tables that it writes.
    pub writes: Vec<String>,
    /// More tasks or groups to wait for.
    pub after: Vec<String>,
    /// A number, or one of `phases`. Lower goes first.
    pub phase: Option<String>,
    /// Lower goes first within a phase.
    pub priority: Option<i64>,
    /// False leaves it out of every plan.
    pub active: Option<bool>,
    /// The rules that apply to its incremental loads.
    pub heuristics: Heuristics,
    /// An incremental load analyzes its table only if this many days have passed.
    pub analyze_frequency: Option<u32>,
    /// They override the global ones.
    pub parameters: Parameters,
    /// The actions that it uses.
    pub actions: Vec<ActionUse>,
    /// Runs it several times.
    #[serde(rename = "loop")]
    pub repeat: Option<Loop>,
    #[serde(flatten)]
    pub settings: CopySettings,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-shorthand" = "task"))]
pub struct Heuristics {
    /// Whether it runs.
    pub task: Option<String>,
    /// Whether indexes are dropped and rebuilt.
    pub index: Option<String>,
    /// Whether the table is analyzed.
    pub analyze: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(extend("x-shorthand" = "count"))]
pub struct Loop {
    /// A number, or a parameter that gives one.
    pub count: String,
    /// Whether instances run side by side.
    #[serde(default)]
    pub parallel: bool,
    /// Whether a restart repeats every instance.
    #[serde(default)]
    pub restart_all: bool,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-shorthand" = "tasks"))]
pub struct Group {
    /// Its members.
    pub tasks: Vec<String>,
    /// False runs them one after another, in that order.
    pub parallel: Option<bool>,
    /// Publishes their tables in one step. They must all be copies between the same two databases.
    pub together: bool,
    /// If the task heuristic of any of these falls short, no member runs.
    pub drivers: Vec<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-shorthand" = "tasks"))]
pub struct SubjectArea {
    /// Tasks and groups.
    pub tasks: Vec<String>,
    /// Fact tables in the source. They bring the tasks for all that their foreign keys lead to.
    pub fact: Vec<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Plan {
    /// Tasks and groups. With none and no subject areas, it has every task.
    pub tasks: Vec<String>,
    /// The subject areas that it runs.
    pub subject_areas: Vec<String>,
    /// They override those of the tasks.
    pub parameters: Parameters,
    /// For `decant serve`: the time between runs, as in `15m`.
    pub every: Option<String>,
    /// Or when to run, as in `0 2 * * *`.
    pub cron: Option<String>,
    /// The time zone of `cron`, as in `Europe/Paris`. The default is UTC.
    pub time_zone: Option<String>,
    /// The server reports it as stale if no run has completed for this long, as in `2h`.
    pub stale_after: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct DeclaredKey {
    /// The table in the source that has the columns.
    pub table: String,
    /// Its columns.
    #[serde(default)]
    pub columns: Vec<String>,
    /// The table that they point at.
    pub references: String,
}

impl Command {
    /// How many of its four forms are given.
    pub fn forms(&self) -> usize {
        [self.sql.is_some(), self.sql_file.is_some(), self.call.is_some(), !self.program.is_empty()]
            .into_iter()
            .filter(|given| *given)
            .count()
    }
}

impl Task {
    pub fn is_copy(&self) -> bool {
        !self.copy.is_empty()
    }

    pub fn source(&self) -> &str {
        self.source.as_deref().unwrap_or("source")
    }

    /// The connection that it writes to.
    pub fn target(&self) -> &str {
        self.target.as_deref().or(self.on.as_deref()).unwrap_or("target")
    }

    pub fn command(&self, load: LoadType) -> &Command {
        if load == LoadType::Full { &self.full } else { &self.incremental }.as_ref().unwrap_or(&self.command)
    }

    pub fn rules(&self) -> impl Iterator<Item = &String> {
        [&self.heuristics.task, &self.heuristics.index, &self.heuristics.analyze].into_iter().flatten()
    }
}
