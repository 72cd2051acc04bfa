//! The `_decant` schema, where what decant knows of a table commits together with its rows.
//!
//! Its format is described in `docs/architecture.md`. Rows are keyed by a table's identity.

use std::collections::{HashMap, HashSet};

use duckdb::types::{TimeUnit, Value};
use duckdb::{Connection, OptionalExt, Row, params};

use super::catalog::Index;
use super::database::{Database, identity};
use crate::contract::{LoadSpec, Loaded, Notes};
use crate::db::records::{self, SCHEMA, from_json, to_json};
use crate::model::{Column, Receipt, Result, TargetName};

const FORMAT: i32 = 1;
/// It takes [`identities`].
const IS_AMONG: &str = "list_contains(string_split(?, chr(0)), target)";

fn identities(tables: &[&TargetName]) -> String {
    tables.iter().map(|table| identity(table)).collect::<Vec<_>>().join("\0")
}

/// Refuses a database that a later release has written to.
pub fn check_format(database: &Database, connection: &Connection) -> Result<()> {
    let Some(state) = State::existing(database, connection)? else { return Ok(()) };
    let sql = format!("SELECT max(version) FROM {}.format", state.schema);
    records::check_format(connection.query_row(&sql, [], |row| row.get(0))?, FORMAT)
}

/// The record of a published table.
#[derive(Clone)]
pub struct Published {
    pub loaded: Loaded,
    pub record: Record,
}

/// What tells the table from one that someone else has made under its name.
#[derive(Debug, Clone)]
pub struct Record {
    /// The signature of its columns, if decant defined them.
    pub definition: Option<String>,
    pub comment: String,
}

/// A load that was begun and not published.
pub struct StagedLoad {
    pub resume_as: String,
    pub columns: Vec<Column>,
}

pub struct State<'a> {
    connection: &'a Connection,
    catalog: &'a str,
    schema: String,
}

