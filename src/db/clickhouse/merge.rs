//! The SQL of a merge. A key's rows are all on one shard, so each node does its share alone.

use super::catalog::ColumnEntry;
use super::design::Pair;
use super::load::ChLoad;
use super::sql::{self, Table};
use super::staging::Staging;
use super::{digests, types};
use crate::config::Block;
use crate::contract::{Method, Removal};
use crate::model::{KeyRanges, LogicalType};

const INSERT_STAGED: Block = Block("CLICKHOUSE_INSERT_STAGED");
const DELETE_ROWS: Block = Block("CLICKHOUSE_DELETE_ROWS");

/// Rows of `staging` in the table's types and under their own names, to stand after FROM.
pub fn converted(staging: &Staging, pairs: &[Pair]) -> String {
    let values = pairs.iter().enumerate().map(|(place, Pair { column, carrier, theirs })| {
        let value = types::convert(&sql::name(&column.name), &column.ty, carrier, theirs);
        format!("CAST({value}, {}) AS _decant_{place}", sql::string(theirs))
    });
    // In one step, an alias would stand for its column wherever that is named.
    let names =
        pairs.iter().enumerate().map(|(place, pair)| format!("_decant_{place} AS {}", sql::name(&pair.column.name)));
    format!("(SELECT {} FROM (SELECT {} FROM {}))", sql::list(names), sql::list(values), staging.rows())
}

pub fn insert(load: &ChLoad, next: &Table, columns: &str, rows: &str) -> String {
    let values = [("TABLE", &*next.to_string()), ("COLUMNS", columns), ("STAGING", rows)];
    load.target.templates.render(INSERT_STAGED, &values)
}

pub struct Merge<'a> {
    load: &'a ChLoad<'a>,
    /// It is only read.
    pub table: Table,
    columns: &'a [ColumnEntry],
    key: String,
    staged: String,
}

