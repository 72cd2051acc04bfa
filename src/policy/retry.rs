use std::time::Duration;

/// The pause before retry number `retry`, counted from 1: half a second, then three times longer each time, up to
/// half a minute.
pub fn backoff(retry: u32) -> Duration {
    (Duration::from_millis(500) * 3u32.pow(retry.clamp(1, 5) - 1)).min(Duration::from_secs(30))
}
