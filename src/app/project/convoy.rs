//! Small copy tasks that share one pass, since beginning and ending one takes longer than loading such a table.

use std::sync::Arc;

use super::databases::canonical;
use super::execution::Execution;
use super::task::Task;
use crate::app::pass::shared_by_a_pass;
use crate::model::{Observer, RunEvent, TaskStatus};
use crate::policy;
use crate::scheduler::board::Turn;

/// With fewer tasks there is little to gain, and each keeps its own start and end.
const FEWEST: usize = 8;
/// All end together, so their successors wait for the last.
const MOST: usize = 50;

impl Execution<'_> {
    /// The jobs that this one does beside its own.
    pub fn take_along(&self, turn: &Turn) -> Vec<usize> {
        let Some(first) = self.plain_copy(turn.job) else { return Vec::new() };
        let is_alike = |task: &&Task| {
            let ends = |task: &Task| {
                [task.written.source(), task.written.target()].map(|end| canonical(self.config, end).to_owned())
            };
            task.rank.is_level_with(first.rank)
                && shared_by_a_pass(&task.options) == shared_by_a_pass(&first.options)
                && ends(task) == ends(first)
        };
        let is_due = |&job: &usize| {
            job != turn.job && self.journal.read(self.plan.jobs[job][0], |report| report.status == TaskStatus::Runnable)
        };
        let others = || {
            (0..self.plan.jobs.len())
                .filter(is_due)
                .filter_map(|job| Some((job, self.plain_copy(job).filter(is_alike)?)))
        };
        if others().nth(FEWEST - 2).is_none() {
            return Vec::new();
        }
        let (name, observer) = (first.name.clone(), self.journal.observer.clone());
        let observer: Observer = Arc::new(move |event| observer(RunEvent::InTask { task: &name, event }));
        let Some(moment) = self.moment_for(turn.job, first, &observer) else { return Vec::new() };
        let source = canonical(self.config, first.written.source());
        let is_small = |task: &Task| policy::is_small(task.table.as_ref().and_then(|(table, _)| moment.size(table)));
        // A job that the moment was not taken for may have waited for a change that it doesn't show.
        let small = others().filter(|(job, task)| is_small(task) && self.moments.serves(source, *job, &moment));
        let small: Vec<_> = small.map(|(job, _)| job).take(MOST - 1).collect();
        if is_small(first) && small.len() + 1 >= FEWEST { turn.take_along(small) } else { Vec::new() }
    }

    /// A job's one task, if it only copies a table, and nothing limits how many do so at once.
    fn plain_copy(&self, job: usize) -> Option<&Task<'_>> {
        let [index] = self.plan.jobs[job][..] else { return None };
        let task = &self.plan.tasks[index];
        let does_more = task.remembers
            || task.options.loader.runs_a_program()
            || task.options.indexes.iter().any(|index| index.columns.is_empty())
            || !task.written.actions.is_empty()
            || task.written.rules().next().is_some()
            || self.plan.gates.iter().any(|gate| gate.members.contains(&index));
        let is_limited =
            task.options.jobs.or(self.config.executor.copy.table.jobs).is_some() || task.options.max_rate.is_some();
        (!does_more && !is_limited && !self.is_dry() && self.fixed_options(task).is_some()).then_some(task)
    }
}
