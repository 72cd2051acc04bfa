//! One pass over the tables, under one snapshot, and its repetition if that snapshot is lost.

use std::sync::Arc;

use super::store::Kind;
use super::{Store, checks};
use crate::config::Templates;
use crate::contract::Target;
use crate::db::clickhouse::{ChStore, ChTarget};
use crate::db::duckdb::DuckTarget;
use crate::db::files::FilesTarget;
use crate::db::postgres::{Form, Moment, PgTarget, Server, Snapshot};
use crate::engine::{Run, TableJob, Throttle};
use crate::model::{Cancel, CopyOptions, Error, ErrorKind, Event, Observer, ReplacementsByLoad, Result, side_by_side};
use crate::policy::{Budget, backoff};

/// Some tables, and how to copy them.
#[derive(Debug, Clone)]
pub struct Request {
    pub options: CopyOptions,
    pub replacements: ReplacementsByLoad,
}

impl From<CopyOptions> for Request {
    fn from(options: CopyOptions) -> Request {
        Request { options, replacements: ReplacementsByLoad::default() }
    }
}

/// The options that hold for all of a pass's tables.
pub fn shared_by_a_pass(options: &CopyOptions) -> impl PartialEq {
    let limits = (options.jobs, options.writers, options.memory_limit, options.max_rate, options.total_index_jobs);
    (
        limits,
        options.retries,
        options.stall_timeout,
        options.allow_row_security,
        &options.sql_templates,
        &options.reject_dir,
    )
}

pub struct Pass<'a> {
    pub server: &'a Server,
    pub store: &'a Store,
    /// The first decides what is [shared](shared_by_a_pass).
    pub requests: &'a [Request],
    /// A moment that other passes read too. It is used until it is lost, if it has these tables.
    pub shared: Option<Arc<Moment>>,
    pub writes: bool,
    /// Whether to clear up afterwards. A plan does that once, after its last task.
    pub tidies: bool,
    pub observer: &'a Observer,
    pub cancel: &'a Cancel,
}

/// What a pass does with the tables, whatever the target.
pub trait Work {
    type Report;

    fn run<'a, T: Target>(&self, run: &Run<'a, Snapshot, T>, jobs: &[TableJob<'a>]) -> Result<Vec<Self::Report>>;

    fn error_of(_report: &Self::Report) -> Option<&Error> {
        None
    }
}

impl Pass<'_> {
    /// If the snapshot is lost, every table is done again under a new one, so that all still show one point in time.
    pub fn repeat_until_settled<W: Work>(mut self, work: &W) -> Result<Vec<W::Report>> {
        self.requests
            .iter()
            .try_for_each(|request| request.options.validate().and(request.options.selectors()).map(drop))?;
        let (options, shared) = (&self.requests[0].options, self.shared.take());
        let templates = Templates::shared(&options.sql_templates)?;
        let lost = |tables: &[W::Report]| {
            tables.iter().filter_map(W::error_of).find(|error| error.kind() == ErrorKind::SnapshotLost).cloned()
        };
        // A source that can't be reached at all is reported at once, as psql would.
        let mut tables = self.once(work, &templates, shared)?;
        let mut cause = lost(&tables);
        for retry in 1..=options.retries {
            let Some(error) = cause.take() else { break };
            (self.observer)(Event::Notice(&format!(
                "{error}; retry {retry} of {}, under a new snapshot",
                options.retries
            )));
            match self.cancel.sleep(backoff(retry)).and_then(|()| self.once(work, &templates, None)) {
                Ok(again) => (cause, tables) = (lost(&again), again),
                Err(error) if error.kind() == ErrorKind::Passing => cause = Some(error),
                Err(error) => return Err(error),
            }
        }
        Ok(tables)
    }

