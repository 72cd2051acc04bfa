//! The statements that put staged rows in a table that stays.
//!
//! In each, `t` is a row of the table and `s` a staged one.

use tokio_postgres::error::SqlState;

use super::definition::{Definition, Referrer};
use super::keys::span;
use super::load::PgLoad;
use super::mapping::{Mapping, WHOLE_NUMBERS, staged_digest};
use super::session::Session;
use super::{join, name_list};
use crate::config::Block;
use crate::contract::{Method, Removal};
use crate::db::postgres::digests;
use crate::db::refusals;
use crate::model::{Error, KeyRanges, Result, quote_ident};

pub const TRUNCATE_TABLE: Block = Block("POSTGRES_TRUNCATE_TABLE");
pub const INSERT_STAGED: Block = Block("POSTGRES_INSERT_STAGED");
const UPDATE_MATCHED: Block = Block("POSTGRES_UPDATE_MATCHED");
const DELETE_MATCHED: Block = Block("POSTGRES_DELETE_MATCHED");
const KEY_EXISTS: Block = Block("POSTGRES_KEY_EXISTS");
const INSERT_MISSING: Block = Block("POSTGRES_INSERT_MISSING");
const DELETE_VANISHED: Block = Block("POSTGRES_DELETE_VANISHED");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writing {
    InsertAll,
    InsertMissing,
    Update,
    /// Rows that differ are deleted and inserted again, so that they can exchange unique values.
    Reinsert,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Written {
    pub inserted: u64,
    pub updated: u64,
}

pub struct Fill<'a> {
    pub load: &'a PgLoad<'a>,
    pub definition: &'a Definition,
    pub mapping: Mapping,
    pub writing: Writing,
    /// What rows are matched by.
    pub key: Vec<String>,
    pub table: String,
    pub staging: String,
}

