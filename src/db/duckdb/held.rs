//! A small table, whose rows are held in memory and become the table in one statement. Staging them would take
//! several times as long as storing them does.

use std::collections::HashSet;

use arrow_array::RecordBatch;
use duckdb::Connection;
use parking_lot::Mutex;

use super::catalog::{TableDefinition, signature};
use super::database::schema_of;
use super::publish::{COMMENT, comment_statement};
use super::staging::CREATE_SCHEMA;
use super::state::{Published, Record, State};
use super::target::{DuckTarget, Standing};
use super::types;
use crate::contract::{Applied, ChunkStream, Commit, LoadSpec, Loaded, Method, chunk_channel};
use crate::model::{Cancel, Chunk, Error, ErrorKind, Result};

/// Compressed values and NULLs can take far more room here than in the source.
const MOST_BYTES: usize = 8 << 20;

pub struct Held {
    batches: Mutex<Vec<RecordBatch>>,
    /// The table that they replace.
    old: Option<TableDefinition>,
}

impl Held {
    /// `None` if the load needs more than its rows stored.
    pub fn for_load(target: &DuckTarget, spec: &LoadSpec, standing: Option<&Standing>) -> Option<Held> {
        let has_only_rows = |standing: &Standing| {
            let TableDefinition { indexes, columns, .. } = &standing.definition;
            standing.is_plain() && indexes.is_empty() && columns.iter().all(|column| column.comment.is_none())
        };
        let needs_staging = spec.keep_staging
            || spec.has_actions()
            || !spec.indexes.declared.is_empty()
            || !spec.key.is_empty() && spec.key != spec.primary_key
            || spec.columns.iter().any(|column| !types::is_handed_over_as_stored(&column.ty))
            || !target.templates.edits().is_empty();
        let old = standing.map(|standing| standing.definition.clone());
        (spec.is_small && spec.method == Method::Replace && !needs_staging && standing.is_none_or(has_only_rows))
            .then(|| Held { batches: Mutex::default(), old })
    }

    pub fn take_chunk(&self, stream: &ChunkStream) -> Result<()> {
        while let Some(batch) = stream.next_batch()? {
            let mut batches = self.batches.lock();
            batches.push(batch);
            if batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() > MOST_BYTES {
                return Err(Error::new(ErrorKind::Outgrown, "the table is larger than its stored size suggests"));
            }
        }
        Ok(())
    }

    pub fn statement(&self, table: &str, rows: &str) -> String {
        format!("CREATE {}TABLE {table} AS FROM {rows}", if self.old.is_some() { "OR REPLACE " } else { "" })
    }

    /// Returns the rows that it stored.
    fn store(&self, target: &DuckTarget, connection: &Connection, spec: &LoadSpec) -> Result<u64> {
        let (sender, stream) = chunk_channel(Chunk { id: 0, extents: Vec::new() }, usize::MAX / 2, Cancel::default());
        self.batches.lock().iter().try_for_each(|batch| sender.send(batch.clone()).map(drop))?;
        sender.seal(None)?;
        let table = target.database.table_sql(&spec.target);
        let create = |rows: &str| connection.query_row(&self.statement(&table, rows), [], |row| row.get(0));
        Ok(stream.receipt(target.database.feeds.scan(&spec.columns, &stream, None, create)?)?.rows)
    }
}

/// Within the caller's transaction.
pub fn publish(
    target: &DuckTarget,
    connection: &Connection,
    loads: &[(&Held, &LoadSpec, &Commit)],
) -> Result<Vec<Applied>> {
    if loads.is_empty() {
        return Ok(Vec::new());
    }
    let (database, state) = (target.database, State::create(target.database, connection)?);
    let (tables, olds): (Vec<_>, Vec<_>) =
        loads.iter().filter_map(|(held, spec, _)| Some((&spec.target, held.old.as_ref()?))).unzip();
    for ((table, old), now) in tables.iter().zip(olds).zip(TableDefinition::find_each(connection, &tables)?) {
        if now?.is_some_and(|now| now != *old) {
            return Err(Error::refused(format!("{table} was altered in the target during the load")));
        }
    }
    for schema in loads.iter().map(|(_, spec, _)| schema_of(&spec.target)).collect::<HashSet<_>>() {
        connection
            .execute_batch(&target.templates.render(CREATE_SCHEMA, &[("SCHEMA", &database.schema_sql(schema))]))?;
    }
    let (mut all, mut records) = (Vec::new(), Vec::new());
    for &(held, spec, commit) in loads {
        let applied = Applied { inserted: held.store(target, connection, spec)?, ..Applied::default() };
        commit.check_rows(applied.inserted, &applied)?;
        let comment = held.old.as_ref().and_then(|old| old.comment.clone()).unwrap_or(COMMENT.to_owned());
        connection.execute_batch(&comment_statement(&database.table_sql(&spec.target), &comment))?;
        let definition = Some(signature(spec.columns.iter().map(|column| (&column.name, types::name(&column.ty)))));
        let loaded = Loaded::after(spec, commit, &applied, applied.inserted);
        records.push((&spec.target, Published { loaded, record: Record { definition, comment } }));
        all.push(applied);
    }
    state.record_published(&records).map(|()| all)
}
