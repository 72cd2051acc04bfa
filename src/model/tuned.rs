//! What trials and earlier loads have shown of threads and batch sizes.

use serde::{Deserialize, Serialize};

/// What full loads of a table have shown. Targets store it as JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    /// Those of the machine that it was seen on.
    pub cores: usize,
    /// The readers and the writers that did best, and their rate.
    pub threads: [usize; 2],
    pub rows_per_s: u64,
    /// Those that the next load is to try.
    pub next: Option<[usize; 2]>,
}

/// One load of `decant tune`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// As `--readers`.
    pub readers: usize,
    /// As `--writers`.
    pub writers: usize,
    /// As `--batch-size`.
    pub batch_size: usize,
    /// From the first read to the last commit.
    pub rows_per_s: u64,
    /// What the readers would reach if the writers kept up.
    pub read_rows_per_s: u64,
    /// And the writers, if the readers did.
    pub write_rows_per_s: u64,
}

/// What `decant tune` found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Tuned {
    /// The rows that each trial loaded.
    pub rows: u64,
    /// One for each setting that was tried, with its best rate.
    pub trials: Vec<Trial>,
    /// With decant's own choice.
    pub default: Trial,
    /// The default, unless another was clearly faster.
    pub best: Trial,
    /// Whether the search ended before the time did.
    pub is_complete: bool,
}
