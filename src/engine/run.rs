//! What the tables of one command share, and how an attempt at one is repeated.

use std::fmt::Display;

use super::Throttle;
use crate::contract::{Inspection, Loaded, Measure, Source, Target};
use crate::model::{
    Cancel, CopyOptions, Error, ErrorKind, Event, LoadMode, Observer, ReplacementsByLoad, Result, TableName, TargetName,
};
use crate::policy::{self, Budget, Tuning};

pub struct Run<'a, S, T> {
    pub source: &'a S,
    pub target: &'a T,
    pub options: &'a CopyOptions,
    pub budget: Budget,
    pub throttle: &'a Throttle,
    pub cancel: &'a Cancel,
    pub observer: &'a Observer,
}

#[derive(Debug, Clone)]
pub struct TableJob<'a> {
    pub source: TableName,
    pub target: TargetName,
    /// Tables that go together may each have their own.
    pub options: &'a CopyOptions,
    pub replacements: &'a ReplacementsByLoad,
}

impl<'a, S: Source, T: Target> Run<'a, S, T> {
    pub(super) fn for_job(&self, job: &TableJob<'a>) -> Run<'a, S, T> {
        Run { options: job.options, ..*self }
    }

    pub fn is_small(&self, job: &TableJob) -> bool {
        policy::is_small(self.source.size(&job.source))
    }

    /// Repeats `attempt` after a passing fault, and once more if a type or a size that was only estimated is too small.
    ///
    /// A retry takes the same path as a restart after a crash: it opens the load, and keeps what is still good.
    pub(super) fn persist<R>(&self, job: &TableJob, mut attempt: impl FnMut(Measure) -> Result<R>) -> Result<R> {
        let (mut measure, mut retries) = (Measure::Sample, 0);
        loop {
            self.cancel.check()?;
            let error = match attempt(measure) {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::Outgrown if measure == Measure::Sample => measure = Measure::Everything,
                ErrorKind::Passing if self.source.check_snapshot().is_err() => {
                    return Err(error.with_kind(ErrorKind::SnapshotLost));
                }
                ErrorKind::Passing => self.wait_to_retry(&job.source, &error, &mut retries)?,
                _ => return Err(error),
            }
        }
    }

    /// Announces the next retry and pauses before it. Returns `error` if there are none left.
    pub(super) fn wait_to_retry(&self, table: &impl Display, error: &Error, retries: &mut u32) -> Result<()> {
        if *retries == self.options.retries {
            return Err(error.clone());
        }
        *retries += 1;
        (self.observer)(Event::Notice(&format!("{table}: {error}; retry {retries} of {}", self.options.retries)));
        self.cancel.sleep(policy::backoff(*retries))
    }

    /// The record of the target's table, if decant loaded it from this job's source.
    pub(super) fn last_load<'i>(&self, job: &TableJob, inspection: &'i Inspection) -> Option<&'i Loaded> {
        let loaded = inspection.existing.as_ref()?.loaded.as_ref()?;
        (loaded.origin == self.source.origin(&job.source)).then_some(loaded)
    }

    /// Describes the source's table, with measured types that go on from the target's.
    pub(super) fn open_table(&self, job: &TableJob, inspection: &Inspection, measure: Measure) -> Result<S::Table<'a>> {
        let options = self.options;
        let readers = Tuning::new(options, &self.budget).readers;
        let open = |previous| self.source.open(&job.source, options, previous, measure, readers);
        let measures_afresh = options.truncate && options.mode == LoadMode::Full;
        let loaded =
            self.last_load(job, inspection).filter(|_| !measures_afresh).map_or(&[][..], |loaded| &loaded.columns);
        // An interrupted load may have measured every row, and its chunks fit only those types.
        match inspection
            .staged_columns
            .as_deref()
            .filter(|_| measure == Measure::Sample && !options.restart_all)
            .map(open)
        {
            Some(Err(error)) if error.kind() == ErrorKind::Value => open(loaded),
            Some(opened) => opened,
            None => open(loaded),
        }
    }
}
