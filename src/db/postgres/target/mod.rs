//! PostgreSQL as a target.

mod claims;
mod console;
mod definition;
mod design;
mod digests;
mod explain;
mod fill;
mod held;
mod indexes;
mod keys;
mod load;
mod mapping;
mod narrow;
mod publish;
mod sessions;
mod set_aside;
mod staging;
mod standing;
mod state;
mod store;
mod swap;
mod transaction;

pub use console::PgConsole;
pub use store::{PgStore, PgTarget};

use super::{error, quote_literal, session};
use crate::model::quote_ident;

/// Quoted names, with commas between them.
fn name_list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    join(names.into_iter().map(|name| quote_ident(name.as_ref())), ", ")
}

fn join(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().collect::<Vec<_>>().join(separator)
}
