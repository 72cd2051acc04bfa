//! The `Target` contract for DuckDB.

use std::collections::HashMap;
use std::sync::Arc;

use duckdb::Connection;
use parking_lot::Mutex;

use super::catalog::TableDefinition;
use super::database::{Database, identity, schema_of};
use super::load::{CHUNK_COLUMN, DuckLoad, Staging};
use super::publish::Publication;
use super::settings::Held;
use super::state::{self, Published, State};
use crate::config::Templates;
use crate::contract::{Existing, LoadPlan, LoadSpec, Target, TargetProfile};
use crate::model::{ColumnName, Error, Result, TargetName, quote_ident};

use crate::policy::TargetMemory;

const ROW_GROUP: u64 = 122_880;

/// A database, set up for loading.
pub struct DuckTarget<'a> {
    pub(super) database: &'a Database,
    pub(super) templates: Arc<Templates>,
    memory: Mutex<TargetMemory>,
    _settings: Held<'a>,
}

/// A table that stands in the target.
pub(super) struct Standing {
    pub definition: TableDefinition,
    /// `None` if decant didn't load it.
    pub published: Option<Published>,
}

impl<'a> DuckTarget<'a> {
    pub fn new(database: &'a Database, templates: Arc<Templates>, memory: TargetMemory) -> Result<Self> {
        let settings = match database.durable {
            true => vec![
                ("memory_limit", format!("{}B", memory.bytes)),
                // Compressing each row group as soon as it is full keeps memory flat, and the data in cache.
                ("write_buffer_row_group_count", "1".to_owned()),
            ],
            // A checkpoint would stop to compress the tables. Those need as much memory as they need.
            false => vec![("checkpoint_threshold", "1000TB".to_owned())],
        };
        let _settings = database.load_settings.hold(database, &settings)?;
        Ok(DuckTarget { database, templates, memory: Mutex::new(memory), _settings })
    }

    /// Raises an automatic memory limit to what a table's row groups need, so that wide rows don't spill to disk.
    pub(super) fn make_room(&self, connection: &Connection, spec: &LoadSpec) -> Result<()> {
        let mut memory = self.memory.lock();
        if self.database.durable && memory.grow_for(spec.row_bytes, ROW_GROUP) {
            connection.execute_batch(&format!("SET memory_limit = '{}B'", memory.bytes))?;
        }
        Ok(())
    }

    /// How many bytes of heavy rows a writer may commit at once, if there is a limit.
    pub(super) fn part_bytes(&self) -> Option<usize> {
        self.database.durable.then(|| self.memory.lock().heavy_part_bytes())
    }

    /// Compresses what is only in the write-ahead log, and frees the space of replaced tables.
    pub fn checkpoint(&self) -> Result<()> {
        if self.database.durable {
            let _alone = self.database.catalog_lock.lock();
            self.database.connect()?.execute_batch("CHECKPOINT")?;
        }
        Ok(())
    }

    pub(super) fn standing(&self, connection: &Connection, table: &TargetName) -> Result<Option<Standing>> {
        let Some(definition) = TableDefinition::find(connection, table)? else { return Ok(None) };
        // decant leaves a comment on each table. With none, the table was dropped and made again by someone else.
        let published = match State::existing(self.database, connection)? {
            Some(state) if definition.comment.is_some() => state.published(table)?,
            _ => None,
        };
        Ok(Some(Standing { definition, published }))
    }

    pub(super) fn count_rows(&self, connection: &Connection, table: &TargetName) -> Result<u64> {
        Ok(connection
            .query_row(&format!("SELECT count(*) FROM {}", self.database.table_sql(table)), [], |row| row.get(0))?)
    }
}

impl Target for DuckTarget<'_> {
    type Load<'l>
        = DuckLoad<'l>
    where
        Self: 'l;

    fn profile(&self) -> TargetProfile {
        TargetProfile { row_group: ROW_GROUP, durable: self.database.durable }
    }

    fn identity(&self, table: &TargetName) -> String {
        identity(table)
    }

    fn inspect(&self, table: &TargetName) -> Result<Option<Existing>> {
        self.database.transaction(|connection| {
            let Some(standing) = self.standing(connection, table)? else { return Ok(None) };
            let loaded = standing.published.map(|published| published.loaded);
            Ok(Some(Existing { rows: self.count_rows(connection, table)?, loaded }))
        })
    }

    fn plan(&self, spec: &LoadSpec) -> Result<LoadPlan> {
        check_names(spec)?;
        let staging = Staging::new(self, spec);
        let publication =
            self.database.transaction(|connection| Publication::decide(self, connection, spec, &staging))?;
        let mut reasons = vec![publication.reason.clone()];
        if schema_of(&spec.target).eq_ignore_ascii_case(&self.database.catalog) {
            let name = self.database.table_sql(&spec.target);
            reasons.push(format!("the file has its schema's name, so queries must write {name} in full"));
        }
        let sql = staging.create_statements().into_iter().chain([staging.insert_statement("decant_chunk(0)", 0)]);
        Ok(LoadPlan { reasons, sql: sql.chain(publication.statements).collect() })
    }

    fn open(&self, spec: &LoadSpec) -> Result<DuckLoad<'_>> {
        DuckLoad::open(self, spec)
    }

    fn publish(&self, loads: &[&DuckLoad<'_>]) -> Result<()> {
        self.database.change_catalog(|connection| loads.iter().try_for_each(|load| load.publish(connection)))
    }
}

fn check_names(spec: &LoadSpec) -> Result<()> {
    let schema = schema_of(&spec.target).to_ascii_lowercase();
    if [state::SCHEMA, "information_schema", "pg_catalog"].contains(&&*schema) {
        return Err(Error::refused(format!("the schema {schema} is reserved in the target"))
            .with_hint("copy to another name with FROM=TO"));
    }
    let mut seen = HashMap::from([(CHUNK_COLUMN.to_owned(), CHUNK_COLUMN)]);
    for column in &spec.columns {
        if let Some(other) = seen.insert(column.name.to_ascii_lowercase(), &column.name) {
            let (first, second) = (quote_ident(other), quote_ident(&column.name));
            return Err(Error::refused(format!(
                "DuckDB can't tell the columns {first} and {second} apart, as it ignores case"
            ))
            .with_hint(format!(
                "leave one out with --exclude {}, or copy a view that renames it",
                ColumnName::as_argument(&column.name)
            )));
        }
    }
    Ok(())
}
