use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::name::{refuse_connection_string, split_unquoted};
use super::{ColumnName, Error, FileForm, IndexSpec, KeyId, Layout, Loader, LogicalType, Result, Selector, Tablespace};

const MAX_THREADS: usize = 256;
const MIN_MEMORY: ByteSize = ByteSize::mib(64);

/// What to copy and how. Each field is the option of `decant copy` with the same name.
///
/// Start from `..Default::default()`, since later releases add fields.
#[derive(Debug, Clone)]
pub struct CopyOptions {
    /// Each is `name`, `schema.name`, a glob, or `from=to`. None means every table.
    pub tables: Vec<String>,
    /// Whether to reload, merge or append.
    pub mode: LoadMode,
    /// The unique key. None means the primary key.
    pub key: Vec<ColumnName>,
    /// The column that marks changes, where transaction ids can't or needn't.
    pub watermark: Option<ColumnName>,
    /// An SQL condition of your own for the rows that changed, in place of both.
    pub incremental_filter: Option<String>,
    /// What becomes of rows that the source no longer has.
    pub deletes: Deletes,
    /// Publishes all the tables in one step, or none of them.
    pub together: bool,
    /// Ignores the chunks that an interrupted copy left.
    pub restart_all: bool,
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
    /// Bad rows to set aside before a table fails.
    pub max_rejects: u64,
    /// The folder of the reject files.
    pub reject_dir: PathBuf,
    /// `--index`: indexes to create, or marks on existing ones.
    pub indexes: Vec<IndexSpec>,
    /// Creates the source's indexes too.
    pub copy_indexes: bool,
    /// The indexes that a merge drops and rebuilds. Plans set it by a heuristic.
    pub rebuild_indexes: Rebuild,
    /// Index builds at once, for each table.
    pub index_jobs: usize,
    /// Index builds at once, for all the tables in a store.
    pub total_index_jobs: usize,
    /// `--index-tablespace`: where indexes are stored.
    pub index_tablespaces: Vec<Tablespace>,
    /// A word such as `fact`, which chooses among the tablespaces.
    pub table_type: Option<String>,
    /// How foreign keys and checks come back after a bulk load.
    pub constraints: Constraints,
    /// When the target's statistics are gathered.
    pub analyze: Analyze,
    /// Makes PostgreSQL tables unlogged, so that a crash of the target empties them.
    pub unlogged: bool,
    /// How a ClickHouse table is stored.
    pub layout: Layout,
    /// What a `files:` target writes.
    pub files: FileForm,
    /// The programs that take those files further.
    pub loader: Loader,
    /// Publishes before building query indexes and analyzing, as a plan does where a successor waits.
    pub publish_early: bool,
    /// Leaves the staged rows in the target until the table's next load.
    pub keep_staging: bool,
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
    /// The most that all tables together read in a second.
    pub max_rate: Option<Amount>,
    /// The size of one read, in rows or in bytes of the source's pages.
    pub fetch_size: Option<Amount>,
    /// About how many rows are committed together, and so lost by each writer in a crash.
    pub chunk_size: Option<u64>,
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
            mode: LoadMode::Auto,
            key: Vec::new(),
            watermark: None,
            incremental_filter: None,
            deletes: Deletes::Mirror,
            together: false,
            restart_all: false,
            filter: None,
            columns: Vec::new(),
            exclude: Vec::new(),
            casts: Vec::new(),
            truncate: false,
            allow_empty: false,
            allow_row_security: false,
            max_rejects: 0,
            reject_dir: ".decant/rejects".into(),
            indexes: Vec::new(),
            copy_indexes: false,
            rebuild_indexes: Rebuild::Marked,
            index_jobs: 2,
            total_index_jobs: 4,
            index_tablespaces: Vec::new(),
            table_type: None,
            constraints: Constraints::Validate,
            analyze: Analyze::Auto,
            unlogged: false,
            layout: Layout::default(),
            files: FileForm::default(),
            loader: Loader::default(),
            publish_early: false,
            keep_staging: false,
            read: ReadMode::Auto,
            jobs: None,
            readers: None,
            writers: None,
            batch_size: None,
            max_rate: None,
            fetch_size: None,
            chunk_size: None,
            memory_limit: None,
            retries: 3,
            stall_timeout: Duration::from_secs(15),
            sql_templates: Vec::new(),
            dry_run: false,
        }
    }
}

impl CopyOptions {
    /// Whether the target must never lose a row.
    pub(crate) fn keeps_rows(&self) -> bool {
        self.deletes == Deletes::Keep || self.mode == LoadMode::Append
    }

    /// The indexes' tablespace for tables of one type, or with `None` the default.
    pub(crate) fn tablespace_for(&self, table_type: Option<&str>) -> Option<String> {
        let wanted = table_type.map(str::to_lowercase);
        self.index_tablespaces.iter().rfind(|space| space.table_type == wanted).map(|space| space.name.clone())
    }

    /// None means every table.
    pub(crate) fn selectors(&self) -> Result<Vec<Selector>> {
        if self.tables.is_empty() {
            Ok(vec![Selector::everything()])
        } else {
            self.tables.iter().map(|typed| typed.parse()).collect()
        }
    }

    pub(crate) fn selection(&self) -> Selection {
        let CopyOptions { filter, columns, exclude, casts, key, watermark, .. } = self.clone();
        Selection { filter, columns, exclude, casts, key, watermark }
    }

