//! Copies one table: decides, resumes, runs readers and writers, and publishes.

mod dispatch;
mod guard;
mod pipeline;
mod resume;
mod stats;
mod table;

pub use table::{Run, TableJob, copy_table};
