//! PostgreSQL as a source.

mod bulk;
mod catalog;
mod connect;
pub mod decode;
mod error;
mod estimate;
mod fields;
mod history;
mod measure;
mod page_read;
mod pool;
mod proof;
mod queries;
mod session;
mod setup;
mod snapshot;
mod table;
mod tables;
mod types;

pub use connect::Server;
pub use setup::PageReadSetup;
pub use snapshot::Snapshot;

/// A string literal that reads the same whatever `standard_conforming_strings` is.
fn quote_literal(text: &str) -> String {
    format!("E{}", crate::model::quote_literal(&text.replace('\\', r"\\")))
}
