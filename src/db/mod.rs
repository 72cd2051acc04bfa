//! One adapter for each database. An adapter imports neither the engine nor a sibling.

pub mod duckdb;
pub mod postgres;
mod records;
mod refusals;
