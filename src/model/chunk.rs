//! How a table is divided for reading, writing and restarting.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A piece of a table that is stored by itself, such as a partition.
#[derive(Debug, Clone, PartialEq)]
pub struct Segment {
    pub id: u32,
    /// How many blocks it has. `None` if it can only be read in one go, as a view must be.
    pub blocks: Option<u64>,
    pub block_bytes: u64,
    /// An estimate.
    pub rows_per_block: f64,
    /// An estimate of the data that a block stands for, values stored out of line included.
    pub data_per_block: f64,
}

/// Some blocks of one segment, or all of a segment that has none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub segment: u32,
    pub blocks: Option<Range<u64>>,
}

/// The rows that one writer makes durable together, and so the unit of restart.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub id: u32,
    pub extents: Vec<Extent>,
}

/// The record of a finished chunk. Targets store it as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub chunk: Chunk,
    pub rows: u64,
    /// What the source needs in order to tell later whether the chunk is unchanged. `None` if it won't be able to.
    pub proof: Option<String>,
}
