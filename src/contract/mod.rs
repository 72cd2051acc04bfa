//! What the engine asks of a source and a target, and the channel between them.
//!
//! All calls block. The engine gives each reader and writer a thread.

mod channel;
mod source;
mod target;

pub use channel::{ChunkSender, ChunkStream, chunk_channel};
pub use source::{BatchLimits, BatchSink, Description, Measure, ReadSummary, Source, SourceTable};
pub use target::{Existing, Load, LoadPlan, LoadSpec, Loaded, Target, TargetProfile};
