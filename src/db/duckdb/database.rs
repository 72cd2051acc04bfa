//! Opening a DuckDB database.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use duckdb::{AccessMode, Config, Connection};
use parking_lot::Mutex;

use super::bridge::Feeds;
use super::settings::{MemoryLimit, Override};
use super::state;
use crate::model::{Cancel, Error, Result, TargetName, quote_ident};

/// An in-memory database for rows and keys that needn't outlive the process.
pub(super) const SCRATCH: &str = "_decant_scratch";
/// How long to wait for another program to let go of the file.
const LOCK_WAIT: Duration = Duration::from_secs(5);
/// Every DuckDB from 1.0 on opens this format, and its text codecs are the quickest to write.
const STORAGE_VERSION: &str = "v1.0.0";

/// A file's lock belongs to the whole process, so DuckDB itself would let one process open a file twice and corrupt it.
static OPEN_FILES: LazyLock<Claims> = LazyLock::new(Claims::default);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    Memory,
    File(PathBuf),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Location::Memory => f.write_str("memory"),
            Location::File(path) => path.display().fmt(f),
        }
    }
}

pub struct Database {
    root: Mutex<Connection>,
    /// The database's name in SQL.
    pub(super) catalog: String,
    pub(super) durable: bool,
    /// Whether the file's format still has the separate `dictionary` and `fsst` codecs.
    pub(super) has_plain_codecs: bool,
    pub(super) feeds: Feeds,
    /// The tables that are being loaded.
    pub(super) loading: Claims,
    /// Held while changing the catalog, since DuckDB fails the second of two changes that meet.
    pub(super) catalog_lock: Mutex<()>,
    /// Whether rows were put in a table that stayed, which leaves deleted rows and small row groups.
    pub(super) has_merged: AtomicBool,
    pub(super) memory_limit: MemoryLimit,
    pub(super) load_settings: Override,
    pub(super) no_thread_pool: Override,
    pub(super) vacuum: Override,
    /// Dropped after `root`, which closes the file.
    _file: Option<Claim<'static>>,
}

impl Database {
    /// With `read_only`, a file that doesn't exist is not created, and looks empty.
    pub fn open(location: &Location, read_only: bool, cancel: &Cancel) -> Result<Database> {
        let (root, file) = match location {
            Location::File(path) if !read_only || path.exists() => {
                let (root, claim) =
                    open_file(path, read_only, cancel).map_err(|e| e.context(format!("can't open {location}")))?;
                (root, Some(claim))
            }
            _ => (Connection::open_in_memory_with_flags(config()?)?, None),
        };
        let sql = "SELECT database_name, tags['storage_version'] FROM duckdb_databases() \
            WHERE database_name = current_database()";
        let (catalog, version): (String, Option<String>) = root.query_row(sql, [], |row| row.try_into())?;
        let has_plain_codecs =
            version.is_some_and(|version| ["v1.0.", "v1.1.", "v1.2."].iter().any(|old| version.starts_with(old)));
        root.execute_batch(&format!("ATTACH ':memory:' AS {SCRATCH} (READ_WRITE, COMPRESS false)"))?;
        let database = Database {
            feeds: Feeds::register(&root)?,
            root: Mutex::new(root),
            catalog,
            durable: *location != Location::Memory,
            has_plain_codecs,
            loading: Claims::default(),
            catalog_lock: Mutex::default(),
            has_merged: AtomicBool::new(false),
            memory_limit: MemoryLimit::default(),
            load_settings: Override::default(),
            no_thread_pool: Override::default(),
            vacuum: Override::default(),
            _file: file,
        };
        state::check_format(&database, &database.connect()?)?;
        Ok(database)
    }

    pub fn connect(&self) -> Result<Connection> {
        Ok(self.root.lock().try_clone()?)
    }

    /// Always in full, since `dw.sales` is ambiguous in a file named `dw.duckdb`.
    pub(super) fn schema_sql(&self, schema: &str) -> String {
        format!("{}.{}", quote_ident(&self.catalog), quote_ident(schema))
    }

