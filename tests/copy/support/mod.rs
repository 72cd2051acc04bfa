//! Throwaway servers, and the `decant` binary.

mod clickhouse;
mod cluster;
mod command;
mod pair;
mod pooler;
mod proxy;
mod scene;
mod tls;

use std::time::{Duration, Instant};

pub use clickhouse::{ChDatabase, ClickHouse};
pub use cluster::{Cluster, free_port};
pub use command::{Decant, Outcome, Running};
pub use pair::Pair;
pub use pooler::Pooler;
pub use proxy::{Fault, Proxy};
pub use scene::{PASSWORD, Scene, assert_same_rows, duckdb_rows};
pub use tls::{certificate, write_private};

/// Polls until `condition` holds. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "expected {part:?} in:\n{}", text.as_ref());
}

/// That of a table's folder in a `files:` target.
#[track_caller]
pub fn manifest(folder: &std::path::Path) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(folder.join("manifest.json")).unwrap()).unwrap()
}
