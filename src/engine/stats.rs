//! Where each thread's time went.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::model::{Latency, ThreadReport};

/// One thread's stopwatch. Whatever isn't reported as idle is busy.
pub struct Meter {
    started: Instant,
    stopped: Option<Duration>,
    idle: Duration,
    rows: u64,
    /// The busy time up to the end of the previous batch.
    batch_mark: Duration,
    batch_micros: Histogram<u32>,
}

impl Meter {
    pub fn start() -> Meter {
        Meter {
            started: Instant::now(),
            stopped: None,
            idle: Duration::ZERO,
            rows: 0,
            batch_mark: Duration::ZERO,
            batch_micros: Histogram::new(2).expect("two significant figures are allowed"),
        }
    }

    pub fn add_idle(&mut self, idle: Duration) {
        self.idle += idle;
    }

    /// Charges the busy time since the previous batch to this one.
    pub fn finish_batch(&mut self, rows: usize) {
        let busy = self.busy();
        // The histogram grows to fit, so recording can't fail.
        let _ = self.batch_micros.record(busy.saturating_sub(self.batch_mark).as_micros() as u64);
        self.batch_mark = busy;
        self.rows += rows as u64;
    }

    pub fn stop(&mut self) {
        self.stopped = Some(self.started.elapsed());
    }

    fn run_time(&self) -> Duration {
        self.stopped.unwrap_or_else(|| self.started.elapsed())
    }

    fn busy(&self) -> Duration {
        self.run_time().saturating_sub(self.idle)
    }
}

/// The readers or the writers of one table.
#[derive(Default)]
pub struct Side {
    pub threads: Vec<ThreadReport>,
    pub rows: u64,
    pub rows_per_second: u64,
    pub latency: Latency,
}

impl Side {
    pub fn of<'a>(meters: impl IntoIterator<Item = &'a Meter>) -> Side {
        let mut side = Side::default();
        let mut all = Meter::start().batch_micros;
        for meter in meters {
            let (run_seconds, busy_seconds) = (meter.run_time().as_secs_f64(), meter.busy().as_secs_f64().max(1e-9));
            side.rows += meter.rows;
            side.rows_per_second += (meter.rows as f64 / busy_seconds) as u64;
            side.threads.push(ThreadReport {
                rows: meter.rows,
                batches: meter.batch_micros.len(),
                run_seconds,
                idle_seconds: meter.idle.as_secs_f64(),
                busy_percent: 100.0 * busy_seconds / run_seconds.max(busy_seconds),
            });
            let _ = all.add(&meter.batch_micros);
        }
        let millis = |quantile| all.value_at_quantile(quantile) as f64 / 1000.0;
        side.latency = Latency { p50: millis(0.5), p95: millis(0.95), p99: millis(0.99), max: millis(1.0) };
        side
    }
}