impl<'a> Fill<'a> {
    /// A row that others may refer to is never deleted only to be inserted again, since that would cascade.
    pub fn new(load: &'a PgLoad<'a>, definition: &'a Definition, mapping: Mapping) -> Result<Fill<'a>> {
        let (spec, mut key) = (&load.spec, load.spec.key.clone());
        let replaces = matches!(spec.method, Method::Replace | Method::InsertAll);
        if let Some(first) = definition.referrers.first().filter(|_| replaces && key.is_empty()) {
            let referred = first.columns.iter().map(|(_, ours)| ours.clone()).collect();
            let is_copied = |names: &Vec<String>| {
                !names.is_empty() && names.iter().all(|name| spec.columns.iter().any(|column| column.name == *name))
            };
            key = [definition.primary_key().to_vec(), referred].into_iter().find(is_copied).ok_or_else(|| {
                Error::refused(format!(
                    "{} refers to rows of {} that the copied columns don't identify",
                    first.table, spec.target
                ))
                .with_hint("name the columns that tell rows apart with --key")
            })?;
        }
        let writing = match spec.method {
            Method::Upsert { .. } => Writing::Update,
            Method::InsertMissing => Writing::InsertMissing,
            _ if replaces && (!definition.referrers.is_empty() || load.design.keeps_own_values) => Writing::Update,
            _ => Writing::InsertAll,
        };
        Ok(Fill {
            load,
            definition,
            mapping,
            writing,
            key,
            table: load.design.table.sql(),
            staging: load.staging.rows.sql(),
        })
    }

    /// Whether it deletes every row and inserts the staged ones.
    pub fn refills(&self) -> bool {
        self.load.spec.method == Method::Replace && self.writing == Writing::InsertAll
    }

    /// Without statistics, the planner takes staging to have 200 keys. It also overrates the cost of using an index.
    pub fn help_the_planner(&self, session: &mut Session) -> Result<()> {
        if self.writing == Writing::InsertAll {
            return Ok(());
        }
        let keys = self.load.keys.as_ref().map_or(String::new(), |_| format!(", {}", self.load.staging.keys.sql()));
        session.execute(&format!(
            "SET LOCAL default_statistics_target = 5; ANALYZE {} ({}){keys}; SET LOCAL default_statistics_target = DEFAULT; \
             SET LOCAL random_page_cost = 1.1",
            self.staging,
            name_list(&self.key)
        ))
    }

    /// For staged rows that are converted to the table's types.
    pub fn same_key(&self) -> String {
        join(self.key.iter().map(|name| format!("t.{0} = s.{0}", quote_ident(name))), " AND ")
    }

    /// For staged rows or keys as they were sent, which may not fit those types.
    pub fn same_key_as_sent(&self) -> String {
        join(
            self.key.iter().map(|name| format!("{} = s.{}", self.mapping.comparable(name), quote_ident(name))),
            " AND ",
        )
    }

    pub fn key_exists(&self, same_key: &str) -> String {
        self.load.target.templates.render(KEY_EXISTS, &[("TABLE", &self.table), ("SAME_KEY", same_key)])
    }

    /// The condition that `rows`, which are staged rows or keys, lack the key of `t`.
    fn is_not_among(&self, rows: &str) -> String {
        format!("NOT EXISTS (SELECT FROM {rows} AS s WHERE {})", self.same_key_as_sent())
    }

    /// The condition for the rows to delete, if there may be any.
    pub fn vanished(&self, removal: &Removal) -> Option<String> {
        let keys = self.load.staging.keys.sql();
        match removal {
            _ if self.refills() => None,
            _ if self.load.spec.method == Method::Replace => Some(self.is_not_among(&self.staging)),
            Removal::Nothing => None,
            Removal::Uncollected(None) => Some(self.is_not_among(&keys)),
            Removal::Uncollected(Some(KeyRanges { column, shift, ranges })) => {
                let (name, is_gone) = (quote_ident(column), self.is_not_among(&keys));
                let spans: Vec<_> = ranges.iter().map(|range| span(*range, *range, *shift)).collect();
                let compared = match self.has_index_on(column) {
                    true => format!(
                        "t.{name} = ANY (ARRAY(SELECT t.{name} FROM {} WHERE {is_gone}))",
                        self.in_spans(column, &spans)
                    ),
                    false => format!(
                        "t.{name}::bigint >> {shift} = ANY ('{{{}}}')",
                        join(ranges.iter().map(i64::to_string), ",")
                    ),
                };
                Some(format!("{compared} AND {is_gone}"))
            }
            Removal::WithIds(ids) if ids.is_empty() => None,
            Removal::WithIds(ids) => {
                let among = digests::is_among(&self.mapping.digest(&self.load.spec.identifying_columns()), ids);
                let is_updated_instead =
                    self.load.spec.method == Method::InsertAll && self.writing != Writing::InsertAll;
                Some(if is_updated_instead {
                    format!("{among} AND {}", self.is_not_among(&self.staging))
                } else {
                    among
                })
            }
        }
    }

    pub fn truncate_statement(&self) -> String {
        self.load.target.templates.render(TRUNCATE_TABLE, &[("TABLE", &self.table)])
    }

    pub fn count(&self, session: &mut Session, condition: &str) -> Result<u64> {
        session.count(&format!("SELECT count(*) FROM {} AS t WHERE {condition}", self.table))
    }

    /// Deletes the `vanished` rows that none of `referrers` points at.
    pub fn delete<'r>(
        &self,
        session: &mut Session,
        vanished: &str,
        referrers: impl Iterator<Item = &'r Referrer>,
    ) -> Result<u64> {
        let unreferred = referrers.map(|Referrer { table, columns, .. }| {
            let pairs =
                columns.iter().map(|(theirs, ours)| format!("r.{} = t.{}", quote_ident(theirs), quote_ident(ours)));
            format!(" AND NOT EXISTS (SELECT FROM {table} AS r WHERE {})", join(pairs, " AND "))
        });
        let condition = vanished.to_owned() + &unreferred.collect::<String>();
        session.write(
            &self.load.target.templates.render(DELETE_VANISHED, &[("TABLE", &self.table), ("VANISHED", &condition)]),
        )
    }

    /// For an append with no key: takes the rows that the table already has out of staging.
    pub fn drop_seen(&self, session: &mut Session) -> Result<()> {
        let (spec, Fill { table, staging, .. }) = (&self.load.spec, self);
        let Some(watermark) = spec.watermark.as_ref().filter(|_| spec.method == Method::InsertUnseen) else {
            return Ok(());
        };
        let (names, name) = (spec.identifying_columns(), quote_ident(watermark));
        let stamp = self.mapping.comparable(watermark);
        session.execute(&format!(
            "DELETE FROM {staging} WHERE ctid IN (SELECT place FROM \
             (SELECT ctid AS place, {0} AS digest, row_number() OVER (PARTITION BY {0}) AS copy FROM {staging}) AS s JOIN \
             (SELECT {1} AS digest, count(*) AS copies FROM {table} AS t \
             WHERE {stamp} >= (SELECT {name} FROM {staging} AS s ORDER BY 1 LIMIT 1) OR {name} IS NULL GROUP BY 1) AS t \
             USING (digest) WHERE copy <= copies)",
            staged_digest(&spec.columns, &names),
            self.mapping.digest(&names),
        ))
    }

