//! A table that chunks are written to, one to a transaction.

use std::sync::atomic::{AtomicUsize, Ordering};

use duckdb::Connection;
use parking_lot::Mutex;

use super::database::{SCRATCH, identity, schema_of};
use super::state::State;
use super::target::DuckTarget;
use super::types;
use crate::config::Block;
use crate::contract::{ChunkSink, ChunkStream, LoadSpec};
use crate::model::{Column, Receipt, Result, TargetName, quote_ident, short_digest};

pub const CREATE_SCHEMA: Block = Block("DUCKDB_CREATE_SCHEMA");
pub const CREATE_TABLE: Block = Block("DUCKDB_CREATE_TABLE");
const INSERT_ROWS: Block = Block("DUCKDB_INSERT_ROWS");
pub const DROP_TABLE: Block = Block("DUCKDB_DROP_TABLE");

/// The chunk that each staged row came in. It is constant within a row group, so it takes no space.
pub const CHUNK_COLUMN: &str = "_decant_chunk";

pub struct Staging<'a> {
    pub target: &'a DuckTarget<'a>,
    table: TargetName,
    pub columns: Vec<Column>,
    pub sql: String,
    /// `Some` for a table in the scratch database, which costs the target's file no write and ends with this value.
    scratch_receipts: Option<Mutex<Vec<Receipt>>>,
    /// Whether the user's edits to the templates apply.
    holds_rows: bool,
    /// How many parts of heavy rows were written.
    pub heavy_parts: AtomicUsize,
}

/// In the published table's schema, since a rename can't move it.
pub fn durable_name(table: &TargetName) -> TargetName {
    TargetName { schema: table.schema.clone(), name: format!("_decant_staging_{}", short_digest(&identity(table))) }
}

/// Where `--keep-staging` leaves the rows.
pub fn kept_name(table: &TargetName) -> TargetName {
    TargetName {
        schema: Some(crate::db::records::SCHEMA.to_owned()),
        name: format!("kept_{}", short_digest(&identity(table))),
    }
}

