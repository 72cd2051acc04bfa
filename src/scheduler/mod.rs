//! Runs many tables, a few at a time.

use crate::contract::{Source, Target};
use crate::engine::{self, Run, TableJob};
use crate::model::{Result, TableReport, TableVerification, parallel_map};

/// Copies every table. The reports come back in the order of `jobs`.
///
/// Each is published as soon as it is ready, whatever happens to the others, unless they are to go together.
pub fn copy_tables<S: Source, T: Target>(
    run: &Run<S, T>,
    jobs: &[TableJob],
    finished: impl Fn(&TableReport) + Sync,
) -> Result<Vec<TableReport>> {
    let publish = |staged| {
        let reports = engine::publish(run.target, staged);
        reports.iter().for_each(&finished);
        reports
    };
    if run.options.together {
        return parallel_map(jobs, run.budget.jobs, |job| Ok(engine::stage_table(run, job))).map(publish);
    }
    Ok(parallel_map(jobs, run.budget.jobs, |job| Ok(publish(vec![engine::stage_table(run, job)])))?.concat())
}

pub fn verify_tables<S: Source, T: Target>(
    run: &Run<S, T>,
    jobs: &[TableJob],
    repair: bool,
) -> Result<Vec<TableVerification>> {
    parallel_map(jobs, run.budget.jobs, |job| Ok(engine::verify_table(run, job, repair)))
}
