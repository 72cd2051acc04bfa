//! Learning from a table's full loads: a side that held the other up gets twice the threads, for as long as that pays.

use super::bottleneck::busy_percent;
use super::tuning::Budget;
use crate::model::{Pace, TableReport};

/// A shorter load says more about chance than about its threads.
const TELLING_SECONDS: f64 = 3.0;
const MOST_THREADS: usize = 16;
const WORTHWHILE_GAIN: f64 = 1.1;

impl Budget {
    pub fn at_pace(self, pace: Pace, reasons: &mut Vec<String>) -> Budget {
        let [readers, writers] = pace.next.unwrap_or(pace.threads);
        if pace.cores != self.cores || readers <= self.readers && writers <= self.writers {
            return self;
        }
        let why = if pace.next.is_some() {
            "as a trial, since one side held up the last load"
        } else {
            "as that was fastest in earlier loads"
        };
        reasons.push(format!("threads: {readers} reader(s) and {writers} writer(s), {why}"));
        Budget { readers: readers.max(self.readers), writers: writers.max(self.writers), ..self }
    }

    /// What is known after a load on this budget.
    pub fn learn(&self, last: Option<Pace>, load: &TableReport) -> Option<Pace> {
        let last = last.filter(|last| last.cores == self.cores);
        let (threads, seconds) = (
            [load.readers.len(), load.writers.len()],
            load.writers.iter().map(|writer| writer.run_seconds).fold(0.0, f64::max),
        );
        let rows_per_s = (load.rows_written as f64 / seconds) as u64;
        match last {
            _ if seconds < TELLING_SECONDS => return last,
            Some(last) if last.next.is_none() || (rows_per_s as f64) < WORTHWHILE_GAIN * last.rows_per_s as f64 => {
                return Some(Pace { next: None, ..last });
            }
            _ => {}
        }
        let [readers, writers] = threads;
        let holds_up = |side, other| busy_percent(side) > 85.0 && busy_percent(other) < 50.0;
        let next = match () {
            () if holds_up(&load.readers, &load.writers) && readers == self.readers => Some([2 * readers, writers]),
            () if holds_up(&load.writers, &load.readers) && self.writers_may_wait => Some([readers, 2 * writers]),
            () => None,
        };
        let next = next.filter(|threads| threads.iter().all(|count| *count <= MOST_THREADS));
        (last.is_some() || next.is_some()).then_some(Pace { cores: self.cores, threads, rows_per_s, next })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CopyOptions, ThreadReport};

    #[test]
    fn readers_double_while_that_pays_and_then_settle_on_the_best() {
        let usual = Budget::new(&CopyOptions::default(), 2, 1);
        let (mut pace, mut used) = (None, Vec::new());
        for _ in 0..5 {
            let budget = pace.map_or(usual, |pace| usual.at_pace(pace, &mut Vec::new()));
            // This source has no more than four cores to give.
            let run_seconds = 40.0 / budget.readers.min(4) as f64;
            let side = |count, busy_percent| {
                vec![ThreadReport { run_seconds, batches: 1, busy_percent, ..Default::default() }; count]
            };
            let load = TableReport {
                rows_written: 4000,
                readers: side(budget.readers, 99.0),
                writers: side(budget.writers, 20.0),
                ..Default::default()
            };
            pace = budget.learn(pace, &load);
            used.push((budget.readers, budget.writers));
        }
        assert_eq!(used, [(2, 2), (4, 2), (8, 2), (4, 2), (4, 2)]);
    }
}
