//! Threads, batch sizes and memory, where the user doesn't set them.

use std::time::Duration;

use bytesize::ByteSize;

use super::{Unit, cores, machine};
use crate::model::{Amount, CopyOptions};

const MIB: u64 = 1 << 20;
/// More readers than this strain a shared warehouse for little gain.
const MAX_AUTO_THREADS: usize = 8;
const MAX_AUTO_JOBS: usize = 4;
const MEMORY_PER_WRITER: u64 = 224 * MIB;
const SERVER_MEMORY: u64 = 160 * MIB;
/// The program itself, with DuckDB's code.
const BASE_MEMORY: u64 = 64 * MIB;
/// With less than this for each writer, DuckDB can't compress a row group of long text.
const TARGET_MEMORY_PER_WRITER: u64 = 48 * MIB;
/// Above this, rows are too wide to hold a whole row group of them in memory.
pub const HEAVY_ROW_BYTES: usize = 4096;
/// Small enough that a batch is still in the processor's cache when its writer gets to it.
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: u64 = 2 * MIB;
/// Arrow's 32-bit offsets need a limit well under 2 GiB, whatever the user asks for.
const MAX_BATCH_BYTES: u64 = 256 * MIB;
const WRITER_BUFFER: u64 = 24 * MIB;
/// A table of up to this size is loaded in less time than it takes to begin and to end a load.
const SMALL_TABLE_BYTES: u64 = 2 * MIB;
/// A load that holds no more than this in memory waits for others, to share their commit.
pub const LIGHT_LOAD_BYTES: usize = 512 << 10;
const MOST_IN_A_COMMIT: usize = 24;
const FAR: Duration = Duration::from_millis(2);
const FETCH_BYTES: u64 = 16 * MIB;

/// `None` is a size that only reading the table can tell.
pub fn is_small(table_bytes: Option<u64>) -> bool {
    table_bytes.is_some_and(|bytes| bytes <= SMALL_TABLE_BYTES)
}

/// The user's budget, or else `usual` as far as the control group allows.
fn within_limits(options: &CopyOptions, usual: u64) -> u64 {
    options.memory_limit.unwrap_or(machine::memory().map_or(usual, |limit| usual.min(limit / 4 * 3)))
}

/// How one command shares the machine among its tables.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub cores: usize,
    pub jobs: usize,
    /// Tables at once, of those that are small.
    pub small_jobs: usize,
    pub(super) readers: usize,
    pub(super) writers: usize,
    /// Whether writers wait for a server, so that more of them than cores can pay.
    pub(super) writers_may_wait: bool,
    pub target_memory: TargetMemory,
    /// For each table.
    pub(super) batch_memory: u64,
}

impl Budget {
    pub fn new(options: &CopyOptions, cores: usize, tables: usize) -> Budget {
        let threads = cores.min(MAX_AUTO_THREADS);
        let memory = within_limits(options, MEMORY_PER_WRITER * options.writers.unwrap_or(threads).max(2) as u64);
        // Half goes to the target and a sixth to batches. Allocators hold on to the rest.
        let usable = memory.saturating_sub(BASE_MEMORY).max(2 * TARGET_MEMORY_PER_WRITER);
        let affordable = (usable / 2 / TARGET_MEMORY_PER_WRITER) as usize;
        let writers = options.writers.unwrap_or(threads.min(affordable));
        let jobs = options.jobs.unwrap_or(cores.clamp(2, MAX_AUTO_JOBS).min(affordable / writers)).min(tables).max(1);
        let is_fixed = options.memory_limit.is_some();
        let target_memory =
            TargetMemory { bytes: usable / 2, first_bytes: usable / 2, writers: (writers * jobs) as u64, is_fixed };
        Budget {
            cores,
            jobs,
            small_jobs: jobs,
            readers: threads,
            writers_may_wait: false,
            writers,
            target_memory,
            batch_memory: usable / 6 / jobs as u64,
        }
    }

    /// For a target that is a server, where only batches take our memory.
    pub fn for_server(options: &CopyOptions, cores: usize, tables: usize) -> Budget {
        let unlimited = Budget::new(&CopyOptions { memory_limit: None, ..options.clone() }, cores, tables);
        let jobs = options.jobs.unwrap_or(cores.clamp(2, MAX_AUTO_JOBS)).min(tables).max(1);
        let usable = within_limits(options, SERVER_MEMORY).saturating_sub(BASE_MEMORY).max(BASE_MEMORY);
        // A small table spends much of its time waiting for the target or for the disk. A loader may mind company.
        let may_double = options.jobs.is_none() && options.memory_limit.is_none() && !options.loader.runs_a_program();
        let small_jobs = if may_double { 2 * jobs } else { jobs };
        Budget { jobs, small_jobs, writers_may_wait: true, batch_memory: usable / 3 / jobs as u64, ..unlimited }
    }

    /// Where the source is far, more is asked of it at once, as each reader waits on the network for part of its time.
    pub fn for_distance(self, options: &CopyOptions, round_trip: Duration) -> Budget {
        if round_trip < FAR {
            return self;
        }
        let readers = (2 * self.readers).min(MAX_AUTO_THREADS);
        Budget { readers, small_jobs: options.jobs.unwrap_or(MAX_AUTO_THREADS), ..self }
    }

