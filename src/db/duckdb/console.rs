//! The `Console` contract for DuckDB.

use std::sync::{Arc, OnceLock};

use duckdb::Connection;

use super::catalog::TableDefinition;
use super::database::Database;
use super::settings::Share;
use super::state::State;
use super::upkeep::drop_statement;
use crate::config::Templates;
use crate::contract::{Console, Loaded, Notes};
use crate::db::refusals;
use crate::model::{Cancel, Result, TargetName, Value};

pub struct DuckConsole {
    database: Arc<Database>,
    templates: Arc<Templates>,
    cancel: Cancel,
    /// Set once the `_decant` schema is known to exist.
    has_state: OnceLock<()>,
}

/// Runs a user's SQL on a connection of its own, free of the loads' memory limit, until it ends or is cancelled.
fn as_user<T>(database: &Database, cancel: &Cancel, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    let (_memory, connection) = (Share::take(database, None)?, database.connect()?);
    let interrupt = connection.interrupt_handle();
    let result = cancel.while_watching(|_| interrupt.interrupt(), || work(&connection));
    result.or_else(|error| cancel.check().and(Err(error)))
}

/// A `note` needs the `_decant` schema to exist.
pub fn execute(database: &Database, sql: &str, note: Option<(&str, &str)>, cancel: &Cancel) -> Result<()> {
    as_user(database, cancel, |connection| {
        connection.execute_batch("BEGIN")?;
        match connection.execute_batch(sql) {
            // It has transactions of its own, or a statement that can't be in one.
            Err(error)
                if ["within a transaction", "transaction local changes"]
                    .iter()
                    .any(|words| error.to_string().contains(words)) =>
            {
                connection.execute_batch("ROLLBACK")?;
                connection.execute_batch(sql)?;
            }
            result => result?,
        }
        note.map_or(Ok(()), |(key, value)| State::new(database, connection).set_note(key, Some(value)))?;
        match connection.execute_batch("COMMIT") {
            Err(error) if !error.to_string().contains("no transaction is active") => Err(error.into()),
            _ => Ok(()),
        }
    })
}

impl DuckConsole {
    pub fn new(database: Arc<Database>, templates: Arc<Templates>, cancel: &Cancel) -> DuckConsole {
        DuckConsole { database, templates, cancel: cancel.clone(), has_state: OnceLock::new() }
    }

    fn create_state(&self) -> Result<()> {
        if self.has_state.get().is_none() {
            self.database.change_catalog(|connection| State::create(&self.database, connection).map(drop))?;
            self.has_state.get_or_init(|| ());
        }
        Ok(())
    }

    /// Runs `work` if the records exist.
    fn with_state<T: Default>(&self, work: impl FnOnce(&Connection, State) -> Result<T>) -> Result<T> {
        self.database.transaction(|connection| {
            State::existing(&self.database, connection)?.map_or(Ok(T::default()), |state| work(connection, state))
        })
    }
}

impl Console for DuckConsole {
    fn execute(&self, sql: &str, note: Option<(&str, &str)>) -> Result<()> {
        note.map_or(Ok(()), |_| self.create_state())?;
        execute(&self.database, sql, note, &self.cancel)
    }

    fn value(&self, sql: &str) -> Result<Value> {
        as_user(&self.database, &self.cancel, |connection| {
            let sql = format!(
                "SELECT COLUMNS(*)::VARCHAR, typeof(COLUMNS(*)) FROM ({}\n) LIMIT 2",
                sql.trim_end().trim_end_matches(';')
            );
            let mut statement = connection.prepare(&sql)?;
            let rows = statement
                .query_map([], |row| Ok((row.get(0)?, row.get::<_, Option<String>>(1)?)))?
                .collect::<Result<Vec<_>, _>>()?;
            if statement.column_count() != 2 || rows.len() > 1 {
                return Err(refusals::not_one_value());
            }
            let (text, ty) = rows.into_iter().next().unwrap_or_default();
            Ok(Value::printed(
                text,
                ty.is_some_and(|ty| ["INT", "DECIMAL", "DOUBLE", "FLOAT"].iter().any(|word| ty.contains(word))),
            ))
        })
    }

    fn notes(&self) -> Result<Notes> {
        self.with_state(|_, state| state.notes())
    }

    fn set_note(&self, key: &str, value: Option<&str>) -> Result<()> {
        self.create_state()?;
        self.database.transaction(|connection| State::new(&self.database, connection).set_note(key, value))
    }

    fn record(&self, table: &TargetName) -> Result<Option<Loaded>> {
        self.with_state(|connection, state| {
            let published = TableDefinition::find(connection, table)?.map(|_| state.published(table)).transpose()?;
            Ok(published.flatten().map(|published| published.loaded))
        })
    }

    fn forget_mark(&self, table: &TargetName) -> Result<()> {
        self.with_state(|_, state| state.forget_mark(table))
    }

    fn default_schema(&self) -> Result<String> {
        Ok("main".to_owned())
    }

    fn table_sql(&self, table: &TargetName) -> Result<String> {
        Ok(self.database.table_sql(table))
    }

    fn drop_tables(&self, tables: &[TargetName]) -> Result<()> {
        self.database.change_catalog(|connection| {
            let drop =
                |table| connection.execute_batch(&drop_statement(&self.templates, &self.database.table_sql(table)));
            Ok(tables.iter().try_for_each(drop)?)
        })
    }

    fn tidy(&self) -> Result<()> {
        self.database.clear_away(&self.templates)
    }
}
