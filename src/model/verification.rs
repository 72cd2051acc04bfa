//! What `decant verify` found. These serialise to the document that `--json` prints.

use serde::Serialize;

use super::{Error, ErrorKind};

/// The outcome of comparing some tables.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// The worst of the tables' verdicts.
    pub status: Verdict,
    /// The time from start to end.
    pub seconds: f64,
    /// One entry for each table, in the order that they were named.
    pub tables: Vec<TableVerification>,
}

impl Verification {
    pub(crate) fn new(tables: Vec<TableVerification>, seconds: f64) -> Verification {
        Verification { status: tables.iter().map(|table| table.status).max().unwrap_or_default(), seconds, tables }
    }
}

/// How a comparison ended, from best to worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// Every value is the same.
    #[default]
    Equal,
    /// There were differences, and a second comparison after the repair found none.
    Repaired,
    /// There are differences.
    Different,
    /// The comparison could not be made. See the error.
    Failed,
    /// It was cancelled.
    Interrupted,
}

/// The outcome for one table. After a repair, the counts and differences are those found before it.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct TableVerification {
    /// The table's name in the source.
    pub source: String,
    /// Its name in the target.
    pub target: String,
    /// How the comparison ended.
    pub status: Verdict,
    /// The rows in the source.
    pub source_rows: u64,
    /// The rows in the target.
    pub target_rows: u64,
    /// Rows that only the source has.
    pub rows_missing: u64,
    /// Rows that only the target has.
    pub rows_extra: u64,
    /// Rows whose key is on both sides, with other values.
    pub rows_changed: u64,
    /// Rows that a repair read from the source.
    pub rows_written: u64,
    /// Up to a hundred of the differences.
    pub differences: Vec<Difference>,
    /// The time that it took.
    pub seconds: f64,
    /// What was compared, and any difference that is not one of rows.
    pub reasons: Vec<String>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

impl TableVerification {
    pub(crate) fn fail(&mut self, error: Error) {
        self.status = if error.kind() == ErrorKind::Interrupted { Verdict::Interrupted } else { Verdict::Failed };
        self.error = Some(error);
    }
}

/// One key that differs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// How it differs.
    pub kind: DifferenceKind,
    /// The key, as in `id=7`. For a table with no key, the start of the row.
    pub key: String,
    /// For a changed row, the columns whose values differ.
    pub columns: Vec<String>,
}

/// How a key differs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DifferenceKind {
    /// The target lacks the row.
    Missing,
    /// The target has a row too many.
    Extra,
    /// Some values differ.
    Changed,
}
