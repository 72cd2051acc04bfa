//! The source at one point in time: its tables locked, and a snapshot that any number of connections read.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::connect::Server;
use super::error::has_state;
use super::history::{Durability, Position};
use super::names::Names;
use super::native::{Form, TypeNames};
use super::page_read::Installation;
use super::pool::Pool;
use super::session::Session;
use super::table::Table;
use super::tables::{self, Relation};
use super::watermark::Horizon;
use super::{catalog, quote_literal};
use crate::config::Templates;
use crate::contract::{Measure, Source};
use crate::db::postgres::INSTANCE;
use crate::model::{Cancel, Column, CopyOptions, Error, ErrorKind, Event, Observer, Result, TableName, TargetName};

/// How often to start again because a table was replaced just as it was being locked.
const ATTEMPTS: usize = 10;

/// The tables of some requests, each a copy's options, locked under one snapshot. Copies can share it.
pub struct Moment {
    pub(super) pool: Pool,
    pub(super) facts: Facts,
    pub(super) page_read: Installation,
    pub(super) durability: Durability,
    pub(super) horizon: Horizon,
    pub(super) cancel: Cancel,
    pub(super) entries: HashMap<u32, catalog::Entry>,
    pub(super) names: Names,
    pub(super) type_names: TypeNames,
    round_trip: Duration,
    relations: HashMap<TableName, Relation>,
    requests: Vec<(CopyOptions, Vec<(TableName, TargetName)>)>,
}

/// A moment, as one copy reads it.
pub struct Snapshot {
    moment: Arc<Moment>,
    pub(super) form: Form,
    pub(super) templates: Arc<Templates>,
}

impl Snapshot {
    pub fn new(moment: Arc<Moment>, form: Form, templates: Arc<Templates>) -> Snapshot {
        Snapshot { moment, form, templates }
    }
}

impl Deref for Snapshot {
    type Target = Moment;

    fn deref(&self) -> &Moment {
        &self.moment
    }
}

/// A table to lock, with the options that it is read by.
pub(super) type Wanted<'a> = (&'a Relation, &'a CopyOptions);

/// What is known of the server and the snapshot.
pub(super) struct Facts {
    /// The exported snapshot's name.
    pub id: String,
    /// Differs for every snapshot, on any server.
    pub token: String,
    pub position: Position,
    /// The WAL position after the snapshot, unless it was already flushed.
    pub unflushed: Option<String>,
    pub standby: bool,
    pub major_version: u32,
    /// The cluster's system identifier, or empty where the role may not see it.
    pub cluster: String,
    pub database: String,
    pub encoding: String,
    pub money_scale: u8,
    pub settings: String,
    /// Those that only change the text of values.
    pub text_settings: Vec<(String, String)>,
    pub instance: String,
}

impl Facts {
    /// A standby lists running transactions in a part of the snapshot that an export can leave out. Importers would
    /// then see those transactions' rows once they commit.
    pub fn can_share_snapshot(&self) -> bool {
        !self.standby || self.position.xmin == self.position.xmax
    }
}

impl Moment {
    /// The first request decides on the timeout and on row security.
    pub fn take(server: &Server, requests: &[&CopyOptions], cancel: &Cancel, observer: &Observer) -> Result<Moment> {
        let mut leader = Session::connect(server, requests[0].stall_timeout, cancel)?;
        let mut patient = false;
        for _ in 0..ATTEMPTS {
            leader.begin("")?;
            let resolved = tables::resolve_each(&mut leader, requests)?;
            leader.execute("ROLLBACK")?;
            let wanted: Vec<_> = resolved
                .iter()
                .zip(requests)
                .flat_map(|(tables, options)| tables.iter().map(|(relation, _)| (relation, *options)))
                .collect();
            let horizon = Horizon::observe(&mut leader, &wanted, cancel)?;
            match lock_and_export(&mut leader, &wanted, patient) {
                Ok(Some(facts)) => return Moment::new(leader, facts, horizon, resolved, requests),
                Ok(None) => {}
                Err(error) if has_state(&error, &SqlState::LOCK_NOT_AVAILABLE) => {
                    observer(Event::Notice("waiting for a table that another transaction has locked in the source"));
                    patient = true;
                }
                Err(error) if has_state(&error, &SqlState::UNDEFINED_TABLE) => {}
                Err(error) if has_state(&error, &SqlState::T_R_DEADLOCK_DETECTED) => {}
                Err(error) => return Err(error),
            }
            leader.execute("ROLLBACK")?;
        }
        Err(Error::new(
            ErrorKind::Passing,
            "the source's tables were replaced each time that they were about to be read",
        ))
    }

