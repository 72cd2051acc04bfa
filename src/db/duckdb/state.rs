//! The `_decant` schema, where what decant knows of a table commits together with its rows.
//!
//! Its format is described in `docs/architecture.md`. Rows are keyed by a table's identity.

use duckdb::{Connection, OptionalExt, params};
use serde::de::DeserializeOwned;

use super::database::{Database, identity};
use crate::contract::{LoadSpec, Loaded};
use crate::model::{Error, Receipt, Result, TargetName};

pub const SCHEMA: &str = "_decant";
const FORMAT: i32 = 1;

/// Refuses a database that a later release has written to.
pub fn check_format(database: &Database, connection: &Connection) -> Result<()> {
    let Some(state) = State::existing(database, connection)? else { return Ok(()) };
    match connection.query_row(&format!("SELECT max(version) FROM {}.format", state.schema), [], |row| row.get(0))? {
        Some(FORMAT) => Ok(()),
        other => Err(Error::refused(format!(
            "the target's {SCHEMA} schema has format {}, and this release reads {FORMAT}",
            other.unwrap_or(0)
        ))
        .with_hint("upgrade decant")),
    }
}

/// The record of a published table.
pub struct Published {
    pub loaded: Loaded,
    /// The table's definition, if decant created it.
    pub definition: Option<String>,
}

pub struct State<'a> {
    connection: &'a Connection,
    schema: String,
}

impl<'a> State<'a> {
    /// For a database whose schema is known to exist.
    pub fn new(database: &Database, connection: &'a Connection) -> State<'a> {
        State { connection, schema: database.schema_sql(SCHEMA) }
    }

    pub fn existing(database: &Database, connection: &'a Connection) -> Result<Option<State<'a>>> {
        let sql =
            "SELECT count(*) > 0 FROM duckdb_schemas() WHERE database_name = current_database() AND schema_name = ?";
        let exists: bool = connection.query_row(sql, [SCHEMA], |row| row.get(0))?;
        Ok(exists.then(|| State::new(database, connection)))
    }

    pub fn create(database: &Database, connection: &'a Connection) -> Result<State<'a>> {
        if let Some(state) = State::existing(database, connection)? {
            return Ok(state);
        }
        let schema = database.schema_sql(SCHEMA);
        connection.execute_batch(&format!(
            "CREATE SCHEMA {schema};
             CREATE TABLE {schema}.format AS SELECT {FORMAT} AS version;
             CREATE TABLE {schema}.tables (target VARCHAR, origin VARCHAR, fingerprint VARCHAR, columns VARCHAR,
                 definition VARCHAR, row_count UBIGINT, mark VARCHAR, loaded_at TIMESTAMPTZ);
             CREATE TABLE {schema}.loads (target VARCHAR, staging_schema VARCHAR, staging_table VARCHAR,
                 fingerprint VARCHAR, started_at TIMESTAMPTZ);
             CREATE TABLE {schema}.receipts (target VARCHAR, chunk UINTEGER, receipt VARCHAR);"
        ))?;
        Ok(State { connection, schema })
    }

    pub fn published(&self, table: &TargetName) -> Result<Option<Published>> {
        let sql = format!("SELECT origin, row_count, columns, definition FROM {}.tables WHERE target = ?", self.schema);
        let row: Option<(String, u64, String, Option<String>)> =
            self.connection.query_row(&sql, [identity(table)], |row| row.try_into()).optional()?;
        let Some((origin, rows, columns, definition)) = row else { return Ok(None) };
        Ok(Some(Published { loaded: Loaded { origin, rows, columns: from_json(&columns)? }, definition }))
    }

    pub fn record_published(&self, spec: &LoadSpec, rows: u64, definition: Option<&str>) -> Result<()> {
        self.delete("tables", &spec.target)?;
        self.connection.execute(
            &format!("INSERT INTO {}.tables VALUES (?, ?, ?, ?, ?, ?, NULL, now())", self.schema),
            params![identity(&spec.target), spec.origin, spec.fingerprint, to_json(&spec.columns), definition, rows],
        )?;
        Ok(())
    }

    /// The fingerprint of the load that is staged for `table`, if there is one.
    pub fn staged_fingerprint(&self, table: &TargetName) -> Result<Option<String>> {
        let sql = format!("SELECT fingerprint FROM {}.loads WHERE target = ?", self.schema);
        Ok(self.connection.query_row(&sql, [identity(table)], |row| row.get(0)).optional()?)
    }

    pub fn record_load(&self, spec: &LoadSpec, staging: &TargetName) -> Result<()> {
        self.connection.execute(
            &format!("INSERT INTO {}.loads VALUES (?, ?, ?, ?, now())", self.schema),
            params![identity(&spec.target), staging.schema, staging.name, spec.fingerprint],
        )?;
        Ok(())
    }

    pub fn forget_load(&self, table: &TargetName) -> Result<()> {
        self.delete("loads", table)?;
        self.delete("receipts", table)
    }

    pub fn receipts(&self, table: &TargetName) -> Result<Vec<Receipt>> {
        let mut statement =
            self.connection.prepare(&format!("SELECT receipt FROM {}.receipts WHERE target = ?", self.schema))?;
        let texts = statement.query_map([identity(table)], |row| row.get::<_, String>(0))?;
        texts.map(|text| from_json(&text?)).collect()
    }

    pub fn record_receipt(&self, table: &TargetName, receipt: &Receipt) -> Result<()> {
        let sql = format!("INSERT INTO {}.receipts VALUES (?, ?, ?)", self.schema);
        self.connection.execute(&sql, params![identity(table), receipt.chunk.id, to_json(receipt)])?;
        Ok(())
    }

    /// `chunks` is a list of ids, separated by commas.
    pub fn forget_receipts(&self, table: &TargetName, chunks: &str) -> Result<()> {
        let sql = format!("DELETE FROM {}.receipts WHERE target = ? AND chunk IN ({chunks})", self.schema);
        self.connection.execute(&sql, [identity(table)])?;
        Ok(())
    }

    fn delete(&self, from: &str, table: &TargetName) -> Result<()> {
        self.connection.execute(&format!("DELETE FROM {}.{from} WHERE target = ?", self.schema), [identity(table)])?;
        Ok(())
    }
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("plain data")
}

fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| Error::database(format!("the target's {SCHEMA} schema is damaged: {error}")))
}