impl<'a> State<'a> {
    /// For a database whose schema is known to exist.
    pub fn new(database: &'a Database, connection: &'a Connection) -> State<'a> {
        State { connection, catalog: &database.catalog, schema: database.schema_sql(SCHEMA) }
    }

    pub fn existing(database: &'a Database, connection: &'a Connection) -> Result<Option<State<'a>>> {
        let sql =
            "SELECT count(*) > 0 FROM duckdb_schemas() WHERE database_name = current_database() AND schema_name = ?";
        let exists: bool = connection.query_row(sql, [SCHEMA], |row| row.get(0))?;
        Ok(exists.then(|| State::new(database, connection)))
    }

    pub fn create(database: &'a Database, connection: &'a Connection) -> Result<State<'a>> {
        if let Some(state) = State::existing(database, connection)? {
            return Ok(state);
        }
        let schema = database.schema_sql(SCHEMA);
        connection.execute_batch(&format!(
            "CREATE SCHEMA {schema};
             CREATE TABLE {schema}.format AS SELECT {FORMAT} AS version, false AS has_heavy_rows;
             CREATE TABLE {schema}.tables (target VARCHAR, origin VARCHAR, fingerprint VARCHAR, row_count UBIGINT,
                 columns VARCHAR, mark VARCHAR, definition VARCHAR, comment VARCHAR, loaded_at TIMESTAMPTZ);
             CREATE TABLE {schema}.loads (target VARCHAR, schema_name VARCHAR, table_name VARCHAR, resume_as VARCHAR,
                 columns VARCHAR, started_at TIMESTAMPTZ);
             CREATE TABLE {schema}.receipts (target VARCHAR, chunk UINTEGER, receipt VARCHAR);
             CREATE TABLE {schema}.saved (target VARCHAR, definitions VARCHAR);
             CREATE TABLE {schema}.notes (key VARCHAR, value VARCHAR);"
        ))?;
        Ok(State::new(database, connection))
    }

    pub fn published(&self, table: &TargetName) -> Result<Option<Published>> {
        Ok(self.each_published(&[table])?.into_values().next())
    }

    /// By identity.
    pub fn each_published(&self, tables: &[&TargetName]) -> Result<HashMap<String, Published>> {
        let mut statement = self
            .connection
            .prepare(&format!("SELECT * EXCLUDE loaded_at FROM {}.tables WHERE {IS_AMONG}", self.schema))?;
        let read = |row: &Row| {
            let (table, origin, fingerprint, rows, columns, mark, definition, comment): (
                _,
                _,
                _,
                _,
                String,
                String,
                _,
                _,
            ) = row.try_into()?;
            let loaded = Loaded { origin, fingerprint, rows, columns: from_json(&columns)?, mark: from_json(&mark)? };
            Ok((table, Published { loaded, record: Record { definition, comment } }))
        };
        statement.query_and_then([identities(tables)], read)?.collect()
    }

    /// The identities of the tables that have a load under way, or indexes that wait to be put back.
    pub fn unfinished(&self) -> Result<HashSet<String>> {
        let mut statement = self
            .connection
            .prepare(&format!("SELECT target FROM {0}.loads UNION ALL SELECT target FROM {0}.saved", self.schema))?;
        Ok(statement.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub fn record_published(&self, records: &[(&TargetName, Published)]) -> Result<()> {
        let tables: Vec<_> = records.iter().map(|(table, _)| *table).collect();
        self.connection
            .execute(&format!("DELETE FROM {}.tables WHERE {IS_AMONG}", self.schema), [identities(&tables)])?;
        let mut appender = self.connection.appender_to_catalog_and_db("tables", self.catalog, SCHEMA)?;
        let now = Value::Timestamp(TimeUnit::Microsecond, jiff::Timestamp::now().as_microsecond());
        for (table, Published { loaded, record }) in records {
            let Loaded { origin, fingerprint, rows, columns, mark } = loaded;
            let Record { definition, comment } = record;
            appender.append_row(params![
                identity(table),
                origin,
                fingerprint,
                rows,
                to_json(columns),
                to_json(mark),
                definition,
                comment,
                now
            ])?;
        }
        Ok(appender.flush()?)
    }

    pub fn staged(&self, table: &TargetName) -> Result<Option<StagedLoad>> {
        let sql = format!("SELECT resume_as, columns FROM {}.loads WHERE target = ?", self.schema);
        let row: Option<(_, String)> =
            self.connection.query_row(&sql, [identity(table)], |row| row.try_into()).optional()?;
        row.map(|(resume_as, columns)| Ok(StagedLoad { resume_as, columns: from_json(&columns)? })).transpose()
    }

    pub fn record_load(&self, spec: &LoadSpec) -> Result<()> {
        self.connection.execute(
            &format!("INSERT INTO {}.loads VALUES (?, ?, ?, ?, ?, now())", self.schema),
            params![
                identity(&spec.target),
                spec.target.schema,
                spec.target.name,
                spec.resume_as,
                to_json(&spec.columns)
            ],
        )?;
        Ok(())
    }

    pub fn loads_older_than(&self, days: u32) -> Result<Vec<TargetName>> {
        let sql = format!(
            "SELECT schema_name, table_name FROM {}.loads WHERE (epoch_ms(now()) - epoch_ms(started_at)) // \
             86400000 >= {days}",
            self.schema
        );
        let mut statement = self.connection.prepare(&sql)?;
        let tables = statement.query_map([], |row| row.try_into().map(|(schema, name)| TargetName { schema, name }))?;
        Ok(tables.collect::<Result<_, _>>()?)
    }

    /// Whether deleted rows take half as much room as the rows that decant loaded.
    pub fn is_bloated(&self) -> Result<bool> {
        let stored = "SELECT sum(estimated_size) FROM duckdb_tables() WHERE database_name = current_database()";
        let sql = format!("SELECT coalesce(({stored}) > 1.5 * sum(row_count), false) FROM {}.tables", self.schema);
        Ok(self.connection.query_row(&sql, [], |row| row.get(0))?)
    }

    pub fn has_heavy_rows(&self) -> Result<bool> {
        Ok(self
            .connection
            .query_row(&format!("SELECT has_heavy_rows FROM {}.format", self.schema), [], |row| row.get(0))?)
    }

    pub fn note_heavy_rows(&self) -> Result<()> {
        if !self.has_heavy_rows()? {
            self.connection.execute_batch(&format!("UPDATE {}.format SET has_heavy_rows = true", self.schema))?;
        }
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

    /// The indexes that were dropped for a merge, and are yet to be put back.
    pub fn saved(&self, table: &TargetName) -> Result<Vec<Index>> {
        let sql = format!("SELECT definitions FROM {}.saved WHERE target = ?", self.schema);
        let text: Option<String> = self.connection.query_row(&sql, [identity(table)], |row| row.get(0)).optional()?;
        text.map_or(Ok(Vec::new()), |text| from_json(&text))
    }

    pub fn save(&self, table: &TargetName, indexes: &[Index]) -> Result<()> {
        self.delete("saved", table)?;
        if !indexes.is_empty() {
            let sql = format!("INSERT INTO {}.saved VALUES (?, ?)", self.schema);
            self.connection.execute(&sql, [identity(table), to_json(&indexes)])?;
        }
        Ok(())
    }

    pub fn notes(&self) -> Result<Notes> {
        let mut statement = self.connection.prepare(&format!("FROM {}.notes", self.schema))?;
        Ok(statement.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    pub fn set_note(&self, key: &str, value: Option<&str>) -> Result<()> {
        self.connection.execute(&format!("DELETE FROM {}.notes WHERE key = ?", self.schema), [key])?;
        if let Some(value) = value {
            self.connection.execute(&format!("INSERT INTO {}.notes VALUES (?, ?)", self.schema), [key, value])?;
        }
        Ok(())
    }

    pub fn forget_mark(&self, table: &TargetName) -> Result<()> {
        self.connection.execute(
            &format!("UPDATE {}.tables SET fingerprint = '' WHERE target = ?", self.schema),
            [identity(table)],
        )?;
        Ok(())
    }

    fn delete(&self, from: &str, table: &TargetName) -> Result<()> {
        self.connection.execute(&format!("DELETE FROM {}.{from} WHERE target = ?", self.schema), [identity(table)])?;
        Ok(())
    }
}
