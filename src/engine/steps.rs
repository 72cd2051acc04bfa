//! The steps around publishing: indexes and analyzing, each announced as it finishes.

use std::time::Instant;

use super::run::Run;
use crate::contract::{Load, Source, Target};
use crate::model::{Error, ErrorKind, Event, Result, Step, StepReport, TableReport};

const STEPS: [Step; 3] = [Step::EtlIndexes, Step::QueryIndexes, Step::Analyze];

impl<S: Source, T: Target> Run<'_, S, T> {
    pub(super) fn finish_step(&self, step: Step, started: Instant, report: &mut TableReport) {
        report.steps.push(StepReport { step, seconds: started.elapsed().as_secs_f64() });
        (self.observer)(Event::Step { table: &report.target, step });
    }

    /// The steps that the target can do in staging.
    pub(super) fn prepare(&self, load: &impl Load, report: &mut TableReport) -> Result<()> {
        for &step in if self.options.publish_early { &STEPS[..1] } else { &STEPS } {
            let started = Instant::now();
            if load.prepare(step)? {
                self.finish_step(step, started, report);
            }
        }
        Ok(())
    }

    /// What is left of the steps once the rows are published.
    pub(super) fn complete(&self, load: &impl Load, report: &mut TableReport) -> Result<()> {
        for step in STEPS {
            let started = Instant::now();
            if load.complete(step)? {
                self.finish_step(step, started, report);
            }
            if step == Step::EtlIndexes {
                (self.observer)(Event::Ready { table: &report.target });
            }
        }
        Ok(())
    }

    /// Drops what was staged, unless another attempt can go on from it.
    pub(super) fn give_up(&self, load: impl Load, error: &Error) {
        let resumable = matches!(error.kind(), ErrorKind::Passing | ErrorKind::SnapshotLost)
            || error.kind() == ErrorKind::Interrupted && self.target.profile().durable;
        if !resumable && !self.options.keep_staging {
            // The error at hand matters more than a failure to tidy up, and the next load tidies up too.
            let _ = load.discard();
        }
    }
}