    fn once<W: Work>(
        &self,
        work: &W,
        templates: &Arc<Templates>,
        shared: Option<Arc<Moment>>,
    ) -> Result<Vec<W::Report>> {
        let (options, cores) = (&self.requests[0].options, crate::policy::cores());
        let source = |moment, form| Snapshot::new(moment, form, templates.clone());
        match &self.store.kind {
            Kind::DuckDb(embedded) => {
                // A file is neither made nor locked until the source has answered.
                let open = |cancel: &Cancel| embedded.database(!self.writes, cancel);
                let (moment, jobs, opened) =
                    self.begin(shared, |cancel| self.store.is_in_memory().then(|| open(cancel)).transpose())?;
                let (budget, database) =
                    (Budget::new(options, cores, jobs.len()), opened.map_or_else(|| open(self.cancel), Ok)?);
                let target = DuckTarget::new(&database, templates.clone(), budget.target_memory, self.cancel)?;
                self.on_target(work, source(moment, Form::Logical), &target, &jobs, budget)
            }
            Kind::Postgres(store) => {
                let begun = self.begin(shared, |cancel| PgTarget::new(store, options, templates.clone(), cancel));
                let reports = begun.and_then(|(moment, jobs, target)| {
                    let budget = Budget::for_server(options, cores, jobs.len());
                    self.on_target(work, source(moment, Form::Native), &target, &jobs, budget)
                });
                if self.tidies {
                    store.close_idle();
                }
                reports
            }
            Kind::ClickHouse(address) => {
                let (moment, jobs, store) =
                    self.begin(shared, |cancel| ChStore::connect(address, options.stall_timeout, cancel))?;
                let budget = Budget::for_server(options, cores, jobs.len());
                let target = ChTarget::new(&store, templates.clone(), budget.writer_buffer(options));
                self.on_target(work, source(moment, Form::Logical), &target, &jobs, budget)
            }
            Kind::Files(root) => {
                let (moment, jobs) = self.find_tables(shared)?;
                let budget = Budget::for_server(options, cores, jobs.len());
                let target =
                    FilesTarget { root, buffer_bytes: budget.writer_buffer(options), cancel: self.cancel.clone() };
                self.on_target(work, source(moment, Form::Logical), &target, &jobs, budget)
            }
        }
    }

    /// Finds the tables, and meanwhile connects to the target. The source's error comes first, and ends the connecting.
    fn begin<C>(
        &self,
        shared: Option<Arc<Moment>>,
        connect: impl FnOnce(&Cancel) -> Result<C>,
    ) -> Result<(Arc<Moment>, Vec<TableJob<'_>>, C)> {
        let cancel = self.cancel.child();
        let ((moment, jobs), connected) =
            side_by_side(|| self.find_tables(shared).inspect_err(|_| cancel.cancel()), || connect(&cancel))?;
        Ok((moment, jobs, connected))
    }

    fn find_tables(&self, shared: Option<Arc<Moment>>) -> Result<(Arc<Moment>, Vec<TableJob<'_>>)> {
        let all: Vec<_> = self.requests.iter().map(|request| &request.options).collect();
        let moment = match shared.filter(|moment| all.iter().all(|options| moment.tables(options).is_some())) {
            Some(moment) => moment,
            None => Arc::new(Moment::take(self.server, &all, self.cancel, self.observer)?),
        };
        let mut jobs = Vec::new();
        for Request { options, replacements } in self.requests {
            let tables = moment.tables(options).expect("the moment was asked for them");
            checks::check_column_options(&moment, tables, options)?;
            checks::check_options_apply(self.store.database_kind(), options, tables.len() * self.requests.len())?;
            jobs.extend(tables.iter().cloned().map(|(source, target)| TableJob {
                source,
                target,
                options,
                replacements,
            }));
        }
        Ok((moment, jobs))
    }

    fn on_target<W: Work>(
        &self,
        work: &W,
        source: Snapshot,
        target: &impl Target,
        jobs: &[TableJob],
        budget: Budget,
    ) -> Result<Vec<W::Report>> {
        let Pass { observer, cancel, .. } = *self;
        let budget = budget.for_distance(&self.requests[0].options, source.round_trip());
        checks::check_distinct(target, jobs)?;
        self.requests.iter().try_for_each(|request| checks::check_marked_indexes(target, jobs, &request.options))?;
        let (options, throttle) = (&self.requests[0].options, &Throttle::new(self.requests[0].options.max_rate));
        let tables = work.run(&Run { source: &source, target, options, budget, throttle, cancel, observer }, jobs)?;
        let tidy = || (self.writes && self.tidies && !cancel.is_cancelled()).then(|| target.tidy()).transpose();
        let close = move || {
            drop(source);
            Ok(())
        };
        if let Err(error) = side_by_side(close, tidy) {
            observer(Event::Notice(&format!("tidying the target failed, which loses no rows: {error}")));
        }
        Ok(tables)
    }
}
