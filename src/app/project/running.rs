//! A task that has started: its parameters, its loop and its note.

use jiff::Timestamp;

use super::execution::Execution;
use super::heuristics::Verdicts;
use super::notes::Note;
use super::task::Task;
use crate::config::{LoadType, Scope, Variables, When};
use crate::model::{Error, Result, parallel_map};

const MAX_INSTANCES: u32 = 10_000;

pub struct Running<'a> {
    pub execution: &'a Execution<'a>,
    pub index: usize,
    pub task: &'a Task<'a>,
    pub job: usize,
    pub load: LoadType,
    /// Of its last success.
    pub note: Option<Note>,
    /// Its note is of an earlier attempt of this run.
    pub is_noted: bool,
    /// Whether a copy's table is missing, or its mark was reset.
    pub lacks_table: bool,
}

/// A task that has only its success actions left.
pub struct Done {
    pub word: String,
    /// As it was stored.
    pub note: Option<Note>,
}

impl<'a> Running<'a> {
    /// The parameters for one instance of its loop.
    pub fn scope_of(&self, load: LoadType, (instance, instances): (u32, u32)) -> Scope<'a> {
        let (execution, run) = (self.execution, self.execution.journal.run.lock());
        let variables = Variables {
            process_id: run.process_id,
            last_process_id: self.last_process_id(),
            started_at: run.first_started_at,
            task: self.task.name.clone(),
            instance,
            instances,
        };
        Scope::new(execution.config, (self.task.plan, self.task.written), load, variables, &*execution.query)
    }

    pub fn scope(&self) -> Scope<'a> {
        self.scope_of(self.load, (1, 1))
    }

    pub fn step(&self, name: &str) {
        self.execution.journal.update(self.index, |report| report.steps.push(name.to_owned()));
    }

    /// How many instances it has, and those that are still to run.
    pub fn instances(&self, may_start_over: bool) -> Result<(u32, Vec<u32>)> {
        let Some(repeat) = &self.task.written.repeat else { return Ok((1, vec![1])) };
        let typed = self.scope().text(&repeat.count)?;
        let count = typed.trim().parse().ok().filter(|count| *count <= MAX_INSTANCES);
        let count = count.ok_or_else(|| {
            Error::usage(format!("its loop's count is {typed:?}, and must be a whole number from 0 to {MAX_INSTANCES}"))
        })?;
        let journal = self.execution.journal;
        if repeat.restart_all && may_start_over {
            journal.update(self.index, |report| report.instances_done.clear());
        }
        Ok((
            count,
            journal.read(self.index, |report| {
                (1..=count).filter(|instance| !report.instances_done.contains(instance)).collect()
            }),
        ))
    }

    /// Runs each of `instances`, until one fails.
    pub fn repeat(&self, instances: &[u32], side_by_side: bool, work: impl Fn(u32) -> Result<()> + Sync) -> Result<()> {
        let (execution, is_loop) = (self.execution, self.task.written.repeat.is_some());
        let width = if side_by_side && !execution.is_dry() { execution.widths[self.job] } else { 1 };
        parallel_map(instances, width, |&instance| {
            execution.databases.cancel.check()?;
            work(instance)
                .map_err(|error| if is_loop { error.context(format!("instance {instance}")) } else { error })?;
            if is_loop && !execution.is_dry() {
                execution.journal.update(self.index, |report| report.instances_done.push(instance));
            }
            Ok(())
        })
        .map(drop)
    }

    pub fn has_action(&self, when: When) -> bool {
        self.task.written.actions.iter().any(|used| used.when == when)
    }

    fn last_process_id(&self) -> u64 {
        self.note.as_ref().map_or(0, |note| if self.is_noted { note.process_id_before } else { note.process_id })
    }

    /// Whether an earlier attempt of this run got its SQL or program through.
    pub fn is_command_done(&self) -> bool {
        !self.task.written.is_copy()
            && (self.is_noted || self.execution.journal.read(self.index, |report| report.command_done))
    }

    /// Why it must run however little has changed, if it must.
    pub fn owed(&self) -> Option<&'static str> {
        match &self.note {
            _ if self.lacks_table => Some("its table is not loaded"),
            None => Some("it has yet to succeed"),
            Some(note) if note.is_unfinished || self.is_noted => Some("its last run was not finished"),
            Some(note) if note.digest != self.task.digest => Some("it was edited"),
            Some(_) => None,
        }
    }

    /// Once a copy has published, its rules count no change. So one that they may skip first notes that it has begun.
    pub fn note_start(&self) -> Result<()> {
        let (written, gates) = (self.task.written, &self.execution.plan.gates);
        let may_be_skipped =
            written.heuristics.task.is_some() || gates.iter().any(|gate| gate.members.contains(&self.index));
        let note = self.note.clone().filter(|note| written.is_copy() && may_be_skipped && !note.is_unfinished);
        self.keep_note(note.map(|note| Note { is_unfinished: true, ..note }).as_ref())
    }

    pub fn keep_note(&self, note: Option<&Note>) -> Result<()> {
        note.filter(|_| !self.execution.is_dry())
            .map_or(Ok(()), |note| self.execution.notebook.set(self.task, Some(note)))
    }

    /// The note for this run's work, if it keeps one.
    pub fn next_note(&self, verdicts: &Verdicts, analyzed: bool, has_steps_left: bool) -> Option<Note> {
        let (process_id, last) = (self.execution.journal.run.lock().process_id, self.note.as_ref());
        // A command that is done has seen only what it saw then.
        let seen = last.filter(|_| self.is_command_done()).map_or(&verdicts.seen, |note| &note.seen);
        self.task.remembers.then(|| Note {
            process_id,
            process_id_before: self.last_process_id(),
            was_incremental: self.load == LoadType::Incremental,
            is_unfinished: has_steps_left || self.has_action(When::Success),
            digest: self.task.digest.clone(),
            analyzed_at: analyzed.then(Timestamp::now).or(last.and_then(|note| note.analyzed_at)),
            seen: seen.clone(),
        })
    }
}
