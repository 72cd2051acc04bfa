//! The statements that merge staged rows into a table.

use std::collections::HashMap;

use duckdb::Connection;

use super::digests;
use super::mapping::Mapping;
use super::staging::Staging;
use crate::config::{Block, Templates};
use crate::contract::{Applied, LoadSpec, Method, Removal};
use crate::db::refusals;
use crate::model::{Column, Error, KeyId, KeyRanges, LogicalType, Result, Script, quote_ident, short_digest};

const KEY_EXISTS: Block = Block("DUCKDB_KEY_EXISTS");
const UPDATE_MATCHED: Block = Block("DUCKDB_UPDATE_MATCHED");
const DELETE_MATCHED: Block = Block("DUCKDB_DELETE_MATCHED");
const INSERT_MISSING: Block = Block("DUCKDB_INSERT_MISSING");
const INSERT_UNSEEN: Block = Block("DUCKDB_INSERT_UNSEEN");
const DELETE_VANISHED: Block = Block("DUCKDB_DELETE_VANISHED");
pub const INSERT_STAGED: Block = Block("DUCKDB_INSERT_STAGED");

/// In every statement, `t` is a row of the table and `s` a staged one.
pub struct Merge<'a> {
    templates: &'a Templates,
    spec: &'a LoadSpec,
    table: String,
    pub mapping: Mapping,
    /// Whether matched rows are updated, and not deleted and inserted again.
    pub updates_in_place: bool,
    /// Computes the id of the key of a row in the table.
    key_id: String,
}

impl<'a> Merge<'a> {
    /// DuckDB rewrites a whole row group for an update, and only notes a delete. So rows are updated only where the
    /// table has more to them than the source does: `is_plain` is false, or it has other columns.
    pub fn new(
        templates: &'a Templates,
        spec: &'a LoadSpec,
        table: String,
        mapping: Mapping,
        is_plain: bool,
        key_id: String,
    ) -> Result<Self> {
        if spec.method == Method::InsertUnseen && spec.watermark.is_none() {
            return Err(refusals::no_watermark());
        }
        let updates_in_place = !is_plain
            || !mapping.others.is_empty()
            || [UPDATE_MATCHED, INSERT_MISSING].iter().any(|block| templates.is_edited(*block));
        Ok(Merge { templates, spec, table, mapping, updates_in_place, key_id })
    }

    pub fn truncation(&self) -> Option<&Script> {
        self.spec.truncation.as_ref()
    }

    fn same_key(&self) -> String {
        let each = self.spec.key.iter().map(|name| format!("t.{0} = s.{0}", quote_ident(name)));
        each.collect::<Vec<_>>().join(" AND ")
    }

    fn key_exists(&self) -> String {
        self.templates.render(KEY_EXISTS, &[("TABLE", &self.table), ("SAME_KEY", &self.same_key())])
    }

    fn values(&self) -> impl Iterator<Item = &Column> {
        self.mapping.stored().filter(move |column| !self.spec.key.contains(&column.name))
    }

    /// The rows to merge, to stand after FROM.
    fn changes(&self) -> String {
        match self.spec.method {
            Method::Upsert { skip_equal: true } => format!("temp.main.{}", self.changes_table()),
            _ => self.mapping.staged_rows(),
        }
    }

    fn changes_table(&self) -> String {
        format!("decant_changes_{}", short_digest(&self.table))
    }

    /// A condition that the table's rows meet if they have the stamp of a staged row. DuckDB skips most row groups
    /// by it.
    fn recent(&self) -> String {
        let watermark = self.spec.watermark.as_deref().map(quote_ident);
        watermark.map_or("true".to_owned(), |name| format!("({name} >= getvariable('decant_since') OR {name} IS NULL)"))
    }

    /// The conditions, each after an AND, that two rows have the same values.
    fn is_equal(&self) -> String {
        let each = self.values().map(|column| {
            // DuckDB calls 0 and -0 equal, and a month and 30 days.
            let loosely = matches!(
                column.ty.innermost().0,
                LogicalType::Float32 | LogicalType::Float64 | LogicalType::Interval | LogicalType::TimeTz
            );
            format!(
                " AND t.{0}{1} IS NOT DISTINCT FROM s.{0}{1}",
                quote_ident(&column.name),
                if loosely { "::VARCHAR" } else { "" }
            )
        });
        each.collect()
    }

