//! The `Load` contract for ClickHouse.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::catalog::{Listing, Names, Standing, Survey};
use super::design::{Design, create_plain};
use super::digests;
use super::merge::Merge;
use super::node::Lock;
use super::sql::{self, Table};
use super::staging::Staging;
use super::target::ChTarget;
use crate::contract::{BadKey, ChunkSink, ChunkStream, Load, LoadSpec, RangeCounts};
use crate::db::records::to_json;
use crate::db::refusals;
use crate::model::{Column, Error, ErrorKind, KeyId, Receipt, Result, Step, short_digest};

/// The comment on a load's pattern.
#[derive(Serialize, Deserialize)]
pub struct Begun {
    /// What its chunks hold, in what form and on which shards.
    resume_as: Option<String>,
    pub columns: Vec<Column>,
}

impl Begun {
    pub fn of(listing: &Listing, names: &Names) -> Option<Begun> {
        serde_json::from_str(&listing.get(&names.load().name)?.comment).ok()
    }
}

pub struct ChLoad<'a> {
    pub(super) target: &'a ChTarget<'a>,
    pub(super) spec: LoadSpec,
    pub(super) names: Names,
    pub(super) standing: Option<Standing>,
    pub(super) design: Design,
    pub(super) rows: Staging<'a>,
    pub(super) keys: Option<Staging<'a>>,
    is_resumed: bool,
    _lock: Lock,
}

impl<'a> ChLoad<'a> {
    pub(super) fn open(target: &'a ChTarget<'a>, spec: &LoadSpec) -> Result<ChLoad<'a>> {
        let (store, templates) = (&target.store, &*target.templates);
        let names = Names::of(store, store.table(&spec.target));
        let lock = store.first().lock(&format!("decant is loading {}", names.table))?;
        let _lock = lock.ok_or_else(|| refusals::another_loader(&spec.target))?;
        let inspected = target.survey(&spec.target)?;
        target.prepare(&names.table, &inspected.listings[0])?;
        let (design, pattern) = (Design::new(store, templates, spec, inspected.standing.as_ref())?, names.load());
        let mut rows = Staging::new(target, &names, ("chunk", pattern.clone()), &design.pairs, &design.shard_key);
        if spec.is_small && design.is_direct && !spec.keep_staging && !inspected.has_leftovers(&names) {
            store.execute(&design.create(templates, rows.write_straight_to(names.fresh("rows"))))?;
            let (spec, standing) = (spec.clone(), inspected.standing);
            return Ok(ChLoad { target, spec, names, standing, design, rows, keys: None, is_resumed: false, _lock });
        }
        let Survey { listings, standing } = Survey::take(store, &names)?;
        if standing.as_ref().map(|now| &now.front.uuid) != inspected.standing.as_ref().map(|then| &then.front.uuid) {
            return Err(Error::new(ErrorKind::Passing, format!("{} was just loaded by another copy", spec.target)));
        }

        let create = design.create_staging(templates, &pattern);
        let like = standing.as_ref().map(|standing| standing.entry.signature()).filter(|_| design.is_direct);
        let form = (create.contains(" ENGINE ").then_some(&create), like, &design.sharding, &store.weights);
        let resume_as = spec.resume_as.as_ref().map(|rows| short_digest(&format!("{rows} {form:?}")));
        let is_resumed = resume_as.is_some()
            && Begun::of(&listings[0], &names).is_some_and(|begun| begun.resume_as == resume_as)
            && listings.iter().all(|listing| listing.get(&pattern.name).is_some());
        let mut kept = Vec::new();
        if is_resumed {
            rows.adopt(&listings);
            kept = [rows.tables(), vec![pattern.clone()]].concat();
        }
        target.clear_away(&names, &listings, &kept)?;
        if !is_resumed {
            store.execute(&create)?;
            let begun = sql::string(&to_json(&Begun { resume_as, columns: spec.columns.clone() }));
            store.first().execute(&format!("ALTER TABLE {pattern} MODIFY COMMENT {begun}"))?;
        }
        Ok(ChLoad { target, spec: spec.clone(), names, standing, design, rows, keys: None, is_resumed, _lock })
    }

    /// The table that holds the published rows, on each node.
    pub(super) fn old_rows(&self) -> Option<Table> {
        self.standing.as_ref().map(|standing| self.names.table.beside(&standing.entry.name))
    }

    pub(super) fn merge(&self) -> Result<Merge<'_>> {
        let gone = || Error::database("the table to merge into is gone");
        let (table, standing) = self.old_rows().zip(self.standing.as_ref()).ok_or_else(gone)?;
        self.check_values()?;
        Ok(Merge::new(self, table, &standing.columns))
    }

    fn clear(&self) -> Result<()> {
        let listings = self.target.store.on_each(|node| Listing::read(node, &self.names))?;
        self.target.clear_away(&self.names, &listings, &[])
    }
}

