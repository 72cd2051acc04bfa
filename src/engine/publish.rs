//! Making staged tables visible.

use std::time::Instant;

use parking_lot::Mutex;

use super::run::{Run, TableJob};
use super::stage::{Ready, Staged, stage_table};
use crate::contract::{Applied, Source, Target};
use crate::model::{CopyOptions, Error, ErrorKind, Result, Script, Status, Step, TableReport, parallel_map};

/// Stages these tables and publishes them in one step. One that fails holds back the others.
pub fn load_tables<'a, S: Source, T: Target>(run: &Run<'a, S, T>, jobs: &[&TableJob<'a>]) -> Result<Vec<TableReport>> {
    let mut retries = 0;
    loop {
        let staged = parallel_map(jobs, run.budget.jobs, |job| Ok(stage_table(run, job)))?;
        let was_ready: Vec<_> = staged.iter().map(|table| table.ready.is_some()).collect();
        let reports = publish(run, jobs.iter().map(|job| job.options).zip(staged).collect())?;
        // Whether or not the commit landed, loading again ends with the same rows.
        let passing = reports.iter().zip(was_ready).find_map(|(report, was_ready)| {
            Some((report, report.error.as_ref().filter(|error| was_ready && error.kind() == ErrorKind::Passing)?))
        });
        match passing {
            Some((report, error)) if run.wait_to_retry(&report.source, error, &mut retries).is_ok() => {}
            _ => return Ok(reports),
        }
    }
}

/// Each table comes with its own options.
pub(super) fn publish<S: Source, T: Target>(
    run: &Run<S, T>,
    tables: Vec<(&CopyOptions, Staged<T::Load<'_>>)>,
) -> Result<Vec<TableReport>> {
    let started = Instant::now();
    let failed = tables.iter().find_map(|(_, table)| Some((&table.report.source, table.report.error.as_ref()?)));

    let ready: Vec<_> = tables.iter().filter_map(|(_, table)| table.ready.as_ref()).collect();
    let loads: Vec<_> = ready.iter().map(|ready| (&ready.load, &ready.commit)).collect();
    // Tables that only waited for another keep what they staged, for the next attempt.
    let keeps_staging = failed.is_some() && run.target.profile().durable;
    let mut outcome = match failed {
        Some((source, error)) => {
            let kind =
                Some(error.kind()).filter(|kind| matches!(kind, ErrorKind::Interrupted | ErrorKind::SnapshotLost));
            Err(Error::new(
                kind.unwrap_or(ErrorKind::Refused),
                format!("not published, as it goes together with {source}"),
            ))
        }
        None if loads.is_empty() => Ok(Vec::new().into_iter()),
        None => ready
            .iter()
            .try_for_each(|ready| run.before_publishing(&ready.load, &ready.actions))
            .and_then(|()| run.target.publish(&loads))
            .map(Vec::into_iter),
    };

    let settle = |(options, Staged { mut report, ready })| {
        let Some(Ready { load, actions, .. }) = ready else { return (report, None) };
        match &mut outcome {
            Ok(applied) => {
                count(&mut report, applied.next().unwrap_or_default());
                run.finish_step(Step::Publish, started, &mut report);
                return (report, Some((load, actions)));
            }
            Err(error) if keeps_staging => report.fail(error.clone()),
            Err(error) => {
                Run { options, ..*run }.give_up(load, error);
                report.fail(error.clone());
            }
        }
        (report, None)
    };
    let tables: Vec<_> = tables.into_iter().map(settle).map(Mutex::new).collect();
    parallel_map(&tables, run.budget.jobs, |table| {
        let (mut report, load) = std::mem::take(&mut *table.lock());
        if let Some((load, actions)) = load {
            run.complete(&load, &actions, &mut report).unwrap_or_else(|error| report.fail(error));
            report.reasons.extend(actions.replaced.scripts().flat_map(Script::take_notes));
        }
        report.seconds += started.elapsed().as_secs_f64();
        Ok(report)
    })
}

fn count(report: &mut TableReport, Applied { inserted, updated, deleted, rejects, reasons }: Applied) {
    (report.rows_inserted, report.rows_updated, report.rows_deleted) = (inserted, updated, deleted);
    report.rows_rejected = rejects.len() as u64;
    // A rejected row counts as read by this attempt, also if an earlier one staged it.
    let from_earlier = report.rows_rejected.saturating_sub(report.rows_written);
    report.rows_resumed -= from_earlier;
    report.rows_read += from_earlier;
    report.rows_written -= report.rows_rejected - from_earlier;
    report.rejects = rejects;
    report.reasons.extend(reasons);
    report.status = Status::Completed;
}
