//! Tasks that copy a table.

use std::collections::HashSet;
use std::sync::Arc;

use indicatif::HumanCount;
use parking_lot::Mutex;

use super::databases::canonical;
use super::execution::Execution;
use super::heuristics::Verdicts;
use super::journal::log_name;
use super::running::{Done, Running};
use super::task::{Task, fixed_scope, parse_table};
use crate::app::copy;
use crate::app::pass::{Pass, Request, Work};
use crate::config::{LoadType, Usage, When};
use crate::contract::Target;
use crate::db::postgres::{Moment, Snapshot};
use crate::engine::{self, Run, TableJob};
use crate::model::{
    Analyze, ColumnName, CopyOptions, Error, ErrorKind, Event, Mode, Observer, Rebuild, ReplacementsByLoad, Result,
    RunEvent, Step, TableReport, TaskStatus,
};
use crate::policy::Change;

impl<'a> Running<'a> {
    /// Its options for one instance, with the parameters filled in and the heuristics applied.
    pub fn request(&self, verdicts: &Verdicts, instance: (u32, u32)) -> Result<Request> {
        let (task, scope) = (self.task, self.scope_of(self.load, instance));
        let mut options = CopyOptions {
            dry_run: self.execution.is_dry(),
            publish_early: self.execution.has_successors[self.job],
            ..task.options.clone()
        };
        if task.table.is_none() {
            options.tables = vec![scope.name(&options.tables[0])?];
        }
        options.filter = options.filter.map(|filter| scope.sql(&filter)).transpose()?;
        // Before the first load, its parameters may query a table that is not there yet.
        let is_needed = |_: &String| self.load == LoadType::Incremental || !task.remembers;
        options.incremental_filter =
            options.incremental_filter.filter(is_needed).map(|filter| scope.sql(&filter)).transpose()?;
        if let Some(key) = task.key_parameter(&scope) {
            options.key = ColumnName::parse_list(&scope.text(&key)?)?;
        }
        options.rebuild_indexes = match verdicts.rebuild_indexes {
            Some(false) => Rebuild::Nothing,
            Some(true) if !options.indexes.iter().any(|index| index.rebuild) => Rebuild::All,
            _ => Rebuild::Marked,
        };
        options.analyze =
            verdicts.analyze.map_or(options.analyze, |due| if due { Analyze::Always } else { Analyze::Full });
        let may_merge = self.load == LoadType::Incremental || !task.remembers;
        let incremental =
            if may_merge { self.replacements(LoadType::Incremental, instance)? } else { Default::default() };
        Ok(Request {
            options,
            replacements: ReplacementsByLoad { full: self.replacements(LoadType::Full, instance)?, incremental },
        })
    }

    /// Runs `work` on a pass between its two databases.
    pub fn in_pass<T>(
        &self,
        requests: &[Request],
        observer: &Observer,
        work: impl FnOnce(Pass) -> Result<T>,
    ) -> Result<T> {
        let (written, databases) = (self.task.written, self.execution.databases);
        let (server, store, shared) = (
            &databases.server(written.source())?,
            &*databases.store(written.target())?,
            self.execution.moment_for(self.job, self.task, observer),
        );
        // In a dry run, this keeps the file open from one task to the next.
        databases.on(written.target(), |_| Ok(()))?;
        let pass = Pass {
            server,
            store,
            requests,
            shared: shared.clone(),
            writes: !databases.read_only,
            tidies: false,
            observer,
            cancel: &databases.cancel,
        };
        let result = work(pass);
        shared.filter(|_| databases.limit(written.source()).is_some()).inspect(|moment| moment.close_idle());
        databases.release(written.target());
        result
    }

    /// What a merge would change in its table. `None` if every row would be read.
    pub fn measure(&self, is_enough: &(dyn Fn(Change) -> bool + Sync)) -> Result<Option<Change>> {
        let (requests, quiet): (_, Observer) = ([self.request(&Verdicts::default(), (1, 1))?], Arc::new(|_| ()));
        Ok(self.in_pass(&requests, &quiet, |pass| pass.repeat_until_settled(&Measuring(is_enough)))?.pop().flatten())
    }