impl ChunkSink for ChLoad<'_> {
    fn write_chunk(&self, stream: &ChunkStream) -> Result<()> {
        self.rows.write_chunk(stream)
    }
}

impl Load for ChLoad<'_> {
    fn receipts(&self) -> Result<Vec<Receipt>> {
        Ok(self.rows.chunks.lock().values().map(|(_, receipt)| receipt.clone()).collect())
    }

    fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    fn drop_chunks(&self, ids: &[u32]) -> Result<()> {
        let tables: Vec<_> = ids.iter().filter_map(|id| Some(self.rows.chunks.lock().remove(id)?.0)).collect();
        self.target.store.on_each(|node| self.target.drop_tables(node, &tables)).map(drop)
    }

    fn discard(self) -> Result<()> {
        self.clear()
    }

    fn collect_keys(&mut self) -> Result<&impl ChunkSink> {
        let (pattern, pairs) = (self.names.fresh("keys"), self.design.named(&self.spec.key));
        self.target.store.execute(&create_plain(&pattern, &pairs))?;
        let keys = Staging::new(self.target, &self.names, ("keys", pattern), &pairs, &self.design.shard_key);
        Ok(&*self.keys.insert(keys))
    }

    fn find_bad_key(&self) -> Result<Option<BadKey>> {
        let (rows, key) = (self.keys.as_ref().unwrap_or(&self.rows).rows(), &self.spec.key);
        let each = |write: fn(&str) -> String| sql::list(key.iter().map(|name| write(&sql::name(name))));
        let sql = format!(
            "SELECT concat_ws(', ', {}), count(), toBool(or(0, {})) AS _decant_null FROM {rows} GROUP BY {} \
             HAVING count() > 1 OR _decant_null LIMIT 1",
            each(digests::shown),
            each(|name| format!("isNull({name})")),
            sql::names(key)
        );
        let found = self.target.store.on_each(|node| node.rows(&sql))?.into_iter().flatten().next();
        Ok(found.map(|(values, rows, has_null)| BadKey { values, rows, has_null }))
    }

    fn missing_keys(&self, most: usize) -> Result<Vec<KeyId>> {
        let Some(keys) = &self.keys else { return Ok(Vec::new()) };
        let sql = self.merge()?.missing_keys(keys, most);
        let ids = self.target.store.on_each(|node| node.rows::<(KeyId,)>(&sql))?;
        Ok(ids.into_iter().flatten().map(|(id,)| id).take(most).collect())
    }

    fn rows_after_merge(&self) -> Result<u64> {
        self.target.store.count(self.merge()?.after(&self.spec.key[0]))
    }

    fn rows_that_differ(&self) -> Result<u64> {
        self.target.store.count(self.merge()?.differing())
    }

    fn count_ranges(&self, RangeCounts { column, shift, .. }: &RangeCounts) -> Result<HashMap<i64, u64>> {
        let (mut ranges, merge) = (HashMap::new(), self.merge()?);
        let sql =
            format!("SELECT {}, count() FROM {} GROUP BY 1", Merge::range_of("value", *shift), merge.after(column));
        for (range, rows) in self.target.store.on_each(|node| node.rows::<(i64, u64)>(&sql))?.concat() {
            *ranges.entry(range).or_default() += rows;
        }
        Ok(ranges)
    }

    fn complete(&self, step: Step) -> Result<bool> {
        let has_left_nothing = self.rows.straight_to().is_some() && self.standing.is_none();
        if step == Step::Analyze && !self.spec.keep_staging && !has_left_nothing {
            // What is left only takes space, until the next load.
            let _ = self.clear();
        }
        Ok(false)
    }
}
