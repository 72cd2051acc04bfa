//! The steps around publishing: indexes and analyzing, each announced as it finishes.

use std::time::Instant;

use super::run::{Run, TableJob};
use crate::contract::{Load, LoadSpec, Source, Target};
use crate::model::{
    Analyze, Error, ErrorKind, Event, IndexPlan, Mode, OnFailure, Rebuild, Replacements, Result, Script, Step,
    StepReport, TableReport,
};

const STEPS: [Step; 3] = [Step::EtlIndexes, Step::QueryIndexes, Step::Analyze];

/// The actions that stand in for parts of one load.
#[derive(Default)]
pub struct Actions {
    pub replaced: Replacements,
    pub indexes: IndexPlan,
}

/// Those of a job's actions that apply to this load.
pub(super) fn replacements(job: &TableJob, mode: Mode, table_exists: bool) -> Replacements {
    let (mut replaced, options, is_full) = (job.replacements.of(mode).clone(), job.options, mode == Mode::Full);
    if !is_full && options.rebuild_indexes == Rebuild::Nothing {
        (replaced.drop_index, replaced.create_index) = Default::default();
    }
    if !table_exists {
        replaced.drop_index.clear();
    }
    replaced.truncate = replaced.truncate.filter(|_| is_full && table_exists);
    replaced.analyze = replaced.analyze.filter(|_| options.analyze.is_due(is_full, u64::MAX, 0));
    replaced
}

/// Keeps the target from doing what the actions do.
pub(super) fn make_way(spec: &mut LoadSpec, replaced: &Replacements) {
    let names = |actions: &[(String, Script)]| actions.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>();
    spec.indexes.dropped_by_action = names(&replaced.drop_index);
    spec.indexes.by_action = [names(&replaced.drop_index), names(&replaced.create_index)].concat();
    spec.truncation = replaced.truncate.clone();
    if replaced.analyze.is_some() {
        spec.analyze = Analyze::Never;
    }
}

impl<S: Source, T: Target> Run<'_, S, T> {
    fn run_script(&self, script: &Script) -> Result<()> {
        script.run(OnFailure::TheyStand, |sql| self.target.execute(sql))
    }

    /// Runs the actions that drop indexes.
    pub(super) fn before_publishing(&self, load: &impl Load, actions: &Actions) -> Result<()> {
        if !actions.replaced.drop_index.is_empty() {
            load.save_indexes()?;
        }
        actions.replaced.drop_index.iter().try_for_each(|(_, script)| self.run_script(script))
    }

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
    pub(super) fn complete(
        &self,
        load: &impl Load,
        Actions { replaced, indexes }: &Actions,
        report: &mut TableReport,
    ) -> Result<()> {
        for step in [Step::Loader].into_iter().chain(STEPS) {
            let started = Instant::now();
            let scripts: Vec<_> = match step.index_kind() {
                Some(kind) => replaced
                    .create_index
                    .iter()
                    .filter(|(name, _)| indexes.kind_of(name, &[], false) == kind)
                    .map(|(_, script)| script)
                    .collect(),
                None => replaced.analyze.iter().filter(|_| step == Step::Analyze).collect(),
            };
            scripts.iter().try_for_each(|script| self.run_script(script))?;
            if load.complete(step)? || !scripts.is_empty() {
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
