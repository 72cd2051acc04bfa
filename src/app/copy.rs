use std::sync::Arc;
use std::time::Instant;

use super::pass::{Pass, Work};
use super::rejects::RejectFiles;
use super::{Store, on_own_thread};
use crate::config::DatabaseKind;
use crate::contract::Target;
use crate::db::postgres::{Server, Snapshot};
use crate::engine::{Run, TableJob};
use crate::model::{
    Cancel, CopyOptions, Error, ErrorKind, Event, Observer, Report, Result, TableReport, TableVerification,
    Verification,
};
use crate::scheduler;

/// Some tables of a PostgreSQL database, to copy or to verify. Each call works under one snapshot.
#[derive(Clone)]
pub struct CopyJob {
    source: String,
    pub(super) options: CopyOptions,
    pub(super) observer: Observer,
    pub(super) cancel: Cancel,
}

impl CopyJob {
    /// `source` is a libpq URL or key-value string. `PG*` variables and `~/.pgpass` apply as they do for psql.
    pub fn new(source: impl Into<String>, options: CopyOptions) -> CopyJob {
        CopyJob { source: source.into(), options, observer: Arc::new(|_| ()), cancel: Cancel::default() }
    }

    /// Calls `observer` with each event. It runs on the copy's own threads, so it should be quick.
    pub fn on_event(self, observer: impl Fn(Event<'_>) + Send + Sync + 'static) -> CopyJob {
        CopyJob { observer: Arc::new(observer), ..self }
    }

    /// Lets `cancel` stop the copy.
    pub fn cancelled_by(self, cancel: Cancel) -> CopyJob {
        CopyJob { cancel, ..self }
    }

    /// Runs the copy, and blocks until it ends.
    ///
    /// An `Err` means that the copy as a whole could not go on. A table that fails by itself doesn't stop the others,
    /// and is in the report: check [`Report::status`], or call [`Report::into_result`].
    pub fn run(&self, store: &Store) -> Result<Report> {
        on_own_thread(|| {
            let started = Instant::now();
            let tables = self.in_pass(store, !self.options.dry_run, copy)?;
            Ok(Report::new(tables, started.elapsed().as_secs_f64()))
        })
    }

    /// What `decant verify` does: compares every value of each table with the source, and writes nothing.
    ///
    /// Where the options leave out a filter, columns, casts or a key, those of the table's last copy apply.
    pub fn verify(&self, store: &Store) -> Result<Verification> {
        self.compare(store, false)
    }

    /// Like [`verify`](Self::verify), and then mends the rows that differ.
    pub fn repair(&self, store: &Store) -> Result<Verification> {
        self.compare(store, true)
    }

    pub(super) fn in_pass<T>(&self, store: &Store, writes: bool, work: impl FnOnce(Pass) -> Result<T>) -> Result<T> {
        let CopyJob { observer, cancel, .. } = self;
        self.options.validate().and(self.options.selectors())?;
        let (server, requests) = (&Server::parse(&self.source)?, &[self.options.clone().into()]);
        work(Pass { server, store, requests, shared: None, writes, tidies: true, observer, cancel })
    }

    fn compare(&self, store: &Store, repair: bool) -> Result<Verification> {
        if store.database_kind() == DatabaseKind::Files {
            return Err(Error::usage(
                "a files: target has no database to compute its digests, so it can't be verified",
            )
            .with_hint("compare the rows in each manifest.json with what your loader stored"));
        }
        on_own_thread(|| {
            let started = Instant::now();
            let tables = self.in_pass(store, repair, |pass| pass.repeat_until_settled(&Comparing { repair }))?;
            Ok(Verification::new(tables, started.elapsed().as_secs_f64()))
        })
    }
}

/// Copies a pass's tables, and announces each as it ends.
pub(super) fn copy(pass: Pass) -> Result<Vec<TableReport>> {
    let rejects = pass
        .requests
        .iter()
        .map(|request| RejectFiles::new(&request.options, pass.store))
        .collect::<Result<Vec<_>>>()?;
    let observer = pass.observer;
    let tables = pass.repeat_until_settled(&Copying { observer, rejects: &rejects[0] })?;
    tables.iter().filter(|table| lost_its_snapshot(table)).for_each(|table| observer(Event::Finished(table)));
    Ok(tables)
}

/// Such a table is not finished until the retries are.
fn lost_its_snapshot(table: &TableReport) -> bool {
    table.error.as_ref().is_some_and(|error| error.kind() == ErrorKind::SnapshotLost)
}

struct Copying<'a> {
    observer: &'a Observer,
    rejects: &'a RejectFiles,
}

impl Work for Copying<'_> {
    type Report = TableReport;

    fn run<'a, T: Target>(&self, run: &Run<'a, Snapshot, T>, jobs: &[TableJob<'a>]) -> Result<Vec<TableReport>> {
        scheduler::copy_tables(run, jobs, |table| {
            if let Err(error) = self.rejects.write(table) {
                table.fail(error);
            }
            if !lost_its_snapshot(table) {
                (self.observer)(Event::Finished(table));
            }
        })
    }

    fn error_of(report: &TableReport) -> Option<&Error> {
        report.error.as_ref()
    }
}

struct Comparing {
    repair: bool,
}

impl Work for Comparing {
    type Report = TableVerification;

    fn run<'a, T: Target>(&self, run: &Run<'a, Snapshot, T>, jobs: &[TableJob<'a>]) -> Result<Vec<TableVerification>> {
        scheduler::verify_tables(run, jobs, self.repair)
    }

    fn error_of(report: &TableVerification) -> Option<&Error> {
        report.error.as_ref()
    }
}
