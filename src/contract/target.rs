use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{ChunkStream, Comparison, Digests, RangeCounts};
use crate::model::{
    Analyze, Column, Constraints, Error, FileForm, IndexPlan, KeyId, KeyRanges, Layout, Loader, Pace, Receipt, Reject,
    Result, Script, Selection, Step, TargetName,
};

pub const ABANDONED_DAYS: u32 = 7;

/// A reporting store.
pub trait Target: Sync {
    type Load<'a>: Load
    where
        Self: 'a;

    fn profile(&self) -> TargetProfile;

    /// Two names with the same identity mean the same table.
    fn identity(&self, table: &TargetName) -> String;

    /// Pairs of positions in `tables`, of those that a foreign key joins. They are published in one step.
    fn joined(&self, _tables: &[&TargetName]) -> Result<Vec<(usize, usize)>> {
        Ok(Vec::new())
    }

    /// The names of a table's indexes, those that wait to be rebuilt included.
    fn index_names(&self, _table: &TargetName) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Told that these tables are about to be inspected, which may be quicker for all at once.
    fn foresee(&self, _tables: &[&TargetName]) -> Result<()> {
        Ok(())
    }

    /// What stands under this name now.
    fn inspect(&self, table: &TargetName) -> Result<Inspection>;

    /// Says what loading would do, and writes nothing. Refuses whatever can be known to fail.
    fn plan(&self, spec: &LoadSpec) -> Result<LoadPlan>;

    /// The statements that would create the table, if there were none.
    fn definition(&self, spec: &LoadSpec) -> Result<Vec<String>>;

    /// Runs a block of an action, in a transaction of its own.
    fn execute(&self, sql: &str) -> Result<()>;

    /// Takes the table for this loader, and refuses if another has it.
    ///
    /// Chunks that were staged for the same `spec.resume_as` are kept, and any others are dropped.
    fn open(&self, spec: &LoadSpec) -> Result<Self::Load<'_>>;

