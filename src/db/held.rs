//! The rows of a small table, held in memory until it is published. Staging them would take longer than storing them.

use arrow_array::RecordBatch;
use parking_lot::Mutex;

use crate::contract::{ChunkStream, LoadSpec, Method};
use crate::model::{Error, ErrorKind, Result};
use crate::policy::LIGHT_LOAD_BYTES;

/// Compressed values and NULLs can take far more room here than in the source.
const MOST_BYTES: usize = 8 << 20;

/// The batches, and their size.
#[derive(Default)]
pub struct HeldRows(Mutex<(Vec<RecordBatch>, usize)>);

impl HeldRows {
    /// Whether the load has few rows, and asks nothing about them that only staging could answer.
    pub fn suit(spec: &LoadSpec) -> bool {
        let has_only_its_own_key =
            spec.indexes.declared.is_empty() && (spec.key.is_empty() || spec.key == spec.primary_key);
        spec.is_small
            && spec.method == Method::Replace
            && has_only_its_own_key
            && !spec.keep_staging
            && !spec.has_actions()
    }

    pub fn take_chunk(&self, stream: &ChunkStream) -> Result<()> {
        while let Some(batch) = stream.next_batch()? {
            let (batches, bytes) = &mut *self.0.lock();
            *bytes += batch.get_array_memory_size();
            batches.push(batch);
            if *bytes > MOST_BYTES {
                return Err(Error::new(ErrorKind::Outgrown, "the table is larger than its stored size suggests"));
            }
        }
        Ok(())
    }

    pub fn are_light(&self) -> bool {
        self.0.lock().1 <= LIGHT_LOAD_BYTES
    }

    pub fn batches(&self) -> Vec<RecordBatch> {
        self.0.lock().0.clone()
    }
}
