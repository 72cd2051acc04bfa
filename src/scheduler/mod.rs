//! Many tables or many tasks: what starts when, and the record of it.

pub mod board;
mod history;
mod tables;

pub use history::{History, is_running};
pub use tables::{copy_tables, verify_tables};
