use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::config::{DatabaseKind, Templates};
use crate::contract::Console;
use crate::db::clickhouse::{Address, ChConsole, ChStore};
use crate::db::duckdb::{Database, DuckConsole, Location};
use crate::db::files::FilesConsole;
use crate::db::postgres::{PgConsole, PgStore};
use crate::model::{Cancel, CopyOptions, Error, Result, may_hold_password};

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
    ClickHouse(Box<Address>),
    /// An absolute path.
    Files(PathBuf),
}

pub(super) struct Embedded {
    location: Location,
    database: Mutex<Option<Arc<Database>>>,
    /// The read-only database that is in use, if one is.
    reading: Mutex<Weak<Database>>,
}

fn unknown_target() -> Error {
    Error::usage("the target must be PATH.duckdb, duckdb:PATH, duckdb::memory:, a postgres:// or clickhouse:// URL, or files:FOLDER")
        .with_hint("the order is SOURCE TARGET TABLE..., with a key-value source in one pair of quotes")
}

impl Store {
    /// `target` is `PATH.duckdb`, `duckdb:PATH`, `duckdb::memory:`, a `postgres://`, `clickhouse://` or `clickhouses://`
    /// URL, or `files:FOLDER`.
    pub fn new(target: &str) -> Result<Store> {
        let is_url = ["postgres://", "postgresql://"].iter().any(|scheme| target.starts_with(scheme));
        match DatabaseKind::of(target) {
            DatabaseKind::Postgresql if !is_url => Err(unknown_target()),
            DatabaseKind::Postgresql => {
                Store::for_connection(target, Path::new("")).map_err(|error| error.context("the target"))
            }
            _ => Store::for_connection(target, Path::new("")),
        }
    }

    /// A project's connection, with its paths from `folder`, and with any way of naming a PostgreSQL database.
    pub(super) fn for_connection(text: &str, folder: &Path) -> Result<Store> {
        let path = |prefix| {
            let path = text.strip_prefix(prefix).unwrap_or(text);
            let is_misplaced = text.contains("://") || may_hold_password(text) && text.contains('=');
            if is_misplaced || path.is_empty() { Err(unknown_target()) } else { Ok(path) }
        };
        let kind = match DatabaseKind::of(text) {
            DatabaseKind::Postgresql => Kind::Postgres(Box::new(PgStore::new(text)?)),
            DatabaseKind::Clickhouse => Kind::ClickHouse(Box::new(Address::parse(text)?)),
            DatabaseKind::Files => {
                Kind::Files(std::path::absolute(folder.join(path("files:")?)).map_err(|_| unknown_target())?)
            }
            DatabaseKind::Duckdb => {
                let location = match path("duckdb:")? {
                    ":memory:" => Location::Memory,
                    path => Location::File(folder.join(path)),
                };
                Kind::DuckDb(Embedded { location, database: Mutex::default(), reading: Mutex::default() })
            }
        };
        Ok(Store { kind })
    }

    pub(super) fn database_kind(&self) -> DatabaseKind {
        match self.kind {
            Kind::DuckDb(_) => DatabaseKind::Duckdb,
            Kind::Postgres(_) => DatabaseKind::Postgresql,
            Kind::ClickHouse(_) => DatabaseKind::Clickhouse,
            Kind::Files(_) => DatabaseKind::Files,
        }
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
            Kind::ClickHouse(address) => {
                Arc::new(ChConsole(ChStore::connect(address, CopyOptions::default().stall_timeout, cancel)?))
            }
            Kind::Files(root) => Arc::new(FilesConsole(root.clone())),
        })
    }

    /// A new connection for querying a DuckDB store. Drop it before the store, or the file stays open.
    pub fn connect(&self) -> Result<duckdb::Connection> {
        match &self.kind {
            Kind::DuckDb(embedded) => embedded.database(false, &Cancel::default())?.connect(),
            _ => Err(Error::usage("only a DuckDB store is queried from here; any other has its own clients")),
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
            Kind::ClickHouse(address) => address.fmt(f),
            Kind::Files(root) => root.display().fmt(f),
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.to_string()).finish()
    }
}