    pub(super) fn table_sql(&self, table: &TargetName) -> String {
        format!("{}.{}", self.schema_sql(schema_of(table)), quote_ident(&table.name))
    }

    /// Runs `work` in a transaction that no other change to the catalog overlaps. An error rolls it back.
    pub(super) fn change_catalog<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let _alone = self.catalog_lock.lock();
        self.transaction(work)
    }

    pub(super) fn transaction<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut connection = self.connect()?;
        let transaction = connection.transaction()?;
        let value = work(&transaction)?;
        transaction.commit()?;
        Ok(value)
    }
}

pub(super) fn schema_of(table: &TargetName) -> &str {
    table.schema.as_deref().unwrap_or("main")
}

/// DuckDB ignores the case of ASCII letters in names, quoted or not.
pub(super) fn identity(table: &TargetName) -> String {
    format!("{}.{}", quote_ident(schema_of(table)), quote_ident(&table.name)).to_ascii_lowercase()
}

fn config() -> Result<Config> {
    let settings = [
        ("autoinstall_known_extensions", "false"),
        ("storage_compatibility_version", STORAGE_VERSION),
        // Each chunk ends in a row group that isn't full. Merging those would compress the table a second time.
        ("max_vacuum_tasks", "0"),
    ];
    Ok(settings.into_iter().try_fold(Config::default(), |config, (name, value)| config.with(name, value))?)
}

fn open_file(path: &Path, read_only: bool, cancel: &Cancel) -> Result<(Connection, Claim<'static>)> {
    // Made absolute, it can't be taken for a URL or for one of DuckDB's special names.
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let in_folder = || Ok(folder.canonicalize()?.join(path.file_name().unwrap_or_default()));
    let path = path
        .canonicalize()
        .or_else(|_| in_folder())
        .map_err(|error: std::io::Error| Error::usage(error.to_string()))?;
    let claim = OPEN_FILES.claim(path.display().to_string()).ok_or_else(|| {
        Error::refused("this process has it open already").with_hint("share one Store among all copies to a file")
    })?;
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        let config = config()?.access_mode(if read_only { AccessMode::ReadOnly } else { AccessMode::ReadWrite })?;
        match Connection::open_with_flags(&path, config) {
            // DuckDB opens a CSV or Parquet file as a view in memory, and a copy into that would be lost.
            Ok(root) if !is_stored(&root)? => return Err(Error::refused("it is not a DuckDB database")),
            Ok(root) => return Ok((root, claim)),
            Err(error) if !error.to_string().contains("Could not set lock") => return Err(error.into()),
            Err(_) if Instant::now() < deadline => cancel.sleep(Duration::from_millis(100))?,
            Err(error) => {
                let text = error.to_string();
                let holder = text.split_once("held in ").and_then(|(_, rest)| rest.split_inclusive(')').next());
                return Err(Error::refused(format!(
                    "another program has it open and locked: {}",
                    holder.unwrap_or("unknown")
                ))
                .with_hint(
                    "DuckDB allows one writer or many readers. Close that program, or wait for the other load. \
                         To answer dashboards during a load, use decant serve",
                ));
            }
        }
    }
}

fn is_stored(root: &Connection) -> Result<bool> {
    let sql =
        "SELECT path IS NOT NULL AND type = 'duckdb' FROM duckdb_databases() WHERE database_name = current_database()";
    Ok(root.query_row(sql, [], |row| row.get(0))?)
}

/// Names that only one holder may have at a time.
#[derive(Default)]
pub(super) struct Claims(Mutex<HashSet<String>>);

pub(super) struct Claim<'a> {
    claims: &'a Claims,
    name: String,
}

impl Claims {
    pub fn claim(&self, name: String) -> Option<Claim<'_>> {
        let is_free = self.0.lock().insert(name.clone());
        is_free.then(|| Claim { claims: self, name })
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.claims.0.lock().remove(&self.name);
    }
}
