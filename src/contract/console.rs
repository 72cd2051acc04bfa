//! A database that a plan's own SQL runs on.

use std::collections::HashMap;

use super::Loaded;
use crate::model::{Result, TargetName, Value};

/// What a plan remembers between runs, by key. Notes live in the `_decant` schema.
pub type Notes = HashMap<String, String>;

pub trait Console: Send + Sync {
    /// Runs a user's statements in one transaction, unless they have their own or can't be in one.
    ///
    /// A `note`, as key and value, is stored in that transaction if there is one, and otherwise just after.
    fn execute(&self, sql: &str, note: Option<(&str, &str)>) -> Result<()>;

    /// The one value that a user's query gives. NULL if it gives no row.
    fn value(&self, sql: &str) -> Result<Value>;

    /// What it is, in a few words. Fails if it can't be reached.
    fn version(&self) -> Result<String> {
        Ok(self.value("SELECT version()")?.text().split(" on ").next().unwrap_or_default().to_owned())
    }

    fn notes(&self) -> Result<Notes>;

    /// `None` removes the note.
    fn set_note(&self, key: &str, value: Option<&str>) -> Result<()>;

    /// What decant recorded when it last loaded a table of this name.
    fn record(&self, table: &TargetName) -> Result<Option<Loaded>>;

    /// Makes the table's next load read every row.
    fn forget_mark(&self, table: &TargetName) -> Result<()>;

    /// The schema of a table that names none.
    fn default_schema(&self) -> Result<String>;

    fn table_sql(&self, table: &TargetName) -> Result<String>;

    /// As [`Target::joined`](super::Target::joined).
    fn joined(&self, _tables: &[&TargetName]) -> Result<Vec<(usize, usize)>> {
        Ok(Vec::new())
    }

    /// Drops those of the tables that exist, in one step.
    fn drop_tables(&self, tables: &[TargetName]) -> Result<()>;

    /// Clears up after a run's loads.
    fn tidy(&self) -> Result<()>;
}