    /// The quoted columns that an update sets, and the condition that a row differs in them.
    fn updated_columns(&self) -> (Vec<String>, String) {
        let updatable = self.mapping.stored().filter(|column| column.identity != "a");
        // Keys that are equal can still differ, as 1.0 and 1.00 do.
        let values: Vec<_> = updatable
            .filter(|column| !self.key.contains(&column.name) || !WHOLE_NUMBERS.contains(&&*column.base))
            .map(|column| quote_ident(&column.name))
            .collect();
        let row =
            |side: &str| format!("ROW({})::record", join(values.iter().map(|name| format!("{side}.{name}")), ", "));
        let differs = format!("{} *<> {}", row("t"), row("s"));
        (values, differs)
    }

    /// The statement for those of the staged `rows` that the table has, if there is one, and the one that inserts.
    pub fn writes(&self, rows: &str) -> (Option<String>, String) {
        let (values, differs) = self.updated_columns();
        let tags = [
            ("TABLE", &*self.table),
            ("STAGING", &self.mapping.converted(rows)),
            ("COLUMNS", &self.mapping.column_list()),
            ("SAME_KEY", &self.same_key()),
            ("KEY_EXISTS", &self.key_exists(&self.same_key())),
            ("DIFFERS", &differs),
            ("ASSIGNMENTS", &join(values.iter().map(|name| format!("{name} = s.{name}")), ", ")),
        ];
        let render = |block| self.load.target.templates.render(block, &tags);
        let for_matched = |block| (!values.is_empty()).then(|| render(block));
        match self.writing {
            Writing::InsertAll => (None, render(INSERT_STAGED)),
            Writing::InsertMissing => (None, render(INSERT_MISSING)),
            Writing::Update => (for_matched(UPDATE_MATCHED), render(INSERT_MISSING)),
            Writing::Reinsert => (for_matched(DELETE_MATCHED), render(INSERT_MISSING)),
        }
    }

    /// Writes `rows`, which are some of the staged ones and stand after FROM.
    pub fn write(&self, session: &mut Session, rows: &str) -> Result<Written> {
        let (matched, insert) = self.writes(rows);
        // Looking for missing keys is quicker before the update has touched their pages. But where there are other
        // unique values, a new row may need one that an update frees.
        if self.writing == Writing::Update
            && !self.definition.has_other_unique_values()
            && !self.definition.has_triggers
        {
            return Ok(Written {
                inserted: session.write(&insert)?,
                updated: matched.map_or(Ok(0), |sql| session.write(&sql))?,
            });
        }
        let differing = format!(
            "SELECT count(*) FROM {} AS t, {} AS s WHERE {} AND {}",
            self.table,
            self.mapping.converted(rows),
            self.same_key(),
            self.updated_columns().1
        );
        let due = if matched.is_some() && self.definition.has_triggers { session.count(&differing)? } else { 0 };
        let updated = matched.map_or(Ok(0), |sql| session.write(&sql))?;
        if updated < due {
            return Err(
                Error::database("a trigger or rule skipped its update").with_sqlstate(SqlState::RAISE_EXCEPTION.code())
            );
        }
        let inserted =
            session.write(&insert)?.saturating_sub(if self.writing == Writing::Reinsert { updated } else { 0 });
        Ok(Written { inserted, updated })
    }

    /// Fails if the table, with `rows` in it, has another value than the source in a column that it doesn't let us set.
    pub fn check_computed(&self, session: &mut Session, rows: &str) -> Result<()> {
        let by_key = self.writing != Writing::InsertAll;
        let columns =
            self.mapping.pairs.iter().map(|pair| &pair.theirs).filter(|_| self.writing != Writing::InsertMissing);
        for column in columns
            .filter(|column| column.generated || column.identity == "a" && by_key && !self.key.contains(&column.name))
        {
            let (name, table, staged) = (quote_ident(&column.name), &self.table, self.mapping.converted(rows));
            let values = format!("{name}::text, ROW({})::text", self.mapping.column_list());
            let sql = match by_key {
                true => format!(
                    "SELECT s.{name}::text FROM {staged} AS s JOIN {table} AS t ON {} WHERE s.{name}::text IS DISTINCT FROM t.{name}::text",
                    self.same_key()
                ),
                false => format!("SELECT {values} FROM {staged} AS s EXCEPT SELECT {values} FROM {table}"),
            };
            if let Some(row) = session.query(&format!("{sql} LIMIT 1"), &[])?.pop() {
                let value: String = row.get::<_, Option<&str>>(0).unwrap_or("NULL").chars().take(40).collect();
                return Err(refusals::computed_otherwise(&column.name, &value));
            }
        }
        Ok(())
    }
}