    fn new(
        mut leader: Session,
        facts: Facts,
        horizon: Horizon,
        resolved: Vec<Vec<(Relation, TargetName)>>,
        requests: &[&CopyOptions],
    ) -> Result<Moment> {
        let page_read = Installation::find(&mut leader, &facts)?;
        // The server would refuse stray bytes without saying where. Our own check names the column.
        let encoding = if facts.encoding == "SQL_ASCII" { "SET LOCAL client_encoding = SQL_ASCII;" } else { "" };
        let settings = format!("SET LOCAL row_security = {}; {encoding}", requests[0].allow_row_security);
        let round_trip = leader.quickest_call();
        let oids: HashSet<_> = resolved.iter().flatten().map(|(relation, _)| relation.oid).collect();
        let import =
            format!("SET TRANSACTION SNAPSHOT {}; SET LOCAL lock_timeout = 50; {settings}", quote_literal(&facts.id));
        let cancel = leader.cancel().clone();
        let pool = Pool::new(
            leader,
            &format!("{settings} SET LOCAL lock_timeout = 0;"),
            facts.can_share_snapshot().then_some(import),
        )?;
        let entries = pool.on_leader(|leader| catalog::entries(leader, &Vec::from_iter(oids)))?;
        let names = |tables: &Vec<(Relation, TargetName)>| {
            tables.iter().map(|(relation, target)| (relation.name.clone(), target.clone())).collect()
        };
        Ok(Moment {
            horizon,
            entries,
            names: Names::default(),
            type_names: TypeNames::default(),
            round_trip,
            cancel,
            pool,
            durability: Durability::new(facts.unflushed.clone()),
            facts,
            page_read,
            requests: requests.iter().map(|options| (*options).clone()).zip(resolved.iter().map(names)).collect(),
            relations: resolved.into_iter().flatten().map(|(relation, _)| (relation.name.clone(), relation)).collect(),
        })
    }

    /// Waits until a crash of the source can no longer undo what the snapshot saw. `false` if that takes too long.
    pub(super) fn is_durable(&self) -> Result<bool> {
        self.durability.wait(&self.pool, &self.cancel)
    }

    /// The tables that these options select, each with its name in the target. `None` if they weren't asked for.
    pub fn tables(&self, options: &CopyOptions) -> Option<&[(TableName, TargetName)]> {
        fn reading(options: &CopyOptions) -> impl PartialEq {
            (&options.tables, &options.filter, &options.watermark, options.allow_row_security)
        }
        self.requests.iter().find(|(asked, _)| reading(asked) == reading(options)).map(|(_, tables)| &tables[..])
    }

    pub fn column_names(&self, table: &TableName) -> Vec<String> {
        self.entries[&self.relations[table].oid].attributes.iter().map(|attribute| attribute.name.clone()).collect()
    }

    /// The bytes that a table takes, unless it is not among these or only reading it can tell.
    pub fn size(&self, table: &TableName) -> Option<u64> {
        let leaves = self.entries[&self.relations.get(table)?.oid].leaves.iter();
        let each = leaves.map(|leaf| Some(leaf.segment.blocks? as f64 * leaf.segment.data_per_block));
        each.sum::<Option<f64>>().map(|bytes| bytes as u64)
    }

    /// The time that a question and its answer take on the way.
    pub fn round_trip(&self) -> Duration {
        self.round_trip
    }

    /// Whether a read has found its connection gone.
    pub fn is_lost(&self) -> bool {
        self.pool.has_lost_leader()
    }

    /// Closes the connections that no read is using, apart from the one that holds the snapshot.
    pub fn close_idle(&self) {
        self.pool.close_idle();
    }
}

