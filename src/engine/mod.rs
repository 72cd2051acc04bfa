//! One table: decides how to load it, resumes, runs readers and writers, reconciles keys, publishes and verifies.

mod approach;
mod compare;
mod dispatch;
mod guard;
mod pipeline;
mod publish;
mod reconcile;
mod run;
mod stage;
mod stats;
mod transfer;
mod verify;

pub use publish::publish;
pub use run::{Run, TableJob};
pub use stage::stage_table;
pub use verify::verify_table;
