//! Copies tables from a PostgreSQL warehouse into a reporting store: DuckDB in a file or in memory, PostgreSQL,
//! ClickHouse, or files for any other database's loader.
//!
//! ```no_run
//! use decant::{CopyJob, CopyOptions, Store};
//!
//! let store = Store::new("duckdb::memory:")?;
//! let options = CopyOptions { tables: vec!["dw.dim_*".into(), "dw.sales".into()], ..Default::default() };
//! let report = CopyJob::new("postgres://etl@warehouse/dw", options).run(&store)?.into_result()?;
//! for table in &report.tables {
//!     println!("{}: {} rows", table.target, table.rows_written);
//! }
//! let sales: u64 = store.connect()?.query_row("SELECT count(*) FROM dw.sales", [], |row| row.get(0))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! - [`CopyJob`] runs a copy with [`CopyOptions`], tells an observer of each [`Event`], and returns a [`Report`].
//!   It also verifies and repairs tables, and returns a [`Verification`].
//! - [`Store`] is the target, and gives connections for querying it.
//! - [`PlanJob`] runs a plan of a [`Project`], which is a `decant.toml` with its history, and returns a [`RunReport`].
//! - [`server`] runs a project's plans on schedule, and answers queries on its store.
//! - [`setup_page_read`] installs the faster way to read, which needs a superuser once.
//!
//! Every call blocks. From async code, use `spawn_blocking`. The `decant` command is built on this API alone.

mod app;
#[allow(missing_docs, reason = "public only as `internals`")]
mod config;
#[allow(missing_docs, reason = "public only as `internals`")]
mod contract;
#[allow(missing_docs, reason = "public only as `internals`")]
mod db;
mod engine;
mod http;
mod model;
mod policy;
mod program;
mod scheduler;
pub mod server;

/// The DuckDB crate that [`Store::connect`] returns a connection of.
pub use duckdb;

pub use app::{CopyJob, PageReadSetup, PlanJob, Project, SchemaChange, Store, setup_page_read};
pub use config::{CopySettings, TableSettings, json_schema, sql_templates_in};
pub use model::{
    Amount, Analyze, Cancel, Cast, ColumnName, Compression, Constraints, CopyOptions, Deletes, Difference,
    DifferenceKind, Error, ErrorKind, Event, FileForm, FileFormat, IndexSpec, Latency, Layout, LoadMode, Loader, Mode,
    PageCounts, ReadMode, ReadPath, Rebuild, Report, Result, RunEvent, RunReport, RunStatus, Status, Step, StepReport,
    TableReport, TableVerification, Tablespace, TaskCounts, TaskReport, TaskStatus, ThreadReport, Trial, Tuned,
    Verdict, Verification, may_hold_password,
};

/// For this project's own benchmarks and fuzzing. It is not part of the API, and changes without notice.
#[doc(hidden)]
pub mod internals {
    pub use crate::config::{
        Block, Config, DatabaseKind, LoadType, Piece, Scope, Templates, Usage, Variables, render, statements,
    };
    pub use crate::contract::BatchLimits;
    pub use crate::db::postgres::decode::{
        BatchBuilder, CopyDecoder, Decoding, Layout, Packing, PageDecoder, StoredColumn, TextForm,
    };
    pub use crate::model::{Column, LogicalType, Value};
}
