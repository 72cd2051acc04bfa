//! One pass over the tables, under one snapshot, and its repetition if that snapshot is lost.

use std::collections::HashMap;
use std::sync::Arc;

use super::{CopyJob, Store};
use crate::config::Templates;
use crate::contract::Target;
use crate::db::duckdb::DuckTarget;
use crate::db::postgres::{Server, Snapshot};
use crate::engine::{Run, TableJob};
use crate::model::{CopyOptions, Error, ErrorKind, Event, Result, Selector};
use crate::policy::{Budget, backoff};

pub struct Pass<'a> {
    job: &'a CopyJob,
    server: Server,
    templates: Arc<Templates>,
    selectors: Vec<Selector>,
    store: &'a Store,
    writes: bool,
}

pub type Work<'w, R> = &'w dyn Fn(&Run<Snapshot, DuckTarget>, &[TableJob]) -> Result<Vec<R>>;

impl<'a> Pass<'a> {
    pub fn new(job: &'a CopyJob, store: &'a Store, writes: bool) -> Result<Pass<'a>> {
        job.options.validate()?;
        let mut selectors: Vec<Selector> =
            job.options.tables.iter().map(|typed| typed.parse()).collect::<Result<_>>()?;
        if selectors.is_empty() {
            selectors.push(Selector::everything());
        }
        let (server, templates) = (Server::parse(&job.source)?, Arc::new(Templates::load(&job.options.sql_templates)?));
        Ok(Pass { job, server, templates, selectors, store, writes })
    }

    /// If the snapshot is lost, every table is done again under a new one, so that all still show one point in time.
    pub fn repeat_until_settled<R>(&self, work: Work<R>, error_of: impl Fn(&R) -> &Option<Error>) -> Result<Vec<R>> {
        let CopyJob { options, observer, cancel, .. } = self.job;
        let lost = |tables: &[R]| {
            tables.iter().flat_map(&error_of).find(|error| error.kind() == ErrorKind::SnapshotLost).cloned()
        };
        // A source that can't be reached at all is reported at once, as psql would.
        let mut tables = self.once(work)?;
        let mut cause = lost(&tables);
        for retry in 1..=options.retries {
            let Some(error) = cause.take() else { break };
            observer(Event::Notice(&format!("{error}; retry {retry} of {}, under a new snapshot", options.retries)));
            match cancel.sleep(backoff(retry)).and_then(|()| self.once(work)) {
                Ok(again) => (cause, tables) = (lost(&again), again),
                Err(error) if error.kind() == ErrorKind::Passing => cause = Some(error),
                Err(error) => return Err(error),
            }
        }
        Ok(tables)
    }

    fn once<R>(&self, work: Work<R>) -> Result<Vec<R>> {
        let CopyJob { options, observer, cancel, .. } = self.job;
        let source = Snapshot::take(&self.server, &self.selectors, options, self.templates.clone(), cancel, observer)?;
        check_column_options(&source, options)?;
        let jobs: Vec<_> =
            source.tables().iter().cloned().map(|(source, target)| TableJob { source, target }).collect();
        let budget = Budget::new(options, std::thread::available_parallelism().map_or(1, usize::from), jobs.len());

        let database = self.store.database(!self.writes, cancel)?;
        let target = DuckTarget::new(&database, self.templates.clone(), budget.target_memory)?;
        check_distinct(&target, &jobs)?;
        let tables = work(&Run { source: &source, target: &target, options, budget, cancel, observer }, &jobs)?;
        drop(source);
        if self.writes
            && !cancel.is_cancelled()
            && let Err(error) = target.tidy()
        {
            observer(Event::Notice(&format!("tidying the target failed, which loses no rows: {error}")));
        }
        Ok(tables)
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
