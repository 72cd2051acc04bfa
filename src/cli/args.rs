//! The command line.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand};
use decant::{Analyze, ColumnName, Constraints, CopyOptions, Deletes, FetchSize, LoadMode, PageReadSetup, ReadMode};

/// Copies PostgreSQL tables into reporting stores, fast and exactly.
#[derive(Parser)]
#[command(name = "decant", version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Copy tables from one snapshot of the source into the target
    #[command(after_help = "Example:\n  decant copy postgres://etl@warehouse/dw report.duckdb 'dw.dim_*' dw.sales")]
    Copy(Box<CopyArgs>),
    /// Compare every value in the target with the source, and name the keys and columns that differ
    #[command(after_help = "Rows, columns and key default to those of each table's last copy.")]
    Verify(Box<VerifyArgs>),
    /// Prepare a source database
    #[command(subcommand)]
    Setup(Setup),
}

#[derive(Subcommand)]
pub enum Setup {
    /// Install page read, the faster way to read. Needs a superuser, and can be repeated
    PageRead(PageReadArgs),
}

#[derive(Args)]
pub struct PageReadArgs {
    /// A libpq URL or key-value string
    #[arg(required_unless_present = "print")]
    pub source: Option<String>,
    /// Let this role use it. That is physical read access to the tables that the role can select
    #[arg(long, value_name = "ROLE")]
    grant: Vec<String>,
    /// Print the SQL, and don't run it
    #[arg(long)]
    pub print: bool,
    /// Remove page read
    #[arg(long, conflicts_with = "grant")]
    remove: bool,
}

impl PageReadArgs {
    pub fn setup(&self) -> PageReadSetup {
        if self.remove { PageReadSetup::Remove } else { PageReadSetup::Install { grant: self.grant.clone() } }
    }
}

#[derive(Args)]
pub struct CopyArgs {
    #[command(flatten)]
    pub shared: SharedArgs,
    /// Whether to reload, merge or append. The first load is always full
    #[arg(long, value_enum, default_value = "auto", help_heading = "Changes", ignore_case = true)]
    mode: LoadMode,
    /// The column that marks changes [default: transaction ids]
    #[arg(long, value_name = "COL", help_heading = "Changes")]
    watermark: Option<String>,
    /// Publish all the tables in one step, or none
    #[arg(long, help_heading = "Safety")]
    together: bool,
    /// Ignore the chunks that an interrupted copy left
    #[arg(long, help_heading = "Safety")]
    restart_all: bool,
    /// Bad rows to set aside before a table fails
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Safety")]
    max_rejects: u64,
    /// Where to write those rows
    #[arg(long, value_name = "FOLDER", default_value_os_t = CopyOptions::default().reject_dir, help_heading = "Safety")]
    reject_dir: PathBuf,
    /// Leave the staged rows in the target until the table's next load
    #[arg(long, help_heading = "Safety")]
    keep_staging: bool,

    /// Declare or mark an index: [unique] [etl|query] [rebuild] [NAME] [(COLS)]. Can be repeated
    #[arg(long, value_name = "INDEX", help_heading = "Indexes")]
    index: Vec<String>,
    /// Create the source's indexes too
    #[arg(long, help_heading = "Indexes")]
    copy_indexes: bool,
    /// Index builds at once, for each table
    #[arg(long, value_name = "N", default_value_t = CopyOptions::default().index_jobs, help_heading = "PostgreSQL targets")]
    index_jobs: usize,
    /// Index builds at once, for all tables
    #[arg(long, value_name = "N", default_value_t = CopyOptions::default().total_index_jobs, help_heading = "PostgreSQL targets")]
    total_index_jobs: usize,
    /// The indexes' tablespace, by default or for one --table-type. Can be repeated
    #[arg(long, value_name = "[TYPE=]NAME", help_heading = "PostgreSQL targets")]
    index_tablespace: Vec<String>,
    /// A word such as fact, which chooses among the tablespaces
    #[arg(long, value_name = "TYPE", help_heading = "PostgreSQL targets")]
    table_type: Option<String>,
    /// How foreign keys and checks come back after a bulk load
    #[arg(long, value_enum, default_value = "validate", help_heading = "PostgreSQL targets", ignore_case = true)]
    constraints: Constraints,
    /// When to gather statistics
    #[arg(long, value_enum, default_value = "auto", help_heading = "PostgreSQL targets", ignore_case = true)]
    analyze: Analyze,
    /// Make tables unlogged, so that a crash of the target empties them
    #[arg(long, help_heading = "PostgreSQL targets")]
    unlogged: bool,

    /// How to read the source
    #[arg(long, value_enum, default_value = "auto", help_heading = "Tuning", ignore_case = true)]
    read: ReadMode,
    /// Show the decisions and the SQL, and write nothing
    #[arg(long, help_heading = "Output")]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    pub shared: SharedArgs,
    /// Mend the rows that differ
    #[arg(long)]
    pub repair: bool,
}

#[derive(Args)]
pub struct SharedArgs {
    /// A libpq URL or key-value string. PG* variables and ~/.pgpass apply as in psql
    pub source: String,
    /// PATH.duckdb, duckdb:PATH, duckdb::memory: or a postgres:// URL
    pub target: String,
    /// NAME, SCHEMA.NAME, a glob, or FROM=TO [default: every table]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,

