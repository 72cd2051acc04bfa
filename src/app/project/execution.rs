//! Doing one job: judging its heuristics, and then its actions, its loop and its work.

use std::collections::HashSet;
use std::sync::OnceLock;
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::assemble::{Gate, Plan};
use super::databases::{Databases, canonical};
use super::heuristics::Verdicts;
use super::journal::Journal;
use super::moments::Moments;
use super::notes::{Note, Notebook};
use super::running::{Done, Running};
use super::task::Task;
use crate::config::{Config, DatabaseKind, LoadType, Query, When};
use crate::model::{ErrorKind, LoadMode, Result, TaskStatus};
use crate::policy::order;
use crate::scheduler::board::{Blocked, Jobs, Turn};

pub struct Execution<'a> {
    pub databases: &'a Databases<'a>,
    pub config: &'a Config,
    pub plan: &'a Plan<'a>,
    pub journal: &'a Journal<'a>,
    pub notebook: &'a Notebook<'a>,
    pub moments: Moments,
    /// For each job, whether it or a job before it may change a source.
    pub follows_a_writer: Vec<bool>,
    pub has_successors: Vec<bool>,
    pub widths: &'a [usize],
    /// For each gate, why its members are skipped, if they are.
    gates: Vec<OnceLock<Result<Option<String>>>>,
    /// For each task, once it is judged.
    verdicts: Vec<Mutex<Option<Verdicts>>>,
    pub query: Box<Query<'a>>,
}

impl<'a> Execution<'a> {
    pub fn new(
        databases: &'a Databases<'a>,
        plan: &'a Plan<'a>,
        journal: &'a Journal<'a>,
        notebook: &'a Notebook<'a>,
        widths: &'a [usize],
    ) -> Result<Self> {
        let config = &databases.project.config;
        let sources: Vec<_> = plan
            .tasks
            .iter()
            .filter(|task| task.written.is_copy())
            .map(|task| canonical(config, task.written.source()))
            .collect();
        let mut follows_a_writer = Vec::new();
        // Two connection strings may lead to one database, so any statement in PostgreSQL counts.
        for (job, node) in plan.jobs.iter().zip(&plan.nodes) {
            let mut writes = node.after.keys().any(|&before| follows_a_writer[before]);
            for task in job.iter().map(|&task| &plan.tasks[task]).filter(|_| !sources.is_empty()) {
                writes |= task.runs_a_program()
                    || task.written.is_copy() && sources.contains(&canonical(config, task.written.target()));
                for connection in statement_connections(task) {
                    writes |= databases.kind(connection)? == DatabaseKind::Postgresql;
                }
            }
            follows_a_writer.push(writes);
        }
        Ok(Execution {
            databases,
            config,
            plan,
            journal,
            notebook,
            moments: Moments::default(),
            follows_a_writer,
            has_successors: order::successors(&plan.nodes).iter().map(|next| !next.is_empty()).collect(),
            widths,
            gates: plan.gates.iter().map(|_| OnceLock::new()).collect(),
            verdicts: plan.tasks.iter().map(|_| Mutex::default()).collect(),
            query: Box::new(|connection, sql| databases.on(connection, |console| console.value(sql))),
        })
    }

    pub fn is_dry(&self) -> bool {
        self.databases.read_only
    }

    /// Whether a task may need a lock on a source's table. The stores that copies write to are taken to be other databases.
    fn may_lock_a_source(&self, task: &Task) -> bool {
        let is_copied = |end: fn(&crate::config::Task) -> &str, connection: &str| {
            self.plan.tasks.iter().any(|other| {
                other.written.is_copy()
                    && canonical(self.config, end(other.written)) == canonical(self.config, connection)
            })
        };
        let is_postgres =
            |connection: &&str| self.databases.kind(connection).is_ok_and(|kind| kind == DatabaseKind::Postgresql);
        let may_be_a_source = |connection: &str| {
            is_copied(crate::config::Task::source, connection) || !is_copied(crate::config::Task::target, connection)
        };
        task.runs_a_program() || statement_connections(task).filter(is_postgres).any(may_be_a_source)
    }

    fn job_of(&self, task: usize) -> usize {
        self.plan.jobs.partition_point(|job| job[0] <= task) - 1
    }