    pub fn count_differing(&self, connection: &Connection) -> Result<u64> {
        let (staged, table) = (self.mapping.staged_rows(), &self.table);
        let sql = format!(
            "SELECT count(*) FROM {staged} AS s ANTI JOIN {table} AS t ON {}{}",
            self.same_key(),
            self.is_equal()
        );
        Ok(connection.query_row(&sql, [], |row| row.get(0))?)
    }

    /// The statements that work out which rows to merge. They don't change the table.
    fn preparation(&self) -> Vec<String> {
        let staged = self.mapping.staged_rows();
        let since = self
            .spec
            .watermark
            .iter()
            .map(|name| format!("SET VARIABLE decant_since = (SELECT min({}) FROM {staged})", quote_ident(name)));
        let unequal = format!(
            "CREATE TEMPORARY TABLE {} AS SELECT s.* FROM {staged} AS s ANTI JOIN (FROM {} WHERE {}) AS t ON {}{}",
            self.changes_table(),
            self.table,
            self.recent(),
            self.same_key(),
            self.is_equal()
        );
        match self.spec.method {
            Method::Upsert { skip_equal: true } => since.chain([unequal]).collect(),
            Method::InsertUnseen => since.collect(),
            _ => Vec::new(),
        }
    }

    /// DuckDB skips an update to a value that it calls equal. These statements first move such values out of the way.
    fn unsettle_lookalikes(&self) -> impl Iterator<Item = String> {
        self.values().filter_map(move |column| {
            let step = match column.ty {
                LogicalType::Interval => "INTERVAL 1 microsecond",
                LogicalType::Float32 | LogicalType::Float64 => "1",
                _ => return None,
            };
            let (name, Merge { table, .. }) = (quote_ident(&column.name), self);
            let (staging, same_key) = (self.changes(), self.same_key());
            let lookalike = format!("t.{name} = s.{name} AND t.{name}::VARCHAR <> s.{name}::VARCHAR");
            let sql = format!(
                "UPDATE {table} AS t SET {name} = t.{name} + {step} FROM {staging} AS s WHERE {same_key} \
            AND {lookalike}"
            );
            self.mapping.has_own_type(column).then_some(sql)
        })
    }

    /// The statement for rows that the table has, if the method has one, and the statement that inserts.
    fn writes(&self) -> (Option<String>, String) {
        let (columns, staging, same_key) = (self.mapping.column_list(), self.changes(), self.same_key());
        let shared = [("TABLE", &*self.table), ("STAGING", &staging), ("COLUMNS", &columns), ("SAME_KEY", &same_key)];
        let render = |block, more: &[(&str, &str)]| self.templates.render(block, &[&shared[..], more].concat());
        let insert_missing = || render(INSERT_MISSING, &[("KEY_EXISTS", &self.key_exists())]);
        match self.spec.method {
            Method::Upsert { .. } if self.updates_in_place => {
                let assignments: Vec<_> =
                    self.values().map(|column| format!("{0} = s.{0}", quote_ident(&column.name))).collect();
                (
                    (!assignments.is_empty())
                        .then(|| render(UPDATE_MATCHED, &[("ASSIGNMENTS", &assignments.join(", "))])),
                    insert_missing(),
                )
            }
            Method::Upsert { .. } => (Some(render(DELETE_MATCHED, &[])), render(INSERT_STAGED, &[])),
            Method::InsertMissing => (None, insert_missing()),
            Method::InsertUnseen => (None, render(INSERT_UNSEEN, &[("RECENT", &self.recent())])),
            Method::InsertAll | Method::Replace => (None, render(INSERT_STAGED, &[])),
        }
    }

    pub fn statements(&self) -> Vec<String> {
        let (matched, insert) = self.writes();
        self.preparation().into_iter().chain(matched).chain([insert]).collect()
    }

