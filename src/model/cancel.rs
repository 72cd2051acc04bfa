use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{Error, ErrorKind, Result, every};

/// Stops a running copy from another thread. Clones share one flag.
#[derive(Debug, Clone, Default)]
pub struct Cancel(Arc<Flag>);

#[derive(Debug, Default)]
struct Flag {
    raised: AtomicBool,
    parent: Option<Cancel>,
}

impl Cancel {
    /// The longest that a waiting thread goes without looking at its flag.
    pub(crate) const POLL: Duration = Duration::from_millis(50);

    /// Asks the work to stop. Tables that are not yet published stay as they were.
    pub fn cancel(&self) {
        self.0.raised.store(true, Ordering::Relaxed);
    }

    /// Whether a stop was asked for.
    pub fn is_cancelled(&self) -> bool {
        self.0.raised.load(Ordering::Relaxed) || self.0.parent.as_ref().is_some_and(Cancel::is_cancelled)
    }

    /// A flag that follows this one, and can also be raised alone.
    pub(crate) fn child(&self) -> Cancel {
        Cancel(Arc::new(Flag { raised: AtomicBool::new(false), parent: Some(self.clone()) }))
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::new(ErrorKind::Interrupted, "interrupted")) } else { Ok(()) }
    }

    /// Runs `work`, which can't look at the flag itself. From a stop on, `interrupt` is called again and again with the
    /// time since, until `work` ends.
    pub(crate) fn while_watching<T>(&self, interrupt: impl Fn(Duration) + Send, work: impl FnOnce() -> T) -> T {
        let mut since = None;
        let tick = move || {
            if self.is_cancelled() {
                interrupt(since.get_or_insert_with(Instant::now).elapsed());
            }
        };
        every(Self::POLL, tick, work)
    }

    pub(crate) fn sleep(&self, duration: Duration) -> Result<()> {
        let until = Instant::now() + duration;
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            self.check()?;
            std::thread::sleep(left.min(Self::POLL));
        }
        self.check()
    }
}
