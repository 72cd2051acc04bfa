//! Building a table's next version, and putting it in place.

use std::time::{Duration, Instant};

use super::catalog::{Entry, Listing, Standing};
use super::design::Pair;
use super::load::ChLoad;
use super::merge::{self, converted};
use super::records::{self, Record, Versions};
use super::sql::{self, Table};
use super::{digests, types};
use crate::config::Block;
use crate::contract::{Applied, Commit, Loaded, Method};
use crate::db::refusals;
use crate::model::{Error, ErrorKind, Result};

pub const EXCHANGE_TABLES: Block = Block("CLICKHOUSE_EXCHANGE_TABLES");
/// How long a query that began before the exchange gets to reach the shards, which then keep their old tables for it.
const READERS_WAIT: Duration = Duration::from_secs(2);

impl ChLoad<'_> {
    pub(super) fn publish(&self, commit: &Commit) -> Result<Applied> {
        let (store, promised, is_filled) = (&self.target.store, self.rows.promised_rows(), self.rows.straight_to());
        let next = is_filled.cloned().unwrap_or_else(|| self.names.fresh("rows"));
        let check_staging = || match is_filled.map_or_else(|| store.count(self.rows.rows()), |_| Ok(promised))? {
            staged if staged == promised => Ok(()),
            staged => Err(Error::new(
                ErrorKind::Passing,
                format!("staging holds {staged} rows, and its receipts say {promised}"),
            )),
        };
        let (applied, fill) = match self.spec.method {
            Method::Replace => (Applied { inserted: promised, ..Applied::default() }, self.replacement(&next)?),
            _ => check_staging().and_then(|()| self.merger(&next, commit))?,
        };
        let stays = self.standing.as_ref().filter(|_| self.spec.method != Method::Replace);
        let old_rows = || self.old_rows().filter(|_| stays.is_some()).map_or(Ok(0), |table| store.count(table));
        if let Some(standing) = stays.filter(|standing| standing.is_level && self.design.keeps_definition)
            && applied.changed_rows() == 0
        {
            commit.check_rows(standing.rows, &applied)?;
            let record = self.record(commit, &applied, standing.rows, [&standing.front, &standing.entry]);
            let Loaded { mark, rows, .. } = &record.loaded;
            if !standing.record.as_ref().is_some_and(|last| last.loaded.is(&self.spec, mark, *rows)) {
                records::publish(store.first(), &self.names.table, &[(standing.front.uuid.clone(), record)].into())?;
            }
            return Ok(applied);
        }

        if is_filled.is_none() {
            store.execute(&self.design.create(&self.target.templates, &next))?;
            store.on_each(|node| fill.iter().try_for_each(|sql| node.execute(sql)))?;
        }
        // Counted afresh, so that rows which someone has just inserted are not lost in silence.
        let (rows, expected) = (store.count(&next)?, old_rows()? + applied.inserted - applied.deleted);
        if rows != expected {
            check_staging()?;
            return Err(Error::refused(format!(
                "the table's next version has {rows} rows, and should have {expected}"
            ))
            .with_hint("its TTL or its engine may drop rows, or someone else may be writing to it"));
        }
        commit.check_rows(rows, &applied)?;
        self.put_in_place(&next, |entries| self.record(commit, &applied, rows, entries))?;
        Ok(applied)
    }

    /// Fails if a staged value, or a kept one in a column that changes its type, would not arrive as it is.
    pub(super) fn check_values(&self) -> Result<()> {
        let kept = self.old_rows().zip(self.standing.as_ref()).filter(|_| self.spec.method != Method::Replace);
        for Pair { column, carrier, theirs } in &self.design.pairs {
            let old = kept.as_ref().and_then(|(table, standing)| {
                Some((table.to_string(), &standing.columns.iter().find(|old| old.name == column.name)?.ty))
            });
            let keys = self.keys.iter().filter(|_| self.spec.key.contains(&column.name));
            for (rows, from) in old.into_iter().chain(keys.chain([&self.rows]).map(|staged| (staged.rows(), carrier))) {
                let name = sql::name(&column.name);
                let changes =
                    (!types::is_same(from, theirs)).then(|| types::changes_in(&name, &column.ty, from, theirs));
                if let Some(value) = changes.map(|is| self.first_value(&name, &rows, &is)).transpose()?.flatten() {
                    return Err(refusals::does_not_fit(&column.name, &value, theirs));
                }
            }
        }
        Ok(())
    }

    fn first_value(&self, name: &str, rows: &str, condition: &str) -> Result<Option<String>> {
        let sql = format!("SELECT {} FROM {rows} WHERE {condition} LIMIT 1", digests::shown(name));
        Ok(self.target.store.on_each(|node| node.one(&sql))?.into_iter().flatten().next())
    }

    /// The statements that fill `next` in a reload.
    fn replacement(&self, next: &Table) -> Result<Vec<String>> {
        self.check_values()?;
        for other in self.design.others.iter().filter(|_| !self.spec.may_discard) {
            let (name, table) = (sql::name(&other.name), self.old_rows().expect("only a table has other columns"));
            let untouched = match &*other.default {
                "" => Some(format!("defaultValueOfTypeName({})", sql::string(&other.ty))),
                // Such values are the table's own doing, and no later look can tell them from others.
                default if ["now", "today", "rand", "generate"].iter().any(|name| default.contains(name)) => None,
                default => Some(default.to_owned()),
            };
            let is_touched = untouched.map(|untouched| {
                format!("toString(tuple({name})) != toString(tuple(CAST({untouched}, {})))", sql::string(&other.ty))
            });
            if let Some(value) =
                is_touched.map(|is| self.first_value(&name, &table.to_string(), &is)).transpose()?.flatten()
            {
                return Err(refusals::would_blank(&other.name, &value));
            }
        }
        Ok(match self.design.is_direct {
            true => (self.rows.tables().chunks(100))
                .map(|tables| sql::list(tables.iter().map(|table| format!("ATTACH PARTITION ALL FROM {table}"))))
                .map(|attachments| format!("ALTER TABLE {next} {attachments}"))
                .collect(),
            false => {
                vec![merge::insert(self, next, &self.design.column_list(), &converted(&self.rows, &self.design.pairs))]
            }
        })
    }

    /// What a merge does, and the statements that fill `next` with its result.
    fn merger(&self, next: &Table, commit: &Commit) -> Result<(Applied, Vec<String>)> {
        let (store, merge) = (&self.target.store, self.merge()?);
        let removed = merge.is_removed(&commit.removal);
        let replaced = format!("({} AND NOT {removed})", merge.is_replaced());
        let sql = format!(
            "SELECT countIf({removed}), countIf({replaced}), (SELECT count() FROM {}) FROM {}",
            merge.changes(),
            merge.table
        );
        let counts = store.on_each(|node| node.rows::<[u64; 3]>(&sql))?.concat();
        let [deleted, matched, written] = [0, 1, 2].map(|place| counts.iter().map(|node| node[place]).sum::<u64>());
        // Where the table has a key twice, one staged row replaces both.
        let updated = matched.min(written);
        let applied = Applied {
            inserted: written - updated,
            updated,
            deleted: deleted + matched - updated,
            ..Applied::default()
        };

        let gone = format!("{removed} OR {}", merge.is_replaced());
        let links = self.design.keeps_definition && self.standing.iter().any(|old| old.entry.has_linkable_parts());
        let keep = merge.keep(next, (deleted + matched > 0).then_some(&gone), links);
        let add = if written > 0 { merge.add(next, (matched > 0).then_some(&replaced)) } else { Vec::new() };
        Ok((applied, [keep, add].concat()))
    }

    fn record(&self, commit: &Commit, applied: &Applied, rows: u64, [front, entry]: [&Entry; 2]) -> Record {
        Record {
            loaded: Loaded::after(&self.spec, commit, applied, rows),
            definition: self.design.written(&self.target.templates).map(|written| (written, entry.signature())),
            front: self.target.store.cluster().map(|_| front.signature()),
            layout: self.design.layout.clone(),
            sharding: self.design.sharding.clone(),
            weights: self.target.store.weights.clone(),
        }
    }

    fn put_in_place(&self, next: &Table, record: impl FnOnce([&Entry; 2]) -> Record) -> Result<()> {
        let (store, table) = (&self.target.store, &self.names.table);
        let front = store.cluster().map_or_else(|| next.clone(), |_| self.names.fresh("front"));
        if let Some(cluster) = store.cluster() {
            let behind = sql::list([cluster, &next.database, &next.name].map(sql::string));
            let shard_key = &self.design.shard_key;
            store.execute(&format!("CREATE TABLE {front} AS {next} ENGINE = Distributed({behind}, {shard_key})"))?;
        }
        let listings = store.on_each(|node| Listing::read(node, &self.names))?;
        let (old, first) = (self.standing.as_ref(), &listings[0]);
        let is_unmoved = first.get(&table.name).map(|entry| &entry.uuid) == old.map(|old| &old.front.uuid);
        let Some((front_entry, entry)) = first.get(&front.name).zip(first.get(&next.name)).filter(|_| is_unmoved)
        else {
            return Err(Error::new(ErrorKind::Passing, format!("someone else has changed {table} meanwhile")));
        };
        let old = old.and_then(|Standing { front, record, .. }| Some((front.uuid.clone(), record.clone()?)));
        let versions: Versions =
            old.into_iter().chain([(front_entry.uuid.clone(), record([front_entry, entry]))]).collect();
        records::publish(store.first(), table, &versions)?;

        // The first node decides whether the load happened, so it goes last. None is ever asked twice, which would
        // bring the old table back.
        for (node, listing) in store.nodes.iter().zip(&listings).rev() {
            let names = [("TABLE", &*table.to_string()), ("NEXT", &front.to_string())];
            node.uninterrupted().execute(&match listing.get(&table.name) {
                Some(_) => self.target.templates.render(EXCHANGE_TABLES, &names),
                None => format!("RENAME TABLE {front} TO {table}"),
            })?;
        }
        if store.cluster().is_some() && self.standing.is_some() {
            self.wait_for_readers();
        }
        Ok(())
    }

    fn wait_for_readers(&self) {
        let started = Instant::now();
        let has_older = || {
            let ages = [started.elapsed(), READERS_WAIT].map(|age| age.as_secs_f64());
            let older = format!(
                "system.processes WHERE is_initial_query AND elapsed BETWEEN {} AND {} AND NOT startsWith(query_id, 'decant')",
                ages[0], ages[1]
            );
            self.target.store.count(older).map_or(true, |queries| queries > 0)
        };
        while started.elapsed() < READERS_WAIT && has_older() {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
