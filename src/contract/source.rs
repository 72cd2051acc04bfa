use arrow_array::RecordBatch;

use crate::model::{
    Cancel, Chunk, Column, CopyOptions, Extent, PageCounts, ReadPath, Receipt, Result, Segment, TableName,
};

/// A database at one point in time.
pub trait Source: Sync {
    type Table<'a>: SourceTable
    where
        Self: 'a;

    /// Describes a table and gets ready to read it.
    ///
    /// `previous` holds the columns of the last load, whose measured types may only widen.
    fn open(
        &self,
        table: &TableName,
        options: &CopyOptions,
        previous: &[Column],
        measure: Measure,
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

/// One table at the source's point in time. Any number of readers call it at once.
pub trait SourceTable: Sync {
    fn description(&self) -> &Description;

    /// The statement that reads `extent`, for a dry run.
    fn statement(&self, extent: &Extent) -> String;

    /// Hands every row of `extent` to `sink`. After an error, some may have been handed over.
    fn read(&self, extent: &Extent, limits: BatchLimits, cancel: &Cancel, sink: BatchSink<'_>) -> Result<ReadSummary>;

    /// The proof for the receipt of a chunk that has just been read.
    fn prove(&self, chunk: &Chunk, read: &ReadSummary, cancel: &Cancel) -> Result<Option<String>>;

    /// Whether reading the receipt's chunk now would give exactly the rows that it gave then.
    fn is_unchanged(&self, receipt: &Receipt) -> Result<bool>;

    /// Called after the last read and before publishing. Fails if what was read can't be trusted after all.
    fn confirm(&self) -> Result<()>;
}

pub type BatchSink<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

#[derive(Debug, Clone)]
pub struct Description {
    /// Tells this table from every other, in any database.
    pub origin: String,
    /// Changes whenever the same stored rows could come out differently.
    pub fingerprint: String,
    pub columns: Vec<Column>,
    pub segments: Vec<Segment>,
    pub read_path: ReadPath,
    /// The most reads that can run at once, and why, if there is a limit.
    pub reader_limit: Option<(usize, String)>,
    pub reasons: Vec<String>,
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
