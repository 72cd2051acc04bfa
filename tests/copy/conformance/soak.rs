//! Seeded faults of every kind, one after another, under a source that never stops changing.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use postgres::SimpleQueryMessage;

use super::{Subject, Trial};
use crate::support::{Fault, Outcome, Proxy};

const KINDS: [&str; 4] = ["kills at a step", "kills at a moment", "dropped connections", "full disks"];

impl<S: Subject> Trial<S> {
    fn strike(&mut self, kind: usize, whole_run: Duration) -> Outcome {
        let options = ["--chunk-size", "20000", "--mode", ["auto", "full"][self.random.usize(..2)]];
        match kind {
            0 => self.subject.killed_at(self.copy(&options), self.random.u64(..24)).run(),
            1 => {
                let running = self.copy(&options).spawn();
                std::thread::sleep(whole_run.mul_f64(self.random.f64()));
                running.signal("KILL");
                running.finish()
            }
            2 => {
                let proxy = Proxy::start(self.scene.cluster.port, Fault::Cut, self.random.u64(..1_500_000), 1);
                self.copy_from(&self.scene.url_at(proxy.port), &options).run().succeeds()
            }
            _ => self.subject.filling_up(self.copy(&options)).run(),
        }
    }
}

/// `make soak` sets `FAULTS`, for each target.
#[allow(clippy::print_stderr, reason = "`make soak` shows what struck")]
pub fn soak<S: Subject>() {
    let faults = std::env::var("FAULTS").map_or(3, |faults| faults.parse().unwrap());
    let mut trial = Trial::<S>::new(&[("keyed", 70_000, true), ("keyless", 70_000, false), ("small", 500, true)]);
    let started = Instant::now();
    trial.finish(&[]);
    let (whole_run, totals, mut struck) = (started.elapsed(), trial.totals(), [0; KINDS.len()]);
    while struck.iter().sum::<usize>() < faults {
        let mut kinds = [0, 1, 2, 3];
        trial.random.shuffle(&mut kinds);
        let changes: Vec<_> = (0..5).map(|_| trial.change()).collect();
        let (done, mut writer, mut states) =
            (AtomicBool::new(false), trial.scene.connect(), HashSet::<_>::from_iter(trial.in_source()));
        let seen = std::thread::scope(|scope| {
            scope.spawn(|| {
                for change in changes.iter().cycle().take_while(|_| !done.load(Ordering::Relaxed)) {
                    for message in writer.simple_query(&format!("BEGIN; {change} {totals}; COMMIT")).unwrap() {
                        if let SimpleQueryMessage::Row(row) = message {
                            states.insert(
                                (0..row.len()).filter_map(|place| row.get(place)).collect::<Vec<_>>().join("|"),
                            );
                        }
                    }
                    std::thread::sleep(Duration::from_millis(200));
                }
            });
            // Also if a check fails.
            let _stop = StopOnDrop(&done);
            let each = kinds.into_iter().map(|kind| {
                let outcome = trial.strike(kind, whole_run);
                assert!(matches!(outcome.code, None | Some(0)) || outcome.stderr.contains(S::DISK_FULL), "{outcome:?}");
                struck[kind] += usize::from(outcome.code != Some(0) || outcome.stderr.contains("retry"));
                trial.in_target()
            });
            each.collect::<Vec<_>>().concat()
        });
        assert!(seen.iter().all(|state| states.contains(state)), "the source never had one of {seen:?}");
        trial.finish(&[]);
    }
    eprintln!("{:?}", KINDS.iter().zip(struck).collect::<Vec<_>>());
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