    /// These options, with `stored` in place of each part of the selection that they leave out.
    pub(crate) fn or_selection(&self, stored: &Selection) -> CopyOptions {
        fn or<T: Clone>(given: &[T], stored: &[T]) -> Vec<T> {
            if given.is_empty() { stored } else { given }.to_vec()
        }
        CopyOptions {
            filter: self.filter.clone().or(stored.filter.clone()),
            columns: or(&self.columns, &stored.columns),
            exclude: or(&self.exclude, &stored.exclude),
            casts: or(&self.casts, &stored.casts),
            key: or(&self.key, &stored.key),
            watermark: self.watermark.clone().or(stored.watermark.clone()),
            ..self.clone()
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let require = |holds: bool, message: String| if holds { Ok(()) } else { Err(Error::usage(message)) };
        for (option, count) in [
            ("--jobs", self.jobs),
            ("--readers", self.readers),
            ("--writers", self.writers),
            ("--index-jobs", Some(self.index_jobs)),
            ("--total-index-jobs", Some(self.total_index_jobs)),
        ] {
            let in_range = count.is_none_or(|count| (1..=MAX_THREADS).contains(&count));
            require(in_range, format!("{option} must be from 1 to {MAX_THREADS}"))?;
        }
        require(self.max_rejects <= KeyId::MOST as u64, format!("--max-rejects must be at most {}", KeyId::MOST))?;
        self.files.validate()?;
        require(self.batch_size != Some(0), "--batch-size must be at least 1".into())?;
        require(self.chunk_size != Some(0), "--chunk-size must be at least 1".into())?;
        for (option, amount) in [("--fetch-size", self.fetch_size), ("--max-rate", self.max_rate)] {
            require(
                !matches!(amount, Some(Amount::Rows(0) | Amount::Bytes(0))),
                format!("{option} must be at least 1"),
            )?;
        }
        let enough_memory = self.memory_limit.is_none_or(|limit| limit >= MIN_MEMORY.0);
        require(enough_memory, format!("--memory-limit must be at least {MIN_MEMORY}"))?;
        require(!self.stall_timeout.is_zero(), "--stall-timeout must be above zero".into())?;
        for (option, filter) in [("--where", &self.filter), ("--incremental-filter", &self.incremental_filter)] {
            require(filter.as_ref().is_none_or(|filter| !filter.trim().is_empty()), format!("{option} is empty"))?;
        }
        require(
            self.watermark.is_none() || self.incremental_filter.is_none(),
            "give a watermark or an incremental filter, not both".into(),
        )
    }
}

/// The options that say what a table holds. Targets store them as JSON, for `verify`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    filter: Option<String>,
    columns: Vec<ColumnName>,
    exclude: Vec<ColumnName>,
    casts: Vec<Cast>,
    key: Vec<ColumnName>,
    watermark: Option<ColumnName>,
}

impl Selection {
    pub fn has_same_rows_and_columns(&self, other: &Selection) -> bool {
        *self == Selection { key: self.key.clone(), watermark: self.watermark.clone(), ..other.clone() }
    }
}

/// How a table that is already in the target is brought up to date. The first load is always full.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LoadMode {
    /// Merge or reload, whichever is cheaper. A table with no key is reloaded.
    Auto,
    /// Reload every row.
    Full,
    /// Merge the changes by key, wherever they can be found.
    Incremental,
    /// Insert new rows only. Needs a key or a watermark.
    Append,
}

/// What becomes of rows that the source no longer has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Deletes {
    /// They are removed.
    Mirror,
    /// They stay. Needs a key.
    Keep,
}

/// How foreign keys and checks come back after a bulk load.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Constraints {
    /// The rows are checked before they are published.
    #[default]
    Validate,
    /// As NOT VALID: only later writes are checked.
    NotValid,
}

/// The indexes that a merge drops and rebuilds. The key's always stays.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rebuild {
    /// None.
    Nothing,
    /// Those that are marked `rebuild`.
    Marked,
    /// All that can be.
    All,
}

/// When a PostgreSQL target's statistics are gathered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Analyze {
    /// After a full load, or a merge that changes over a tenth of the rows.
    #[default]
    Auto,
    /// After a full load only.
    Full,
    /// After every load.
    Always,
    /// It is left to the server.
    Never,
}

impl Analyze {
    /// Whether a load that is `full`, or else changed some of the table's `rows`, is followed by analyzing.
    pub(crate) fn is_due(self, full: bool, changed: u64, rows: u64) -> bool {
        match self {
            Analyze::Auto => full || changed > rows / 10,
            Analyze::Full => full,
            Analyze::Always => true,
            Analyze::Never => false,
        }
    }
}

/// Which way rows are read from PostgreSQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReadMode {
    /// Page read where it is set up and applies, otherwise COPY.
    Auto,
    /// The server sends the rows, in the binary form of COPY.
    Copy,
    /// Page read. A table fails if it is not available.
    Pages,
}

/// So much of a table: a bare number of rows, or bytes with a unit, as in `8MiB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Amount {
    /// About this many rows.
    Rows(u64),
    /// This many bytes.
    Bytes(u64),
}

impl FromStr for Amount {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        typed
            .parse()
            .map(Amount::Rows)
            .or_else(|_| typed.parse().map(|size: ByteSize| Amount::Bytes(size.0)))
            .map_err(|_| Error::usage("expected a number of rows, or a size such as 8MiB"))
    }
}

/// A type override, written `COLUMN=TYPE`. The source converts the values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cast {
    pub(crate) column: ColumnName,
    #[serde(rename = "type")]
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
