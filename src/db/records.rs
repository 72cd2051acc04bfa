//! What the `_decant` schema has in common, whichever database holds it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::{Error, Result};

pub const SCHEMA: &str = "_decant";

/// Refuses records that a later release has written.
pub fn check_format(found: Option<i32>, known: i32) -> Result<()> {
    if found == Some(known) {
        return Ok(());
    }
    let found = found.unwrap_or(0);
    Err(Error::refused(format!("the target's {SCHEMA} schema has format {found}, and this release reads {known}"))
        .with_hint("upgrade decant"))
}

/// Refuses a schema that tables may not be copied into.
pub fn check_schema(schema: &str) -> Result<()> {
    match [SCHEMA, "information_schema", "pg_catalog"].contains(&schema) {
        true => Err(Error::refused(format!("the schema {schema} is reserved in the target"))
            .with_hint("copy to another name with FROM=TO")),
        false => Ok(()),
    }
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data")
}

pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| Error::database(format!("the target's {SCHEMA} schema is damaged: {error}")))
}
