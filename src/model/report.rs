//! What a copy did. These serialise to the document that `--json` prints.

use std::fmt;
use std::ops::AddAssign;
use std::path::PathBuf;

use serde::Serialize;

use super::{Error, ErrorKind, IndexKind, Reject};

/// The outcome of a whole copy.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// `Completed` only if no table failed or was interrupted.
    pub status: Status,
    /// The time from start to end.
    pub seconds: f64,
    /// One entry for each table, in the order that they were named.
    pub tables: Vec<TableReport>,
}

impl Report {
    pub(crate) fn new(tables: Vec<TableReport>, seconds: f64) -> Report {
        let any = |status| tables.iter().any(|table| table.status == status).then_some(status);
        let status = any(Status::Interrupted).or(any(Status::Failed)).unwrap_or(Status::Completed);
        Report { status, seconds, tables }
    }

    /// Turns the first table's failure into an error, for callers that need every table.
    pub fn into_result(self) -> Result<Report, Error> {
        match self.tables.iter().find_map(|table| Some((table, table.error.clone()?))) {
            Some((table, error)) => Err(error.context(&table.source)),
            None => Ok(self),
        }
    }
}

/// How a table or a copy ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// A dry run found nothing in the table's way.
    #[default]
    Planned,
    /// The rows are published.
    Completed,
    /// See the error. The target's table is unchanged, unless the steps say that it was published.
    Failed,
    /// The copy was cancelled, with the same effect as a failure.
    Interrupted,
}

/// How a table was loaded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Every row was replaced.
    #[default]
    Full,
    /// Rows were merged by key.
    Incremental,
    /// Only new rows were inserted.
    Append,
}

/// How a table was read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReadPath {
    /// The server sends the rows, in the binary form of COPY.
    #[default]
    Copy,
    /// Heap pages, with COPY for those that can't be decoded.
    Pages,
}

/// The outcome for one table.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct TableReport {
    /// The table's name in the source.
    pub source: String,
    /// Its name in the target.
    pub target: String,
    /// How it ended.
    pub status: Status,
    /// How it was loaded.
    pub mode: Mode,
    /// How it was read.
    pub read_path: ReadPath,
    /// Rows that the source delivered.
    pub rows_read: u64,
    /// Rows that the target took.
    pub rows_written: u64,
    /// Rows kept from an earlier attempt, and so neither read nor written again.
    pub rows_resumed: u64,
    /// Rows that the table gained. In a full load, all of them.
    pub rows_inserted: u64,
    /// Rows that a merge replaced.
    pub rows_updated: u64,
    /// Rows that a merge removed. A full load counts none.
    pub rows_deleted: u64,
    /// Rows that the target refused, and that were set aside.
    pub rows_rejected: u64,
    /// The file that holds those rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reject_file: Option<PathBuf>,
    #[serde(skip)]
    pub(crate) rejects: Vec<Reject>,
    /// What page read did.
    #[serde(flatten)]
    pub pages: PageCounts,
    /// The time from describing the table to its last step.
    pub seconds: f64,
    /// The steps that finished, in order.
    pub steps: Vec<StepReport>,
    /// The rate that the readers together reach while they are not waiting for writers.
    pub read_rows_per_s: u64,
    /// The rate that the writers together reach while they are not waiting for readers.
    pub write_rows_per_s: u64,
    /// One entry for each reader.
    pub readers: Vec<ThreadReport>,
    /// One entry for each writer.
    pub writers: Vec<ThreadReport>,
    /// The time to fetch and decode a batch.
    pub read_batch_ms: Latency,
    /// The time to write a batch. A chunk's last batch includes its commit.
    pub write_batch_ms: Latency,
    /// The slower side, and what to change.
    pub bottleneck: Option<String>,
    /// Each decision, with why it was taken.
    pub reasons: Vec<String>,
    /// In a dry run, the statements that a real one would send.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sql: Vec<String>,
    /// Why the table failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

/// A part of a table's load.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Step {
    /// Reading the rows into staging.
    Load,
    /// Building the unique indexes, and those that later tasks need.
    EtlIndexes,
    /// Building the indexes that only reports need.
    QueryIndexes,
    /// Gathering the target's statistics.
    Analyze,
    /// Making the rows visible.
    Publish,
    /// Running the programs that take a table's files further.
    Loader,
}

impl Step {
    /// The indexes that it builds, if any.
    pub(crate) fn index_kind(self) -> Option<IndexKind> {
        match self {
            Step::EtlIndexes => Some(IndexKind::Etl),
            Step::QueryIndexes => Some(IndexKind::Query),
            _ => None,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Step::Load => "load",
            Step::EtlIndexes => "unique and ETL indexes",
            Step::QueryIndexes => "query indexes",
            Step::Analyze => "analyze",
            Step::Publish => "publish",
            Step::Loader => "loader",
        })
    }
}

/// A step that finished.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct StepReport {
    /// Which.
    pub step: Step,
    /// The time that it took.
    pub seconds: f64,
}

impl TableReport {
    /// Whether this step finished.
    pub fn has_done(&self, step: Step) -> bool {
        self.steps.iter().any(|done| done.step == step)
    }

    pub(crate) fn fail(&mut self, error: Error) {
        self.status = if error.kind() == ErrorKind::Interrupted { Status::Interrupted } else { Status::Failed };
        self.error = Some(error);
    }
}

/// The pages of a table that page read was chosen for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct PageCounts {
    /// Pages that decant decoded itself.
    #[serde(rename = "pages_decoded")]
    pub decoded: u64,
    /// Pages that were left to COPY.
    #[serde(rename = "pages_by_copy")]
    pub by_copy: u64,
}

impl AddAssign for PageCounts {
    fn add_assign(&mut self, other: Self) {
        self.decoded += other.decoded;
        self.by_copy += other.by_copy;
    }
}

/// How one reader or writer spent its time.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct ThreadReport {
    /// The rows that it handled.
    pub rows: u64,
    /// The batches that it handled.
    pub batches: u64,
    /// The time from its start to its end.
    pub run_seconds: f64,
    /// The time that it waited for the other side.
    pub idle_seconds: f64,
    /// The share of its run time that it was not idle.
    pub busy_percent: f64,
}

/// Percentiles of a time, in milliseconds.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// The median.
    pub p50: f64,
    /// The 95th percentile.
    pub p95: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The longest.
    pub max: f64,
}
