//! What tasks remember of their last success.
//!
//! A note lives in the store that its task writes to, so that it is gone whenever the rows are. For a task that works on
//! any other database, such as the warehouse, it lives in the local history.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::databases::{Databases, canonical};
use super::task::Task;
use crate::config::DatabaseKind;
use crate::contract::{Notes, Tally};
use crate::model::{Error, Result, short_digest};

/// The highest process id that the history may lack.
const PROCESS_ID: &str = "process id";
/// 2020-01-01. Seconds from then on fit a 32-bit column until 2088.
const ID_EPOCH: i64 = 1_577_836_800;

/// Stored as JSON.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Note {
    pub process_id: u64,
    /// The process id of the success before, and the type of this load, for a restart that has steps left to do.
    pub process_id_before: u64,
    pub was_incremental: bool,
    /// A run has begun the task and not finished it, so no heuristic may skip it.
    pub is_unfinished: bool,
    /// As [`Task::digest`].
    pub digest: String,
    pub analyzed_at: Option<Timestamp>,
    /// The tally of each table that its heuristics count, as it was then.
    pub seen: BTreeMap<String, Tally>,
}

impl Note {
    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("plain data")
    }
}

pub struct Notebook<'d> {
    databases: &'d Databases<'d>,
    /// By store, with `None` for the history. Each is read once.
    read: Mutex<HashMap<Option<String>, Notes>>,
}

/// Two projects may have a task of one name, but not for the same tables.
pub fn key_of(task: &Task) -> String {
    let tables: Vec<_> = task.writes.iter().filter_map(|table| Some(table.split_once(':')?.1)).collect();
    format!("task {} {}", task.name, short_digest(&tables.join(" ")))
}

fn clock_id() -> u64 {
    (Timestamp::now().as_second() - ID_EPOCH).max(1) as u64
}

impl<'d> Notebook<'d> {
    pub fn new(databases: &'d Databases<'d>) -> Notebook<'d> {
        Notebook { databases, read: Mutex::default() }
    }

    /// The connection that holds a task's note, unless the history does.
    pub fn store_of<'t>(&self, task: &'t Task) -> Result<Option<&'t str>> {
        let (config, target) = (&self.databases.project.config, task.written.target());
        if !task.connections.contains(target)
            || task.runs_a_program() && self.databases.kind(target)? == DatabaseKind::Duckdb
        {
            // The program may need the file, which can't be open here too.
            return Ok(None);
        }
        let mut copied_to =
            config.tasks.values().filter(|other| other.is_copy()).map(|other| other.target()).chain(["target"]);
        let is_store = copied_to.any(|store| canonical(config, store) == canonical(config, target))
            || self.databases.store(target)?.postgres().is_none();
        Ok(is_store.then_some(target))
    }

    fn find(&self, store: Option<&str>, key: &str) -> Result<Option<String>> {
        let (mut read, name) = (self.read.lock(), store.map(str::to_owned));
        if !read.contains_key(&name) {
            let has_history = || self.databases.project.config.folder.join(".decant").exists();
            let notes = match store {
                Some(store) => self.databases.on(store, |console| console.notes())?,
                None if has_history() => self.databases.project.records()?.notes()?,
                None => Notes::new(),
            };
            read.insert(name.clone(), notes);
        }
        Ok(read[&name].get(key).cloned())
    }

    pub fn get(&self, task: &Task) -> Result<Option<Note>> {
        let text = self.find(self.store_of(task)?, &key_of(task))?;
        text.map(|text| {
            serde_json::from_str(&text)
                .map_err(|error| Error::database(format!("the note of {} is damaged: {error}", task.name)))
        })
        .transpose()
    }

    /// `None` forgets it.
    pub fn set(&self, task: &Task, note: Option<&Note>) -> Result<()> {
        let text = note.map(Note::text);
        let note = text.as_deref();

        match self.store_of(task)? {
            Some(store) => self.databases.on(store, |console| console.set_note(&key_of(task), note)),
            None => self.databases.project.records()?.set_note(&key_of(task), note),
        }
    }

    /// The least process id for a new run.
    ///
    /// The first is the time in seconds, and later ones count up from it, more slowly than the clock. So after the history
    /// is deleted, the clock gives a higher one. Where runs have overtaken the clock, `store` has a note of that.
    pub fn least_process_id(&self, store: Option<&str>) -> Result<u64> {
        if self.databases.project.records()?.last_process_id()?.is_some() {
            return Ok(1);
        }
        let noted = store.map(|store| self.find(Some(store), PROCESS_ID)).transpose()?.flatten();
        Ok(clock_id().max(noted.and_then(|id| id.parse::<u64>().ok()).map_or(0, |id| id + 1)))
    }

    pub fn keep_process_id(&self, store: Option<&str>, id: u64) -> Result<()> {
        let Some(store) = store.filter(|_| id + 1 >= clock_id()) else { return Ok(()) };
        self.databases.on(store, |console| console.set_note(PROCESS_ID, Some(&id.to_string())))
    }
}
