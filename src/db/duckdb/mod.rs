//! DuckDB as a target, in a file or in memory.

mod bridge;
mod catalog;
mod console;
mod database;

mod digests;
mod held;
mod indexes;
mod load;
mod mapping;
mod merge;
mod paging;
mod publish;
mod reader;
mod screen;
mod staging;
mod upkeep;

mod settings;
mod state;
mod target;
mod types;

pub use console::DuckConsole;
pub use database::{Database, Location};
pub use reader::{Admitted, Extras, Reader, Request};
pub use target::DuckTarget;

use crate::model::{Error, ErrorKind};

/// Whether this is the text of an error from DuckDB's memory limit.
pub fn is_out_of_memory(text: &str) -> bool {
    text.contains("DuckDB: Out of Memory") || text.contains("failed to pin block") || text.contains("failed to offload")
}

impl From<duckdb::Error> for Error {
    fn from(error: duckdb::Error) -> Error {
        let text = error.to_string();
        // What follows the first line quotes our own SQL, or suggests settings that users can't reach.
        let message = text.lines().next().unwrap_or_default();
        let error = Error::new(ErrorKind::Database, format!("DuckDB: {message}"));
        if is_out_of_memory(&error.to_string()) {
            error.with_hint("raise --memory-limit, or lower --writers; under decant serve, raise memory_limit")
        } else if message.contains("foreign key") {
            error.with_hint("DuckDB can't replace a row that another refers to; merge with --mode incremental, or drop the foreign key")
        } else {
            error
        }
    }
}
