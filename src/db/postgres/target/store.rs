//! The `Target` contract for PostgreSQL.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use std::time::Duration;

use parking_lot::Mutex;
use tokio_postgres::types::Type;

use super::claims::Claims;
use super::definition::Definition;
use super::design::Design;
use super::indexes::Builds;
use super::load::PgLoad;
use super::mapping::Mapping;
use super::session::Session;
use super::sessions::{BRIEF_LOCK_WAIT, Idle, Sessions};
use super::standing::Standing;
use super::state::{self, State};
use super::{console, digests, explain, held, publish};
use crate::config::Templates;
use crate::contract::{
    Applied, Commit, Comparison, Digests, Existing, Inspection, LoadPlan, LoadSpec, Target, TargetProfile,
};
use crate::db::foreseen::Foreseen;
use crate::db::postgres::{INSTANCE, Server};
use crate::db::records;
use crate::model::{Cancel, CopyOptions, Error, MAX_NAME_BYTES, Result, TableName, TargetName};

/// No size suits the server better than another. This makes chunks of 100,000 to 400,000 rows.
const ROW_GROUP: u64 = 50_000;

pub(super) const DEFAULT_SCHEMA: &str = "coalesce(current_schema()::text, 'public')";

/// A database, and what all the copies into it share.
pub struct PgStore {
    server: Server,
    pub(super) builds: Builds,
    idle: Arc<Idle>,
}

impl PgStore {
    pub fn new(url: &str) -> Result<PgStore> {
        Ok(PgStore { server: Server::parse(url)?, builds: Builds::default(), idle: Arc::default() })
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub(super) fn sessions(&self, stall_timeout: Duration, cancel: &Cancel) -> Sessions {
        Sessions { server: self.server.clone(), stall_timeout, cancel: cancel.clone(), idle: self.idle.clone() }
    }

    /// Connections are kept for the next piece of work until this is called.
    pub fn close_idle(&self) {
        self.idle.close();
    }
}

impl fmt::Display for PgStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server.fmt(f)
    }
}

/// A database, connected for one command.
pub struct PgTarget<'a> {
    pub(super) store: &'a PgStore,
    pub(super) templates: Arc<Templates>,
    pub(super) sessions: Sessions,
    pub(super) claims: Claims,
    pub(super) total_index_jobs: usize,

    default_schema: String,
    instance: String,
    has_state: AtomicBool,
    foreseen: Foreseen<Standing>,
    /// What each table's last inspection found, which the engine's decisions rest on.
    inspected: Mutex<HashMap<TableName, Standing>>,
    /// What `plan` made of that, for `open`.
    planned: Mutex<HashMap<TargetName, Design>>,
}

impl<'a> PgTarget<'a> {
    pub fn new(store: &'a PgStore, options: &CopyOptions, templates: Arc<Templates>, cancel: &Cancel) -> Result<Self> {
        let sessions = store.sessions(options.stall_timeout, cancel);
        let sql = format!("SELECT {DEFAULT_SCHEMA}, {INSTANCE}");
        let row = sessions
            .transaction(|session| session.query_one(&sql, &[]))
            .map_err(|error| error.context("the target"))?;
        Ok(PgTarget {
            store,
            templates,
            sessions,
            claims: Claims::default(),
            total_index_jobs: options.total_index_jobs,

            default_schema: row.get(0),
            instance: row.get(1),
            has_state: AtomicBool::new(false),
            foreseen: Foreseen::new(),
            inspected: Mutex::default(),
            planned: Mutex::default(),
        })
    }

    fn name(&self, table: &TargetName) -> TableName {
        TableName {
            schema: table.schema.clone().unwrap_or_else(|| self.default_schema.clone()),
            name: table.name.clone(),
        }
    }

    fn has_state(&self, session: &mut Session) -> Result<bool> {
        if !self.has_state.load(Ordering::Relaxed) && state::exists(session)? {
            self.has_state.store(true, Ordering::Relaxed);
        }
        Ok(self.has_state.load(Ordering::Relaxed))
    }

    fn find_each(&self, session: &mut Session, tables: &[&TableName]) -> Result<Vec<Standing>> {
        let has_state = self.has_state(session)?;
        Standing::find_each(session, tables, has_state)
    }

    fn design(&self, spec: &LoadSpec) -> Result<Design> {
        let table = self.name(&spec.target);
        records::check_schema(&table.schema)?;
        if table.name.len().max(table.schema.len()) > MAX_NAME_BYTES {
            return Err(Error::usage(format!(
                "{table} has a name of over {MAX_NAME_BYTES} bytes, which PostgreSQL would cut short"
            )));
        }
        let standing = self.inspected.lock().get(&table).cloned().expect("a table is inspected before it is loaded");
        self.sessions.transaction(|session| Design::new(session, &self.templates, spec, table, standing))
    }
}

impl Drop for PgTarget<'_> {
    fn drop(&mut self) {
        self.claims.close(&self.sessions);
    }
}

