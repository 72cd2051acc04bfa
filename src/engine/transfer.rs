//! Moving a scan's rows to the target, less the chunks that are staged already.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::pipeline::{self, Progress};
use super::run::Run;
use crate::contract::{ChunkSink, Load, Scan, ScanPlan, Source, Target};
use crate::model::{Event, Receipt, Result, TableReport, parallel_map};
use crate::policy::{self, Tuning, Unit};

impl<S: Source, T: Target> Run<'_, S, T> {
    pub(super) fn divide(
        &self,
        plan: &ScanPlan,
        kept: &[Receipt],
        first_chunk: u32,
        reasons: &mut Vec<String>,
    ) -> (Vec<Unit>, Tuning) {
        let mut tuning = Tuning::new(self.options, &self.budget);
        let cutting = policy::Cutting {
            writers: tuning.writers,
            row_group: self.target.profile().row_group,
            fetch: tuning.fetch,
            chunk_rows: self.options.chunk_size,
        };
        let units = policy::split(&plan.segments, kept, first_chunk, cutting);
        reasons.extend(tuning.fit(self.options, &units, plan.reader_limit.as_ref(), self.target.profile().durable));
        (units, tuning)
    }

    /// Brings staging level with `scan`, and puts the statistics in `report`.
    pub(super) fn transfer(&self, scan: &impl Scan, load: &impl Load, report: &mut TableReport) -> Result<()> {
        let kept = self.keep_good_chunks(scan, load, &mut report.reasons)?;
        report.rows_resumed = kept.iter().map(|receipt| receipt.rows).sum();
        let (units, tuning) = self.divide(scan.plan(), &kept, next_chunk(&kept), &mut report.reasons);
        let reads = units.iter().map(|unit| unit.reads.len()).sum();

        (self.observer)(Event::Started {
            table: &report.target,
            estimated_rows: policy::estimated_rows(&scan.plan().segments),
        });
        let (name, observer, total) =
            (report.target.clone(), self.observer.clone(), AtomicU64::new(report.rows_resumed));
        let progress: Progress = Arc::new(move |rows| {
            observer(Event::Progress { table: &name, rows: total.fetch_add(rows, Ordering::Relaxed) + rows });
        });
        pipeline::run(scan, load, units, (&tuning, self.throttle), self.cancel, &progress, report)?;
        report.bottleneck = Some(match self.options.max_rate {
            Some(_)
                if report.readers.iter().all(|reader| reader.busy_percent < 50.0)
                    && report.writers.iter().all(|writer| writer.busy_percent < 50.0) =>
            {
                "--max-rate".to_owned()
            }
            _ => policy::name_bottleneck(report, reads, self.budget.cores),
        });
        if report.pages.by_copy > report.pages.decoded {
            report
                .reasons
                .push("pages: most were left to COPY, as they are not yet vacuumed or hold long values".to_owned());
        }
        Ok(())
    }

    /// Moves a scan beside the main one, with no statistics. Returns its rows.
    pub(super) fn transfer_besides(&self, scan: &impl Scan, sink: &impl ChunkSink, first_chunk: u32) -> Result<u64> {
        let (units, tuning) = self.divide(scan.plan(), &[], first_chunk, &mut Vec::new());
        let (mut report, progress): (_, Progress) = (TableReport::default(), Arc::new(|_| ()));
        pipeline::run(scan, sink, units, (&tuning, self.throttle), self.cancel, &progress, &mut report)?;
        Ok(report.rows_written)
    }

    /// Drops each staged chunk that the source can't vouch for, and returns the receipts of the rest.
    fn keep_good_chunks(&self, scan: &impl Scan, load: &impl Load, reasons: &mut Vec<String>) -> Result<Vec<Receipt>> {
        let receipts = load.receipts()?;
        let unchanged = parallel_map(&receipts, Tuning::new(self.options, &self.budget).readers, |receipt| {
            scan.is_unchanged(receipt)
        })?;
        let (good, stale): (Vec<_>, Vec<_>) =
            receipts.into_iter().zip(unchanged).partition(|(_, unchanged)| *unchanged);
        if !stale.is_empty() {
            load.drop_chunks(&stale.iter().map(|(receipt, _)| receipt.chunk.id).collect::<Vec<_>>())?;
        }
        let checkable = scan.plan().segments.iter().any(|segment| segment.blocks.is_some());
        match (good.len(), stale.len()) {
            (0, _) if load.is_resumed() && !checkable => {
                reasons.push(
                    "resume: starting again, as this source can't be checked for changes since the last attempt"
                        .to_owned(),
                );
            }
            (0, 0) => {}
            (good, 0) => reasons.push(format!("resume: kept all {good} staged chunk(s)")),
            (good, stale) => reasons
                .push(format!("resume: kept {good} staged chunk(s); {stale} may have changed and are read again")),
        }
        Ok(good.into_iter().map(|(receipt, _)| receipt).collect())
    }
}

pub(super) fn next_chunk(staged: &[Receipt]) -> u32 {
    staged.iter().map(|receipt| receipt.chunk.id + 1).max().unwrap_or(0)
}
