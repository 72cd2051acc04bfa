//! Runs many tables, a few at a time.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::contract::{Source, Target};
use crate::engine::{self, Run, TableJob};
use crate::model::TableReport;

/// Copies every table, whatever happens to the others. The reports come back in the order of `jobs`.
pub fn copy_tables<S: Source, T: Target>(
    run: &Run<S, T>,
    jobs: &[TableJob],
    finished: impl Fn(&TableReport) + Sync,
) -> Vec<TableReport> {
    let next = AtomicUsize::new(0);
    let work = || {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&i| i < jobs.len());
        let reports = indexes.map(|index| (index, engine::copy_table(run, &jobs[index])));
        reports.inspect(|(_, report)| finished(report)).collect::<Vec<_>>()
    };
    let mut reports: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..run.budget.jobs).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap_or_else(|p| std::panic::resume_unwind(p))).collect()
    });
    reports.sort_by_key(|(index, _)| *index);
    reports.into_iter().map(|(_, report)| report).collect()
}
