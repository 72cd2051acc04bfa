//! The command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};
use decant::{CopyOptions, CopySettings, PageReadSetup, TableSettings};

use super::project::{CONFIG, ProjectCommand};
use super::serve::ServeArgs;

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
    /// Find the best readers, writers and batch size for one table, by timed trials that publish nothing
    Tune(Box<TuneArgs>),
    /// Prepare a source database
    #[command(subcommand)]
    Setup(Setup),
    /// Run plans on their schedules, answer SQL clients, and show the run console
    Serve(ServeArgs),
    #[command(flatten)]
    Project(ProjectCommand),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Manual { folder: PathBuf },
}

/// Puts the command's own name for one of DAC's verbs, which work in any letter case.
pub fn with_dac_verbs(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let verbs = [("StartETL", "start"), ("StopETL", "stop"), ("ETLStatus", "status"), ("DatabaseStatus", "check")];
    if let Some((_, own)) =
        verbs.iter().find(|(verb, _)| arguments.get(1).is_some_and(|typed| typed.eq_ignore_ascii_case(verb)))
    {
        arguments[1] = own.into();
        arguments
            .iter_mut()
            .filter(|typed| typed.eq_ignore_ascii_case("-wait"))
            .for_each(|typed| *typed = "--wait".into());
    }
    arguments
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
    /// Show the decisions and the SQL, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    settings: CopySettings,
}

#[derive(Args)]
pub struct TuneArgs {
    #[command(flatten)]
    pub shared: SharedArgs,
    /// The most time to take
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    pub time: u32,
    #[command(flatten)]
    settings: CopySettings,
}

#[derive(Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    pub shared: SharedArgs,
    /// Mend the rows that differ
    #[arg(long)]
    pub repair: bool,
    #[command(flatten)]
    settings: TableSettings,
}

#[derive(Args)]
pub struct Ends {
    /// A libpq URL or key-value string. PG* variables and ~/.pgpass apply as in psql
    pub source: String,
    /// PATH.duckdb, duckdb:PATH, duckdb::memory:, a postgres:// or clickhouse:// URL, or files:FOLDER
    pub target: String,
    /// NAME, SCHEMA.NAME, a glob, or FROM=TO [default: every table]
    #[arg(value_name = "TABLE")]
    pub tables: Vec<String>,
}

#[derive(Args)]
pub struct SharedArgs {
    #[command(flatten)]
    pub ends: Ends,
    /// Print the report as one JSON document
    #[arg(long)]
    pub json: bool,
}

impl CopyArgs {
    pub fn options(&self) -> decant::Result<CopyOptions> {
        Ok(CopyOptions { dry_run: self.dry_run, ..self.shared.complete(self.settings.options(Path::new(""))?) })
    }
}

impl TuneArgs {
    pub fn options(&self) -> decant::Result<CopyOptions> {
        self.settings.options(Path::new("")).map(|options| self.shared.complete(options))
    }
}

impl VerifyArgs {
    pub fn options(&self) -> decant::Result<CopyOptions> {
        self.settings.options(Path::new("")).map(|options| self.shared.complete(options))
    }
}

impl SharedArgs {
    /// Adds the tables, and the templates of a project in the current folder.
    fn complete(&self, mut options: CopyOptions) -> CopyOptions {
        if Path::new(CONFIG).is_file() {
            options.sql_templates.splice(..0, decant::sql_templates_in(Path::new(".")));
        }
        CopyOptions { tables: self.ends.tables.clone(), ..options }
    }
}
