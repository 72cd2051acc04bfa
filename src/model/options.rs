use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;

use super::name::{refuse_connection_string, split_unquoted};
use super::{ColumnName, Error, LogicalType, Result};

const MAX_THREADS: usize = 256;
const MIN_MEMORY: ByteSize = ByteSize::mib(64);

/// What to copy and how. Each field is the option of `decant copy` with the same name.
///
/// Start from `..Default::default()`, since later releases add fields.
#[derive(Debug, Clone)]
pub struct CopyOptions {
    /// Each is `name`, `schema.name`, a glob, or `from=to`. None means every table.
    pub tables: Vec<String>,
    /// `--where`: an SQL condition that rows must meet.
    pub filter: Option<String>,
    /// The columns to copy, in this order. None means all.
    pub columns: Vec<ColumnName>,
    /// Columns to leave out, in the tables that have them.
    pub exclude: Vec<ColumnName>,
    /// Type overrides, in the tables that have those columns.
    pub casts: Vec<Cast>,
    /// Allows replacing rows that decant did not load from this source.
    pub truncate: bool,
    /// Allows an empty source to empty a table that has rows.
    pub allow_empty: bool,
    /// Copies only the rows that row security shows, where the default is to fail.
    pub allow_row_security: bool,
    /// The read path.
    pub read: ReadMode,
    /// Tables at once.
    pub jobs: Option<usize>,
    /// Readers for each table.
    pub readers: Option<usize>,
    /// Writers for each table.
    pub writers: Option<usize>,
    /// The most rows in a batch.
    pub batch_size: Option<usize>,
    /// The size of one read.
    pub fetch_size: Option<FetchSize>,
    /// The memory budget, in bytes.
    pub memory_limit: Option<u64>,
    /// How often a passing fault is retried.
    pub retries: u32,
    /// How long a connection may stay silent while its server is not working on the query.
    pub stall_timeout: Duration,
    /// Files that override blocks of `data_copy.xml`. Later ones win.
    pub sql_templates: Vec<PathBuf>,
    /// Decides everything and reports it with the SQL, but writes nothing.
    pub dry_run: bool,
}

impl Default for CopyOptions {
    fn default() -> Self {
        CopyOptions {
            tables: Vec::new(),
            filter: None,
            columns: Vec::new(),
            exclude: Vec::new(),
            casts: Vec::new(),
            truncate: false,
            allow_empty: false,
            allow_row_security: false,
            read: ReadMode::Auto,
            jobs: None,
            readers: None,
            writers: None,
            batch_size: None,
            fetch_size: None,
            memory_limit: None,
            retries: 3,
            stall_timeout: Duration::from_secs(15),
            sql_templates: Vec::new(),
            dry_run: false,
        }
    }
}

impl CopyOptions {
    pub(crate) fn validate(&self) -> Result<()> {
        let require = |holds: bool, message: String| if holds { Ok(()) } else { Err(Error::usage(message)) };
        for (option, count) in [("--jobs", self.jobs), ("--readers", self.readers), ("--writers", self.writers)] {
            let in_range = count.is_none_or(|count| (1..=MAX_THREADS).contains(&count));
            require(in_range, format!("{option} must be from 1 to {MAX_THREADS}"))?;
        }
        require(self.batch_size != Some(0), "--batch-size must be at least 1".into())?;
        let empty_fetch = matches!(self.fetch_size, Some(FetchSize::Rows(0) | FetchSize::Bytes(0)));
        require(!empty_fetch, "--fetch-size must be at least 1".into())?;
        let enough_memory = self.memory_limit.is_none_or(|limit| limit >= MIN_MEMORY.0);
        require(enough_memory, format!("--memory-limit must be at least {MIN_MEMORY}"))?;
        require(!self.stall_timeout.is_zero(), "--stall-timeout must be above zero".into())?;
        require(self.filter.as_ref().is_none_or(|filter| !filter.trim().is_empty()), "--where is empty".into())
    }
}

/// Which way rows are read from PostgreSQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ReadMode {
    /// Page read where it is set up and applies, otherwise COPY.
    Auto,
    /// Binary COPY.
    Copy,
    /// Page read. A table fails if it is not available.
    Pages,
}

/// The size of one read: a bare number of rows, or bytes with a unit, as in `8MiB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FetchSize {
    /// About this many rows.
    Rows(u64),
    /// This many bytes of the source's pages.
    Bytes(u64),
}

impl FromStr for FetchSize {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        typed
            .parse()
            .map(FetchSize::Rows)
            .or_else(|_| typed.parse().map(|size: ByteSize| FetchSize::Bytes(size.0)))
            .map_err(|_| Error::usage("expected a number of rows, or a size such as 8MiB"))
    }
}

/// A type override, written `COLUMN=TYPE`. The source converts the values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cast {
    pub(crate) column: ColumnName,
    pub(crate) ty: LogicalType,
}

impl FromStr for Cast {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        match split_unquoted(typed, '=')[..] {
            [column, ty] => {
                refuse_connection_string(ty)?;
                Ok(Cast { column: column.parse()?, ty: ty.parse()? })
            }
            _ => Err(Error::usage("expected COLUMN=TYPE, as in rate=double")),
        }
    }
}
