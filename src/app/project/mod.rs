//! Projects: a `decant.toml`, its databases and its history.

mod actions;
mod assemble;
mod command;
mod convoy;
mod copying;
mod databases;
mod execution;
mod heuristics;
mod init;
mod journal;
mod moments;
mod needs;
mod notes;
mod operations;
mod program;
mod run;
mod running;
mod schema;
mod serving;
mod task;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use jiff::Timestamp;
pub use run::PlanJob;
pub use schema::SchemaChange;

use self::databases::Stores;
use super::Store;
use crate::config::Config;
use crate::model::Result;
use crate::scheduler::History;

/// A `decant.toml`, with its connections and the history of its runs.
///
/// Its DuckDB stores stay open from their first use until it is dropped, so that one in memory keeps its tables.
pub struct Project {
    config: Config,
    stores: Stores,
    history: OnceLock<History>,
    /// Its stores in memory hold nothing from before this.
    opened_at: Timestamp,
}

/// Where the project in this file keeps its history. Two files in one folder are two projects.
pub fn records_folder(file: &Path) -> PathBuf {
    file.with_file_name(".decant").join(file.file_stem().filter(|name| *name != "decant").unwrap_or_default())
}

impl Project {
    /// Reads the file, and refuses mistakes with their lines. It connects to nothing yet.
    pub fn open(path: impl AsRef<Path>) -> Result<Project> {
        Ok(Project {
            config: Config::load(path.as_ref())?,
            stores: Stores::default(),
            history: OnceLock::new(),
            opened_at: Timestamp::now(),
        })
    }

    /// The database behind one of its connections.
    pub fn store(&self, connection: &str) -> Result<std::sync::Arc<Store>> {
        self.stores.get(&self.config, connection)
    }

    pub(crate) fn records(&self) -> Result<&History> {
        if self.history.get().is_none() {
            let history = History::open(&records_folder(&self.config.path))?;
            self.history.get_or_init(|| history);
        }
        Ok(self.history.wait())
    }
}
