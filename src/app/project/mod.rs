//! Projects: a `decant.toml`, its databases and its history.

mod actions;
mod assemble;
mod command;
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
mod task;

use std::path::Path;
use std::sync::OnceLock;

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
}

impl Project {
    /// Reads the file, and refuses mistakes with their lines. It connects to nothing yet.
    pub fn open(path: impl AsRef<Path>) -> Result<Project> {
        Ok(Project { config: Config::load(path.as_ref())?, stores: Stores::default(), history: OnceLock::new() })
    }

    /// The database behind one of its connections.
    pub fn store(&self, connection: &str) -> Result<std::sync::Arc<Store>> {
        self.stores.get(&self.config, connection)
    }

    fn records(&self) -> Result<&History> {
        if self.history.get().is_none() {
            // Two files in one folder are two projects.
            let name = self.config.path.file_stem().filter(|name| *name != "decant").unwrap_or_default();
            let history = History::open(&self.config.folder.join(".decant").join(name))?;
            self.history.get_or_init(|| history);
        }
        Ok(self.history.wait())
    }
}
