//! The served store's memory: its limit, and whether it may spill.

use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use parking_lot::Mutex;

use super::Log;
use crate::app::{Project, ServedDatabase};
use crate::config::Storage;
use crate::model::Result;

/// In the history's notes: the bytes that the store took after its last load.
const SIZE: &str = "store size";

pub struct ServedStore {
    pub database: Arc<ServedDatabase>,
    pub is_in_memory: bool,
    limit: u64,
    choice: Mutex<Choice>,
}

#[derive(Default)]
struct Choice {
    may_spill: Option<bool>,
    /// What has run out of memory, whatever the records say.
    overflowed: Option<String>,
}

impl ServedStore {
    /// `None` unless the target is DuckDB.
    pub fn open(project: &Project, folder: &Path, log: &Log) -> Result<Option<ServedStore>> {
        let Some((database, is_in_memory)) = project.served_database()? else { return Ok(None) };
        // The rest is for the loads' batches and the clients' results.
        let limit = project.config().store_memory_limit()?.unwrap_or(database.default_memory_limit()? / 4 * 3);
        let spill = folder.join("spill");
        // A killed server leaves its files.
        let _ = std::fs::remove_dir_all(&spill);
        database.limit_memory(limit, &spill)?;
        let store = ServedStore { database, is_in_memory, limit, choice: Mutex::default() };
        if is_in_memory {
            let recorded = project.records()?.notes()?.get(SIZE).and_then(|size| size.parse().ok());
            store.choose(project, recorded, log)?;
        }
        Ok(Some(store))
    }

    /// Records the size after a run that completed, and chooses anew.
    pub fn record(&self, project: &Project, log: &Log) -> Result<()> {
        if !self.is_in_memory {
            return Ok(());
        }
        let size = self.database.stored_bytes()?;
        project.records()?.set_note(SIZE, Some(&size.to_string()))?;
        self.choose(project, Some(size), log)
    }

    /// After `what` ran out of memory with no spilling. Returns whether the store may spill now.
    pub fn overflow(&self, project: &Project, what: &str, log: &Log) -> Result<bool> {
        self.choice.lock().overflowed = Some(format!("{what} ran out of memory"));
        self.choose(project, Some(self.database.stored_bytes()?), log).map(|()| self.may_spill())
    }

    pub fn may_spill(&self) -> bool {
        self.choice.lock().may_spill != Some(false)
    }

    fn choose(&self, project: &Project, recorded: Option<u64>, log: &Log) -> Result<()> {
        let mut choice = self.choice.lock();
        let overflowed = choice.overflowed.clone();
        let (may_spill, why) = match (project.config().server.storage, recorded) {
            (Storage::Memory, _) => (false, "the file says so"),
            (Storage::Pageable, _) => (true, "the file says so"),
            _ if overflowed.is_some() => (true, overflowed.as_deref().unwrap_or_default()),
            (_, None) => (true, "its size is not recorded yet"),
            (_, Some(size)) if 2 * size <= self.limit => (false, "it fits twice, as a reload needs"),
            _ => (true, "it doesn't fit twice, as a reload needs"),
        };
        if choice.may_spill == Some(may_spill) {
            return Ok(());
        }
        self.database.allow_spilling(may_spill)?;
        choice.may_spill = Some(may_spill);
        let size = match recorded.map_or_else(|| project.estimate_size(), Ok).map(ByteSize) {
            Ok(size) if recorded.is_some() => format!("it took {size} after its last load"),
            Ok(size) => format!("it is estimated at {size}"),
            Err(error) => format!("it can't be estimated ({error})"),
        };
        let manner = if may_spill { "pageable" } else { "purely in memory" };
        log(&format!("The store runs {manner}, as {why}: {size}, and its limit is {}.", ByteSize(self.limit)));
        Ok(())
    }
}