/// Locks first and takes the snapshot second. `None` means that a table was replaced in between.
fn lock_and_export(session: &mut Session, wanted: &[Wanted], patient: bool) -> Result<Option<Facts>> {
    let relations: Vec<_> = wanted.iter().map(|(relation, _)| *relation).collect();
    let (views, tables): (Vec<&Relation>, Vec<_>) =
        relations.iter().filter(|r| r.lockable).partition(|r| r.kind == b'v');
    let lock = |names: String| format!("LOCK TABLE {names} IN ACCESS SHARE MODE");
    let names: Vec<_> = tables.iter().map(|table| table.name.sql()).collect();
    let locking = if names.is_empty() { String::new() } else { lock(names.join(", ")) };
    session.begin(&format!("SET LOCAL lock_timeout = '{}s'; {locking}", if patient { 0 } else { 2 }))?;
    for view in views {
        try_to_lock(session, |session| session.execute(&lock(view.name.sql())))?;
    }

    let row = session.query_one(&format!("{}, {INSTANCE} AS instance", include_str!("sql/snapshot.sql")), &[])?;
    session.set_backend(row.get("backend"));
    // Planning a query locks what LOCK can't: materialized views, a partition just attached, a filter's tables.
    for (relation, options) in
        wanted.iter().filter(|(r, options)| !r.lockable || r.kind != b'r' || r.has_children || options.filter.is_some())
    {
        let filter = options.filter.as_deref().unwrap_or("true");
        let probe = format!("SELECT FROM {} WHERE ({filter}\n) LIMIT 0", relation.name.sql());
        try_to_lock(session, |session| session.query(&probe, &[]).map(drop))?;
    }
    let (names, oids): (Vec<_>, Vec<_>) = relations.iter().map(|relation| (relation.name.sql(), relation.oid)).unzip();
    let stale = include_str!("sql/snapshot_is_stale.sql");
    if session.query_one(stale, &[(&names, Type::TEXT_ARRAY), (&oids, Type::OID_ARRAY)])?.get(0) {
        return Ok(None);
    }

    let (cluster, timeline) = match row.get("may_identify_cluster") {
        true => session
            .query_one(include_str!("sql/cluster.sql"), &[])
            .map(|row| (row.get("cluster"), row.get("timeline")))?,
        false => (String::new(), 0),
    };
    let timeline = row.get::<_, Option<i64>>("timeline").unwrap_or(timeline);
    Ok(Some(Facts {
        id: row.get("id"),
        token: row.get("token"),
        position: Position { timeline, xmin: row.get("xmin"), xmax: row.get("xmax") },
        unflushed: row.get("unflushed"),
        standby: row.get("standby"),
        major_version: session.major_version(),
        cluster,
        database: row.get("database"),
        encoding: row.get("encoding"),
        money_scale: row.get::<_, i32>("money_scale") as u8,
        settings: row.get("settings"),
        text_settings: ["TimeZone", "IntervalStyle"].map(|name| (name.to_owned(), row.get(name))).to_vec(),
        instance: row.get("instance"),
    }))
}

/// Passes over an error that concerns one table alone. That table meets it again later, and fails by itself.
fn try_to_lock(session: &mut Session, lock: impl FnOnce(&mut Session) -> Result<()>) -> Result<()> {
    session.execute("SAVEPOINT one_table")?;
    match lock(session) {
        Ok(()) => session.execute("RELEASE one_table"),
        Err(error) if error.kind() == ErrorKind::Database => {
            session.execute("ROLLBACK TO one_table; RELEASE one_table")
        }
        Err(error) => Err(error),
    }
}

impl Source for Snapshot {
    type Table<'a> = Table<'a>;

    fn origin(&self, table: &TableName) -> String {
        format!("{table} in database {} of cluster {}", self.facts.database, self.facts.cluster)
    }

    fn location(&self, table: &TableName) -> String {
        format!("{} {}", self.facts.instance, table.sql())
    }

    fn open(
        &self,
        table: &TableName,
        options: &CopyOptions,
        previous: &[Column],
        measure: Measure,
        readers: usize,
    ) -> Result<Table<'_>> {
        Table::open(self, &self.relations[table], options, previous, measure, readers)
    }

    fn size(&self, table: &TableName) -> Option<u64> {
        self.moment.size(table)
    }

    fn check_snapshot(&self) -> Result<()> {
        self.pool.on_leader(|session| session.execute("SELECT"))
    }
}
