use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{ChunkStream, Comparison, Digests};
use crate::model::{Column, KeyId, KeyRanges, Receipt, Result, Selection, TargetName};

/// A reporting store.
pub trait Target: Sync {
    type Load<'a>: Load
    where
        Self: 'a;

    fn profile(&self) -> TargetProfile;

    /// Two names with the same identity mean the same table.
    fn identity(&self, table: &TargetName) -> String;

    /// What stands under this name now.
    fn inspect(&self, table: &TargetName) -> Result<Inspection>;

    /// Says what loading would do, and writes nothing. Refuses whatever can be known to fail.
    fn plan(&self, spec: &LoadSpec) -> Result<LoadPlan>;

    /// Takes the table for this loader, and refuses if another has it.
    ///
    /// Chunks that were staged for the same `spec.resume_as` are kept, and any others are dropped.
    fn open(&self, spec: &LoadSpec) -> Result<Self::Load<'_>>;

    /// Makes the rows and marks of all these loads visible in one step. After an error, every table is as it was.
    ///
    /// A merge that changes neither a row nor the mark writes nothing.
    fn publish(&self, loads: &[(&Self::Load<'_>, &Commit)]) -> Result<Vec<Applied>>;

    /// The inner `Err` names a difference that leaves no rows to compare, such as a missing column.
    fn digests(&self, table: &TargetName, comparison: &Comparison) -> Result<Result<impl Digests, String>>;
}

pub trait ChunkSink: Sync {
    /// Pulls a whole chunk from `stream`, and keeps its rows and its receipt together.
    ///
    /// Writers call this at once, each with its own chunk. After an error, the next `open` finds both or neither.
    fn write_chunk(&self, stream: &ChunkStream) -> Result<()>;
}

/// Staged rows that readers of the target can't see yet. Dropping it leaves them for a later [`Target::open`].
pub trait Load: ChunkSink + Send {
    /// The receipts of the chunks that are staged.
    fn receipts(&self) -> Result<Vec<Receipt>>;

    /// Whether an earlier attempt began this load.
    fn is_resumed(&self) -> bool;

    /// Removes these chunks' rows and receipts. It is repeatable.
    fn drop_chunks(&self, ids: &[u32]) -> Result<()>;

    /// Removes everything that is staged.
    fn discard(self) -> Result<()>;

    /// A place for the source's keys, which lasts as long as the load.
    fn collect_keys(&mut self) -> Result<&impl ChunkSink>;

    /// Describes a key that is repeated or has a NULL, among the collected keys or else the staged rows.
    fn find_bad_key(&self) -> Result<Option<String>>;

    /// Up to `most` of the collected keys that neither the table nor staging has.
    fn missing_keys(&self, most: usize) -> Result<Vec<KeyId>>;

    /// The rows that the table would have after the merge, if none were removed.
    fn rows_after_merge(&self) -> Result<u64>;

    /// Those rows counted by `column >> shift`.
    fn count_ranges(&self, column: &str, shift: u32) -> Result<HashMap<i64, u64>>;
}

/// What the engine's decisions need to know about a target.
#[derive(Debug, Clone, Copy)]
pub struct TargetProfile {
    /// Chunks load best when they hold a multiple of this many rows.
    pub row_group: u64,
    /// Whether staged chunks outlive the process.
    pub durable: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Inspection {
    pub existing: Option<Existing>,
    /// The columns of a load that was begun and not published.
    pub staged_columns: Option<Vec<Column>>,
}

#[derive(Debug, Clone)]
pub struct Existing {
    pub rows: u64,
    /// `None` if decant didn't load this table.
    pub loaded: Option<Loaded>,
}

/// What the target recorded when decant last published a table.
#[derive(Debug, Clone)]
pub struct Loaded {
    pub origin: String,
    pub fingerprint: String,
    pub rows: u64,
    pub columns: Vec<Column>,
    pub mark: Mark,
}

/// How a table was last loaded, and from which point in time. Targets store it as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// The source's own mark, if changes can be found from here on.
    pub source: Option<String>,
    /// The key that the table's rows are known to be unique by, or none.
    pub key: Vec<String>,
    /// The table may hold rows that the source no longer has.
    pub keeps_rows: bool,
    /// It may hold old versions of rows too.
    pub appended: bool,
    /// It has columns that the source no longer does.
    pub has_old_columns: bool,
    pub selection: Selection,
}

#[derive(Debug, Clone)]
pub struct LoadSpec {
    pub target: TargetName,
    pub origin: String,
    pub fingerprint: String,
    pub columns: Vec<Column>,
    /// Empty if there is none.
    pub key: Vec<String>,
    /// The watermark, if there is one among the columns.
    pub watermark: Option<String>,
    pub method: Method,
    /// Whether values that someone else put in the table may be lost.
    pub may_discard: bool,
    /// Identifies what is being staged, if that is worth keeping for a later attempt. `Replace` always has one.
    pub resume_as: Option<String>,
    /// An estimate, or 0 if there is none.
    pub row_bytes: u64,
}

/// What publishing does with the staged rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Method {
    /// They become the table.
    Replace,
    /// Missing keys are inserted and existing ones updated. With `skip_equal`, many are expected to be as they were.
    Upsert { skip_equal: bool },
    /// Missing keys are inserted.
    InsertMissing,
    /// With no key: they are inserted, less those that the table has among its rows with such stamps.
    InsertUnseen,
    /// All are inserted.
    InsertAll,
}

/// What is settled only once the rows are staged.
#[derive(Debug, Clone)]
pub struct Commit {
    pub mark: Mark,
    /// Done before the staged rows go in.
    pub removal: Removal,
    /// Publishing fails unless the table then has this many rows.
    pub expected_rows: Option<u64>,
    /// Rows of the table that decant didn't load. They are left out of its record.
    pub foreign_rows: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Removal {
    Nothing,
    /// The rows whose keys were not collected, among all or within some ranges.
    Uncollected(Option<KeyRanges>),
    /// The rows with these keys. In a table with no key, the whole row is its key.
    WithIds(Vec<KeyId>),
}

/// What a merge did. `Replace` counts only inserts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Applied {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

#[derive(Debug, Default)]
pub struct LoadPlan {
    pub reasons: Vec<String>,
    pub sql: Vec<String>,
}
