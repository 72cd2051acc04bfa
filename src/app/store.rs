use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::db::duckdb::{Database, Location};
use crate::model::{Cancel, Error, Result, may_hold_password};

/// A reporting store that tables are copied into.
///
/// It opens at first use and stays open until it is dropped. That holds a file's lock, and keeps an in-memory
/// store's tables. Copies of different tables can share one store, also at the same time.
pub struct Store {
    location: Location,
    database: Mutex<Option<Arc<Database>>>,
}

impl Store {
    /// `target` is `PATH.duckdb`, `duckdb:PATH` or `duckdb::memory:`.
    pub fn new(target: &str) -> Result<Store> {
        let path = match target.strip_prefix("duckdb:") {
            _ if target.contains("://") || may_hold_password(target) && target.contains('=') => None,
            Some(path) => Some(path).filter(|path| !path.is_empty()),
            None => Some(target).filter(|path| path.to_lowercase().ends_with(".duckdb")),
        };
        let location = match path {
            Some(":memory:") => Location::Memory,
            Some(path) => Location::File(path.into()),
            None => {
                return Err(Error::usage("the target must be PATH.duckdb, duckdb:PATH or duckdb::memory:")
                    .with_hint("the order is SOURCE TARGET TABLE..., with a key-value source in one pair of quotes"));
            }
        };
        Ok(Store { location, database: Mutex::default() })
    }

    /// A new connection for querying the store. Drop it before the store, or the file stays open.
    pub fn connect(&self) -> Result<duckdb::Connection> {
        self.database(false, &Cancel::default())?.connect()
    }

    /// A `read_only` database is not kept, since a later copy would need to write.
    pub(super) fn database(&self, read_only: bool, cancel: &Cancel) -> Result<Arc<Database>> {
        let mut kept = self.database.lock();
        if let Some(database) = &*kept {
            return Ok(database.clone());
        }
        let database = Arc::new(Database::open(&self.location, read_only, cancel)?);
        *kept = (!read_only).then(|| database.clone());
        Ok(database)
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.location).finish()
    }
}
