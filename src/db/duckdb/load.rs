//! Staging: a table beside the published one, filled one chunk to a transaction.

use duckdb::Connection;

use super::catalog::TableDefinition;
use super::database::{Claim, identity, schema_of};
use super::publish::Publication;
use super::state::State;
use super::target::DuckTarget;
use super::types;
use crate::config::Block;
use crate::contract::{ChunkStream, Load, LoadSpec};
use crate::model::{Error, Receipt, Result, TargetName, quote_ident, short_digest};

const CREATE_SCHEMA: Block = Block("DUCKDB_CREATE_SCHEMA");
const CREATE_TABLE: Block = Block("DUCKDB_CREATE_TABLE");
const INSERT_ROWS: Block = Block("DUCKDB_INSERT_ROWS");
pub const DROP_TABLE: Block = Block("DUCKDB_DROP_TABLE");

/// The chunk that each staged row came in. It is constant within a row group, so it takes no space.
pub const CHUNK_COLUMN: &str = "_decant_chunk";

/// The staging table's name and statements.
pub struct Staging<'a> {
    target: &'a DuckTarget<'a>,
    spec: LoadSpec,
    /// In the published table's schema, since a rename can't move it.
    pub name: TargetName,
    pub sql: String,
}

impl<'a> Staging<'a> {
    pub fn new(target: &'a DuckTarget<'a>, spec: &LoadSpec) -> Staging<'a> {
        let name = format!("_decant_staging_{}", short_digest(&identity(&spec.target)));
        let name = TargetName { schema: spec.target.schema.clone(), name };
        Staging { target, spec: spec.clone(), sql: target.database.table_sql(&name), name }
    }

    pub fn create_statements(&self) -> Vec<String> {
        let DuckTarget { database, templates, .. } = self.target;
        let definitions = self.spec.columns.iter().map(|column| {
            let codec = types::codec(column, database.has_plain_codecs)
                .filter(|_| database.durable)
                .map(|codec| format!(" USING COMPRESSION {codec}"));
            format!("{} {}{}, ", quote_ident(&column.name), types::name(&column.ty), codec.unwrap_or_default())
        });
        let definitions = format!("{}{CHUNK_COLUMN} UINTEGER USING COMPRESSION rle", definitions.collect::<String>());
        vec![
            templates.render(CREATE_SCHEMA, &[("SCHEMA", &database.schema_sql(schema_of(&self.name)))]),
            templates.render(CREATE_TABLE, &[("TABLE", &self.sql), ("COLUMN_DEFINITIONS", &definitions)]),
        ]
    }

    pub fn insert_statement(&self, rows: &str, chunk: u32) -> String {
        let columns: String = self.spec.columns.iter().map(|column| quote_ident(&column.name) + ", ").collect();
        let (columns, rows) =
            (columns + CHUNK_COLUMN, format!("(SELECT *, {chunk}::UINTEGER AS {CHUNK_COLUMN} FROM {rows})"));
        self.target.templates.render(INSERT_ROWS, &[("TABLE", &self.sql), ("COLUMNS", &columns), ("ROWS", &rows)])
    }

    pub fn drop_statement(&self) -> String {
        self.target.templates.render_default(DROP_TABLE, &[("TABLE", &self.sql)])
    }
}

pub struct DuckLoad<'a> {
    staging: Staging<'a>,
    _claim: Claim<'a>,
}

