//! One snapshot of a source for many copy tasks, so that their tables agree and each needn't take its own.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::db::postgres::Moment;
use crate::model::Result;

#[derive(Default)]
pub struct Moments {
    /// By the source's connection.
    shared: Mutex<HashMap<String, Shared>>,
    /// How many tasks are running that may need to lock a source's tables.
    writers: AtomicUsize,
}

struct Shared {
    /// `None` if it couldn't be taken, as when one task's table is missing. Each task then takes its own.
    moment: Option<Arc<Moment>>,
    /// The jobs that it was taken for, and that have yet to end.
    jobs: HashSet<usize>,
}

/// While it lives, no snapshot outlasts the copies that are reading it.
pub struct Writing<'a>(&'a Moments);

impl Moments {
    /// The moment that `job` was counted into. If there is none, `take` gives a new one and the jobs that it serves.
    pub fn get(
        &self,
        source: &str,
        job: usize,
        take: impl FnOnce() -> (Result<Moment>, HashSet<usize>),
    ) -> Option<Arc<Moment>> {
        let mut shared = self.shared.lock();
        if self.writers.load(Ordering::Relaxed) > 0 {
            return None;
        }
        let is_usable =
            |old: &Shared| old.jobs.contains(&job) && old.moment.as_ref().is_none_or(|moment| !moment.is_lost());
        if !shared.get(source).is_some_and(is_usable) {
            shared.remove(source);
            let (moment, jobs) = take();
            shared.insert(source.to_owned(), Shared { moment: moment.ok().map(Arc::new), jobs });
        }
        shared[source].moment.clone()
    }

    /// Whether `job` was counted into this moment.
    pub fn serves(&self, source: &str, job: usize, moment: &Arc<Moment>) -> bool {
        let is_it = |shared: &Shared| shared.moment.as_ref().is_some_and(|own| Arc::ptr_eq(own, moment));
        self.shared.lock().get(source).is_some_and(|shared| is_it(shared) && shared.jobs.contains(&job))
    }

    /// Lets go of each moment that no job is left to read.
    pub fn finish(&self, job: usize) {
        self.shared.lock().retain(|_, shared| {
            shared.jobs.remove(&job);
            !shared.jobs.is_empty()
        });
    }

    /// For a task that may truncate or alter a source's table, and would wait for ever behind a snapshot that is kept for
    /// a job which in turn waits for that task's place.
    pub fn writing(&self) -> Writing<'_> {
        self.writers.fetch_add(1, Ordering::Relaxed);
        self.shared.lock().clear();
        Writing(self)
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.0.writers.fetch_sub(1, Ordering::Relaxed);
    }
}
