//! One pass over the tables, under one snapshot, and its repetition if that snapshot is lost.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use super::store::Kind;
use super::{CopyJob, Store};
use crate::config::Templates;
use crate::contract::Target;
use crate::db::duckdb::DuckTarget;
use crate::db::postgres::{Form, PgTarget, Server, Snapshot};
use crate::engine::{Run, TableJob};
use crate::model::{ColumnName, CopyOptions, Error, ErrorKind, Event, Result, Selector, did_you_mean};
use crate::policy::{Budget, backoff};

pub struct Pass<'a> {
    job: &'a CopyJob,
    server: Server,
    templates: Arc<Templates>,
    selectors: Vec<Selector>,
    store: &'a Store,
    writes: bool,
}

/// What a pass does with the tables, whatever the target.
pub trait Work {
    type Report;

    fn run<T: Target>(&self, run: &Run<Snapshot, T>, jobs: &[TableJob]) -> Result<Vec<Self::Report>>;

    fn error_of(report: &Self::Report) -> Option<&Error>;
}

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
    pub fn repeat_until_settled<W: Work>(&self, work: &W) -> Result<Vec<W::Report>> {
        let CopyJob { options, observer, cancel, .. } = self.job;
        let lost = |tables: &[W::Report]| {
            tables.iter().filter_map(W::error_of).find(|error| error.kind() == ErrorKind::SnapshotLost).cloned()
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

    fn once<W: Work>(&self, work: &W) -> Result<Vec<W::Report>> {
        let CopyJob { options, observer, cancel, .. } = self.job;
        let form = if matches!(self.store.kind, Kind::Postgres(_)) { Form::Native } else { Form::Logical };
        let source =
            Snapshot::take(&self.server, &self.selectors, options, form, self.templates.clone(), cancel, observer)?;
        check_column_options(&source, options)?;
        let (cores, tables) = (std::thread::available_parallelism().map_or(1, usize::from), source.tables().len());
        match &self.store.kind {
            Kind::DuckDb(embedded) => {
                let (budget, database) =
                    (Budget::new(options, cores, tables), embedded.database(!self.writes, cancel)?);
                let target = DuckTarget::new(&database, self.templates.clone(), budget.target_memory)?;
                self.on_target(work, source, &target, budget)
            }
            Kind::Postgres(store) => {
                let target = PgTarget::new(store, options, self.templates.clone(), cancel)?;
                self.on_target(work, source, &target, Budget::for_server(options, cores, tables))
            }
        }
    }

    fn on_target<W: Work>(
        &self,
        work: &W,
        source: Snapshot,
        target: &impl Target,
        budget: Budget,
    ) -> Result<Vec<W::Report>> {
        let CopyJob { options, observer, cancel, .. } = self.job;
        let jobs: Vec<_> =
            source.tables().iter().cloned().map(|(source, target)| TableJob { source, target }).collect();
        check_distinct(target, &jobs)?;
        check_marked_indexes(target, &jobs, options)?;
        let tables = work.run(&Run { source: &source, target, options, budget, cancel, observer }, &jobs)?;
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

/// `--exclude`, `--cast` and `--index` apply to the tables that have their columns. What fits no table is a mistake.
fn check_column_options(source: &Snapshot, options: &CopyOptions) -> Result<()> {
    let excluded = options.exclude.iter().map(|column| ("--exclude", slice::from_ref(column)));
    let cast = options.casts.iter().map(|cast| ("--cast", slice::from_ref(&cast.column)));
    let named: Vec<_> =
        excluded.chain(cast).chain(options.indexes.iter().map(|index| ("--index", &index.columns[..]))).collect();
    if named.is_empty() {
        return Ok(());
    }
    let tables = source.column_names()?;
    let fit =
        |columns: &[ColumnName]| tables.iter().any(|names| columns.iter().all(|column| column.find(names).is_some()));
    let Some((option, columns)) = named.into_iter().find(|(_, columns)| !fit(columns)) else { return Ok(()) };
    columns.iter().try_for_each(|column| column.require(&tables.concat(), option).map(drop))?;
    Err(Error::usage(format!("{option} names columns that are not all in one table")))
}

/// An index that is marked by its name alone must be on one of the tables, or be about to be copied.
fn check_marked_indexes(target: &impl Target, jobs: &[TableJob], options: &CopyOptions) -> Result<()> {
    let marked = options.indexes.iter().filter(|index| index.columns.is_empty() && !options.copy_indexes);
    let marked: Vec<_> = marked.filter_map(|index| index.name.as_ref()).collect();
    if marked.is_empty() {
        return Ok(());
    }
    let names = jobs.iter().map(|job| target.index_names(&job.target)).collect::<Result<Vec<_>>>()?.concat();
    match marked.into_iter().find(|name| !names.contains(name)) {
        Some(name) => Err(Error::usage(format!("--index names {name}, which none of the target's tables has"))
            .with_hint("to declare an index, give its columns in parentheses")
            .with_optional_hint(did_you_mean(name, &names))),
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
