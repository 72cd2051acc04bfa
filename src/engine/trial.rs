//! A load of part of a table that is timed and thrown away.

use std::sync::Arc;
use std::time::Instant;

use super::pipeline::{self, Progress};
use super::run::{Run, TableJob};
use super::stage::load_spec;
use crate::contract::{Load, LoadSpec, Method, Scan, Source, SourceTable, Subset, Target};
use crate::model::{Cancel, Result, TableReport, TargetName, Trial, short_digest};
use crate::policy;

/// Stages the first `most_rows` or so under a scratch name. Returns how that went, and the rows.
///
/// `stop` ends only the loading, so that the target can still be cleared.
pub fn try_table<'a, S: Source, T: Target>(
    run: &Run<'a, S, T>,
    job: &TableJob<'a>,
    most_rows: u64,
    stop: &Cancel,
) -> Result<(Trial, u64)> {
    let origin = run.source.origin(&job.source);
    // It is the same each time, so that what a killed trial left goes with the next.
    let target = TargetName { schema: None, name: format!("decant_tune_{}", short_digest(&origin)) };
    let job = &TableJob { target, ..job.clone() };
    run.persist(job, |measure| {
        let table = run.open_table(job, &run.target.inspect(&job.target)?, measure)?;
        let scan = table.scan(Subset::All)?;
        let mut plan = scan.plan().clone();
        policy::keep_first(&mut plan.segments, most_rows);
        let spec = LoadSpec {
            resume_as: Some(format!("a trial at {}", jiff::Timestamp::now())),
            row_bytes: policy::row_bytes(&plan.segments),
            ..load_spec(job, origin.clone(), table.description(), Method::Replace, run.options)
        };
        run.target.plan(&spec)?;
        // The threads are those that the whole table would get.
        let [(units, _), (_, tuning)] = [&plan, scan.plan()].map(|plan| run.divide(plan, &[], 0, &mut Vec::new()));
        let load = run.target.open(&spec)?;
        let (mut report, progress, started): (_, Progress, _) =
            (TableReport::default(), Arc::new(|_| ()), Instant::now());
        let outcome = pipeline::run(&scan, &load, units, (&tuning, run.throttle), stop, &progress, &mut report);
        let TableReport { rows_written, read_rows_per_s, write_rows_per_s, .. } = report;
        let rows_per_s = (rows_written as f64 / started.elapsed().as_secs_f64()) as u64;
        outcome.and(load.discard())?;
        let (readers, writers, batch_size) = (tuning.readers, tuning.writers, tuning.batch_rows);
        Ok((Trial { readers, writers, batch_size, rows_per_s, read_rows_per_s, write_rows_per_s }, rows_written))
    })
}
