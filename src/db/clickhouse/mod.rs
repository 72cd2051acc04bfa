//! ClickHouse as a target: one server, or the shards of a cluster.
//!
//! It has no transactions, so nothing that readers see is ever changed. Each load builds the table's next version
//! beside it, from hard links where it can, and one `EXCHANGE` puts that in place.

mod address;
mod catalog;
mod console;
mod design;
mod digests;
mod load;
mod merge;
mod native;
mod node;
mod publish;
mod records;
mod sql;
mod staging;
mod store;
mod target;
mod types;

pub use address::Address;
pub use console::ChConsole;
pub use store::ChStore;
pub use target::ChTarget;
