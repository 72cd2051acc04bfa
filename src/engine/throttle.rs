//! `--max-rate`, which all the readers of a command share.

use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use parking_lot::Mutex;

use crate::model::{Amount, Cancel, Result};

/// What a pause in reading may be made up for.
const MOST_CREDIT: Duration = Duration::from_millis(100);

pub struct Throttle {
    per_second: Option<Amount>,
    /// When all that was read so far is paid for.
    due: Mutex<Instant>,
}

impl Throttle {
    pub fn new(per_second: Option<Amount>) -> Throttle {
        Throttle { per_second, due: Mutex::new(Instant::now()) }
    }

    /// Waits out the time that `batch` is worth. Meanwhile the source is held up by a full socket.
    pub fn pay_for(&self, batch: &RecordBatch, cancel: &Cancel) -> Result<()> {
        let bytes =
            || batch.columns().iter().filter_map(|array| array.to_data().get_slice_memory_size().ok()).sum::<usize>();
        let seconds = match self.per_second {
            None => return Ok(()),
            Some(Amount::Rows(rate)) => batch.num_rows() as f64 / rate as f64,
            Some(Amount::Bytes(rate)) => bytes() as f64 / rate as f64,
        };
        cancel.sleep(self.wait_after(Instant::now(), Duration::from_secs_f64(seconds)))
    }

    fn wait_after(&self, now: Instant, cost: Duration) -> Duration {
        let mut due = self.due.lock();
        *due = (*due).max(now - MOST_CREDIT) + cost;
        due.saturating_duration_since(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_wait_in_turn_and_a_pause_earns_little() {
        let (throttle, second) = (Throttle::new(None), Duration::from_secs(1));
        let start = *throttle.due.lock();
        assert_eq!([0, 0].map(|_| throttle.wait_after(start, second)), [second, 2 * second]);
        assert_eq!(throttle.wait_after(start + 60 * second, second), second - MOST_CREDIT);
    }
}
