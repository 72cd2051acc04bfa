//! The `Load` contract for PostgreSQL.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;
use tokio_postgres::types::Type;

use super::claims::Claim;
use super::definition::{Definition, IndexDefinition};
use super::design::Design;
use super::fill::Fill;
use super::session::Session;
use super::staging::{self, Keys, Staging};
use super::state::{self, State};
use super::swap::Candidate;
use super::{PgTarget, held, indexes, join, name_list};
use crate::config::Block;
use crate::contract::{BadKey, ChunkSink, ChunkStream, Load, LoadSpec, RangeCounts};
use crate::db::held::HeldRows;
use crate::db::postgres::digests;
use crate::model::{Error, ErrorKind, IndexKind, KeyId, Receipt, Result, Step, TableName, quote_ident, short_digest};

pub const CREATE_SCHEMA: Block = Block("POSTGRES_CREATE_SCHEMA");
pub const ANALYZE_TABLE: Block = Block("POSTGRES_ANALYZE_TABLE");

pub struct PgLoad<'a> {
    pub(super) target: &'a PgTarget<'a>,
    pub(super) spec: LoadSpec,
    pub(super) design: Design,
    pub(super) staging: Staging,
    /// Takes the rows in place of staging, if they are few.
    pub(super) held: Option<HeldRows>,
    /// Tells this opening of the load from every other.
    pub(super) attempt: String,
    pub(super) opened: Instant,
    pub(super) candidate: Mutex<Candidate>,
    pub(super) remaining: Mutex<Remaining>,
    pub(super) keys: Option<Keys<'a>>,
    is_resumed: bool,
    /// `None` for a load that is only planned.
    claim: Option<Claim<'a>>,
}

/// What publishing left to do.
#[derive(Default)]
pub struct Remaining {
    pub indexes: Vec<IndexDefinition>,
    pub analyze: bool,
}

