//! The reader and writer threads of one table.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::Throttle;
use super::dispatch::Dispatcher;
use super::stats::{Meter, Side};
use crate::contract::{BatchLimits, ChunkSink, Scan};
use crate::model::{Cancel, Error, PageCounts, Result, TableReport};
use crate::policy::{Tuning, Unit};

/// Told the number of rows in each batch that a writer takes.
pub type Progress = Arc<dyn Fn(u64) + Send + Sync>;

/// Reads and writes all `units`, and puts the statistics in `report`. The first error stops every thread.
pub fn run(
    scan: &impl Scan,
    sink: &impl ChunkSink,
    units: Vec<Unit>,
    (tuning, throttle): (&Tuning, &Throttle),
    cancel: &Cancel,
    progress: &Progress,
    report: &mut TableReport,
) -> Result<()> {
    let cancel = cancel.child();
    let pipeline = Pipeline {
        dispatcher: Dispatcher::new(units, tuning.writers, tuning.channel_bytes, cancel.clone()),
        limits: BatchLimits { rows: tuning.batch_rows, bytes: tuning.batch_bytes },
        pages: Mutex::default(),
        first_error: Mutex::default(),
        cancel,
    };
    let meters = |count| (0..count).map(|_| Arc::new(Mutex::new(Meter::start()))).collect::<Vec<_>>();
    let (readers, writers) = (meters(tuning.readers), meters(tuning.writers));
    std::thread::scope(|scope| {
        for meter in &readers {
            scope.spawn(|| pipeline.supervise(meter, || pipeline.read(scan, throttle, meter)));
        }
        let write = |meter: &Arc<_>| pipeline.supervise(meter, || pipeline.write(sink, meter, progress));
        for meter in &writers[1..] {
            scope.spawn(move || write(meter));
        }
        write(&writers[0]);
    });

    let [read, written] = [readers, writers].map(|meters| {
        let meters: Vec<_> = meters.iter().map(|meter| meter.lock()).collect();
        Side::of(meters.iter().map(|meter| &**meter))
    });
    (report.rows_read, report.read_rows_per_s) = (read.rows, read.rows_per_second);
    (report.rows_written, report.write_rows_per_s) = (written.rows, written.rows_per_second);
    (report.readers, report.read_batch_ms) = (read.threads, read.latency);
    (report.writers, report.write_batch_ms) = (written.threads, written.latency);
    report.pages = pipeline.pages.into_inner();
    pipeline.first_error.into_inner().map_or(Ok(()), Err)
}

struct Pipeline {
    dispatcher: Dispatcher,
    limits: BatchLimits,
    pages: Mutex<PageCounts>,
    first_error: Mutex<Option<Error>>,
    cancel: Cancel,
}

impl Pipeline {
    fn supervise(&self, meter: &Mutex<Meter>, work: impl FnOnce() -> Result<()>) {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        meter.lock().stop();
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.fail(error),
            Err(panic) => {
                self.cancel.cancel();
                resume_unwind(panic);
            }
        }
    }

    fn fail(&self, error: Error) {
        self.first_error.lock().get_or_insert(error);
        self.cancel.cancel();
    }

    fn read(&self, scan: &impl Scan, throttle: &Throttle, meter: &Mutex<Meter>) -> Result<()> {
        while let Some(assignment) = idly(meter, || self.dispatcher.next_read())? {
            let senders = &assignment.senders;
            let mut current = 0;
            let summary = scan.read(&assignment.extent, self.limits, &self.cancel, &mut |batch| {
                meter.lock().finish_batch(batch.num_rows());
                idly(meter, || throttle.pay_for(&batch, &self.cancel))?;
                // Staying with one writer for as long as it keeps up keeps neighbouring rows together.
                if senders[current].room() < batch.get_array_memory_size() {
                    current = (0..senders.len()).max_by_key(|&index| senders[index].room()).unwrap_or(0);
                }
                let waited = senders[current].send(batch)?;
                meter.lock().add_idle(waited);
                Ok(())
            })?;
            *self.pages.lock() += summary.pages;
            if let Some(summary) = self.dispatcher.finish_read(&assignment, summary) {
                for sender in senders.iter() {
                    // Record the cause before the channel closes, or its writer would report that instead.
                    let proof = scan.prove(sender.chunk(), &summary).inspect_err(|error| self.fail(error.clone()))?;
                    sender.seal(proof)?;
                }
            }
        }
        Ok(())
    }

    fn write(&self, sink: &impl ChunkSink, meter: &Arc<Mutex<Meter>>, progress: &Progress) -> Result<()> {
        while let Some(stream) = idly(meter, || self.dispatcher.next_chunk())? {
            // A batch is written once the target asks for the next one, or has committed after the last.
            let in_hand = Arc::new(AtomicUsize::new(0));
            let finish_batch = |meter: &mut Meter, rows: usize| (rows > 0).then(|| meter.finish_batch(rows));
            stream.set_pulse(Box::new({
                let (meter, in_hand, progress) = (meter.clone(), in_hand.clone(), progress.clone());
                move |waited, rows| {
                    meter.lock().add_idle(waited);
                    if rows > 0 {
                        finish_batch(&mut meter.lock(), in_hand.swap(rows, Ordering::Relaxed));
                        progress(rows as u64);
                    }
                }
            }));
            sink.write_chunk(&stream).inspect_err(|error| self.fail(error.clone()))?;
            finish_batch(&mut meter.lock(), in_hand.load(Ordering::Relaxed));
            self.dispatcher.finish_chunk();
        }
        Ok(())
    }
}

fn idly<T>(meter: &Mutex<Meter>, wait: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = wait();
    meter.lock().add_idle(started.elapsed());
    result
}
