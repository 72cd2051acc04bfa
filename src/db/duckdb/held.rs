//! A small table, whose rows become the table in one statement.

use std::collections::HashSet;

use arrow_array::RecordBatch;
use duckdb::Connection;

use super::catalog::{TableDefinition, signature};
use super::database::schema_of;
use super::publish::{COMMENT, comment_statement};
use super::staging::CREATE_SCHEMA;
use super::state::{Published, Record, State};
use super::target::{DuckTarget, Standing};
use super::types;
use crate::contract::{Applied, Commit, LoadSpec, Loaded, chunk_channel};
use crate::db::held::HeldRows;
use crate::model::{Cancel, Chunk, Error, Result};

pub struct Held {
    pub rows: HeldRows,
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
        let needs_staging = spec.columns.iter().any(|column| !types::is_handed_over_as_stored(&column.ty))
            || !target.templates.edits().is_empty();
        let old = standing.map(|standing| standing.definition.clone());
        (HeldRows::suit(spec) && !needs_staging && standing.is_none_or(has_only_rows))
            .then(|| Held { rows: HeldRows::default(), old })
    }

    pub fn statement(&self, table: &str, rows: &str) -> String {
        format!("CREATE {}TABLE {table} AS FROM {rows}", if self.old.is_some() { "OR REPLACE " } else { "" })
    }

    /// Returns the rows that it stored.
    fn store(&self, target: &DuckTarget, connection: &Connection, spec: &LoadSpec, comment: &str) -> Result<u64> {
        let (sender, stream) = chunk_channel(Chunk { id: 0, extents: Vec::new() }, usize::MAX / 2, Cancel::default());
        let (table, batches) = (target.database.table_sql(&spec.target), self.rows.batches());
        let rows = batches.iter().map(RecordBatch::num_rows).sum::<usize>() as u64;
        batches.into_iter().try_for_each(|batch| sender.send(batch).map(drop))?;
        sender.seal(None)?;
        // A prepared statement would give the count, but DuckDB plans that twice.
        target.database.feeds.scan(&spec.columns, &stream, None, |rows| {
            connection.execute_batch(&format!(
                "{}; {}",
                self.statement(&table, rows),
                comment_statement(&table, comment)
            ))
        })?;
        Ok(stream.receipt(rows)?.rows)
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
    connection.execute_batch("PRAGMA disable_optimizer")?;
    let (mut all, mut records) = (Vec::new(), Vec::new());
    for &(held, spec, commit) in loads {
        let comment = held.old.as_ref().and_then(|old| old.comment.clone()).unwrap_or(COMMENT.to_owned());
        let applied = Applied { inserted: held.store(target, connection, spec, &comment)?, ..Applied::default() };
        commit.check_rows(applied.inserted, &applied)?;
        let definition = Some(signature(spec.columns.iter().map(|column| (&column.name, types::name(&column.ty)))));
        let loaded = Loaded::after(spec, commit, &applied, applied.inserted);
        records.push((&spec.target, Published { loaded, record: Record { definition, comment } }));
        all.push(applied);
    }
    connection.execute_batch("PRAGMA enable_optimizer")?;
    state.record_published(&records).map(|()| all)
}
