//! `${NAME}` and `${file:PATH}` in a connection string.

use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::read_text;
use crate::model::{Error, Result};

const MAX_SECRET_BYTES: u64 = 64 << 10;

/// A value that stands for just the password is escaped as its place needs. Files are looked for in `folder`.
pub fn fill_in(mut text: &str, folder: &Path) -> Result<String> {
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let (name, after) = rest.split_once('}').ok_or_else(|| Error::usage("a ${ is not closed"))?;
        let value = match name.strip_prefix("file:") {
            Some(file) => read_text(&folder.join(file), MAX_SECRET_BYTES)
                .map_err(|error| error.context(file))?
                .trim_end_matches(['\r', '\n'])
                .to_owned(),
            None if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                return Err(Error::usage("a ${ is not followed by a variable's name"));
            }
            None => std::env::var(name).map_err(|_| Error::usage(format!("the variable {name} is not set")))?,
        };
        filled += before;
        let (is_url, escaped) = (filled.contains("://"), || value.replace('\\', r"\\").replace('\'', r"\'"));
        filled += &match () {
            () if is_url && (filled.ends_with(':') && after.starts_with('@') || filled.ends_with("password=")) => {
                utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string()
            }
            () if filled.ends_with("password=") => format!("'{}'", escaped()),
            () if filled.ends_with("password='") => escaped(),
            () => value.clone(),
        };
        text = after;
    }
    Ok(filled + text)
}
