//! Making staged tables visible.

use std::time::Instant;

use super::stage::Staged;
use crate::contract::{Load, Target};
use crate::model::{Error, ErrorKind, Status, TableReport};

/// Publishes these tables in one step, or none of them if any has failed.
pub fn publish<T: Target>(target: &T, tables: Vec<Staged<T::Load<'_>>>) -> Vec<TableReport> {
    let started = Instant::now();
    let failed = tables.iter().find_map(|table| Some((&table.report.source, table.report.error.as_ref()?)));
    let loads: Vec<_> =
        tables.iter().filter_map(|table| table.ready.as_ref()).map(|(load, commit)| (load, commit)).collect();
    // Tables that only waited for another keep what they staged, for the next attempt.
    let keeps_staging = failed.is_some() && target.profile().durable;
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
        None => target.publish(&loads).map(Vec::into_iter),
    };
    let finish = |Staged { mut report, ready }: Staged<T::Load<'_>>| {
        let Some((load, _)) = ready else { return report };
        match &mut outcome {
            Ok(applied) => {
                let applied = applied.next().unwrap_or_default();
                (report.rows_inserted, report.rows_updated, report.rows_deleted) =
                    (applied.inserted, applied.updated, applied.deleted);
                report.status = Status::Completed;
            }
            Err(error) => {
                report.fail(error.clone());
                if !keeps_staging {
                    let _ = load.discard();
                }
            }
        }
        report.seconds += started.elapsed().as_secs_f64();
        report
    };
    tables.into_iter().map(finish).collect()
}
