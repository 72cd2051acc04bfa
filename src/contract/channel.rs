//! The channel that carries one chunk from any number of readers to its writer. It is bounded in bytes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::{Condvar, Mutex};

use crate::model::{Cancel, Chunk, Error, Receipt, Result};

enum Message {
    Batch { batch: RecordBatch, bytes: usize },
    Seal { rows: u64, proof: Option<String> },
}

struct Shared {
    chunk: Chunk,
    capacity: usize,
    queued_bytes: Mutex<usize>,
    drained: Condvar,
    cancel: Cancel,
}

/// A channel that holds up to `capacity` bytes, or one batch of any size. Waits at either end stop on `cancel`.
pub fn chunk_channel(chunk: Chunk, capacity: usize, cancel: Cancel) -> (ChunkSender, ChunkStream) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let shared = Arc::new(Shared { chunk, capacity, queued_bytes: Mutex::new(0), drained: Condvar::new(), cancel });
    (
        ChunkSender { shared: shared.clone(), sender, rows: Mutex::new(0) },
        ChunkStream { shared, receiver, taken: Arc::default() },
    )
}

pub struct ChunkSender {
    shared: Arc<Shared>,
    sender: Sender<Message>,
    rows: Mutex<u64>,
}

impl ChunkSender {
    pub fn chunk(&self) -> &Chunk {
        &self.shared.chunk
    }

    /// The bytes that can be sent without waiting.
    pub fn room(&self) -> usize {
        self.shared.capacity.saturating_sub(*self.shared.queued_bytes.lock())
    }

    /// Sends a batch, and returns how long it had to wait for room.
    pub fn send(&self, batch: RecordBatch) -> Result<Duration> {
        let Shared { capacity, queued_bytes, drained, cancel, .. } = &*self.shared;
        let bytes = batch.get_array_memory_size();
        let started = Instant::now();
        let mut queued = queued_bytes.lock();
        while *queued > 0 && *queued + bytes > *capacity && !cancel.is_cancelled() {
            drained.wait_for(&mut queued, Cancel::POLL);
        }
        cancel.check()?;
        *queued += bytes;
        drop(queued);
        let waited = started.elapsed();
        *self.rows.lock() += batch.num_rows() as u64;
        self.post(Message::Batch { batch, bytes })?;
        Ok(waited)
    }

    /// Declares the chunk whole. Without this, its writer fails.
    pub fn seal(&self, proof: Option<String>) -> Result<()> {
        self.post(Message::Seal { rows: *self.rows.lock(), proof })
    }

    fn post(&self, message: Message) -> Result<()> {
        self.sender.send(message).map_err(|_| Error::database("a writer stopped before its chunk was whole"))
    }
}

/// Told, after each wait at the receiving end, how long it took and how many rows came.
pub type Pulse = Box<dyn FnMut(Duration, usize) + Send>;

/// The receiving end. Clones share one position, so that a driver's own thread can pull on the writer's behalf.
#[derive(Clone)]
pub struct ChunkStream {
    shared: Arc<Shared>,
    receiver: Receiver<Message>,
    taken: Arc<Mutex<Taken>>,
}

#[derive(Default)]
struct Taken {
    rows: u64,
    receipt: Option<Receipt>,
    pulse: Option<Pulse>,
}

impl ChunkStream {
    pub fn chunk(&self) -> &Chunk {
        &self.shared.chunk
    }

    pub fn set_pulse(&self, pulse: Pulse) {
        self.taken.lock().pulse = Some(pulse);
    }

    /// The next batch, or `None` once the chunk is sealed. A channel that merely closes is an error, so that a dead
    /// reader never looks like a short table.
    pub fn next_batch(&self) -> Result<Option<RecordBatch>> {
        let mut taken = self.taken.lock();
        if taken.receipt.is_some() {
            return Ok(None);
        }
        let started = Instant::now();
        let batch = match self.receive()? {
            Message::Batch { batch, bytes } => {
                *self.shared.queued_bytes.lock() -= bytes;
                self.shared.drained.notify_all();
                taken.rows += batch.num_rows() as u64;
                Some(batch)
            }
            Message::Seal { rows, proof } if rows == taken.rows => {
                taken.receipt = Some(Receipt { chunk: self.chunk().clone(), rows, proof });
                None
            }
            Message::Seal { rows, .. } => {
                return Err(Error::database(format!("a chunk of {rows} rows arrived with {}", taken.rows)));
            }
        };
        if let Some(pulse) = &mut taken.pulse {
            pulse(started.elapsed(), batch.as_ref().map_or(0, RecordBatch::num_rows));
        }
        Ok(batch)
    }

    pub fn is_sealed(&self) -> bool {
        self.taken.lock().receipt.is_some()
    }

    /// The chunk's receipt, if it was pulled to its seal and the target took as many rows as were sent.
    pub fn receipt(&self, rows_written: u64) -> Result<Receipt> {
        match &self.taken.lock().receipt {
            Some(receipt) if receipt.rows == rows_written => Ok(receipt.clone()),
            Some(receipt) => {
                Err(Error::database(format!("the target took {rows_written} rows of a chunk of {}", receipt.rows)))
            }
            None => Err(Error::database("the target stopped before the end of a chunk")),
        }
    }

    fn receive(&self) -> Result<Message> {
        loop {
            self.shared.cancel.check()?;
            match self.receiver.recv_timeout(Cancel::POLL) {
                Ok(message) => return Ok(message),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::database("a reader stopped before its chunk was whole"));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{ArrayRef, Int64Array};

    use super::*;
    use crate::model::ErrorKind;

    fn batch(rows: i64) -> RecordBatch {
        RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(0..rows)) as ArrayRef)]).unwrap()
    }

    fn channel(capacity: usize, cancel: &Cancel) -> (ChunkSender, ChunkStream) {
        chunk_channel(Chunk { id: 7, extents: Vec::new() }, capacity, cancel.clone())
    }

    #[test]
    fn a_closed_channel_is_not_a_short_chunk() {
        let (sender, stream) = channel(1 << 20, &Cancel::default());
        sender.send(batch(3)).unwrap();
        drop(sender);
        assert_eq!(stream.next_batch().unwrap().unwrap().num_rows(), 3);
        assert!(stream.next_batch().is_err());
        assert!(stream.receipt(3).is_err());
    }

    #[test]
    fn a_receipt_needs_the_seal_and_every_row() {
        let (sender, stream) = channel(1 << 20, &Cancel::default());
        sender.send(batch(3)).unwrap();
        sender.seal(None).unwrap();
        while stream.next_batch().unwrap().is_some() {}
        assert!(stream.receipt(2).is_err());
        assert_eq!(stream.receipt(3).unwrap().chunk.id, 7);
    }

    #[test]
    fn a_full_channel_holds_the_sender_until_it_is_cancelled() {
        let cancel = Cancel::default();
        let (sender, stream) = channel(100, &cancel);
        sender.send(batch(1000)).expect("one batch always fits");
        std::thread::scope(|scope| {
            let second = scope.spawn(|| sender.send(batch(1000)));
            std::thread::sleep(Cancel::POLL);
            cancel.cancel();
            assert_eq!(second.join().unwrap().unwrap_err().kind(), ErrorKind::Interrupted);
        });
        assert_eq!(stream.receiver.len(), 1);
    }
}