impl<'a> PgLoad<'a> {
    pub(super) fn unopened(target: &'a PgTarget<'a>, spec: &LoadSpec, design: Design) -> PgLoad<'a> {
        let staging = Staging::new(target, spec, &design);
        PgLoad {
            claim: None,
            held: held::applies(target, spec, &design, &staging).then(HeldRows::default),
            staging,
            target,
            spec: spec.clone(),
            design,
            attempt: String::new(),
            opened: Instant::now(),
            candidate: Mutex::default(),
            remaining: Mutex::default(),
            keys: None,
            is_resumed: false,
        }
    }

    pub(super) fn open(mut self) -> Result<PgLoad<'a>> {
        let (sessions, spec) = (&self.target.sessions, &self.spec);
        self.claim = Some(self.target.claims.claim(sessions, &self.design.table)?);
        if self.held.is_some() {
            return Ok(self);
        }
        let resume_as =
            spec.resume_as.as_ref().map(|what| short_digest(&format!("{what} {:?}", self.staging.creation)));
        (self.attempt, self.is_resumed) = sessions.staging_transaction(|session| {
            let mut state = self.state(session);
            let attempt = state.begin_attempt()?;
            let (now, then) = (state.records()?, &self.design.standing.records);
            if now.published.map(|record| record.attempt).as_ref()
                != then.published.as_ref().map(|record| &record.attempt)
            {
                return Err(Error::new(ErrorKind::Passing, "another copy has just loaded the table"));
            }
            let staged = now.staged.filter(|staged| resume_as.is_some() && staged.resume_as == resume_as);
            let is_resumed = staged.map_or(Ok(false), |staged| self.resume(session, staged.file))?;
            if !is_resumed {
                self.state(session).drop_staging()?;
                self.create_staging(session)?;
            }
            self.state(session).record_load(&self.staging.tables(), resume_as.as_deref(), &spec.columns)?;
            Ok((attempt, is_resumed))
        })?;
        Ok(self)
    }

    pub(super) fn check_claim(&self) -> Result<()> {
        self.claim.as_ref().map_or(Ok(()), Claim::check)
    }

    pub(super) fn state<'s>(&self, session: &'s mut Session) -> State<'s> {
        State { session, target: self.design.table.sql() }
    }

    pub(super) fn create_schema(&self, session: &mut Session) -> Result<()> {
        let schema = &self.design.table.schema;
        if !state::has_schema(session, schema)? {
            state::take_turn(session)?;
            if !state::has_schema(session, schema)? {
                session.execute(&self.target.templates.render(CREATE_SCHEMA, &[("SCHEMA", &quote_ident(schema))]))?;
            }
        }
        Ok(())
    }

    fn create_staging(&self, session: &mut Session) -> Result<()> {
        if self.design.old().is_none() {
            self.create_schema(session)?;
        }
        session.execute(&format!("DROP TABLE IF EXISTS {}", self.staging.tables().join(", ")))?;
        self.staging.creation.iter().try_for_each(|sql| session.execute(sql))?;
        let becomes_a_new_table = self.staging.is_direct() && self.design.old().is_none();
        if becomes_a_new_table { Ok(()) } else { staging::make_private(session, &self.staging.rows) }
    }

    /// Whether staging still holds just the rows of its receipts. If so, drops the indexes that were begun on it.
    fn resume(&self, session: &mut Session, file: Option<u32>) -> Result<bool> {
        let rows = self.staging.rows.sql();
        let sql = "SELECT pg_relation_filenode(to_regclass($1))";
        if file.is_none() || session.query_one(sql, &[(&rows, Type::TEXT)])?.get::<_, Option<u32>>(0) != file {
            return Ok(false);
        }
        // This waits for the statements of a killed run.
        session.execute(&format!("LOCK TABLE {rows}"))?;
        let sql = "SELECT indexrelid::regclass::text FROM pg_index WHERE indrelid = $1::regclass";
        for index in session.query(sql, &[(&rows, Type::TEXT)])? {
            session.execute(&format!("DROP INDEX {}", index.get::<_, &str>(0)))?;
        }
        // A crash of the server empties an unlogged table, and keeps the receipts.
        Ok(session.count(&format!("SELECT count(*) FROM {rows}"))? == self.staged_rows(session)?)
    }

    pub(super) fn staged_rows(&self, session: &mut Session) -> Result<u64> {
        Ok(self.state(session).receipts()?.iter().map(|receipt| receipt.rows).sum())
    }

    pub(super) fn analyze(&self, table: &TableName) -> Result<()> {
        let sql = self.target.templates.render(ANALYZE_TABLE, &[("TABLE", &table.sql())]);
        self.target.sessions.staging_transaction(|session| session.execute(&sql))
    }

    /// Runs a query about the merge that publishing would do.
    fn about_merge<T>(&self, ask: impl FnOnce(&mut Session, &Fill) -> Result<T>) -> Result<T> {
        let old = self.design.old().ok_or_else(|| Error::database("the table to merge into is gone"))?;
        let fill = Fill::new(self, old, self.design.mapping.clone())?;
        self.target
            .sessions
            .staging_transaction(|session| fill.help_the_planner(session).and_then(|()| ask(session, &fill)))
    }

    fn build_remaining(&self, kind: IndexKind) -> Result<bool> {
        let (remaining, table) = (self.remaining.lock(), &self.design.table);
        let mut due: Vec<_> =
            remaining.indexes.iter().filter(|index| indexes::kind_of(index, &self.spec) == kind).collect();
        if due.is_empty() {
            return Ok(false);
        }
        // An action may have built some.
        let now = self.target.sessions.transaction(|session| Definition::require(session, table))?;
        due.retain(|index| now.indexes.iter().all(|standing| standing.name != index.name));
        let outcomes = self.target.build(&due, table, &self.spec.indexes, |index| index.name.clone())?;
        let built: Vec<_> =
            due.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok()).map(|(index, _)| index).collect();
        self.target.sessions.transaction(|session| {
            built.iter().flat_map(|index| index.finish(table)).try_for_each(|sql| session.execute(&sql))?;
            let mut saved = self.state(session).saved()?.missing_from(&now);
            saved.indexes.retain(|saved| built.iter().all(|index| index.name != saved.name));
            self.state(session).save(&saved)
        })?;
        outcomes.into_iter().collect::<Result<()>>().map(|()| true)
    }
}

