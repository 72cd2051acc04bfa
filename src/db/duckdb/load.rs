//! The `Load` contract for DuckDB.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use duckdb::{Connection, OptionalExt};

use super::catalog::TableDefinition;
use super::database::{Claim, identity};
use super::held::Held;
use super::merge::Merge;
use super::publish::Publication;
use super::screen::Screen;
use super::staging::{CHUNK_COLUMN, Staging, durable_name, kept_name};
use super::state::{Published, State};
use super::target::{DuckTarget, ROW_GROUP};
use super::{digests, indexes};
use crate::contract::{Applied, BadKey, ChunkSink, ChunkStream, Commit, Load, LoadSpec, Loaded, Method, RangeCounts};
use crate::db::refusals;
use crate::model::{Error, KeyId, Receipt, Result, Script, Step, quote_ident};

pub struct DuckLoad<'a> {
    pub(super) spec: LoadSpec,
    rows: Staging<'a>,
    keys: Option<Staging<'a>>,
    /// Takes the rows in place of staging, if they are few.
    pub(super) held: Option<Held>,
    is_resumed: bool,
    _claim: Claim<'a>,
}

impl<'a> DuckLoad<'a> {
    pub(super) fn open(target: &'a DuckTarget<'a>, spec: &LoadSpec, held: Option<Held>) -> Result<DuckLoad<'a>> {
        let database = target.database;
        let claim = database.loading.claim(identity(&spec.target));
        let claim = claim.ok_or_else(|| refusals::another_loader(&spec.target))?;
        let rows = Staging::for_rows(target, spec);
        if held.is_some() {
            return Ok(DuckLoad { spec: spec.clone(), rows, keys: None, held, is_resumed: false, _claim: claim });
        }
        target.make_room(|memory| memory.grow_for_row_groups(spec.row_bytes, ROW_GROUP))?;
        let is_resumed = database.change_catalog(|connection| {
            let state = State::create(database, connection)?;
            if let Some(staged) = state.staged(&spec.target)? {
                if Some(staged.resume_as) == spec.resume_as
                    && TableDefinition::find(connection, &durable_name(&spec.target))?.is_some()
                {
                    let whole: String =
                        state.receipts(&spec.target)?.iter().map(|receipt| format!("{}, ", receipt.chunk.id)).collect();
                    connection
                        .execute_batch(&format!("DELETE FROM {} WHERE {CHUNK_COLUMN} NOT IN ({whole}-1)", rows.sql))?;
                    return Ok(true);
                }
                target.database.drop_staging(connection, &target.templates, &spec.target)?;
            }
            if !rows.is_scratch() {
                rows.create(connection)?;
                state.record_load(spec)?;
            }
            Ok(false)
        })?;
        if rows.is_scratch() {
            rows.create(&database.connect()?)?;
        }
        Ok(DuckLoad { spec: spec.clone(), rows, keys: None, held, is_resumed, _claim: claim })
    }

    /// Puts the staged rows and the mark in place, within the caller's transaction.
    pub(super) fn publish(&self, connection: &Connection, commit: &Commit, screens: bool) -> Result<Applied> {
        let (target, spec) = (self.rows.target, &self.spec);
        let staged = target.count_rows(connection, &self.rows.sql)?;
        let promised: u64 = self.rows.receipts(connection)?.iter().map(|receipt| receipt.rows).sum();
        if staged != promised {
            return Err(Error::database(format!("staging holds {staged} rows, and its receipts say {promised}")));
        }
        let publication = Publication::decide(connection, spec, &self.rows, screens)?;
        if !publication.swaps() {
            target.make_room(|memory| memory.grow_for_heavy_parts(self.rows.heavy_parts.load(Ordering::Relaxed)))?;
        }
        let kept = target.database.table_sql(&kept_name(&spec.target));
        connection.execute_batch(&match spec.keep_staging {
            true => format!("CREATE OR REPLACE TABLE {kept} AS FROM {}", self.rows.sql),
            false => format!("DROP TABLE IF EXISTS {kept}"),
        })?;
        let screen =
            screens.then(|| Screen { connection, spec, staging: &self.rows, columns: None, rejects: Vec::new() });
        let mut applied = publication.run(connection, &commit.removal, self.keys.as_ref(), staged, screen)?;
        applied.reasons.extend(spec.keep_staging.then(|| format!("staging: kept as {kept}")));
        target.database.has_merged.fetch_or(!publication.swaps() && applied.changed_rows() > 0, Ordering::Relaxed);
        let rows = target.count_rows(connection, &target.database.table_sql(&spec.target))?;
        commit.check_rows(rows, &applied)?;
        target.database.drop_staging(connection, &target.templates, &spec.target)?;
        let (state, loaded) = (State::new(target.database, connection), Loaded::after(spec, commit, &applied, rows));
        let is_untouched = spec.method != Method::Replace && applied.changed_rows() == 0;
        if !(is_untouched
            && state.published(&spec.target)?.is_some_and(|last| last.loaded.is(spec, &loaded.mark, loaded.rows)))
        {
            state.record_published(&[(&spec.target, Published { loaded, record: publication.record.clone() })])?;
        }
        Ok(applied)
    }

    /// Gets the table's indexes ready, each step in a transaction of its own. Returns whether the rows must be screened.
    pub(super) fn before_publishing(&self) -> Result<bool> {
        let (target, spec) = (self.rows.target, &self.spec);
        let declares_unique = spec.indexes.declared.iter().any(|index| index.unique);
        if spec.method == Method::Replace {
            if spec.has_actions() {
                target.drop_marked_indexes(spec)?;
            }
            return Ok(declares_unique
                && Publication::decide(&target.database.connect()?, spec, &self.rows, false)?.lacks_unique);
        }
        // DuckDB can't build an index in a transaction that has updated the table.
        if declares_unique {
            target.build_indexes(spec, |index| index.unique)?;
        }
        let has_rows = || Ok::<_, Error>(self.receipts()?.iter().any(|receipt| receipt.rows > 0));
        if spec.indexes.drops_any() && has_rows()? {
            target.drop_marked_indexes(spec)?;
        }
        Ok(false)
    }

    /// Whether a block of its action failed, and is to be tried again or left out in a new transaction.
    pub(super) fn must_start_over(&self) -> bool {
        self.spec.truncation.as_ref().is_some_and(Script::must_start_over)
    }

    /// After publishing failed: puts back the indexes that were dropped for it.
    pub(super) fn put_back(&self) -> Result<bool> {
        let spec = LoadSpec { indexes: Default::default(), ..self.spec.clone() };
        self.rows.target.build_indexes(&spec, |_| true)
    }

    /// Runs a query about the merge that publishing would do.
    fn about_merge<T>(&self, ask: impl FnOnce(&Connection, &Merge) -> Result<T>) -> Result<T> {
        self.rows.target.database.transaction(|connection| {
            let publication = Publication::decide(connection, &self.spec, &self.rows, false)?;
            ask(connection, publication.merge().ok_or_else(|| Error::database("the table to merge into is gone"))?)
        })
    }
}

