//! What the engine asks of a source and a target, and the channel between them.
//!
//! All calls block. The engine gives each reader and writer a thread.

mod channel;
mod console;
mod digests;
mod source;
mod target;

pub use channel::{ChunkSender, ChunkStream, chunk_channel};
pub use console::{Console, Notes};
pub use digests::{BUCKET_SUM_MODULUS, Bucket, Comparison, Digests, RowDetail, RowDigest};
pub use source::{
    BatchLimits, BatchSink, Changes, Description, Measure, RangeCounts, ReadSummary, Scan, ScanPlan, Source,
    SourceTable, Subset, Survey,
};
pub use target::{
    ABANDONED_DAYS, Applied, BadKey, ChunkSink, Commit, Existing, Inspection, Load, LoadPlan, LoadSpec, Loaded, Mark,
    Method, Removal, Tally, Target, TargetProfile,
};
