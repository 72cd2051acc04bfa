use std::fmt;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::config::Templates;
use crate::contract::Console;
use crate::db::duckdb::{Database, DuckConsole, Location};
use crate::db::postgres::{PgConsole, PgStore};
use crate::model::{Cancel, Error, Result, may_hold_password};

/// A reporting store that tables are copied into.
///
/// A DuckDB store opens at first use and stays open until it is dropped. That holds a file's lock, and keeps an in-memory
/// store's tables. Copies of different tables can share one store, also at the same time.
pub struct Store {
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    DuckDb(Embedded),
    Postgres(Box<PgStore>),
}

pub(super) struct Embedded {
    location: Location,
    database: Mutex<Option<Arc<Database>>>,
    /// The read-only database that is in use, if one is.
    reading: Mutex<Weak<Database>>,
}

impl Store {
    /// `target` is `PATH.duckdb`, `duckdb:PATH`, `duckdb::memory:` or a `postgres://` URL.
    pub fn new(target: &str) -> Result<Store> {
        if ["postgres://", "postgresql://"].iter().any(|scheme| target.starts_with(scheme)) {
            let store = PgStore::new(target).map_err(|error| error.context("the target"))?;
            return Ok(Store { kind: Kind::Postgres(Box::new(store)) });
        }
        let path = match target.strip_prefix("duckdb:") {
            _ if target.contains("://") || may_hold_password(target) && target.contains('=') => None,
            Some(path) => Some(path).filter(|path| !path.is_empty()),
            None => Some(target).filter(|path| path.to_lowercase().ends_with(".duckdb")),
        };
        let location = match path {
            Some(":memory:") => Location::Memory,
            Some(path) => Location::File(path.into()),
            None => {
                return Err(Error::usage(
                    "the target must be PATH.duckdb, duckdb:PATH, duckdb::memory: or a postgres:// URL",
                )
                .with_hint("the order is SOURCE TARGET TABLE..., with a key-value source in one pair of quotes"));
            }
        };
        Ok(Store { kind: Kind::DuckDb(Embedded { location, database: Mutex::default(), reading: Mutex::default() }) })
    }

    /// A project's connection, which is a DuckDB file in `folder` or any way of naming a PostgreSQL database.
    pub(super) fn for_connection(text: &str, folder: &Path) -> Result<Store> {
        let mut store = match Store::is_duckdb(text) {
            true => Store::new(text)?,
            false => Store { kind: Kind::Postgres(Box::new(PgStore::new(text)?)) },
        };
        if let Kind::DuckDb(Embedded { location: Location::File(path), .. }) = &mut store.kind {
            *path = folder.join(&path);
        }
        Ok(store)
    }

    pub(super) fn is_duckdb(text: &str) -> bool {
        text.starts_with("duckdb:") || text.to_lowercase().ends_with(".duckdb") && !text.contains("://")
    }

    pub(super) fn postgres(&self) -> Option<&PgStore> {
        if let Kind::Postgres(store) = &self.kind { Some(store) } else { None }
    }

    pub(super) fn is_in_memory(&self) -> bool {
        matches!(&self.kind, Kind::DuckDb(Embedded { location: Location::Memory, .. }))
    }

    pub(super) fn console(&self, read_only: bool, cancel: &Cancel) -> Result<Arc<dyn Console>> {
        Ok(match &self.kind {
            Kind::DuckDb(embedded) => {
                Arc::new(DuckConsole::new(embedded.database(read_only, cancel)?, Templates::shared(&[])?, cancel))
            }
            Kind::Postgres(store) => Arc::new(PgConsole::new(store, cancel)),
        })
    }

    /// A new connection for querying a DuckDB store. Drop it before the store, or the file stays open.
    pub fn connect(&self) -> Result<duckdb::Connection> {
        match &self.kind {
            Kind::DuckDb(embedded) => embedded.database(false, &Cancel::default())?.connect(),
            Kind::Postgres(_) => Err(Error::usage("a PostgreSQL store is queried with a PostgreSQL client")),
        }
    }
}

impl Embedded {
    /// A `read_only` database is not kept, since a later copy would need to write.
    pub(super) fn database(&self, read_only: bool, cancel: &Cancel) -> Result<Arc<Database>> {
        let mut kept = self.database.lock();
        if let Some(database) = kept.clone().or_else(|| self.reading.lock().upgrade().filter(|_| read_only)) {
            return Ok(database);
        }
        let database = Arc::new(Database::open(&self.location, read_only, cancel)?);
        *self.reading.lock() = Arc::downgrade(&database);
        *kept = (!read_only).then(|| database.clone());
        Ok(database)
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::DuckDb(embedded) => embedded.location.fmt(f),
            Kind::Postgres(store) => store.fmt(f),
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.to_string()).finish()
    }
}