    /// Returns the rows that it deleted.
    pub fn remove(&self, connection: &Connection, removal: &Removal, keys: Option<&Staging>) -> Result<u64> {
        let run = |sql: &str| Ok::<_, Error>(connection.execute(sql, [])? as u64);
        Ok(match (removal, keys) {
            (Removal::Uncollected(ranges), Some(keys)) => {
                let in_ranges = ranges.as_ref().map_or("true".to_owned(), |KeyRanges { column, shift, ranges }| {
                    let ranges: Vec<_> = ranges.iter().map(i64::to_string).collect();
                    format!(
                        "{} IN (SELECT unnest('[{}]'::BIGINT[]))",
                        range_of(&format!("t.{}", quote_ident(column)), *shift),
                        ranges.join(",")
                    )
                });
                let values = [
                    ("TABLE", &*self.table),
                    ("KEYS", &self.collected(keys)),
                    ("SAME_KEY", &self.same_key()),
                    ("COMPARED", &in_ranges),
                ];
                run(&self.templates.render(DELETE_VANISHED, &values))?
            }
            (Removal::WithIds(ids), _) if !ids.is_empty() => {
                run(&format!("DELETE FROM {} WHERE {}", self.table, digests::is_among(&self.key_id, ids)))?
            }
            _ => 0,
        })
    }

    pub fn write(&self, connection: &Connection) -> Result<Applied> {
        let run = |sql: &str| Ok::<_, Error>(connection.execute(sql, [])? as u64);
        self.mapping.check_values(connection)?;
        self.preparation().iter().try_for_each(|sql| connection.execute_batch(sql))?;
        if self.updates_in_place && matches!(self.spec.method, Method::Upsert { .. }) {
            self.unsettle_lookalikes().try_for_each(|sql| run(&sql).map(drop))?;
        }
        let (matched, insert) = self.writes();
        let updated = matched.as_deref().map_or(Ok(0), run)?;
        let inserted = run(&insert)?.saturating_sub(if self.updates_in_place { 0 } else { updated });
        if self.spec.method != Method::InsertMissing {
            self.mapping.check_generated(connection, &self.table)?;
        }
        Ok(Applied { inserted, updated, ..Applied::default() })
    }

    /// The collected keys in the table's types, and with their ids, to stand after FROM.
    fn collected(&self, keys: &Staging) -> String {
        let each =
            self.spec.key.iter().map(|name| {
                format!("{} AS {}", self.mapping.in_their_type(name, quote_ident(name)), quote_ident(name))
            });
        let ours = keys
            .columns
            .iter()
            .map(|column| digests::canonical(&format!("k.{}", quote_ident(&column.name)), &column.ty));
        format!(
            "(SELECT {}, {} AS _decant_id FROM {} AS k)",
            each.collect::<Vec<_>>().join(", "),
            digests::digest(ours),
            keys.sql
        )
    }

    pub fn missing_keys(&self, connection: &Connection, keys: &Staging, most: usize) -> Result<Vec<KeyId>> {
        let is_staged = format!("SELECT 1 FROM {} AS t WHERE {}", self.mapping.staged_rows(), self.same_key());
        let sql = format!(
            "SELECT ('0x' || left(_decant_id, 16))::UBIGINT, ('0x' || right(_decant_id, 16))::UBIGINT FROM {} AS s \
             WHERE NOT EXISTS ({}) AND NOT EXISTS ({is_staged}) LIMIT {most}",
            self.collected(keys),
            self.key_exists()
        );
        let id = |(high, low): (u64, u64)| KeyId((u128::from(high) << 64 | u128::from(low)).to_be_bytes());
        Ok(connection.prepare(&sql)?.query_map([], |row| row.try_into().map(id))?.collect::<Result<_, _>>()?)
    }

    /// One column of the rows that the table would have after the merge, to stand after FROM.
    fn after(&self, value: &str) -> String {
        let new =
            format!("SELECT {value} FROM {} AS s WHERE NOT EXISTS ({})", self.mapping.staged_rows(), self.key_exists());
        format!("(SELECT {value} AS value FROM {} UNION ALL {new})", self.table)
    }

    pub fn rows_after(&self, connection: &Connection) -> Result<u64> {
        Ok(connection.query_row(&format!("SELECT count(*) FROM {}", self.after("1")), [], |row| row.get(0))?)
    }

    pub fn count_ranges(&self, connection: &Connection, column: &str, shift: u32) -> Result<HashMap<i64, u64>> {
        let ranges = self.after(&range_of(&quote_ident(column), shift));
        let mut statement = connection.prepare(&format!("SELECT value, count(*) FROM {ranges} GROUP BY 1"))?;
        Ok(statement.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
    }
}

fn range_of(value: &str, shift: u32) -> String {
    format!("({value}::BIGINT >> {shift})")
}
