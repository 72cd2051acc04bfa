//! The refusals that keep a load from destroying rows by accident.

use crate::contract::{Existing, Inspection};
use crate::model::{CopyOptions, Error, Result, TargetName};

/// Refuses to load a table from itself, or from a table that it shares rows with.
pub fn check_not_the_source(table: &TargetName, inspection: &Inspection, source: &String) -> Result<()> {
    match inspection.locations.contains(source) {
        true => {
            Err(Error::refused(format!("{table} in the target is the same table as the source, or shares its rows"))
                .with_hint("copy to another name with FROM=TO"))
        }
        false => Ok(()),
    }
}

/// Refuses to replace rows that decant did not load from `origin`.
pub fn check_ownership(table: &TargetName, existing: &Existing, origin: &str, options: &CopyOptions) -> Result<()> {
    let problem = match &existing.loaded {
        _ if existing.rows == 0 || options.truncate => return Ok(()),
        None => format!("has {} row(s) that decant did not load", existing.rows),
        Some(loaded) if loaded.origin != origin => format!("was loaded from another source, {}", loaded.origin),
        Some(loaded) if existing.rows > loaded.rows && !options.keeps_rows() => {
            format!("has {} row(s) more than decant loaded", existing.rows - loaded.rows)
        }
        Some(_) => return Ok(()),
    };
    Err(Error::refused(format!("{table} in the target {problem}"))
        .with_hint("replace them with --truncate, or copy to another name with FROM=TO"))
}

/// Refuses to empty a table that has rows, since the source may be in the middle of its own reload.
///
/// `rows` is what the table would be left with, if that is known.
pub fn check_not_emptied(rows: Option<u64>, existing: Option<&Existing>, options: &CopyOptions) -> Result<()> {
    match existing {
        Some(existing) if rows == Some(0) && existing.rows > 0 && !options.allow_empty => {
            Err(Error::refused(format!("the source has no rows, and the target has {}", existing.rows))
                .with_hint("if the source really is empty, use --allow-empty"))
        }
        _ => Ok(()),
    }
}
