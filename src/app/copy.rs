use std::sync::Arc;
use std::time::Instant;

use super::pass::Pass;
use super::{Store, on_own_thread};
use crate::model::{Cancel, CopyOptions, ErrorKind, Event, Observer, Report, Result, TableReport, Verification};
use crate::scheduler;

/// Some tables of a PostgreSQL database, to copy or to verify. Each call works under one snapshot.
#[derive(Clone)]
pub struct CopyJob {
    pub(super) source: String,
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
            // A table that lost its snapshot is not finished until the retries are.
            let announce = |table: &TableReport, at_the_end: bool| {
                if table.error.as_ref().is_some_and(|error| error.kind() == ErrorKind::SnapshotLost) == at_the_end {
                    (self.observer)(Event::Finished(table));
                }
            };
            let pass = Pass::new(self, store, !self.options.dry_run)?;
            let tables = pass.repeat_until_settled(
                &|run, jobs| scheduler::copy_tables(run, jobs, |table| announce(table, false)),
                |table| &table.error,
            )?;
            tables.iter().for_each(|table| announce(table, true));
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

    fn compare(&self, store: &Store, repair: bool) -> Result<Verification> {
        on_own_thread(|| {
            let started = Instant::now();
            let pass = Pass::new(self, store, repair)?;
            let tables = pass
                .repeat_until_settled(&|run, jobs| scheduler::verify_tables(run, jobs, repair), |table| &table.error)?;
            Ok(Verification::new(tables, started.elapsed().as_secs_f64()))
        })
    }
}
