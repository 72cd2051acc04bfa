//! Files that configure decant.

mod file;
mod parameters;
mod project;
mod secrets;
mod server;
mod settings;
mod shape;
mod sql_text;
mod templates;

use std::io::Read;
use std::path::Path;

pub use file::{ActionUse, DatabaseKind, Group, Plan, Task, When};
pub use parameters::{LoadType, Query, Scope, Usage, Variables};
pub use project::{Config, look_up};
pub use server::{Schedule, Storage};
pub use settings::{CopySettings, TableSettings};
pub use shape::json_schema;
pub use sql_text::{Piece, quoted_length, render, statements};
pub use templates::{Block, Tagged, Templates, sql_templates_in};

use crate::model::{Error, Result};

/// A UTF-8 file of up to `most_bytes`, less any byte-order mark.
pub fn read_text(file: &Path, most_bytes: u64) -> Result<String> {
    let mut text = String::new();
    let read = std::fs::File::open(file).and_then(|file| file.take(most_bytes + 1).read_to_string(&mut text));
    if read.as_ref().is_ok_and(|bytes| *bytes as u64 > most_bytes) {
        return Err(Error::usage(format!(
            "it is larger than {}, the limit for such a file",
            bytesize::ByteSize(most_bytes)
        )));
    }
    read.map_err(|error| Error::usage(format!("can't read it as UTF-8 text: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