    pub fn copy_in_loop(&self, verdicts: &Verdicts) -> Result<Done> {
        let (count, instances) = self.instances(true)?;
        let mut requests =
            (1..=count).map(|instance| self.request(verdicts, (instance, count))).collect::<Result<Vec<_>>>()?;
        let tables = requests
            .iter()
            .map(|request| Ok(parse_table(&request.options.tables[0])?.1))
            .collect::<Result<HashSet<_>>>()?;
        let are_apart = tables.len() == requests.len();
        let truncation = |request: &Request| {
            let script = request.replacements.full.truncate.as_ref()?;
            Some(script.statements.iter().map(|statement| statement.sql.clone()).collect::<Vec<_>>())
        };
        let truncations: HashSet<_> = requests.iter().map(truncation).collect();
        if !are_apart && !self.task.options.keeps_rows() && truncations.len() < requests.len() {
            return Err(Error::usage(
                "its instances copy into the same table, so each would replace the rows of the one before",
            )
            .with_hint(
                "put a parameter in the table's name, keep rows with deletes = \"keep\", or give it a \
                    truncate action that deletes only the instance's own rows",
            ));
        }
        requests.iter_mut().skip(1).for_each(|request| request.options.allow_empty |= !are_apart);
        let rows = Mutex::new(0);
        self.repeat(&instances, are_apart, |instance| {
            let request = std::slice::from_ref(&requests[instance as usize - 1]);
            let table = self.execution.copy_requests(std::slice::from_ref(self), request, &|| ())?.remove(0);
            *rows.lock() += table.rows_written;
            table.error.map_or(Ok(()), Err)
        })?;
        let word = format!("{} of {count} instance(s) copied {} rows", instances.len(), HumanCount(rows.into_inner()));
        let note = self.next_note(verdicts, verdicts.analyze != Some(false), false);
        self.keep_note(note.as_ref()).map(|()| Done { word, note })
    }

    /// `decant reset` can't know a table that is named at run time, so it leaves the mark to the next run.
    fn finish_reset(&self, request: &Request) -> Result<()> {
        let (_, table) = parse_table(&request.options.tables[0])?;
        if self.task.table.is_some() || self.note.is_some() || self.execution.is_dry() {
            return Ok(());
        }
        self.execution.databases.on(self.task.written.target(), |console| console.forget_mark(&table))
    }
}

struct Measuring<'a>(&'a (dyn Fn(Change) -> bool + Sync));

impl Work for Measuring<'_> {
    type Report = Option<Change>;

    fn run<'a, T: Target>(&self, run: &Run<'a, Snapshot, T>, jobs: &[TableJob<'a>]) -> Result<Vec<Option<Change>>> {
        // The load itself meets the same fault, and has the means to retry or to report it.
        Ok(jobs.iter().map(|job| engine::measure_table(run, job, self.0).ok().flatten()).collect())
    }
}