    pub fn start(&'a self, index: usize) -> Result<Running<'a>> {
        let (task, job) = (&self.plan.tasks[index], self.job_of(index));
        let note = if task.remembers { self.notebook.get(task)? } else { None };
        let is_noted = note.as_ref().is_some_and(|note| note.process_id == self.journal.run.lock().process_id);
        let record = |(_, table): &(_, _)| self.databases.on(task.written.target(), |console| console.record(table));
        let record = task.table.as_ref().filter(|_| task.remembers).map(record).transpose()?;
        let record = record.map(|record| record.filter(|record| !record.is_reset()));
        let is_incremental = match (&record, &note) {
            _ if task.written.is_copy() && task.options.mode == LoadMode::Full => false,
            (_, Some(note)) if is_noted => note.was_incremental,
            (Some(record), _) => {
                record.as_ref().is_some_and(|record| !record.mark.key.is_empty() || task.options.keeps_rows())
            }
            (None, note) => note.is_some(),
        };
        Ok(Running {
            execution: self,
            index,
            task,
            job,
            load: if is_incremental { LoadType::Incremental } else { LoadType::Full },
            note,
            is_noted,
            lacks_table: matches!(record, Some(None)),
        })
    }

    fn verdicts(&self, running: &Running) -> Result<Verdicts> {
        let mut kept = self.verdicts[running.index].lock();
        if kept.is_none() {
            let mut verdicts = running.judge()?;
            if let Some(why) = running.owed().filter(|_| verdicts.skip.is_some()) {
                verdicts.skip = None;
                verdicts.reasons.push(format!("it runs all the same, as {why}"));
            }
            *kept = Some(verdicts);
        }
        Ok(kept.clone().unwrap_or_default())
    }

    /// Why a task is skipped for its group's sake, if it is.
    fn closed_gate(&'a self, member: &Running) -> Result<Option<String>> {
        let holds = |gate: &Gate| gate.members.contains(&member.index) && member.owed().is_none();
        for (gate, decision) in self.plan.gates.iter().zip(&self.gates).filter(|(gate, _)| holds(gate)) {
            let decide = || {
                // Once a member has run, the drivers have nothing left to count.
                let has_run = |&member: &usize| {
                    self.journal.read(member, |report| report.status == TaskStatus::Completed && !report.skipped)
                };
                for &driver in gate.drivers.iter().filter(|_| !gate.members.iter().any(has_run)) {
                    if let Some(why) = self.verdicts(&self.start(driver)?)?.skip {
                        return Ok(Some(format!(
                            "{}, a driver of the group {}, falls short: {why}",
                            self.plan.tasks[driver].name, gate.group
                        )));
                    }
                }
                Ok(None)
            };
            let Some(why) = decision.get_or_init(decide).clone()? else { continue };
            // A run that opened the gate may have ended before it came to this member.
            let last = |note: Option<&Note>| note.map(|note| note.process_id);
            let drivers = gate.drivers.iter().map(|&driver| self.notebook.get(&self.plan.tasks[driver]));
            let opened = drivers.map(|note| Ok(last(note?.as_ref()))).collect::<Result<Vec<_>>>()?.into_iter().min();
            if member.task.written.heuristics.task.is_some() || last(member.note.as_ref()) >= opened.flatten() {
                return Ok(Some(why));
            }
        }
        Ok(None)
    }

    /// Returns each task's last word. An inner `Err` is a failure of that task alone.
    fn attempt(
        &'a self,
        members: &[Running<'a>],
        restarted: &[bool],
        ready: &(dyn Fn() + Sync),
    ) -> Result<Vec<Result<String>>> {
        let (mut verdicts, mut skips) = (Vec::new(), Vec::new());
        for member in members {
            let closed = self.closed_gate(member)?;
            verdicts.push(if closed.is_some() { Verdicts::default() } else { self.verdicts(member)? });
            skips.push(closed.or(verdicts.last().and_then(|verdicts| verdicts.skip.clone())));
            self.journal.jot(member.index, |report| {
                report.reasons.extend(verdicts.last().into_iter().flat_map(|verdicts| verdicts.reasons.clone()))
            });
        }
        // Tables that go together are skipped together, or a join could see a fact without its dimension.
        if let Some(skips) = skips.into_iter().collect::<Option<Vec<_>>>() {
            members.iter().for_each(|member| self.journal.jot(member.index, |report| report.skipped = true));
            return Ok(skips.into_iter().map(|why| Ok(format!("skipped, as {why}"))).collect());
        }
        for (member, &restarted) in members.iter().zip(restarted) {
            member.note_start()?;
            if restarted {
                member.run_actions(When::Restart)?;
            }
            if !member.is_command_done() {
                member.run_actions(When::Before)?;
            }
        }
        // An action may change what the successors read.
        let ready = if members.iter().any(|member| member.has_action(When::Success)) { &|| () } else { ready };
        let outcomes = match members {
            [only] if !only.task.written.is_copy() => vec![only.run_command(&verdicts[0])],
            [only] if only.task.written.repeat.is_some() => vec![only.copy_in_loop(&verdicts[0])],
            _ => self.copy(members, &verdicts, ready)?,
        };
        let finish = |(member, outcome): (&Running, Result<Done>)| {
            let Done { word, note } = outcome?;
            member.run_actions(When::Success)?;
            let unfinished = note.filter(|note| note.is_unfinished);
            member.keep_note(unfinished.map(|note| Note { is_unfinished: false, ..note }).as_ref()).map(|()| word)
        };
        Ok(members.iter().zip(outcomes).map(finish).collect())
    }
}

/// The connections on which a task runs the user's own statements.
fn statement_connections<'t>(task: &'t Task) -> impl Iterator<Item = &'t str> {
    let (written, is_sql) = (task.written, !task.written.is_copy() && task.connections.contains(task.written.target()));
    let around = written
        .actions
        .iter()
        .filter(|used| matches!(used.when, When::Before | When::Success | When::Failure | When::Restart));
    around.map(|used| used.on.as_deref().unwrap_or(written.target())).chain(is_sql.then(|| written.target()))
}

