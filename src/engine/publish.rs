//! Making staged tables visible.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;

use super::run::{Run, TableJob};
use super::stage::{Ready, Staged, stage_table};
use crate::contract::{Applied, Load, Source, Target};
use crate::model::{
    CopyOptions, Error, ErrorKind, Result, Script, Status, Step, TableReport, parallel_map, side_by_side,
};

/// A server may lock them all meanwhile, and has room for only so many locks.
const FORESEEN_AT_ONCE: usize = 100;
/// How long a light load waits for others.
const GATHERING: Duration = Duration::from_millis(20);

/// Stages these tables and publishes them in one step. One that fails holds back the others.
pub fn load_tables<'a, S: Source, T: Target>(run: &Run<'a, S, T>, jobs: &[&TableJob<'a>]) -> Result<Vec<TableReport>> {
    let stage = || parallel_map(jobs, run.budget.jobs, |job| Ok(stage_table(run, job)));
    publish_persistently(run, jobs, stage()?, stage)
}

/// Loads small tables, each whatever happens to the others. Light loads that are ready together share a commit.
pub fn load_small_tables<'a, S: Source, T: Target>(
    run: &Run<'a, S, T>,
    jobs: &[&TableJob<'a>],
    finished: impl Fn(usize, TableReport) + Sync,
) -> Result<()> {
    let foreseen = Mutex::new(0);
    let foresee_as_far_as = |place: usize| {
        let mut end = foreseen.lock();
        while *end <= place {
            let tables: Vec<_> = jobs[*end..].iter().take(FORESEEN_AT_ONCE).map(|job| &job.target).collect();
            *end += tables.len();
            if tables.len() > 1 {
                run.target.foresee(&tables)?;
            }
        }
        Ok::<_, Error>(())
    };
    let alone = |place: usize, staged| {
        let stage = || Ok(vec![stage_table(run, jobs[place])]);
        publish_persistently(run, &jobs[place..=place], vec![staged], stage)
            .map(|mut report| finished(place, report.remove(0)))
    };
    let publishers = vec![(); if run.target.profile().publishes_in_turn { 1 } else { run.budget.jobs }];
    let most = run.budget.loads_in_a_commit(publishers.len());
    let (sender, ready) = crossbeam_channel::bounded(most);
    let publish_all = |ready: &Receiver<_>| {
        while let Ok(first) = ready.recv() {
            let until = Instant::now() + GATHERING;
            let more = std::iter::from_fn(|| ready.recv_deadline(until).ok()).take(most - 1);
            let (places, mut staged): (Vec<usize>, Vec<_>) = [first].into_iter().chain(more).unzip();
            if let [only] = places[..] {
                alone(only, staged.remove(0))?;
                continue;
            }
            let reports = publish(run, places.iter().map(|place| jobs[*place].options).zip(staged).collect())?;
            for (&place, report) in places.iter().zip(reports) {
                // The fault may be another table's.
                match report.error.is_some() {
                    true => alone(place, stage_table(run, jobs[place]))?,
                    false => finished(place, report),
                }
            }
        }
        Ok(())
    };
    let alone = &alone;
    let stage_all = move || {
        parallel_map(&Vec::from_iter(0..jobs.len()), run.budget.small_jobs, |&place| {
            foresee_as_far_as(place)?;
            match stage_table(run, jobs[place]) {
                staged if !staged.ready.as_ref().is_some_and(|ready| ready.load.is_light()) => alone(place, staged),
                staged => sender.send((place, staged)).map_err(|_| Error::database("publishing stopped")),
            }
        })
    };
    let publish_all = &publish_all;
    side_by_side(move || parallel_map(&publishers, publishers.len(), |()| publish_all(&ready)), stage_all).map(drop)
}

/// `stage` makes the tables ready again.
fn publish_persistently<'a, S: Source, T: Target>(
    run: &Run<'a, S, T>,
    jobs: &[&TableJob<'a>],
    mut staged: Vec<Staged<T::Load<'a>>>,
    stage: impl Fn() -> Result<Vec<Staged<T::Load<'a>>>>,
) -> Result<Vec<TableReport>> {
    let mut retries = 0;
    loop {
        let was_ready: Vec<_> = staged.iter().map(|table| table.ready.is_some()).collect();
        let reports = publish(run, jobs.iter().map(|job| job.options).zip(staged).collect())?;
        // Whether or not the commit landed, loading again ends with the same rows.
        let passing = reports.iter().zip(was_ready).find_map(|(report, was_ready)| {
            Some((report, report.error.as_ref().filter(|error| was_ready && error.kind() == ErrorKind::Passing)?))
        });
        match passing {
            Some((report, error)) if run.wait_to_retry(&report.source, error, &mut retries).is_ok() => {
                staged = stage()?
            }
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
            .map(Vec::into_iter)
            .map_err(|error| match loads.len() {
                1 => error,
                tables => error.context(format!("in one of the {tables} tables that go together")),
            }),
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
