//! Hands reads to readers and chunks to writers.
//!
//! Any reader serves any open chunk, so one reader can feed four writers and four can feed one. No more chunks are
//! unsealed than there are writers, so a reader never waits on a channel that only it could get a writer for.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use crate::contract::{ChunkSender, ChunkStream, ReadSummary, chunk_channel};
use crate::model::{Cancel, Extent, Result};
use crate::policy::Unit;

pub struct Dispatcher {
    state: Mutex<State>,
    changed: Condvar,
    writers: usize,
    channel_bytes: usize,
    cancel: Cancel,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Unit>,
    unsealed: Vec<OpenUnit>,
    without_writer: VecDeque<ChunkStream>,
    /// Chunks that are open and not yet written. Their channels are what takes memory.
    unwritten: usize,
}

struct OpenUnit {
    senders: Arc<[ChunkSender]>,
    reads: VecDeque<Extent>,
    reading: usize,
    summary: ReadSummary,
}

/// One read, and the channels that its batches may go to.
pub struct Assignment {
    pub extent: Extent,
    pub senders: Arc<[ChunkSender]>,
}

impl Dispatcher {
    pub fn new(units: Vec<Unit>, writers: usize, channel_bytes: usize, cancel: Cancel) -> Dispatcher {
        let state = Mutex::new(State { waiting: units.into(), ..State::default() });
        Dispatcher { state, changed: Condvar::new(), writers, channel_bytes, cancel }
    }

    /// Waits for the next read. `None` means that all have been handed out.
    pub fn next_read(&self) -> Result<Option<Assignment>> {
        self.wait_for(|state| {
            self.open_units(state);
            let unread = state.unsealed.iter_mut().filter(|unit| !unit.reads.is_empty());
            match unread.min_by_key(|unit| (unit.reading, std::cmp::Reverse(unit.senders[0].room()))) {
                Some(unit) => {
                    unit.reading += 1;
                    Some(unit.reads.pop_front().map(|extent| Assignment { extent, senders: unit.senders.clone() }))
                }
                None => state.waiting.is_empty().then_some(None),
            }
        })
    }

    /// Records a finished read. After a unit's last, returns the summary of them all, and the caller must seal.
    pub fn finish_read(&self, assignment: &Assignment, summary: ReadSummary) -> Option<ReadSummary> {
        let mut state = self.state.lock();
        let index = state.unsealed.iter().position(|unit| Arc::ptr_eq(&unit.senders, &assignment.senders))?;
        let unit = &mut state.unsealed[index];
        unit.summary += summary;
        unit.reading -= 1;
        if unit.reading > 0 || !unit.reads.is_empty() {
            return None;
        }
        self.changed.notify_all();
        Some(state.unsealed.remove(index).summary)
    }

    /// Waits for the next chunk to write. `None` means that all have been handed out.
    pub fn next_chunk(&self) -> Result<Option<ChunkStream>> {
        self.wait_for(|state| match state.without_writer.pop_front() {
            Some(stream) => Some(Some(stream)),
            None => state.waiting.is_empty().then_some(None),
        })
    }

    pub fn finish_chunk(&self) {
        self.state.lock().unwritten -= 1;
        self.changed.notify_all();
    }

    fn open_units(&self, state: &mut State) {
        loop {
            let unsealed: usize = state.unsealed.iter().map(|unit| unit.senders.len()).sum();
            let room = (self.writers - unsealed).min(2 * self.writers - state.unwritten);
            let Some(unit) = state.waiting.pop_front_if(|unit| unit.chunks.len() <= room) else { return };
            let channels =
                unit.chunks.into_iter().map(|chunk| chunk_channel(chunk, self.channel_bytes, self.cancel.clone()));
            let (senders, streams): (Vec<_>, Vec<_>) = channels.unzip();
            state.unwritten += streams.len();
            state.without_writer.extend(streams);
            let (senders, reads) = (senders.into(), unit.reads.into());
            state.unsealed.push(OpenUnit { senders, reads, reading: 0, summary: ReadSummary::default() });
            self.changed.notify_all();
        }
    }

    fn wait_for<T>(&self, mut ready: impl FnMut(&mut State) -> Option<T>) -> Result<T> {
        let mut state = self.state.lock();
        loop {
            self.cancel.check()?;
            if let Some(found) = ready(&mut state) {
                return Ok(found);
            }
            self.changed.wait_for(&mut state, Cancel::POLL);
        }
    }
}
