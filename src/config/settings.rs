//! The options of `copy` as users type them, on the command line or in `decant.toml`.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, FromArgMatches, ValueEnum};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{
    Analyze, ColumnName, Compression, Constraints, CopyOptions, Deletes, Error, FileForm, FileFormat, Layout, LoadMode,
    Loader, ReadMode, Result,
};

/// The options of `decant copy`, for a program's own command line.
#[derive(Debug, Clone, Args, Deserialize, JsonSchema)]
#[serde(default)]
#[command(about = None, long_about = None)]
pub struct CopySettings {
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) table: TableSettings,
    /// Whether to reload, merge or append. The first load is always full
    #[arg(long, value_enum, default_value = "auto", help_heading = "Changes", ignore_case = true)]
    mode: ModeSetting,
    /// The column that marks changes [default: transaction ids]
    #[arg(long, value_name = "COL", help_heading = "Changes")]
    watermark: Option<String>,
    /// An SQL condition of your own for the rows that changed
    #[arg(long, value_name = "SQL", help_heading = "Changes", allow_hyphen_values = true)]
    pub(crate) incremental_filter: Option<String>,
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
    pub(crate) total_index_jobs: usize,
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

    /// MergeTree, ReplacingMergeTree or Memory [default: MergeTree]
    #[arg(long, value_name = "ENGINE", help_heading = "ClickHouse targets")]
    engine: Option<String>,
    /// What rows are ordered by [default: the key]
    #[arg(long, value_name = "SQL", help_heading = "ClickHouse targets")]
    order_by: Option<String>,
    /// What rows are partitioned by, as in toYYYYMM(day)
    #[arg(long, value_name = "SQL", help_heading = "ClickHouse targets")]
    partition_by: Option<String>,
    /// The table's settings, as in "index_granularity = 1024"
    #[arg(long, value_name = "SQL", help_heading = "ClickHouse targets")]
    table_settings: Option<String>,

    /// The form of the files
    #[arg(long, value_enum, default_value = "parquet", help_heading = "Files", ignore_case = true)]
    format: FileFormat,
    /// How Parquet is compressed
    #[arg(long, value_enum, default_value = "snappy", help_heading = "Files", ignore_case = true)]
    compression: Compression,
    /// The character between fields, or the word tab
    #[arg(long, value_name = "CHAR", default_value = ",", help_heading = "Files")]
    delimiter: String,
    /// What stands for NULL, with no quotes [default: nothing]
    #[arg(long, value_name = "TEXT", help_heading = "Files")]
    null_text: Option<String>,
    /// The template of a control file for the loader
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    control_template: Option<PathBuf>,
    /// A program to run before the loader, and its arguments. On a command line, \; ends them
    #[arg(long, value_name = "WORD", num_args = 1.., value_terminator = ";", allow_hyphen_values = true, help_heading = "Files")]
    before_load: Vec<String>,
    /// The program that loads the files, likewise
    #[arg(long, value_name = "WORD", num_args = 1.., value_terminator = ";", allow_hyphen_values = true, help_heading = "Files")]
    loader: Vec<String>,
    /// A program to run after the loader, also if that fails
    #[arg(long, value_name = "WORD", num_args = 1.., value_terminator = ";", allow_hyphen_values = true, help_heading = "Files")]
    after_load: Vec<String>,

    /// How to read the source
    #[arg(long, value_enum, default_value = "auto", help_heading = "Tuning", ignore_case = true)]
    read: ReadMode,
}

/// The options that `decant copy` and `decant verify` share.
#[derive(Debug, Clone, Args, Deserialize, JsonSchema)]
#[serde(default)]
#[command(about = None, long_about = None)]
pub struct TableSettings {
    /// Copy only the rows that meet this SQL condition
    #[arg(long = "where", value_name = "SQL", help_heading = "Rows and columns", allow_hyphen_values = true)]
    #[serde(rename = "where")]
    pub(crate) filter: Option<String>,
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
    pub(crate) key: Vec<String>,
    /// What becomes of rows that the source no longer has
    #[arg(long, value_enum, default_value = "mirror", help_heading = "Changes", ignore_case = true)]
    deletes: Deletes,

