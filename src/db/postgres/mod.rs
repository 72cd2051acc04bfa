//! PostgreSQL, as a source and as a target.

mod bulk;
mod connect;
pub mod decode;
mod digests;
mod error;
mod session;
mod source;
mod target;

pub use connect::{Server, without_password};
pub use source::{Catalog, ForeignKey, Form, Moment, PageReadSetup, Snapshot};
pub use target::{PgConsole, PgStore, PgTarget};

/// Tells a database on a running server from any other, also from one in a clone of its cluster.
const INSTANCE: &str = "extract(epoch FROM pg_postmaster_start_time()) || ' ' || current_database()";

/// A string literal that reads the same whatever `standard_conforming_strings` is.
fn quote_literal(text: &str) -> String {
    format!("E{}", crate::model::quote_literal(&text.replace('\\', r"\\")))
}
