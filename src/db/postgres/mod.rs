//! PostgreSQL as a source.

mod bulk;
mod catalog;
mod changes;
mod checks;
mod connect;
pub mod decode;
mod digests;
mod error;
mod estimate;
mod fields;
mod history;
mod keys;
mod measure;
mod page_read;
mod pool;
mod proof;
mod queries;
mod scan;
mod session;
mod setup;
mod snapshot;
mod survey;
mod table;
mod tables;
mod types;
mod watermark;

pub use connect::Server;
pub use setup::PageReadSetup;
pub use snapshot::Snapshot;

/// A string literal that reads the same whatever `standard_conforming_strings` is.
fn quote_literal(text: &str) -> String {
    format!("E{}", crate::model::quote_literal(&text.replace('\\', r"\\")))
}
