//! Throwaway servers, and the `decant` binary.

mod cluster;
mod command;
mod pair;
mod pooler;
mod proxy;
mod scene;
mod tls;

use std::time::{Duration, Instant};

pub use cluster::{Cluster, free_port};
pub use command::{Decant, Outcome, Running};
pub use pair::Pair;
pub use pooler::Pooler;
pub use proxy::{Fault, Proxy};
pub use scene::{PASSWORD, Scene, assert_same_rows};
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
