//! PostgreSQL as a target.

mod definitions;
mod faults;
mod foreign_keys;
mod merges;
mod readers;
mod servers;
mod values;
