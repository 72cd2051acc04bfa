use super::ChunkStream;
use crate::model::{Column, Receipt, Result, TargetName};

/// A reporting store.
pub trait Target: Sync {
    type Load<'a>: Load
    where
        Self: 'a;

    fn profile(&self) -> TargetProfile;

    /// Two names with the same identity mean the same table.
    fn identity(&self, table: &TargetName) -> String;

    /// What stands under this name now.
    fn inspect(&self, table: &TargetName) -> Result<Option<Existing>>;

    /// Says what loading would do, and writes nothing. Refuses whatever can be known to fail.
    fn plan(&self, spec: &LoadSpec) -> Result<LoadPlan>;

    /// Takes the table for this loader, and refuses if another has it.
    ///
    /// Staged chunks with the same fingerprint are kept, and any others are dropped.
    fn open(&self, spec: &LoadSpec) -> Result<Self::Load<'_>>;

    /// Makes the staged rows of all these loads visible in one step. After an error, every table is as it was.
    fn publish(&self, loads: &[&Self::Load<'_>]) -> Result<()>;
}

/// Staged rows that readers of the target can't see yet. Dropping it leaves them for a later [`Target::open`].
pub trait Load: Sync {
    /// The receipts of the chunks that are staged.
    fn receipts(&self) -> Result<Vec<Receipt>>;

    /// Pulls a whole chunk from `stream`, and makes its rows and its receipt durable together.
    ///
    /// Writers call this at once, each with its own chunk. After an error, both are staged or neither.
    fn write_chunk(&self, stream: &ChunkStream) -> Result<()>;

    /// Removes these chunks' rows and receipts. It is repeatable.
    fn drop_chunks(&self, ids: &[u32]) -> Result<()>;

    /// Removes everything that is staged.
    fn discard(self) -> Result<()>;
}

/// What the engine's decisions need to know about a target.
#[derive(Debug, Clone, Copy)]
pub struct TargetProfile {
    /// Chunks load best when they hold a multiple of this many rows.
    pub row_group: u64,
    /// Whether staged chunks outlive the process.
    pub durable: bool,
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
    pub rows: u64,
    pub columns: Vec<Column>,
}

#[derive(Debug, Clone)]
pub struct LoadSpec {
    pub target: TargetName,
    pub origin: String,
    pub fingerprint: String,
    pub columns: Vec<Column>,
    /// An estimate, or 0 if there is none.
    pub row_bytes: u64,
}

#[derive(Debug, Default)]
pub struct LoadPlan {
    pub reasons: Vec<String>,
    pub sql: Vec<String>,
}