impl ChunkSink for PgLoad<'_> {
    fn write_chunk(&self, stream: &ChunkStream) -> Result<()> {
        if let Some(held) = &self.held {
            return held.take_chunk(stream);
        }
        self.target.sessions.staging_transaction(|session| {
            let receipt = stream.receipt(staging::copy_chunk(session, &self.staging.copy, stream)?)?;
            self.state(session).check_attempt(&self.attempt)?;
            self.state(session).record_receipt(&receipt)
        })
    }
}

impl Load for PgLoad<'_> {
    fn receipts(&self) -> Result<Vec<Receipt>> {
        match self.held {
            Some(_) => Ok(Vec::new()),
            None => self.target.sessions.transaction(|session| self.state(session).receipts()),
        }
    }

    fn is_light(&self) -> bool {
        self.held.as_ref().is_some_and(HeldRows::are_light)
    }

    fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    fn drop_chunks(&self, ids: &[u32]) -> Result<()> {
        self.target.sessions.staging_transaction(|session| {
            let before = self.staged_rows(session)?;
            let xids = join(self.state(session).forget_receipts(ids)?.iter().map(i64::to_string), ",");
            let deleted =
                session.write(&format!("DELETE FROM {} WHERE xmin = ANY ('{{{xids}}}')", self.staging.rows.sql()))?;
            match deleted + self.staged_rows(session)? == before {
                true => Ok(()),
                false => {
                    Err(Error::database("staging doesn't hold the rows of its receipts")
                        .with_hint("run the copy again"))
                }
            }
        })
    }

    fn discard(self) -> Result<()> {
        if self.held.is_some() {
            return Ok(());
        }
        self.target.sessions.transaction(|session| {
            self.state(session).check_attempt(&self.attempt)?;
            self.state(session).forget_load()
        })
    }

    fn collect_keys(&mut self) -> Result<&impl ChunkSink> {
        Ok(&*self.keys.insert(Keys::create(self.target, &self.staging.keys, &self.spec)?))
    }

    fn find_bad_key(&self) -> Result<Option<BadKey>> {
        let table = if self.keys.is_some() { &self.staging.keys } else { &self.staging.rows }.sql();
        let (names, shown) =
            (name_list(&self.spec.key), digests::shown(self.spec.key.iter().map(|name| quote_ident(name))));
        let has_null = format!("num_nulls({names}) > 0");
        let sql = format!(
            "SELECT {shown}, count(*), {has_null} FROM {table} GROUP BY {names} HAVING count(*) > 1 OR {has_null} LIMIT 1"
        );
        let found = self.target.sessions.transaction(|session| session.query(&sql, &[]))?.pop();
        Ok(found.map(|row| BadKey {
            values: row.get::<_, Vec<String>>(0).join(", "),
            rows: row.get::<_, i64>(1) as u64,
            has_null: row.get(2),
        }))
    }

    fn missing_keys(&self, most: usize) -> Result<Vec<KeyId>> {
        self.about_merge(|session, fill| fill.missing_keys(session, most))
    }

    fn rows_after_merge(&self) -> Result<u64> {
        self.about_merge(|session, fill| Ok(self.design.standing.rows + fill.count_new(session)?))
    }

    fn rows_that_differ(&self) -> Result<u64> {
        self.about_merge(|session, fill| fill.count_differing(session))
    }

    fn save_indexes(&self) -> Result<()> {
        let Some(old) = self.design.old() else { return Ok(()) };
        self.target.sessions.transaction(|session| {
            let mut saved = self.state(session).saved()?.missing_from(old);
            saved.indexes.extend(
                old.indexes.iter().filter(|index| self.spec.indexes.dropped_by_action.contains(&index.name)).cloned(),
            );
            self.state(session).save(&saved)
        })
    }

    fn count_ranges(&self, in_source: &RangeCounts) -> Result<HashMap<i64, u64>> {
        self.about_merge(|session, fill| fill.count_ranges(session, in_source))
    }

    fn prepare(&self, step: Step) -> Result<bool> {
        if self.held.is_some() { Ok(false) } else { self.prepare_candidate(step) }
    }

    fn complete(&self, step: Step) -> Result<bool> {
        match step.index_kind() {
            _ if self.held.is_some() => Ok(held::includes(self, step)),
            Some(kind) => self.build_remaining(kind),
            None if step == Step::Analyze && self.remaining.lock().analyze => {
                self.analyze(&self.design.table).map(|()| true)
            }
            None => Ok(false),
        }
    }
}
