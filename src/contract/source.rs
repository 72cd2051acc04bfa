use std::collections::HashMap;

use arrow_array::RecordBatch;

use super::{Comparison, Digests};
use crate::model::{
    Cancel, Chunk, Column, CopyOptions, Extent, Index, Key, KeyId, KeyRanges, PageCounts, ReadPath, Receipt, Result,
    Segment, TableName,
};

/// A database at one point in time.
pub trait Source: Sync {
    type Table<'a>: SourceTable
    where
        Self: 'a;

    /// Tells this table from every other, in any database.
    fn origin(&self, table: &TableName) -> String;

    /// Where the table is, in the words of [`Inspection::locations`](super::Inspection::locations).
    fn location(&self, table: &TableName) -> String;

    /// The bytes that a table takes, unless only reading it can tell.
    fn size(&self, table: &TableName) -> Option<u64>;

    /// Describes a table. Its own queries may use up to `readers` connections.
    ///
    /// `previous` holds the columns of the last load, whose measured types may only widen.
    fn open(
        &self,
        table: &TableName,
        options: &CopyOptions,
        previous: &[Column],
        measure: Measure,
        readers: usize,
    ) -> Result<Self::Table<'_>>;

    /// Fails with `SnapshotLost` if this point in time can no longer be read.
    fn check_snapshot(&self) -> Result<()>;
}

/// How far to look at the values of a column whose type the catalog leaves open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    /// Look at a few. A value that doesn't fit makes its read fail with `Outgrown`, so if all reads succeed, the
    /// type is the one that `Everything` would give.
    Sample,
    Everything,
}

/// One table at the source's point in time.
///
/// A *mark* is the source's own record of a point in time. A target stores it with the rows, and hands it back.
pub trait SourceTable: Sync {
    type Scan: Scan;

    fn description(&self) -> &Description;

    fn scan(&self, subset: Subset) -> Result<Self::Scan>;

    /// The mark for a target that has taken every row.
    fn mark(&self) -> Result<Option<String>>;

    /// Finds the rows that may have changed since `mark`. The inner `Err` says why that can't be done, or why it was
    /// given up on finding more than `worthwhile_share` of the rows changed. Rows with the keys `also` count as changed.
    fn changes(
        &self,
        mark: &str,
        also: &[KeyId],
        worthwhile_share: Option<f64>,
    ) -> Result<Result<Changes<Self::Scan>, String>>;

    /// Counts the rows in some thousands of ranges of the key's `ranged_by` column.
    fn count_ranges(&self, column: &str) -> Result<RangeCounts>;

    fn digests(&self, comparison: &Comparison) -> impl Digests;

    /// Called after the last read and before publishing. Fails if what was read can't be trusted after all.
    fn confirm(&self) -> Result<()>;
}

#[derive(Debug, Clone, Copy)]
pub enum Subset<'a> {
    All,
    /// Only the key's columns, of all rows or of those in some ranges.
    Keys(Option<&'a KeyRanges>),
    /// The rows with these keys. In a table with no key, the whole row is its key.
    WithIds(&'a [KeyId]),
    /// The rows that meet a user's condition, and those with these keys.
    Where(&'a str, &'a [KeyId]),
}

pub struct Changes<S> {
    pub scan: S,
    /// `Some` if the whole table was looked at, so that no write can have been missed.
    pub survey: Option<Survey>,
    /// The mark for a target that has merged these rows. It is the old one where there is nothing new to record.
    pub mark: String,
    pub reason: String,
}

#[derive(Debug, Clone)]
pub struct Survey {
    pub rows: u64,
    /// How many of them may have changed.
    pub written: u64,
    /// Counted on the same pass, where the source suspected deletes.
    pub ranges: Option<RangeCounts>,
}

/// The number of rows for each value of `column >> shift`.
#[derive(Debug, Clone)]
pub struct RangeCounts {
    pub column: String,
    pub shift: u32,
    pub rows: HashMap<i64, u64>,
}

/// Some rows and columns of a table. Any number of readers call it at once.
pub trait Scan: Sync {
    fn plan(&self) -> &ScanPlan;

    /// The statement that reads `extent`, for a dry run.
    fn statement(&self, extent: &Extent) -> String;

    /// Hands every row of `extent` to `sink`. After an error, some may have been handed over.
    fn read(&self, extent: &Extent, limits: BatchLimits, cancel: &Cancel, sink: BatchSink<'_>) -> Result<ReadSummary>;

    /// The proof for the receipt of a chunk that has just been read.
    fn prove(&self, chunk: &Chunk, read: &ReadSummary) -> Result<Option<String>>;

    /// Whether reading the receipt's chunk now would give exactly the rows that it gave then.
    fn is_unchanged(&self, receipt: &Receipt) -> Result<bool>;
}

pub type BatchSink<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

#[derive(Debug, Clone, Default)]
pub struct Description {
    /// Changes whenever the same stored rows could come out differently.
    pub fingerprint: String,
    pub columns: Vec<Column>,
    pub key: Option<Key>,
    /// The primary key, if it holds for the rows and columns that are copied.
    pub primary_key: Vec<String>,
    /// The other indexes on those columns, if the options ask for them.
    pub indexes: Vec<Index>,
    /// The watermark column, if one was named.
    pub watermark: Option<String>,
    /// Whether a row can enter or leave the table's selection only by being written.
    pub steady: bool,
    /// Whether that holds of the filter and row security, whatever a view does.
    pub steady_filter: bool,
    /// An estimate, where there is one.
    pub rows: Option<u64>,
    pub reasons: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct ScanPlan {
    /// Tells scans of one table apart that select different rows.
    pub selection: String,
    pub segments: Vec<Segment>,
    pub read_path: ReadPath,
    /// The most reads that can run at once, and why, if there is a limit.
    pub reader_limit: Option<(usize, String)>,
    pub reason: String,
}

/// A batch ends at whichever limit it reaches first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchLimits {
    pub rows: usize,
    pub bytes: usize,
}

/// What reads found, beside their rows. The summaries of a chunk's reads add up in any order.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReadSummary {
    pub pages: PageCounts,
    /// Identifies the set of rows that were read, where the source needs that for its proof.
    pub checksum: u64,
}

impl std::ops::AddAssign for ReadSummary {
    fn add_assign(&mut self, other: Self) {
        self.pages += other.pages;
        self.checksum ^= other.checksum;
    }
}