impl Jobs for Execution<'_> {
    fn run(&self, turn: &Turn) -> Vec<(usize, bool)> {
        let (started, journal, ready) = (Instant::now(), self.journal, &|| turn.ready());
        let mut begun = self.begin(turn.job, "it has all that it needs");
        let jobs = [vec![turn.job], self.take_along(turn)].concat();
        if jobs.len() > 1 {
            let reason = format!("it is one of {} small copies that share a pass, and end together", jobs.len());
            journal.update(begun[0].0, |report| report.reason.clone_from(&reason));
            begun.extend(jobs[1..].iter().flat_map(|&job| self.begin(job, &reason)));
        }
        let (tasks, restarted): (Vec<_>, Vec<_>) = begun.into_iter().unzip();
        let writing =
            tasks.iter().any(|&task| self.may_lock_a_source(&self.plan.tasks[task])).then(|| self.moments.writing());
        let (members, outcomes) = match tasks.iter().map(|&task| self.start(task)).collect::<Result<Vec<_>>>() {
            Ok(members) => {
                let alone = |place: usize| self.attempt(&members[place..=place], &restarted[place..=place], &|| ());
                let outcomes = match self.attempt(&members, &restarted, ready) {
                    // One task's mistake must not fail those that only share its pass.
                    Err(error) if jobs.len() > 1 && error.kind() == ErrorKind::Usage => {
                        Ok((0..members.len()).map(|place| alone(place)?.remove(0)).collect())
                    }
                    outcomes => outcomes,
                };
                (members, outcomes)
            }
            Err(error) => (Vec::new(), Err(error)),
        };
        let outcomes = outcomes.unwrap_or_else(|error| vec![Err(error); tasks.len()]);
        jobs.iter().for_each(|&job| self.moments.finish(job));
        let mut unfinished = HashSet::new();
        for (place, (&task, outcome)) in tasks.iter().zip(outcomes).enumerate() {
            let job = self.job_of(task);
            let (status, reason) = match outcome {
                Ok(word) if self.is_dry() => (TaskStatus::Runnable, word),
                Ok(word) => (TaskStatus::Completed, word),
                Err(error) if error.kind() == ErrorKind::Interrupted => {
                    (TaskStatus::Stopped, "the run was stopped".to_owned())
                }
                Err(error)
                    if self.is_dry()
                        && !self.plan.nodes[job].after.is_empty()
                        && error.kind() != ErrorKind::Refused =>
                {
                    (TaskStatus::Queued, format!("it can't be planned until the tasks before it have run: {error}"))
                }
                Err(error) => match members.get(place).map(|member| member.run_actions(When::Failure)) {
                    Some(Err(also)) => (TaskStatus::Failed, format!("{error:#}\n  and then: {also}")),
                    _ => (TaskStatus::Failed, format!("{error:#}")),
                },
            };
            if status != TaskStatus::Completed && (!self.is_dry() || status == TaskStatus::Stopped) {
                unfinished.insert(job);
            }
            journal.update(task, |report| {
                (report.status, report.reason, report.seconds) = (status, reason, started.elapsed().as_secs_f64())
            });
        }
        drop(writing);
        jobs.into_iter().map(|job| (job, !unfinished.contains(&job))).collect()
    }

    fn runnable(&self, job: usize) {
        self.set_status(job, TaskStatus::Runnable, "it waits for its phase, or for a job, workers or connections");
    }

    fn not_executed(&self, job: usize, why: Blocked) {
        let reason = match why {
            Blocked::By(failed) => {
                format!("it depends on {}, which failed", self.plan.tasks[self.plan.jobs[failed][0]].name)
            }
            Blocked::Stopped => "the run was stopped first".to_owned(),
        };
        self.moments.finish(job);
        self.set_status(job, TaskStatus::NotExecuted, &reason);
    }
}

impl Execution<'_> {
    fn tasks_to_do(&self, job: usize) -> impl Iterator<Item = usize> {
        let is_to_do = |&task: &usize| self.journal.read(task, |report| report.status != TaskStatus::Completed);
        self.plan.jobs[job].iter().copied().filter(is_to_do)
    }

    /// Returns the tasks that are now running, each with whether an earlier attempt began it.
    fn begin(&self, job: usize, reason: &str) -> Vec<(usize, bool)> {
        let begin = |task| {
            let is_restarted = self.journal.read(task, |report| report.started_at.is_some());
            self.journal.update(task, |report| {
                (report.status, report.reason, report.started_at) =
                    (TaskStatus::Running, reason.to_owned(), Some(Timestamp::now()))
            });
            (task, is_restarted)
        };
        self.tasks_to_do(job).map(begin).collect()
    }

    fn set_status(&self, job: usize, status: TaskStatus, reason: &str) {
        for task in self.tasks_to_do(job) {
            self.journal.update(task, |report| (report.status, report.reason) = (status, reason.to_owned()));
        }
    }
}
