//! A project's databases, by the names of their connections.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Project;
use crate::app::Store;
use crate::config::{Config, DatabaseKind};
use crate::contract::Console;
use crate::db::postgres::{Catalog, Server};
use crate::model::{Cancel, Error, Result};

/// Keyed by the connection string as it is written, so that two names for one database share it.
#[derive(Default)]
pub struct Stores(Mutex<HashMap<String, Arc<Store>>>);

impl Stores {
    /// Those that are DuckDB, which must stay open.
    pub fn embedded(&self) -> Stores {
        let mut stores = self.0.lock().clone();
        stores.retain(|_, store| store.database_kind() == DatabaseKind::Duckdb);
        Stores(Mutex::new(stores))
    }

    pub fn get(&self, config: &Config, connection: &str) -> Result<Arc<Store>> {
        let (mut stores, written) =
            (self.0.lock(), &crate::config::look_up(&config.connections, "connection", connection)?.url);
        if !stores.contains_key(written) {
            let store = Store::for_connection(&config.url(connection)?, &config.folder)
                .map_err(config.at(&["connections", connection]))?;
            stores.insert(written.clone(), Arc::new(store));
        }
        Ok(stores[written].clone())
    }
}

/// The first of the names that a connection's string goes by.
pub fn canonical<'c>(config: &'c Config, connection: &'c str) -> &'c str {
    let written = config.connections.get(connection).map(|connection| &connection.url);
    config.connections.iter().find(|(_, other)| Some(&other.url) == written).map_or(connection, |(name, _)| name)
}

/// The databases, as one operation uses them. Their connections close with it.
pub struct Databases<'p> {
    pub project: &'p Project,
    pub cancel: Cancel,
    pub read_only: bool,
    consoles: Mutex<HashMap<String, Arc<dyn Console>>>,
    used: Mutex<HashMap<String, Arc<Store>>>,
}

impl<'p> Databases<'p> {
    pub fn new(project: &'p Project, read_only: bool, cancel: &Cancel) -> Databases<'p> {
        Databases { project, cancel: cancel.clone(), read_only, consoles: Mutex::default(), used: Mutex::default() }
    }

    pub fn store(&self, connection: &str) -> Result<Arc<Store>> {
        let store = self.project.store(connection)?;
        self.used.lock().insert(connection.to_owned(), store.clone());
        Ok(store)
    }

    pub fn kind(&self, connection: &str) -> Result<DatabaseKind> {
        Ok(self.store(connection)?.database_kind())
    }

    /// A connection that is to be copied from.
    pub fn server(&self, connection: &str) -> Result<Server> {
        let not_postgres = || {
            self.project.config.at(&["connections", connection])(Error::usage(format!(
                "{connection} is a source, so it must be PostgreSQL"
            )))
        };
        Ok(self.store(connection)?.postgres().ok_or_else(not_postgres)?.server().clone())
    }

    pub fn catalog(&self, connection: &str) -> Result<Catalog> {
        Catalog::connect(&self.server(connection)?, &self.cancel).map_err(|error| error.context(connection))
    }

    /// Runs `work` on a connection's console.
    pub fn on<T>(&self, connection: &str, work: impl FnOnce(&dyn Console) -> Result<T>) -> Result<T> {
        let known = self.consoles.lock().get(connection).cloned();
        let console = match known {
            Some(console) => console,
            None => {
                let console = self.store(connection)?.console(self.read_only, &self.cancel)?;
                self.consoles.lock().entry(connection.to_owned()).or_insert(console).clone()
            }
        };
        let result = work(&*console);
        self.release(connection);
        result
    }

    /// Whether a connection, under any of its names, has a limit.
    pub fn limit(&self, connection: &str) -> Option<usize> {
        let connections = &self.project.config.connections;
        let written = &connections.get(connection)?.url;
        connections.values().filter(|other| other.url == *written).filter_map(|other| other.max_connections).min()
    }

    /// Under a limit, closes the connections that no job is using, since none has them reserved.
    pub fn release(&self, connection: &str) {
        if self.limit(connection).is_some() {
            self.used.lock().get(connection).and_then(|store| store.postgres()).inspect(|store| store.close_idle());
        }
    }
}

impl Drop for Databases<'_> {
    fn drop(&mut self) {
        self.used.lock().values().filter_map(|store| store.postgres()).for_each(|store| store.close_idle());
    }
}
