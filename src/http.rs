//! The HTTP client that every outgoing call uses.

use std::time::Duration;

use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

/// It follows no redirect, which could carry a secret elsewhere.
pub fn agent(timeout: Option<Duration>, may_use_proxy: bool) -> Agent {
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build();
    let config = Agent::config_builder().tls_config(tls).http_status_as_error(false).max_redirects(0);
    let config = config.timeout_connect(Some(Duration::from_secs(10))).timeout_global(timeout);
    // Older ClickHouse servers close a connection that is idle for 3 s.
    let config = config.max_idle_age(Duration::from_secs(2));
    config.proxy(ureq::Proxy::try_from_env().filter(|_| may_use_proxy)).build().into()
}