    /// Makes the rows and marks of all these loads visible in one step. After an error, every table is as it was.
    ///
    /// A merge that changes neither a row nor the mark writes nothing. Rows that a table refuses are left out, up to
    /// its spec's `max_rejects`.
    fn publish(&self, loads: &[(&Self::Load<'_>, &Commit)]) -> Result<Vec<Applied>>;

    /// The inner `Err` names a difference that leaves no rows to compare, such as a missing column.
    fn digests(&self, _table: &TargetName, _comparison: &Comparison) -> Result<Result<impl Digests, String>> {
        unreadable::<Result<std::convert::Infallible, _>>()
    }

    /// Clears away what loads leave behind, such as staging that no copy has come back to for [`ABANDONED_DAYS`].
    fn tidy(&self) -> Result<()>;
}

/// The answer to a question about rows, from a target whose profile says that it can't read them back.
fn unreadable<T>() -> Result<T> {
    Err(Error::usage("this target can't read its rows back"))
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

    /// Whether publishing takes so little that it pays to do it together with other such loads.
    fn is_light(&self) -> bool {
        false
    }

    /// Removes everything that is staged.
    fn discard(self) -> Result<()>;

    /// Saves the definitions of the indexes that actions are about to drop.
    fn save_indexes(&self) -> Result<()> {
        Ok(())
    }

    /// A place for the source's keys, which lasts as long as the load.
    fn collect_keys(&mut self) -> Result<&impl ChunkSink>
    where
        Self: Sized,
    {
        unreadable::<&Self>()
    }

    /// A key that is repeated or has a NULL, among the collected keys or else the staged rows.
    fn find_bad_key(&self) -> Result<Option<BadKey>> {
        unreadable()
    }

    /// Up to so many of the collected keys that neither the table nor staging has.
    fn missing_keys(&self, _most: usize) -> Result<Vec<KeyId>> {
        unreadable()
    }

    /// The rows that the table would have after the merge, if none were removed.
    fn rows_after_merge(&self) -> Result<u64> {
        unreadable()
    }

    /// How many of the staged rows the table lacks, or has with other values.
    fn rows_that_differ(&self) -> Result<u64> {
        unreadable()
    }

    /// The rows after the merge, counted by the same ranges as the source's.
    fn count_ranges(&self, _in_source: &RangeCounts) -> Result<HashMap<i64, u64>> {
        unreadable()
    }

    /// Does one of the index steps, or analyzes, in staging. `false` if that can't be done before publishing.
    fn prepare(&self, _step: Step) -> Result<bool> {
        Ok(false)
    }

    /// After publishing, does what is left of such a step. `false` if there was nothing. An error leaves the new
    /// rows, and the next load does the rest.
    fn complete(&self, step: Step) -> Result<bool>;
}

pub struct BadKey {
    /// The start of each, with commas between them.
    pub values: String,
    pub rows: u64,
    pub has_null: bool,
}

/// What the engine's decisions need to know about a target.
#[derive(Debug, Clone, Copy)]
pub struct TargetProfile {
    /// Chunks load best when they hold a multiple of this many rows.
    pub row_group: u64,
    /// Whether staged chunks outlive the process.
    pub durable: bool,
    /// Whether it can read its rows back, which merging and verifying need. If not, every load replaces the table.
    pub merges: bool,
    /// Whether it publishes only one load, or one set of them, at a time.
    pub publishes_in_turn: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Inspection {
    pub existing: Option<Existing>,
    /// The columns of a load that was begun and not published.
    pub staged_columns: Option<Vec<Column>>,
    /// The tables that loading would write to, each as its running server, database and name, if a source could be one.
    pub locations: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Existing {
    pub rows: u64,
    /// `None` if decant didn't load this table.
    pub loaded: Option<Loaded>,
}

/// What the target recorded when decant last published a table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Loaded {
    pub origin: String,
    pub fingerprint: String,
    pub rows: u64,
    pub columns: Vec<Column>,
    pub mark: Mark,
}

impl Loaded {
    /// The record of a load that leaves the table with `rows`.
    pub fn after(spec: &LoadSpec, commit: &Commit, applied: &Applied, rows: u64) -> Loaded {
        let LoadSpec { origin, fingerprint, columns, .. } = spec.clone();
        Loaded {
            origin,
            fingerprint,
            rows: rows.saturating_sub(commit.foreign_rows),
            columns,
            mark: commit.mark.after(applied),
        }
    }

    pub fn reset(self) -> Loaded {
        Loaded { fingerprint: String::new(), ..self }
    }

    /// Whether the table's next load is to read every row, whatever its mark says.
    pub fn is_reset(&self) -> bool {
        self.fingerprint.is_empty()
    }

    /// Whether a load that changed no row would record just this again.
    pub fn is(&self, spec: &LoadSpec, mark: &Mark, rows: u64) -> bool {
        (&self.mark, &self.fingerprint, self.rows) == (mark, &spec.fingerprint, rows)
    }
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
    /// The keys of the rows that the target refused, which the next load reads again.
    pub rejected: Vec<KeyId>,
    pub tally: Tally,
    pub pace: Option<Pace>,
}

/// A running count of the rows that loads have changed, for the heuristics of the tasks that read the table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// The last full load, in microseconds since 1970.
    pub since: i64,
    pub changed: u64,
}

impl Mark {
    /// The mark to store, once publishing has done this.
    pub fn after(&self, applied: &Applied) -> Mark {
        let mark = Mark {
            tally: Tally { changed: self.tally.changed + applied.changed_rows(), ..self.tally },
            ..self.clone()
        };
        match self.key.is_empty() && !applied.rejects.is_empty() {
            // With no key, the way to find them again is to read every row.
            true => Mark { source: None, ..mark },
            false => Mark { rejected: applied.rejects.iter().map(|reject| reject.id).collect(), ..mark },
        }
    }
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
    /// The whole table is small enough to be held in memory, and not worth resuming. If not, fail with `Outgrown`.
    pub is_small: bool,
    /// It is published in one step with other tables.
    pub goes_together: bool,
    pub primary_key: Vec<String>,
    pub indexes: IndexPlan,
    pub constraints: Constraints,
    pub analyze: Analyze,
    pub unlogged: bool,
    pub layout: Layout,
    pub files: FileForm,
    pub loader: Loader,
    pub max_rejects: u64,
    pub keep_staging: bool,
    /// Runs in place of emptying the table, and may leave rows.
    pub truncation: Option<Script>,
}

impl LoadSpec {
    /// Whether actions work on the table, so that it must not be swapped.
    pub fn has_actions(&self) -> bool {
        self.truncation.is_some() || !self.indexes.by_action.is_empty()
    }

    /// With no key, the whole row.
    pub fn identifying_columns(&self) -> Vec<String> {
        match self.key.is_empty() {
            true => self.columns.iter().map(|column| column.name.clone()).collect(),
            false => self.key.clone(),
        }
    }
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

impl Commit {
    /// Fails unless `rows` is as expected, but for rejected rows, of which the table may keep an older version.
    pub fn check_rows(&self, rows: u64, applied: &Applied) -> Result<()> {
        match self.expected_rows {
            Some(expected) if !(rows..=rows + applied.rejects.len() as u64).contains(&expected) => {
                Err(Error::refused(format!("the load would leave {rows} rows, where the source has {expected}"))
                    .with_hint("if the target's table was changed by hand, reload it with --mode full"))
            }
            _ => Ok(()),
        }
    }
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
#[derive(Debug, Clone, Default)]
pub struct Applied {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub rejects: Vec<Reject>,
    /// What was decided only while publishing.
    pub reasons: Vec<String>,
}

impl Applied {
    pub fn changed_rows(&self) -> u64 {
        self.inserted + self.updated + self.deleted
    }
}

#[derive(Debug, Default)]
pub struct LoadPlan {
    pub reasons: Vec<String>,
    pub sql: Vec<String>,
    /// The table and its indexes are as the spec wants them, so a merge of no rows needn't be opened.
    pub needs_only_rows: bool,
}