    /// How many light loads may share a commit, where each publisher holds so many and as many again wait.
    pub fn loads_in_a_commit(&self, publishers: usize) -> usize {
        (self.batch_memory as usize * self.jobs / LIGHT_LOAD_BYTES / (publishers + 1)).clamp(1, MOST_IN_A_COMMIT)
    }

    /// What each writer may gather, for a target that takes its rows in large pieces.
    pub fn writer_buffer(&self, options: &CopyOptions) -> usize {
        let share = |limit: u64| (limit.saturating_sub(BASE_MEMORY) / 3 / (self.writers * self.jobs) as u64).max(MIB);
        share(within_limits(options, u64::MAX)).min(WRITER_BUFFER) as usize
    }
}

/// What an embedded target may use for its own buffers.
#[derive(Debug, Clone, Copy)]
pub struct TargetMemory {
    pub bytes: u64,
    /// Before it grew.
    first_bytes: u64,
    /// In all tables together.
    writers: u64,
    is_fixed: bool,
}

impl TargetMemory {
    /// Lets each writer hold a row group and compress it, so that wide rows don't spill to disk.
    pub fn grow_for_row_groups(&mut self, row_bytes: u64, row_group: u64) -> bool {
        row_bytes <= HEAVY_ROW_BYTES as u64 && self.grow_to(2 * self.writers * row_bytes * row_group)
    }

    /// Lets one statement move all these parts of heavy rows, which it can't do in pieces.
    pub fn grow_for_heavy_parts(&mut self, parts: usize) -> bool {
        self.grow_to(5 * (parts * self.heavy_part_bytes()) as u64)
    }

    /// Returns whether the limit rose, which it can't if the user set the budget.
    fn grow_to(&mut self, needed: u64) -> bool {
        let needed = machine::memory().map_or(needed, |limit| needed.min(limit / 2));
        let grows = !self.is_fixed && needed > self.bytes;
        if grows {
            self.bytes = needed;
        }
        grows
    }

    /// How much of heavy rows each writer may hold at once. Committing and compressing them takes a few copies.
    pub fn heavy_part_bytes(&self) -> usize {
        (self.first_bytes / (6 * self.writers)) as usize
    }
}

/// The settings for one table.
#[derive(Debug, Clone)]
pub struct Tuning {
    pub readers: usize,
    pub writers: usize,
    pub batch_rows: usize,
    pub batch_bytes: usize,
    pub channel_bytes: usize,
    pub fetch: Amount,
}

impl Tuning {
    /// The settings for a table with more than enough work for every thread.
    pub fn new(options: &CopyOptions, budget: &Budget) -> Tuning {
        let (readers, writers) = (options.readers.unwrap_or(budget.readers), budget.writers);
        // Up to two channels are open for each writer, and each thread holds a batch besides.
        let share = budget.batch_memory / (3 * writers + readers) as u64;
        let batch_bytes = share.min(if options.batch_size.is_some() { MAX_BATCH_BYTES } else { BATCH_BYTES });
        Tuning {
            readers,
            writers,
            batch_rows: options.batch_size.unwrap_or(BATCH_ROWS),
            batch_bytes: batch_bytes as usize,
            channel_bytes: share.min(FETCH_BYTES.max(batch_bytes)) as usize,
            fetch: options.fetch_size.unwrap_or(Amount::Bytes(FETCH_BYTES)),
        }
    }

    /// Drops the threads that these units have no work for, and explains the result.
    pub fn fit(
        &mut self,
        options: &CopyOptions,
        units: &[Unit],
        reader_limit: Option<&(usize, String)>,
        resumable: bool,
    ) -> Vec<String> {
        let reads: usize = units.iter().map(|unit| unit.reads.len()).sum();
        let chunks: usize = units.iter().map(|unit| unit.chunks.len()).sum();
        // A crash loses each writer's chunk, which should be no more than a quarter of the table.
        let most_writers = if resumable && chunks == units.len() { chunks.min((chunks / 4).max(2)) } else { chunks };
        let limit = |count: &mut usize, noun: &str, asked: Option<usize>, most: usize, why: String| {
            let why = match asked {
                None if most < *count => why,
                None if *count > cores() => {
                    "more than the cores, as they wait on a server for part of their time".to_owned()
                }
                None => format!("one for each core, up to {MAX_AUTO_THREADS} and within the memory budget"),
                Some(_) => "as asked".to_owned(),
            };
            *count = asked.unwrap_or((*count).min(most).max(1));
            format!("{noun}: {count}, {why}")
        };
        let mut readers = limit(&mut self.readers, "readers", options.readers, reads, format!("for {reads} read(s)"));
        let writers =
            limit(&mut self.writers, "writers", options.writers, most_writers, format!("for {chunks} chunk(s)"));
        if let Some((most, why)) = reader_limit.filter(|(most, _)| *most < self.readers) {
            self.readers = *most;
            readers = format!("readers: {most}, as {why}");
        }
        let fetch = match self.fetch {
            Amount::Rows(rows) => format!("about {rows} rows"),
            Amount::Bytes(bytes) => format!("up to {}", ByteSize(bytes)),
        };
        let batch = ByteSize(self.batch_bytes as u64);
        vec![readers, writers, format!("batches: up to {} rows or {batch}, from reads of {fetch}", self.batch_rows)]
    }
}