impl<'a> Staging<'a> {
    pub fn for_rows(target: &'a DuckTarget<'a>, spec: &LoadSpec) -> Staging<'a> {
        let mut staging = Staging::in_scratch(target, spec, "rows", spec.columns.clone());
        if spec.resume_as.is_some() {
            (staging.sql, staging.scratch_receipts) = (target.database.table_sql(&durable_name(&spec.target)), None);
        }
        staging
    }

    pub fn for_keys(target: &'a DuckTarget<'a>, spec: &LoadSpec) -> Staging<'a> {
        let columns = spec.key.iter().filter_map(|name| spec.columns.iter().find(|column| column.name == *name));
        Staging { holds_rows: false, ..Staging::in_scratch(target, spec, "keys", columns.cloned().collect()) }
    }

    fn in_scratch(target: &'a DuckTarget<'a>, spec: &LoadSpec, kind: &str, columns: Vec<Column>) -> Staging<'a> {
        Staging {
            target,
            table: spec.target.clone(),
            columns,
            sql: format!("{SCRATCH}.main.{kind}_{}", short_digest(&identity(&spec.target))),
            scratch_receipts: Some(Mutex::default()),
            holds_rows: true,
            heavy_parts: AtomicUsize::new(0),
        }
    }

    pub fn is_scratch(&self) -> bool {
        self.scratch_receipts.is_some()
    }

    fn render(&self, block: Block, values: &[(&str, &str)]) -> String {
        let templates = &self.target.templates;
        if self.holds_rows { templates.render(block, values) } else { templates.render_default(block, values) }
    }

    pub fn create_statements(&self) -> Vec<String> {
        let database = self.target.database;
        let definitions = self.columns.iter().map(|column| {
            let codec =
                types::codec(column, database.has_plain_codecs).filter(|_| database.durable && !self.is_scratch());
            let codec = codec.map(|codec| format!(" USING COMPRESSION {codec}")).unwrap_or_default();
            format!("{} {}{codec}, ", quote_ident(&column.name), types::name(&column.ty))
        });
        let definitions = format!("{}{CHUNK_COLUMN} UINTEGER USING COMPRESSION rle", definitions.collect::<String>());
        let schema = (!self.is_scratch())
            .then(|| self.render(CREATE_SCHEMA, &[("SCHEMA", &database.schema_sql(schema_of(&self.table)))]));
        schema
            .into_iter()
            .chain([self.render(CREATE_TABLE, &[("TABLE", &self.sql), ("COLUMN_DEFINITIONS", &definitions)])])
            .collect()
    }

    /// Creates the table, in place of any that has its name.
    pub fn create(&self, connection: &Connection) -> Result<()> {
        let mut statements = [self.drop_statement()].into_iter().chain(self.create_statements());
        statements.try_for_each(|statement| Ok(connection.execute_batch(&statement)?))
    }

    pub fn insert_statement(&self, rows: &str, chunk: u32) -> String {
        let columns =
            self.columns.iter().map(|column| quote_ident(&column.name) + ", ").collect::<String>() + CHUNK_COLUMN;
        let rows = format!("(SELECT *, {chunk}::UINTEGER AS {CHUNK_COLUMN} FROM {rows})");
        self.render(INSERT_ROWS, &[("TABLE", &self.sql), ("COLUMNS", &columns), ("ROWS", &rows)])
    }

    pub fn drop_statement(&self) -> String {
        super::upkeep::drop_statement(&self.target.templates, &self.sql)
    }

    pub fn receipts(&self, connection: &Connection) -> Result<Vec<Receipt>> {
        match &self.scratch_receipts {
            Some(receipts) => Ok(receipts.lock().clone()),
            None => State::new(self.target.database, connection).receipts(&self.table),
        }
    }

    fn insert(&self, connection: &Connection, stream: &ChunkStream) -> Result<u64> {
        let target = self.target;
        let scan = |insert: &dyn Fn(&str) -> duckdb::Result<usize>| {
            target.database.feeds.scan(&self.columns, stream, target.part_bytes(), insert)
        };
        let insert = |rows: &str| connection.execute(&self.insert_statement(rows, stream.chunk().id), []);
        if !(self.holds_rows && target.templates.is_edited(INSERT_ROWS)) {
            return Ok(scan(&insert)? as u64);
        }
        // An edited statement may do what the bridge doesn't allow, so it gets a table of its own to read.
        scan(&|rows| connection.execute(&format!("CREATE TEMPORARY TABLE decant_rows AS FROM {rows}"), []))?;
        Ok(insert("temp.main.decant_rows")? as u64)
    }
}

impl ChunkSink for Staging<'_> {
    fn write_chunk(&self, stream: &ChunkStream) -> Result<()> {
        let database = self.target.database;
        // If a thread of DuckDB's pool took the statement, this one would spin on a core until it ended.
        let _own_thread = database.without_thread_pool()?;
        // DuckDB needs a row group's long values in memory all at once. So heavy rows are committed in parts, each
        // closed by a checkpoint. Parts that never get their receipt are removed when the load is next opened.
        let mut rows = 0;
        loop {
            database.transaction(|connection| {
                let inserted = self.insert(connection, stream)?;
                rows += inserted;
                if stream.is_sealed() || inserted == 0 {
                    let receipt = stream.receipt(rows)?;
                    match &self.scratch_receipts {
                        Some(receipts) => receipts.lock().push(receipt),
                        None => State::new(database, connection).record_receipt(&self.table, &receipt)?,
                    }
                }
                Ok(())
            })?;
            if stream.is_sealed() {
                return Ok(());
            }
            self.heavy_parts.fetch_add(1, Ordering::Relaxed);
            self.target.close_heavy_part()?;
        }
    }
}