impl ChunkSink for DuckLoad<'_> {
    fn write_chunk(&self, stream: &ChunkStream) -> Result<()> {
        self.held.as_ref().map_or_else(|| self.rows.write_chunk(stream), |held| held.rows.take_chunk(stream))
    }
}

impl Load for DuckLoad<'_> {
    fn receipts(&self) -> Result<Vec<Receipt>> {
        if self.held.is_some() { Ok(Vec::new()) } else { self.rows.receipts(&self.rows.target.database.connect()?) }
    }

    fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    fn drop_chunks(&self, ids: &[u32]) -> Result<()> {
        let (database, ids) =
            (self.rows.target.database, ids.iter().map(u32::to_string).collect::<Vec<_>>().join(", "));
        database.transaction(|connection| {
            connection.execute_batch(&format!("DELETE FROM {} WHERE {CHUNK_COLUMN} IN ({ids})", self.rows.sql))?;
            State::new(database, connection).forget_receipts(&self.spec.target, &ids)
        })
    }

    fn is_light(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.rows.are_light())
    }

    fn discard(self) -> Result<()> {
        if self.held.is_some() {
            return Ok(());
        }
        let target = self.rows.target;
        target
            .database
            .change_catalog(|connection| target.database.drop_staging(connection, &target.templates, &self.spec.target))
    }

    fn collect_keys(&mut self) -> Result<&impl ChunkSink> {
        let keys = Staging::for_keys(self.rows.target, &self.spec);
        keys.create(&keys.target.database.connect()?)?;
        Ok(&*self.keys.insert(keys))
    }

    fn find_bad_key(&self) -> Result<Option<BadKey>> {
        let (table, names): (_, Vec<_>) = (
            &self.keys.as_ref().unwrap_or(&self.rows).sql,
            self.spec.key.iter().map(|name| quote_ident(name)).collect(),
        );
        let has_null = names.iter().map(|name| format!("{name} IS NULL")).collect::<Vec<_>>().join(" OR ");
        let shown = names.iter().map(|name| digests::shown(name)).collect::<Vec<_>>().join(" || ', ' || ");
        let names = names.join(", ");
        let sql = format!(
            "SELECT {shown}, count(*), {has_null} FROM {table} GROUP BY {names} HAVING count(*) > 1 OR {has_null} \
             LIMIT 1"
        );
        let found = self.rows.target.database.connect()?.query_row(&sql, [], |row| row.try_into()).optional()?;
        Ok(found.map(|(values, rows, has_null)| BadKey { values, rows, has_null }))
    }

    fn missing_keys(&self, most: usize) -> Result<Vec<KeyId>> {
        let Some(keys) = &self.keys else { return Ok(Vec::new()) };
        self.about_merge(|connection, merge| merge.missing_keys(connection, keys, most))
    }

    fn rows_after_merge(&self) -> Result<u64> {
        self.about_merge(|connection, merge| merge.rows_after(connection))
    }

    fn rows_that_differ(&self) -> Result<u64> {
        self.about_merge(|connection, merge| merge.count_differing(connection))
    }

    fn save_indexes(&self) -> Result<()> {
        let (database, spec) = (self.rows.target.database, &self.spec);
        database.change_catalog(|connection| {
            let (state, mut standing) = (
                State::new(database, connection),
                TableDefinition::find(connection, &spec.target)?.map_or(Vec::new(), |table| table.indexes),
            );
            let mut saved = state.saved(&spec.target)?;
            standing.retain(|index| spec.indexes.dropped_by_action.contains(&index.name));
            saved.retain(|saved| standing.iter().all(|index| index.name != saved.name));
            state.save(&spec.target, &[saved, standing].concat())
        })
    }

    fn count_ranges(&self, RangeCounts { column, shift, .. }: &RangeCounts) -> Result<HashMap<i64, u64>> {
        self.about_merge(|connection, merge| merge.count_ranges(connection, column, *shift))
    }

    fn complete(&self, step: Step) -> Result<bool> {
        // DuckDB keeps its statistics as it writes.
        let Some(kind) = step.index_kind().filter(|_| self.held.is_none()) else { return Ok(false) };
        self.rows.target.build_indexes(&self.spec, |index| indexes::kind_of(index, &self.spec) == kind)
    }
}

impl Drop for DuckLoad<'_> {
    fn drop(&mut self) {
        for staging in [&self.rows].into_iter().chain(&self.keys).filter(|staging| staging.is_scratch()) {
            // At worst it takes memory until the store is closed.
            let _ =
                staging.target.database.connect().map(|connection| connection.execute_batch(&staging.drop_statement()));
        }
    }
}
