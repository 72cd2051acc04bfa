use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::{Store, on_own_thread};
use crate::config::Templates;
use crate::contract::Target;
use crate::db::duckdb::DuckTarget;
use crate::db::postgres::{Server, Snapshot};
use crate::engine::{Run, TableJob};
use crate::model::{
    Cancel, CopyOptions, Error, ErrorKind, Event, Observer, Report, Result, Selector, Status, TableReport,
};
use crate::policy::{Budget, backoff};
use crate::scheduler;

/// What `decant copy` does: copies tables from one snapshot of a PostgreSQL database.
#[derive(Clone)]
pub struct CopyJob {
    source: String,
    options: CopyOptions,
    observer: Observer,
    cancel: Cancel,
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
            self.options.validate()?;
            let mut selectors: Vec<Selector> =
                self.options.tables.iter().map(|typed| typed.parse()).collect::<Result<_>>()?;
            if selectors.is_empty() {
                selectors.push(Selector::everything());
            }
            let attempt = Attempt {
                job: self,
                server: Server::parse(&self.source)?,
                templates: Arc::new(Templates::load(&self.options.sql_templates)?),
                selectors,
                store,
            };
            Ok(Report::new(attempt.repeat_until_settled()?, started.elapsed().as_secs_f64()))
        })
    }
}

/// Everything that one pass over the tables needs.
struct Attempt<'a> {
    job: &'a CopyJob,
    server: Server,
    templates: Arc<Templates>,
    selectors: Vec<Selector>,
    store: &'a Store,
}

impl Attempt<'_> {
    /// If the snapshot is lost, every table is copied again under a new one, so that all still show one point in time.
    fn repeat_until_settled(&self) -> Result<Vec<TableReport>> {
        let CopyJob { options, observer, cancel, .. } = self.job;
        let lost = |table: &TableReport| table.error.clone().filter(|error| error.kind() == ErrorKind::SnapshotLost);
        // A source that can't be reached at all is reported at once, as psql would.
        let mut tables = self.once()?;
        let mut cause = tables.iter().find_map(lost);
        for retry in 1..=options.retries {
            let Some(error) = cause.take() else { break };
            observer(Event::Notice(&format!("{error}; retry {retry} of {}, under a new snapshot", options.retries)));
            match cancel.sleep(backoff(retry)).and_then(|()| self.once()) {
                Ok(again) => {
                    tables = again;
                    cause = tables.iter().find_map(lost);
                }
                Err(error) if error.kind() == ErrorKind::Passing => cause = Some(error),
                Err(error) => return Err(error),
            }
        }
        tables.iter().filter(|table| lost(table).is_some()).for_each(|table| observer(Event::Finished(table)));
        Ok(tables)
    }

    fn once(&self) -> Result<Vec<TableReport>> {
        let CopyJob { options, observer, cancel, .. } = self.job;
        let source = Snapshot::take(&self.server, &self.selectors, options, self.templates.clone(), cancel, observer)?;
        check_column_options(&source, options)?;
        let jobs: Vec<_> =
            source.tables().iter().cloned().map(|(source, target)| TableJob { source, target }).collect();
        let budget = Budget::new(options, std::thread::available_parallelism().map_or(1, usize::from), jobs.len());

        let database = self.store.database(options.dry_run, cancel)?;
        let target = DuckTarget::new(&database, self.templates.clone(), budget.target_memory)?;
        let tables = check_distinct(&target, &jobs).map(|()| {
            let run = Run { source: &source, target: &target, options, budget, cancel, observer };
            scheduler::copy_tables(&run, &jobs, |table| {
                if table.error.as_ref().is_none_or(|error| error.kind() != ErrorKind::SnapshotLost) {
                    observer(Event::Finished(table));
                }
            })
        });
        drop(source);
        let wrote = tables.iter().flatten().any(|table| table.status == Status::Completed);
        if wrote && let Err(error) = target.checkpoint() {
            observer(Event::Notice(&format!("the tables are stored, but tidying the target failed: {error}")));
        }
        tables
    }
}

/// `--exclude` and `--cast` apply to the tables that have the column. One that no table has is a mistake.
fn check_column_options(source: &Snapshot, options: &CopyOptions) -> Result<()> {
    let excluded = options.exclude.iter().map(|column| ("--exclude", column));
    let named: Vec<_> = excluded.chain(options.casts.iter().map(|cast| ("--cast", &cast.column))).collect();
    if named.is_empty() {
        return Ok(());
    }
    let tables = source.column_names()?;
    match named.iter().find(|(_, column)| tables.iter().all(|names| column.find(names).is_none())) {
        Some((option, column)) => column.require(&tables.concat(), option).map(drop),
        None => Ok(()),
    }
}

fn check_distinct(target: &impl Target, jobs: &[TableJob]) -> Result<()> {
    let mut taken = HashMap::new();
    for job in jobs {
        if let Some(other) = taken.insert(target.identity(&job.target), job) {
            return Err(Error::usage(format!(
                "{} and {} would both become {} in the target",
                other.source, job.source, job.target
            ))
            .with_hint("give one of them another name with FROM=TO"));
        }
    }
    Ok(())
}
