//! One adapter for each database. An adapter imports neither the engine nor a sibling.

pub mod clickhouse;
pub mod duckdb;
pub mod files;
mod foreseen;
mod held;
pub mod postgres;
mod records;
mod refusals;
mod text;
