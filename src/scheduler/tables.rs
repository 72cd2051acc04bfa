//! Runs the tables of one command, a few at a time.

use parking_lot::Mutex;

use crate::contract::{Source, Target};
use crate::engine::{self, Run, TableJob};
use crate::model::{Result, TableReport, TableVerification, parallel_map};
use crate::policy::order::connected;

/// Copies every table. The reports come back in the order of `jobs`.
///
/// Each is published as soon as it is ready, whatever happens to the others, unless they are to go together or the
/// target's foreign keys join them. The small ones go first.
pub fn copy_tables<'a, S: Source, T: Target>(
    run: &Run<'a, S, T>,
    jobs: &[TableJob<'a>],
    finished: impl Fn(&mut TableReport) + Sync,
) -> Result<Vec<TableReport>> {
    let joined = match run.options.together {
        true => (1..jobs.len()).map(|index| (0, index)).collect(),
        false => run.target.joined(&jobs.iter().map(|job| &job.target).collect::<Vec<_>>())?,
    };
    let load = |group: &Vec<usize>| {
        let mut reports = engine::load_tables(run, &group.iter().map(|&index| &jobs[index]).collect::<Vec<_>>())?;
        reports.iter_mut().for_each(&finished);
        Ok(group.iter().copied().zip(reports).collect::<Vec<_>>())
    };
    // A group loads several of its own tables at once, so groups take turns.
    let (alone, groups): (Vec<_>, Vec<_>) =
        connected(jobs.len(), &joined).into_iter().partition(|group| group.len() == 1);
    let (small, alone): (Vec<_>, Vec<_>) = alone.into_iter().partition(|group| run.is_small(&jobs[group[0]]));
    let reports = Mutex::new(Vec::new());
    engine::load_small_tables(
        run,
        &small.iter().map(|group| &jobs[group[0]]).collect::<Vec<_>>(),
        |place, mut report| {
            finished(&mut report);
            reports.lock().push((small[place][0], report));
        },
    )?;
    let others = [parallel_map(&groups, 1, load)?, parallel_map(&alone, run.budget.jobs, load)?].concat().concat();
    let mut reports = [reports.into_inner(), others].concat();
    reports.sort_by_key(|(index, _)| *index);
    Ok(reports.into_iter().map(|(_, report)| report).collect())
}

pub fn verify_tables<S: Source, T: Target>(
    run: &Run<S, T>,
    jobs: &[TableJob],
    repair: bool,
) -> Result<Vec<TableVerification>> {
    parallel_map(jobs, run.budget.jobs, |job| Ok(engine::verify_table(run, job, repair)))
}