impl<'a> Execution<'a> {
    /// Copies the tables of some tasks in one pass, and returns a word on each. Those of one job publish in one step.
    pub fn copy(
        &self,
        members: &[Running<'a>],
        verdicts: &[Verdicts],
        ready: &(dyn Fn() + Sync),
    ) -> Result<Vec<Result<Done>>> {
        let mut requests = members
            .iter()
            .zip(verdicts)
            .map(|(member, verdicts)| member.request(verdicts, (1, 1)))
            .collect::<Result<Vec<_>>>()?;
        let together = members.len() > 1 && members[0].job == members[1].job;
        requests.iter_mut().for_each(|request| request.options.together = together);
        let tables = self.copy_requests(members, &requests, ready)?;
        let conclude = |((member, verdicts), table): ((&Running, &Verdicts), TableReport)| {
            let is_analyzed = table.error.is_none()
                && (table.has_done(Step::Analyze) || table.mode == Mode::Full || verdicts.analyze == Some(true));
            // A note that is lost only makes the next load read more.
            let note = member.next_note(verdicts, is_analyzed, table.error.is_some());
            member.keep_note(note.as_ref().filter(|_| table.error.is_none() || table.has_done(Step::Publish)))?;
            table.error.clone().map_or(Ok(()), Err)?;
            let [rows, inserted, updated, deleted] =
                [table.rows_resumed + table.rows_written, table.rows_inserted, table.rows_updated, table.rows_deleted]
                    .map(HumanCount);
            let rejected = table
                .reject_file
                .map_or(String::new(), |file| format!("; {} rejected, see {}", table.rows_rejected, file.display()));
            let word = match table.mode {
                _ if self.is_dry() => format!("it would copy {} to {}", table.source, table.target),
                Mode::Full => format!("a full load of {rows} rows{rejected}"),
                _ => format!("{inserted} inserted, {updated} updated, {deleted} deleted{rejected}"),
            };
            Ok(Done { word, note })
        };
        Ok(members.iter().zip(verdicts).zip(tables).map(conclude).collect())
    }

    /// Returns one report for each member.
    fn copy_requests(
        &self,
        members: &[Running<'a>],
        requests: &[Request],
        ready: &(dyn Fn() + Sync),
    ) -> Result<Vec<TableReport>> {
        members.iter().zip(requests).try_for_each(|(member, request)| member.finish_reset(request))?;
        let mut logs = Vec::new();
        for Running { task, .. } in members {
            logs.push(
                self.journal
                    .open_log(&log_name(&[&task.name, task.written.source(), task.written.target()]))?
                    .map(|(log, _)| log),
            );
        }
        let tables: Vec<_> = members
            .iter()
            .map(|member| (member.task.table.as_ref().map(|(_, table)| table.to_string()), member.task.name.clone()))
            .collect();
        let ((tell, heard), run_observer) = (crossbeam_channel::unbounded(), self.journal.observer.clone());
        // The engine's observer outlives this call as far as it knows, so it can only send word of what must be recorded.
        let observer: Observer = Arc::new(move |event| {
            let member = event
                .table()
                .and_then(|table| tables.iter().position(|(own, _)| own.as_deref() == Some(table)))
                .unwrap_or(0);
            run_observer(RunEvent::InTask { task: &tables[member].1, event });
            let _ = match event {
                Event::Notice(text) => tell.send((member, Heard::Notice(text.to_owned()))),
                Event::Step { step, .. } => tell.send((member, Heard::Step(step))),
                Event::Ready { .. } => tell.send((member, Heard::Ready)),
                _ => Ok(()),
            };
        });
        let log = |member: usize, text: &str| logs[member].iter().for_each(|log| log.line(text));
        let reports = std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut unready: HashSet<_> = (0..members.len()).collect();
                for (member, heard) in heard {
                    match heard {
                        Heard::Notice(text) => log(member, &text),
                        Heard::Step(step) => members[member].step(&step.to_string()),
                        Heard::Ready if unready.remove(&member) && unready.is_empty() => ready(),
                        Heard::Ready => {}
                    }
                }
            });
            members[0].in_pass(requests, &{ observer }, copy::copy)
        });
        // A mistake in a shared pass is logged once each task has tried alone.
        let is_shared = members.iter().any(|member| member.job != members[0].job);
        if let Some(error) = reports.as_ref().err().filter(|error| !is_shared || error.kind() != ErrorKind::Usage) {
            (0..members.len()).for_each(|member| log(member, &format!("error: {error:#}")));
        }
        let reports = reports?;
        for (place, (member, table)) in members.iter().zip(&reports).enumerate() {
            log(place, &table.summary(member.task.written.target()));
            self.journal.jot(member.index, |report| {
                report.tables.push(serde_json::to_value(table).expect("plain data"));
                report.sql.extend(table.sql.clone());
                report.reasons.extend(table.reasons.iter().filter(|_| self.is_dry()).cloned());
            });
        }
        Ok(reports)
    }

    /// What a task will ask of the source, if that is known now.
    pub fn fixed_options(&self, task: &Task) -> Option<CopyOptions> {
        let (scope, mut usage) = (fixed_scope(self.config, task.plan, task.written), Usage::default());
        task.options.filter.iter().try_for_each(|filter| scope.survey(filter, &mut usage)).ok()?;
        let is_fixed = task.table.is_some()
            && task.written.repeat.is_none()
            && usage.is_fixed()
            && !task.options.allow_row_security;
        let filter =
            task.options.filter.as_ref().filter(|_| is_fixed).map(|filter| scope.sql(filter)).transpose().ok()?;
        is_fixed.then(|| CopyOptions { filter, ..task.options.clone() })
    }

    /// The snapshot that a task shares with every other copy that can't be waiting for a change to the source.
    pub fn moment_for(&self, own_job: usize, task: &Task, observer: &Observer) -> Option<Arc<Moment>> {
        let (source, server) =
            (canonical(self.config, task.written.source()), self.databases.server(task.written.source()).ok()?);
        // An action that runs first may change the very rows that are to be read.
        let around = |task: &Task| {
            task.written
                .actions
                .iter()
                .any(|used| matches!(used.when, When::Before | When::Restart) && used.on.is_some())
        };
        self.fixed_options(task).filter(|_| !around(task))?;
        self.moments.get(source, own_job, || {
            let (mut jobs, mut all) = (HashSet::from([own_job]), Vec::new());
            for (job, tasks) in self.plan.jobs.iter().enumerate() {
                let status = self.journal.read(tasks[0], |report| report.status);
                let may_read = matches!(status, TaskStatus::Runnable | TaskStatus::Running)
                    || status == TaskStatus::Queued && !self.follows_a_writer[job];
                let copies = tasks.iter().map(|&task| &self.plan.tasks[task]).filter(|task| {
                    task.written.is_copy() && canonical(self.config, task.written.source()) == source && !around(task)
                });
                for options in copies.filter(|_| may_read || job == own_job).filter_map(|task| self.fixed_options(task))
                {
                    jobs.insert(job);
                    all.push(options);
                }
            }
            (Moment::take(&server, &all.iter().collect::<Vec<_>>(), &self.databases.cancel, observer), jobs)
        })
    }
}

enum Heard {
    Notice(String),
    Step(Step),
    Ready,
}
