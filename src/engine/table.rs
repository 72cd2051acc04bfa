//! One table from start to end, with its retries.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use super::{guard, pipeline, resume};
use crate::contract::{Existing, Load, LoadSpec, Measure, Source, SourceTable, Target};
use crate::model::{
    Cancel, CopyOptions, ErrorKind, Event, Observer, Receipt, Result, Status, TableName, TableReport, TargetName,
};
use crate::policy::{self, Budget, Tuning, Unit};

/// What all the tables of one command share.
pub struct Run<'a, S, T> {
    pub source: &'a S,
    pub target: &'a T,
    pub options: &'a CopyOptions,
    pub budget: Budget,
    pub cancel: &'a Cancel,
    pub observer: &'a Observer,
}

#[derive(Debug, Clone)]
pub struct TableJob {
    pub source: TableName,
    pub target: TargetName,
}

/// Copies one table. A failure is in the report, and leaves the target's table as it was.
pub fn copy_table<S: Source, T: Target>(run: &Run<S, T>, job: &TableJob) -> TableReport {
    let started = Instant::now();
    let (mut measure, mut retries) = (Measure::Sample, 0);
    let mut report = loop {
        let mut report =
            TableReport { source: job.source.to_string(), target: job.target.to_string(), ..Default::default() };
        let Err(mut error) = attempt(run, job, measure, &mut report) else { break report };
        if error.kind() == ErrorKind::Outgrown && measure == Measure::Sample {
            measure = Measure::Everything;
            continue;
        }
        if error.kind() == ErrorKind::Passing && run.source.check_snapshot().is_err() {
            error = error.with_kind(ErrorKind::SnapshotLost);
        }
        if error.kind() == ErrorKind::Passing && retries < run.options.retries {
            retries += 1;
            (run.observer)(Event::Notice(&format!(
                "{}: {error}; retry {retries} of {}",
                job.source, run.options.retries
            )));
            // If this is cut short, the next attempt reports the interruption.
            let _ = run.cancel.sleep(policy::backoff(retries));
            continue;
        }
        report.status = if error.kind() == ErrorKind::Interrupted { Status::Interrupted } else { Status::Failed };
        report.error = Some(error);
        break report;
    };
    report.seconds = started.elapsed().as_secs_f64();
    report
}

fn attempt<S: Source, T: Target>(
    run: &Run<S, T>,
    job: &TableJob,
    measure: Measure,
    report: &mut TableReport,
) -> Result<()> {
    run.cancel.check()?;
    let existing = run.target.inspect(&job.target)?;
    let loaded = existing.as_ref().and_then(|existing| existing.loaded.as_ref());
    let previous = loaded.filter(|_| !run.options.truncate).map_or(&[][..], |loaded| &loaded.columns);
    let table = run.source.open(&job.source, run.options, previous, measure)?;
    let description = table.description();
    report.read_path = description.read_path;
    report.reasons.push(match existing {
        Some(_) => "full: every row is replaced".to_owned(),
        None => "full: the target has no such table".to_owned(),
    });
    report.reasons.extend(description.reasons.iter().cloned());
    if let Some(existing) = &existing {
        guard::check_ownership(&job.target, existing, &description.origin, run.options)?;
    }

    let spec = LoadSpec {
        target: job.target.clone(),
        origin: description.origin.clone(),
        fingerprint: description.fingerprint.clone(),
        columns: description.columns.clone(),
        row_bytes: policy::row_bytes(&description.segments),
    };
    let plan = run.target.plan(&spec)?;
    report.reasons.extend(plan.reasons);
    if run.options.dry_run {
        let (units, _) = divide(run, &table, &[], report);
        report.sql.extend(units.first().map(|unit| table.statement(&unit.reads[0])));
        report.sql.extend(plan.sql);
        return if units.is_empty() { guard::check_not_emptied(0, existing.as_ref(), run.options) } else { Ok(()) };
    }

    let load = run.target.open(&spec)?;
    let outcome = stage(run, &table, &load, existing.as_ref(), report).and_then(|()| run.target.publish(&[&load]));
    match &outcome {
        Ok(()) => report.status = Status::Completed,
        Err(error) if worth_resuming(error.kind(), run.target.profile().durable) => {}
        // The error at hand matters more than a failure to tidy up, and the next load tidies up too.
        Err(_) => drop(load.discard()),
    }
    outcome
}

fn worth_resuming(kind: ErrorKind, durable: bool) -> bool {
    matches!(kind, ErrorKind::Passing | ErrorKind::SnapshotLost) || (durable && kind == ErrorKind::Interrupted)
}

fn divide<S, T: Target>(
    run: &Run<S, T>,
    table: &impl SourceTable,
    kept: &[Receipt],
    report: &mut TableReport,
) -> (Vec<Unit>, Tuning) {
    let description = table.description();
    let mut tuning = Tuning::new(run.options, &run.budget);
    let units =
        policy::split(&description.segments, kept, tuning.writers, run.target.profile().row_group, tuning.fetch);
    report.reasons.extend(tuning.fit(run.options, &units, description.reader_limit.as_ref()));
    (units, tuning)
}

/// Brings staging level with the source, and checks that it is fit to publish.
fn stage<S, T: Target>(
    run: &Run<S, T>,
    table: &impl SourceTable,
    load: &impl Load,
    existing: Option<&Existing>,
    report: &mut TableReport,
) -> Result<()> {
    let kept = resume::keep_good_chunks(table, load, &mut report.reasons)?;
    report.rows_resumed = kept.iter().map(|receipt| receipt.rows).sum();
    let (units, tuning) = divide(run, table, &kept, report);
    let reads = units.iter().map(|unit| unit.reads.len()).sum();

    let estimated_rows = policy::estimated_rows(&table.description().segments);
    (run.observer)(Event::Started { table: &report.target, estimated_rows });
    let (name, observer, total) = (report.target.clone(), run.observer.clone(), AtomicU64::new(report.rows_resumed));
    let progress: pipeline::Progress = Arc::new(move |rows| {
        observer(Event::Progress { table: &name, rows: total.fetch_add(rows, Ordering::Relaxed) + rows });
    });
    pipeline::run(table, load, units, &tuning, run.cancel, &progress, report)?;
    report.bottleneck = Some(policy::name_bottleneck(report, reads, run.budget.cores));
    if report.pages.by_copy > report.pages.decoded {
        report
            .reasons
            .push("pages: most were left to COPY, as they are not yet vacuumed or hold long values".to_owned());
    }

    table.confirm()?;
    guard::check_not_emptied(report.rows_resumed + report.rows_written, existing, run.options)?;
    run.cancel.check()
}