impl<'a> DuckLoad<'a> {
    pub(super) fn open(target: &'a DuckTarget<'a>, spec: &LoadSpec) -> Result<DuckLoad<'a>> {
        let database = target.database;
        let claim = database.loading.claim(identity(&spec.target));
        let claim = claim.ok_or_else(|| Error::refused(format!("another copy is loading {}", spec.target)))?;
        let staging = Staging::new(target, spec);
        target.make_room(&database.connect()?, spec)?;
        database.change_catalog(|connection| {
            let state = State::create(database, connection)?;
            if let Some(fingerprint) = state.staged_fingerprint(&spec.target)? {
                if fingerprint == spec.fingerprint && TableDefinition::find(connection, &staging.name)?.is_some() {
                    let chunks: String =
                        state.receipts(&spec.target)?.iter().map(|receipt| format!("{}, ", receipt.chunk.id)).collect();
                    return Ok(connection.execute_batch(&format!(
                        "DELETE FROM {} WHERE {CHUNK_COLUMN} NOT IN ({chunks}-1)",
                        staging.sql
                    ))?);
                }
                state.forget_load(&spec.target)?;
            }
            for statement in [staging.drop_statement()].into_iter().chain(staging.create_statements()) {
                connection.execute_batch(&statement)?;
            }
            state.record_load(spec, &staging.name)
        })?;
        Ok(DuckLoad { staging, _claim: claim })
    }

    fn insert(&self, connection: &Connection, stream: &ChunkStream) -> Result<u64> {
        let Staging { target, spec, .. } = &self.staging;
        let scan = |insert: &dyn Fn(&str) -> duckdb::Result<usize>| {
            target.database.feeds.scan(&spec.columns, stream, target.part_bytes(), insert)
        };
        let insert = |rows: &str| connection.execute(&self.staging.insert_statement(rows, stream.chunk().id), []);
        if !target.templates.is_edited(INSERT_ROWS) {
            return Ok(scan(&insert)? as u64);
        }
        // An edited statement may do what the bridge doesn't allow, so it gets a table of its own to read.
        scan(&|rows| connection.execute(&format!("CREATE TEMPORARY TABLE decant_rows AS FROM {rows}"), []))?;
        Ok(insert("temp.main.decant_rows")? as u64)
    }

    /// Puts the staged rows in the table's place, within the caller's transaction.
    pub(super) fn publish(&self, connection: &Connection) -> Result<()> {
        let Staging { target, spec, name, .. } = &self.staging;
        let state = State::new(target.database, connection);
        let rows = target.count_rows(connection, name)?;
        let promised: u64 = state.receipts(&spec.target)?.iter().map(|receipt| receipt.rows).sum();
        if rows != promised {
            return Err(Error::database(format!("staging holds {rows} rows, and its receipts say {promised}")));
        }
        let publication = Publication::decide(target, connection, spec, &self.staging)?;
        publication.run(connection)?;
        state.forget_load(&spec.target)?;
        state.record_published(spec, target.count_rows(connection, &spec.target)?, publication.definition.as_deref())
    }
}

impl Load for DuckLoad<'_> {
    fn receipts(&self) -> Result<Vec<Receipt>> {
        let Staging { target, spec, .. } = &self.staging;
        State::new(target.database, &target.database.connect()?).receipts(&spec.target)
    }

    fn write_chunk(&self, stream: &ChunkStream) -> Result<()> {
        let Staging { target, spec, .. } = &self.staging;
        let database = target.database;
        // If a thread of DuckDB's pool took the statement, this one would spin on a core until it ended.
        let _own_thread = database.no_thread_pool.hold(database, &[("threads", "1".to_owned())])?;
        // DuckDB needs a row group's long values in memory all at once. So heavy rows are committed in parts, each
        // closed by a checkpoint. Parts that never get their receipt are removed when the load is next opened.
        let mut rows = 0;
        loop {
            let is_whole = database.transaction(|connection| {
                let inserted = self.insert(connection, stream)?;
                rows += inserted;
                if stream.is_sealed() || inserted == 0 {
                    State::new(database, connection).record_receipt(&spec.target, &stream.receipt(rows)?)?;
                }
                Ok(stream.is_sealed())
            })?;
            if is_whole {
                return Ok(());
            }
            target.checkpoint()?;
        }
    }

    fn drop_chunks(&self, ids: &[u32]) -> Result<()> {
        let Staging { target, spec, sql, .. } = &self.staging;
        let ids = ids.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
        target.database.transaction(|connection| {
            connection.execute_batch(&format!("DELETE FROM {sql} WHERE {CHUNK_COLUMN} IN ({ids})"))?;
            State::new(target.database, connection).forget_receipts(&spec.target, &ids)
        })
    }

    fn discard(self) -> Result<()> {
        let Staging { target, spec, .. } = &self.staging;
        target.database.change_catalog(|connection| {
            connection.execute_batch(&self.staging.drop_statement())?;
            State::new(target.database, connection).forget_load(&spec.target)
        })
    }
}
