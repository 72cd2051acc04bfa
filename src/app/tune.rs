//! `decant tune`: timed trials on the real source and target.

use std::time::{Duration, Instant};

use indicatif::HumanCount;

use super::pass::Work;
use super::{CopyJob, Store, on_own_thread};
use crate::contract::Target;
use crate::db::postgres::Snapshot;
use crate::engine::{self, Run, TableJob};
use crate::model::{Cancel, Error, ErrorKind, Event, Result, Trial, Tuned, every};
use crate::policy::{Search, Setting};

/// For the first look, which also warms the caches.
const FIRST_ROWS: u64 = 100_000;
/// About how many a search takes, with room for the slow ones.
const TRIALS: f64 = 28.0;

struct Trying<'s>(u64, &'s Cancel);

impl Work for Trying<'_> {
    type Report = (Trial, u64);

    fn run<'a, T: Target>(&self, run: &Run<'a, Snapshot, T>, jobs: &[TableJob<'a>]) -> Result<Vec<(Trial, u64)>> {
        match jobs {
            [job] => Ok(vec![engine::try_table(run, job, self.0, self.1)?]),
            _ => Err(Error::usage(format!("tuning takes one table, and these names mean {}", jobs.len()))),
        }
    }
}

impl CopyJob {
    /// What `decant tune` does: loads the start of the job's one table into scratch space in `store`, with various
    /// numbers of readers and writers and batch sizes, for at most `time`. It publishes nothing.
    pub fn tune(&self, store: &Store, time: Duration) -> Result<Tuned> {
        let (started, mut job) = (Instant::now(), self.clone());
        job.cancel = self.cancel.child();
        let stop = job.cancel.clone();
        let search = || {
            let no_time = || {
                Error::usage("not one trial ended in the time given")
                    .with_hint("raise --time, or narrow a view with --where")
            };
            let (first, 1..) = self.try_once(&job, store, FIRST_ROWS)?.ok_or_else(no_time)? else {
                return Err(Error::usage("the start of the table has no rows to tune with"));
            };
            let most_rows = (first.rows_per_s as f64 * time.as_secs_f64() / TRIALS) as u64;
            let (default, rows) = self.try_once(&job, store, most_rows.max(1))?.ok_or_else(no_time)?;
            let load = |[readers, writers, batch_size]: Setting| {
                let mut job = job.clone();
                (job.options.readers, job.options.writers) = (Some(readers), Some(writers));
                // A size that is asked for also lifts the limit on a batch's bytes.
                if batch_size != default.batch_size {
                    job.options.batch_size = Some(batch_size);
                }
                Ok(self.try_once(&job, store, most_rows.max(1))?.map(|(trial, _)| Trial { readers, ..trial }))
            };
            let mut search = Search { trials: vec![default], load };
            let is_complete = search.run()?;
            Ok(Tuned { rows, default: search.trials[0], best: search.best(), trials: search.trials, is_complete })
        };
        let watch = move || {
            if started.elapsed() >= time {
                stop.cancel()
            }
        };
        on_own_thread(|| every(Cancel::POLL, watch, search))
    }

    /// `None` if the time ran out.
    fn try_once(&self, job: &CopyJob, store: &Store, most_rows: u64) -> Result<Option<(Trial, u64)>> {
        let (trial, rows) = match job.cancel.check().and_then(|()| {
            job.clone()
                .cancelled_by(Cancel::default())
                .in_pass(store, true, |pass| pass.repeat_until_settled(&Trying(most_rows, &job.cancel)))
        }) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return self.cancel.check().map(|()| None),
            trials => trials?.remove(0),
        };
        let Trial { readers, writers, batch_size, rows_per_s, .. } = trial;
        (self.observer)(Event::Notice(&format!(
            "{readers} reader(s), {writers} writer(s), batches of {batch_size}: {} rows at {} rows/s",
            HumanCount(rows),
            HumanCount(rows_per_s)
        )));
        Ok(Some((trial, rows)))
    }
}