impl Target for PgTarget<'_> {
    type Load<'l>
        = PgLoad<'l>
    where
        Self: 'l;

    fn profile(&self) -> TargetProfile {
        TargetProfile { row_group: ROW_GROUP, durable: true, merges: true, publishes_in_turn: false }
    }

    fn identity(&self, table: &TargetName) -> String {
        self.name(table).sql()
    }

    fn joined(&self, tables: &[&TargetName]) -> Result<Vec<(usize, usize)>> {
        joined(&self.sessions, &tables.iter().map(|table| self.identity(table)).collect::<Vec<_>>())
    }

    fn index_names(&self, table: &TargetName) -> Result<Vec<String>> {
        let table = self.name(table);
        self.sessions.transaction(|session| {
            let standing = Definition::find(session, &table)?.map_or(Vec::new(), |table| table.indexes);
            let saved = self.has_state(session)?.then(|| State { session, target: table.sql() }.saved());
            let saved = saved.transpose()?.unwrap_or_default();
            Ok(standing.into_iter().chain(saved.indexes).map(|index| index.name).collect())
        })
    }

    fn foresee(&self, tables: &[&TargetName]) -> Result<()> {
        let names: Vec<_> = tables.iter().map(|table| self.name(table)).collect();
        // A table that is locked or unreadable must not hold up the others. Its own inspection meets that again.
        let found = self.sessions.transaction(|session| {
            session.execute(BRIEF_LOCK_WAIT).and_then(|()| self.find_each(session, &Vec::from_iter(&names)))
        });
        self.foreseen.keep(tables, found.unwrap_or_default());
        Ok(())
    }

    fn inspect(&self, table: &TargetName) -> Result<Inspection> {
        self.planned.lock().remove(table);
        let (foreseen, table) = (self.foreseen.take(table), self.name(table));
        let find = || self.sessions.transaction(|session| Ok(self.find_each(session, &[&table])?.remove(0)));
        let standing = foreseen.map_or_else(find, Ok)?;
        let family = standing.definition.iter().flat_map(|table| table.family.clone());
        let inspection = Inspection {
            existing: standing.definition.as_ref().map(|_| Existing {
                rows: standing.rows,
                loaded: standing.published().map(|published| published.loaded.clone()),
            }),
            staged_columns: standing.records.staged.as_ref().map(|staged| staged.columns.clone()),
            locations: family
                .map(|(schema, name)| format!("{} {}", self.instance, TableName { schema, name }.sql()))
                .collect(),
        };
        self.inspected.lock().insert(table, standing);
        Ok(inspection)
    }

    fn plan(&self, spec: &LoadSpec) -> Result<LoadPlan> {
        let load = PgLoad::unopened(self, spec, self.design(spec)?);
        explain::plan(&load).inspect(|_| drop(self.planned.lock().insert(spec.target.clone(), load.design)))
    }

    fn definition(&self, spec: &LoadSpec) -> Result<Vec<String>> {
        let table = self.name(&spec.target);
        let design = self
            .sessions
            .transaction(|session| Design::new(session, &self.templates, spec, table, Standing::default()))?;
        Ok(explain::definition(&self.templates, spec, &design))
    }

    fn execute(&self, sql: &str) -> Result<()> {
        console::execute(&self.sessions, sql)
    }

    fn open(&self, spec: &LoadSpec) -> Result<PgLoad<'_>> {
        if !self.has_state.load(Ordering::Relaxed) {
            self.sessions.transaction(state::create)?;
            self.has_state.store(true, Ordering::Relaxed);
        }
        let planned = self.planned.lock().remove(&spec.target);
        PgLoad::unopened(self, spec, planned.map_or_else(|| self.design(spec), Ok)?).open()
    }

    fn publish(&self, loads: &[(&PgLoad<'_>, &Commit)]) -> Result<Vec<Applied>> {
        if loads.iter().all(|(load, _)| load.held.is_some()) { held::publish(loads) } else { publish::publish(loads) }
    }

    fn digests(&self, table: &TargetName, comparison: &Comparison) -> Result<Result<impl Digests, String>> {
        let name = self.name(table);
        let definition = self.sessions.transaction(|session| Definition::find(session, &name))?;
        let mapping = definition.ok_or("the target has no such table".to_owned()).and_then(|definition| {
            Mapping::new(table, &comparison.columns, &definition.columns).map_err(|difference| difference.to_string())
        });
        Ok(mapping.map(|mapping| digests::of_table(&self.sessions, &name, &mapping, comparison)))
    }

    fn tidy(&self) -> Result<()> {
        if self.has_state.load(Ordering::Relaxed) { drop_abandoned(&self.sessions, &self.claims) } else { Ok(()) }
    }
}

pub(super) fn drop_abandoned(sessions: &Sessions, claims: &Claims) -> Result<()> {
    for target in sessions.transaction(state::abandoned)? {
        if let Some(_not_being_loaded) = claims.try_claim(sessions, &target)? {
            sessions.transaction(|session| State { session, target }.forget_load())?;
        }
    }
    Ok(())
}

/// Pairs of positions in `names`, of the tables that a foreign key joins.
pub(super) fn joined(sessions: &Sessions, names: &[String]) -> Result<Vec<(usize, usize)>> {
    let rows =
        sessions.transaction(|session| session.query(include_str!("sql/joined.sql"), &[(&names, Type::TEXT_ARRAY)]))?;
    Ok(rows.iter().map(|row| (row.get::<_, i64>(0) as usize, row.get::<_, i64>(1) as usize)).collect())
}