    /// Copy only the rows that meet this SQL condition
    #[arg(long = "where", value_name = "SQL", help_heading = "Rows and columns", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Copy only these columns, separated by commas
    #[arg(long, value_name = "COLS", help_heading = "Rows and columns")]
    columns: Vec<String>,
    /// Leave these columns out, in the tables that have them
    #[arg(long, value_name = "COLS", help_heading = "Rows and columns")]
    exclude: Vec<String>,
    /// Convert a column, as in rate=double. Can be repeated
    #[arg(long, value_name = "COL=TYPE", help_heading = "Rows and columns")]
    cast: Vec<String>,

    /// The unique key, separated by commas [default: the primary key]
    #[arg(long, value_name = "COLS", help_heading = "Changes")]
    key: Vec<String>,
    /// What becomes of rows that the source no longer has
    #[arg(long, value_enum, default_value = "mirror", help_heading = "Changes", ignore_case = true)]
    deletes: Deletes,

    /// Allow replacing rows that decant did not load from this source
    #[arg(long, help_heading = "Safety")]
    truncate: bool,
    /// Allow an empty source to empty a table that has rows
    #[arg(long, help_heading = "Safety")]
    allow_empty: bool,
    /// Copy just the rows that row security shows to this role
    #[arg(long, help_heading = "Safety")]
    allow_row_security: bool,
    /// How often to retry after a passing fault
    #[arg(long, value_name = "N", default_value_t = CopyOptions::default().retries, help_heading = "Safety")]
    retries: u32,
    /// Give up on a connection that is silent this long while its server is not working
    #[arg(long, value_name = "SECONDS", help_heading = "Safety")]
    #[arg(default_value_t = CopyOptions::default().stall_timeout.as_secs() as u32)]
    stall_timeout: u32,

    /// Tables at once [default: automatic]
    #[arg(long, value_name = "N", help_heading = "Tuning")]
    jobs: Option<usize>,
    /// Readers for each table [default: automatic]
    #[arg(long, value_name = "N", help_heading = "Tuning")]
    readers: Option<usize>,
    /// Writers for each table [default: automatic]
    #[arg(long, value_name = "N", help_heading = "Tuning")]
    writers: Option<usize>,
    /// The most rows in a batch [default: automatic]
    #[arg(long, value_name = "ROWS", help_heading = "Tuning")]
    batch_size: Option<usize>,
    /// The size of one read: rows, or bytes as in 8MiB [default: automatic]
    #[arg(long, value_name = "SIZE", help_heading = "Tuning")]
    fetch_size: Option<FetchSize>,
    /// The rows between a writer's checkpoints [default: automatic]
    #[arg(long, value_name = "ROWS", help_heading = "Tuning")]
    chunk_size: Option<u64>,
    /// The memory budget, as in 512MiB. An in-memory target's tables come on top [default: automatic]
    #[arg(long, value_name = "SIZE", help_heading = "Tuning")]
    memory_limit: Option<ByteSize>,
    /// A file that overrides blocks of data_copy.xml
    #[arg(long, value_name = "FILE", help_heading = "Tuning")]
    sql_templates: Vec<PathBuf>,

    /// Print the report as one JSON document
    #[arg(long, help_heading = "Output")]
    pub json: bool,
}

impl CopyArgs {
    pub fn options(&self) -> decant::Result<CopyOptions> {
        Ok(CopyOptions {
            mode: self.mode,
            watermark: self.watermark.as_deref().map(str::parse).transpose()?,
            together: self.together,
            restart_all: self.restart_all,
            max_rejects: self.max_rejects,
            reject_dir: self.reject_dir.clone(),
            keep_staging: self.keep_staging,
            indexes: parse_each(&self.index)?,
            copy_indexes: self.copy_indexes,
            index_jobs: self.index_jobs,
            total_index_jobs: self.total_index_jobs,
            index_tablespaces: parse_each(&self.index_tablespace)?,
            table_type: self.table_type.clone(),
            constraints: self.constraints,
            analyze: self.analyze,
            unlogged: self.unlogged,
            read: self.read,
            dry_run: self.dry_run,
            ..self.shared.options()?
        })
    }
}

impl SharedArgs {
    pub fn options(&self) -> decant::Result<CopyOptions> {
        Ok(CopyOptions {
            tables: self.tables.clone(),
            filter: self.filter.clone(),
            columns: column_names(&self.columns)?,
            exclude: column_names(&self.exclude)?,
            casts: parse_each(&self.cast)?,
            truncate: self.truncate,
            allow_empty: self.allow_empty,
            allow_row_security: self.allow_row_security,
            key: column_names(&self.key)?,
            deletes: self.deletes,
            jobs: self.jobs,
            readers: self.readers,
            writers: self.writers,
            batch_size: self.batch_size,
            fetch_size: self.fetch_size,
            chunk_size: self.chunk_size,
            memory_limit: self.memory_limit.map(|size| size.0),
            retries: self.retries,
            stall_timeout: Duration::from_secs(self.stall_timeout.into()),
            sql_templates: decant::sql_templates_in(Path::new("."))
                .into_iter()
                .chain(self.sql_templates.clone())
                .collect(),
            ..CopyOptions::default()
        })
    }
}

fn column_names(lists: &[String]) -> decant::Result<Vec<ColumnName>> {
    Ok(lists.iter().map(|list| ColumnName::parse_list(list)).collect::<decant::Result<Vec<_>>>()?.concat())
}

fn parse_each<T: FromStr<Err = decant::Error>>(typed: &[String]) -> decant::Result<Vec<T>> {
    typed.iter().map(|text| text.parse()).collect()
}
