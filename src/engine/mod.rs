//! One table: decides how to load it, resumes, runs readers and writers, reconciles keys, publishes and verifies.

mod approach;
mod compare;
mod define;
mod dispatch;
mod guard;
mod measure;
mod pipeline;
mod publish;
mod reconcile;
mod run;
mod stage;
mod stats;
mod steps;
mod throttle;
mod transfer;
mod trial;
mod verify;

pub use define::{Define, Defined, define_table};
pub use measure::measure_table;
pub use publish::{load_small_tables, load_tables};
pub use run::{Run, TableJob};
pub use throttle::Throttle;
pub use trial::try_table;
pub use verify::verify_table;
