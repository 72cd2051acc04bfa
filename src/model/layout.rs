//! The options that only one kind of target has.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Error, Result};

/// How a ClickHouse table that decant creates is stored. Each part is SQL, and stays until another is given.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// `MergeTree`, `ReplacingMergeTree` or `Memory`.
    pub engine: Option<String>,
    /// `None` means the key.
    pub order_by: Option<String>,
    /// `None` means one partition.
    pub partition_by: Option<String>,
    /// `--table-settings`, as in `index_granularity = 1024`.
    pub settings: Option<String>,
}

impl Layout {
    /// With `stored` in place of each part that is left out. An empty part means the default.
    pub(crate) fn or(&self, stored: &Layout) -> Layout {
        let or = |part: fn(&Layout) -> &Option<String>| {
            part(self).clone().or(part(stored).clone()).filter(|sql| !sql.trim().is_empty())
        };
        Layout {
            engine: or(|layout| &layout.engine),
            order_by: or(|layout| &layout.order_by),
            partition_by: or(|layout| &layout.partition_by),
            settings: or(|layout| &layout.settings),
        }
    }
}

/// The form of a `files:` target's files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    /// Parquet.
    #[default]
    Parquet,
    /// Delimited text, with every value in double quotes and no heading.
    Csv,
}

/// How Parquet files are compressed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    /// Quick, and every reader has it.
    #[default]
    Snappy,
    /// Smaller and slower.
    Zstd,
    /// Not at all.
    None,
}

/// What a `files:` target writes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileForm {
    /// Parquet or delimited text.
    pub format: FileFormat,
    /// For Parquet.
    pub compression: Compression,
    /// Between the fields of delimited text.
    pub delimiter: char,
    /// What stands there for NULL, with no quotes.
    pub null_text: String,
}

impl Default for FileForm {
    fn default() -> Self {
        FileForm {
            format: FileFormat::Parquet,
            compression: Compression::Snappy,
            delimiter: ',',
            null_text: String::new(),
        }
    }
}

impl FileForm {
    pub(crate) fn validate(&self) -> Result<()> {
        let (taken, usual) = (['"', '\n', '\r'], FileForm::default());
        let problem = match self.format {
            FileFormat::Parquet if (self.delimiter, &self.null_text) != (usual.delimiter, &usual.null_text) => {
                "--delimiter and --null-text need --format csv"
            }
            FileFormat::Csv if self.compression == Compression::Zstd => "--compression needs --format parquet",
            _ if !self.delimiter.is_ascii() || taken.contains(&self.delimiter) => {
                "--delimiter must be an ASCII character, other than a double quote or a line break"
            }
            _ if self.null_text.contains(taken) || self.null_text.contains(self.delimiter) => {
                "--null-text can't hold the delimiter, a double quote or a line break"
            }
            _ => return Ok(()),
        };
        Err(Error::usage(problem))
    }
}

/// The programs that take a table's files further. Each is a list of arguments, which no shell reads.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Loader {
    /// `--loader`. None means that the files are all.
    pub command: Vec<String>,
    /// `--before-load`: runs first, and must succeed.
    pub before: Vec<String>,
    /// `--after-load`: runs last, also after a failure.
    pub after: Vec<String>,
    /// The template of a control file.
    pub control_template: Option<PathBuf>,
    /// Where they run.
    pub folder: PathBuf,
}

impl Loader {
    /// Those that are given.
    pub(crate) fn commands(&self) -> impl Iterator<Item = &[String]> {
        [&self.before, &self.command, &self.after].into_iter().map(Vec::as_slice).filter(|words| !words.is_empty())
    }

    pub(crate) fn runs_a_program(&self) -> bool {
        self.commands().next().is_some()
    }
}
