//! Counting what a merge would change, for heuristics. Nothing is published.

use super::approach::{self, Approach, Reach};
use super::reconcile::{Known, Reconciled};
use super::run::{Run, TableJob};
use super::stage::load_spec;
use crate::contract::{Load, Source, SourceTable, Target};
use crate::model::{CopyOptions, LoadMode, ReadMode, Result, TableReport};
use crate::policy::Change;

/// `None` if the load would read every row.
///
/// `is_enough` is asked about a lower bound, where the source gives one cheaply. If it agrees, that is the answer.
pub fn measure_table<'a, S: Source, T: Target>(
    run: &Run<'a, S, T>,
    job: &TableJob<'a>,
    is_enough: &(dyn Fn(Change) -> bool + Sync),
) -> Result<Option<Change>> {
    let may_merge = job.options.mode == LoadMode::Auto;
    let options = CopyOptions { read: ReadMode::Copy, keep_staging: false, ..job.options.clone() };
    let run = Run { options: &options, ..*run };
    run.persist(job, |measure| {
        let inspection = run.target.inspect(&job.target)?;
        let (Some(existing), Some(last)) = (&inspection.existing, run.last_load(job, &inspection)) else {
            return Ok(None);
        };
        let table = run.open_table(job, &inspection, measure)?;
        let description = table.description();
        let Some(key) = description.key.as_ref().filter(|_| run.target.profile().merges) else { return Ok(None) };
        // However much changed, it is counted before a reload is chosen.
        let merging =
            CopyOptions { mode: if may_merge { LoadMode::Incremental } else { options.mode }, ..options.clone() };
        let Approach { scan, method, reach, .. } =
            approach::choose(&table, Some(existing), Some(last), &merging, None)?;
        let Reach::Changes { survey, .. } = reach else { return Ok(None) };
        let known = Known::new(key, survey.as_ref(), description, last, existing.rows, &options);
        let change = |rows, is_exact| Change { rows, is_exact, target_rows: existing.rows };
        if let Some(survey) = survey.as_ref().filter(|_| known.steady && known.target_intact && key.enforced) {
            let deleted = if known.mirrors_deletes { existing.rows.saturating_sub(survey.rows) } else { 0 };
            let least = change(survey.written + deleted, survey.written == 0);
            if least.is_exact || options.dry_run || is_enough(least) {
                return Ok(Some(least));
            }
        } else if options.dry_run {
            return Ok(None);
        }

        let mut load =
            run.target.open(&load_spec(job, run.source.origin(&job.source), description, method, &options))?;
        run.transfer_besides(&scan, &load, 0)?;
        let rows = match run.reconcile(&table, &mut load, &known, &mut TableReport::default())? {
            Reconciled::Done { source_rows, .. } => {
                let deleted =
                    source_rows.map_or(Ok(0), |left| load.rows_after_merge().map(|rows| rows.saturating_sub(left)))?;
                Some(load.rows_that_differ()? + deleted)
            }
            _ => None,
        };
        load.discard()?;
        Ok(rows.map(|rows| change(rows, true)))
    })
}