impl<'a> Merge<'a> {
    pub fn new(load: &'a ChLoad<'a>, table: Table, columns: &'a [ColumnEntry]) -> Merge<'a> {
        let (key, staged) = (sql::names(&load.spec.key), converted(&load.rows, &load.design.pairs));
        Merge { load, table, columns, key, staged }
    }

    pub fn range_of(value: &str, shift: u32) -> String {
        format!("bitShiftRight(toInt64(assumeNotNull({value})), {shift})")
    }

    /// The condition that a row's key is among those of `rows`.
    fn is_in(&self, rows: &str) -> String {
        format!("ifNull(({0}) IN (SELECT {0} FROM {rows}), 0)", self.key)
    }

    /// The table's rows that have a staged key. Its index can find them by this form of the condition.
    fn matched(&self) -> String {
        format!("{} WHERE ({1}) IN (SELECT {1} FROM {2})", self.table, self.key, self.staged)
    }

    /// The staged rows whose keys the table lacks.
    fn unmatched(&self) -> String {
        format!("(SELECT * FROM {} WHERE NOT {})", self.staged, self.is_in(&self.matched()))
    }

    /// A hash of the source's columns, in a staged row or in one of the table's.
    fn hash(&self, is_staged: bool) -> String {
        let value = |Pair { column, theirs, .. }: &Pair| {
            let name = sql::name(&column.name);
            let value = match self.columns.iter().find(|old| old.name == column.name).filter(|_| !is_staged) {
                Some(old) => types::convert(&name, &column.ty, &old.ty, theirs),
                None if is_staged => name,
                None => return "NULL".to_owned(),
            };
            // In the column's own zone, two instants can print alike.
            if column.ty == LogicalType::TimestampTz { format!("toTimeZone({value}, 'UTC')") } else { value }
        };
        format!("sipHash128(toString(tuple({})))", sql::list(self.load.design.pairs.iter().map(value)))
    }

    /// The staged rows that the table lacks, or has with other values.
    pub fn differing(&self) -> String {
        let (ours, theirs) = (self.hash(true), self.hash(false));
        format!("(SELECT * FROM {} WHERE {ours} NOT IN (SELECT {theirs} FROM {}))", self.staged, self.matched())
    }

    /// The staged rows, less one for each equal row that the table has.
    fn unseen(&self, watermark: &str) -> String {
        let numbered = |hash: String| format!("{hash} AS _decant_hash, row_number() OVER (PARTITION BY _decant_hash)");
        let (staged, name) = (&self.staged, sql::name(watermark));
        format!(
            "(SELECT * FROM (SELECT *, {} AS _decant_place FROM {staged}) WHERE (_decant_hash, _decant_place) NOT IN \
             (SELECT {} FROM {} WHERE {name} >= (SELECT min({name}) FROM {staged}) OR isNull({name})))",
            numbered(self.hash(true)),
            numbered(self.hash(false)),
            self.table
        )
    }

    /// The rows to insert, to stand after FROM.
    pub fn changes(&self) -> String {
        match (&self.load.spec.method, &self.load.spec.watermark) {
            (Method::Upsert { skip_equal: true }, _) => self.differing(),
            (Method::InsertMissing, _) => self.unmatched(),
            (Method::InsertUnseen, Some(watermark)) => self.unseen(watermark),
            _ => self.staged.clone(),
        }
    }

    /// The condition for the table's rows that a staged one replaces.
    pub fn is_replaced(&self) -> String {
        if matches!(self.load.spec.method, Method::Upsert { .. }) {
            self.is_in(&self.changes())
        } else {
            "0".to_owned()
        }
    }

    pub fn is_removed(&self, removal: &Removal) -> String {
        let ChLoad { spec, design, keys, .. } = self.load;
        match (removal, keys) {
            (Removal::Uncollected(ranges), Some(keys)) => {
                let in_ranges = ranges.as_ref().map_or("1".to_owned(), |KeyRanges { column, shift, ranges }| {
                    format!("has([{}], {})", sql::list(ranges), Merge::range_of(&sql::name(column), *shift))
                });
                format!("({in_ranges} AND NOT {})", self.is_in(&converted(keys, &design.named(&spec.key))))
            }
            (Removal::WithIds(ids), _) if !ids.is_empty() => {
                let pairs = design.named(&spec.identifying_columns());
                digests::is_among(&digests::digest(pairs.iter().map(digests::text)), ids)
            }
            _ => "0".to_owned(),
        }
    }

    /// Fills `next` with the rows that are not `gone`.
    pub fn keep(&self, next: &Table, gone: Option<&str>, links: bool) -> Vec<String> {
        let (table, design) = (&self.table, &self.load.design);
        if links {
            let delete = gone.map(|gone| {
                self.load.target.templates.render(DELETE_ROWS, &[("TABLE", &next.to_string()), ("CONDITION", gone)])
            });
            return [format!("ALTER TABLE {next} ATTACH PARTITION ALL FROM {table}")]
                .into_iter()
                .chain(delete)
                .collect();
        }
        let is_kept =
            |old: &&ColumnEntry| !old.is_computed() && design.others.iter().any(|other| other.name == old.name);
        let shared = design.pairs.iter().map(|pair| &pair.column.name);
        let shared = shared.filter(|name| self.columns.iter().any(|old| old.name == **name));
        let columns = sql::names(shared.chain(self.columns.iter().filter(is_kept).map(|old| &old.name)));
        vec![insert(self.load, next, &columns, &format!("{table} WHERE NOT ({})", gone.unwrap_or("0")))]
    }

    /// Inserts the changes. A row that is `replaced` hands on the columns that only the table has.
    pub fn add(&self, next: &Table, replaced: Option<&str>) -> Vec<String> {
        let (design, changes) = (&self.load.design, self.changes());
        let columns = design.column_list();
        let Some(replaced) = replaced.filter(|_| !design.others.is_empty()) else {
            return vec![insert(self.load, next, &columns, &changes)];
        };
        let (key, others) = (&self.key, sql::names(design.others.iter().map(|other| &other.name)));
        let old = format!("(SELECT {key}, {others} FROM {} WHERE {replaced} LIMIT 1 BY {key})", self.table);
        let joined = format!("{changes} AS s INNER JOIN {old} AS t USING ({key})");
        vec![
            insert(self.load, next, &format!("{columns}, {others}"), &joined),
            insert(self.load, next, &columns, &format!("{changes} WHERE NOT {}", self.is_in(&old))),
        ]
    }

    pub fn missing_keys(&self, keys: &Staging, most: usize) -> String {
        let pairs = self.load.design.named(&self.load.spec.key);
        let (id, keys) = (digests::digest(pairs.iter().map(digests::text)), converted(keys, &pairs));
        let [in_table, staged] = [self.table.to_string(), self.staged.clone()].map(|rows| self.is_in(&rows));
        format!("SELECT {id} FROM {keys} WHERE NOT {in_table} AND NOT {staged} LIMIT {most}")
    }

    /// One column, as `value`, of the rows that the table would have after the merge, to stand after FROM.
    pub fn after(&self, column: &str) -> String {
        let (name, table) = (sql::name(column), &self.table);
        format!("(SELECT {name} AS value FROM {table} UNION ALL SELECT {name} AS value FROM {})", self.unmatched())
    }
}
