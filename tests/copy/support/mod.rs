//! Throwaway servers, and the `decant` binary.

mod cluster;
mod command;
mod proxy;
mod scene;

use std::time::{Duration, Instant};

pub use cluster::{Cluster, Server, free_port, script};
pub use command::{Decant, Outcome};
pub use proxy::{Fault, Proxy};
pub use scene::{PASSWORD, Scene};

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
