//! Telling whether a chunk that was read under an earlier snapshot would read the same now.
//!
//! Updates move rows between blocks, so a range of blocks proves nothing by itself. But if its files are the same,
//! none of its rows was written since, and it has as many as it had, then they are the same rows. A filter can swap
//! rows with no write, as `now()` or a subquery does, so then the rows' addresses must add up the same as well.

use serde::{Deserialize, Serialize};

use super::history::Position;
use super::scan::TableScan;
use crate::model::{Chunk, Receipt, Result};

/// A hash of a row's address. A chunk's checksum is the XOR of these.
pub const ROW_ADDRESS: &str = "hashtidextended(ctid, tableoid::bigint)";

#[derive(Serialize, Deserialize)]
struct Proof {
    /// Tells a retry under the same snapshot, which needs no check.
    snapshot: String,
    /// `None` if only such a retry may use the chunk.
    position: Option<Position>,
    /// Whether the chunk's blocks are those of single leaves, or of all of them.
    by_leaf: bool,
    files: Vec<u32>,
    checksum: u64,
}

impl TableScan<'_> {
    pub(super) fn write_proof(&self, chunk: &Chunk, checksum: u64) -> Result<Option<String>> {
        // A chunk with no blocks holds an arbitrary share of its rows.
        if !self.resumable || chunk.extents.iter().any(|extent| extent.blocks.is_none()) {
            return Ok(None);
        }
        let snapshot = self.snapshot;
        let lasting = self.values_follow_rows && snapshot.is_durable()?;
        let position = lasting.then(|| snapshot.facts.position.clone());
        let proof = Proof {
            snapshot: snapshot.facts.token.clone(),
            position,
            by_leaf: self.queries.by_leaf(),
            files: self.files(chunk),
            checksum,
        };
        Ok(Some(serde_json::to_string(&proof).expect("plain data")))
    }

    pub(super) fn check_proof(&self, receipt: &Receipt) -> Result<bool> {
        let facts = &self.snapshot.facts;
        let Some(proof) = receipt.proof.as_ref().and_then(|proof| serde_json::from_str::<Proof>(proof).ok()) else {
            return Ok(false);
        };
        if proof.snapshot == facts.token {
            return Ok(true);
        }
        let written = proof.position.and_then(|position| facts.position.written_since(&position).ok());
        let Some(written) =
            written.filter(|_| proof.by_leaf == self.queries.by_leaf() && proof.files == self.files(&receipt.chunk))
        else {
            return Ok(false);
        };

        let checksum =
            if self.tracks_addresses { format!("coalesce(bit_xor({ROW_ADDRESS}), 0)") } else { "0::bigint".to_owned() };
        let totals = format!("count(*), count(*) FILTER (WHERE {written}), {checksum}");
        let (mut rows, mut checksum) = (0, 0);
        for extent in &receipt.chunk.extents {
            let sql = self.queries.rows(&totals, extent);
            let row = self.snapshot.pool.on_any(&self.blocked, |session| session.query_one(&sql, &[]))?;
            if row.get::<_, i64>(1) > 0 {
                return Ok(false);
            }
            rows += row.get::<_, i64>(0) as u64;
            checksum ^= row.get::<_, i64>(2) as u64;
        }
        Ok((rows, checksum) == (receipt.rows, proof.checksum))
    }

    /// The files that a chunk's blocks are in. A partition that is gone adds none.
    fn files(&self, chunk: &Chunk) -> Vec<u32> {
        let holds = |id: u32| !self.queries.by_leaf() || chunk.extents.iter().any(|extent| extent.segment == id);
        self.queries
            .leaves
            .iter()
            .filter(|leaf| holds(leaf.segment.id))
            .flat_map(|leaf| [leaf.segment.id, leaf.file])
            .collect()
    }
}