    /// Allow replacing rows that decant did not load from this source
    #[arg(long, help_heading = "Safety")]
    pub(crate) truncate: bool,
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
    pub(crate) jobs: Option<usize>,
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
    fetch_size: Option<String>,
    /// The most to read in a second, to spare the source: rows, or bytes as in 20MiB
    #[arg(long, value_name = "SIZE", help_heading = "Tuning")]
    max_rate: Option<String>,
    /// The rows between a writer's checkpoints [default: automatic]
    #[arg(long, value_name = "ROWS", help_heading = "Tuning")]
    chunk_size: Option<u64>,
    /// The memory budget, as in 512MiB. An in-memory target's tables come on top [default: automatic]
    #[arg(long, value_name = "SIZE", help_heading = "Tuning")]
    memory_limit: Option<String>,
    /// A file that overrides blocks of data_copy.xml
    #[arg(long, value_name = "FILE", help_heading = "Tuning")]
    sql_templates: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ModeSetting {
    /// Merge or reload, whichever is cheaper. A table with no key is reloaded
    Auto,
    /// Reload every row
    Full,
    /// Merge the changes by key, wherever they can be found
    Incremental,
    /// Insert new rows only. Needs a key or a watermark
    Append,
    /// DAC's name for full
    #[value(hide = true, name = "insert_only_data_copy")]
    InsertOnlyDataCopy,
    /// DAC's name for incremental, with deletes kept
    #[value(hide = true, name = "insert_update_data_copy")]
    InsertUpdateDataCopy,
}

/// What a command line with no options gives.
fn unset<T: Args + FromArgMatches>() -> T {
    T::from_arg_matches(&T::augment_args(clap::Command::new("decant")).get_matches_from(["decant"]))
        .expect("no option is required")
}

impl Default for CopySettings {
    fn default() -> Self {
        static UNSET: std::sync::LazyLock<CopySettings> = std::sync::LazyLock::new(unset);
        UNSET.clone()
    }
}

impl Default for TableSettings {
    fn default() -> Self {
        CopySettings::default().table
    }
}

impl CopySettings {
    /// The options, with no tables named. Files are looked for in `folder`.
    pub fn options(&self, folder: &Path) -> Result<CopyOptions> {
        let shared = self.table.options(folder)?;
        let (mode, deletes) = match self.mode {
            ModeSetting::Auto => (LoadMode::Auto, shared.deletes),
            ModeSetting::Full | ModeSetting::InsertOnlyDataCopy => (LoadMode::Full, shared.deletes),
            ModeSetting::Incremental => (LoadMode::Incremental, shared.deletes),
            ModeSetting::Append => (LoadMode::Append, shared.deletes),
            ModeSetting::InsertUpdateDataCopy => (LoadMode::Incremental, Deletes::Keep),
        };
        let delimiter = match &*self.delimiter.to_lowercase() {
            "tab" | r"\t" => '\t',
            _ => self
                .delimiter
                .parse()
                .map_err(|_| Error::usage("--delimiter must be one character, or the word tab"))?,
        };
        Ok(CopyOptions {
            mode,
            deletes,
            watermark: self.watermark.as_deref().map(str::parse).transpose()?,
            incremental_filter: self.incremental_filter.clone(),
            together: self.together,
            restart_all: self.restart_all,
            max_rejects: self.max_rejects,
            reject_dir: folder.join(&self.reject_dir),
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
            layout: Layout {
                engine: self.engine.clone(),
                order_by: self.order_by.clone(),
                partition_by: self.partition_by.clone(),
                settings: self.table_settings.clone(),
            },
            files: FileForm {
                format: self.format,
                compression: self.compression,
                delimiter,
                null_text: self.null_text.clone().unwrap_or_default(),
            },
            loader: Loader {
                command: self.loader.clone(),
                before: self.before_load.clone(),
                after: self.after_load.clone(),
                control_template: self.control_template.as_ref().map(|file| folder.join(file)),
                folder: folder.to_owned(),
            },
            read: self.read,
            ..shared
        })
    }
}

impl TableSettings {
    /// The options, with no tables named. Files are looked for in `folder`.
    pub fn options(&self, folder: &Path) -> Result<CopyOptions> {
        let bytes = |typed: &String| {
            typed
                .parse()
                .map(|size: ByteSize| size.0)
                .map_err(|_| Error::usage("--memory-limit must be a size, such as 512MiB"))
        };
        let amount = |typed: &Option<String>, option| {
            typed
                .as_deref()
                .map(|typed| typed.trim_end_matches("/s").parse())
                .transpose()
                .map_err(|error: Error| error.context(option))
        };
        Ok(CopyOptions {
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
            fetch_size: amount(&self.fetch_size, "--fetch-size")?,
            max_rate: amount(&self.max_rate, "--max-rate")?,
            chunk_size: self.chunk_size,
            memory_limit: self.memory_limit.as_ref().map(bytes).transpose()?,
            retries: self.retries,
            stall_timeout: Duration::from_secs(self.stall_timeout.into()),
            sql_templates: self.sql_templates.iter().map(|file| folder.join(file)).collect(),
            ..CopyOptions::default()
        })
    }
}

fn column_names(lists: &[String]) -> Result<Vec<ColumnName>> {
    Ok(lists.iter().map(|list| ColumnName::parse_list(list)).collect::<Result<Vec<_>>>()?.concat())
}

pub fn parse_each<T: FromStr<Err = Error>>(typed: &[String]) -> Result<Vec<T>> {
    typed.iter().map(|text| text.parse()).collect()
}
