//! `clickhouse://user:password@host:8123/database?cluster=name`.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::model::{Error, Result};

#[derive(Clone)]
pub struct Address {
    /// With no password.
    url: Url,
    pub(super) is_secure: bool,
    pub(super) host: String,
    pub(super) port: u16,
    pub database: String,
    pub(super) cluster: Option<String>,
    user: String,
    password: Option<String>,
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Address {
    pub fn parse(text: &str) -> Result<Address> {
        // No part of it is repeated, since a stray character can make any part of it the password.
        let malformed = || {
            Error::usage("the target must be clickhouse://USER:PASSWORD@HOST:PORT/DATABASE, perhaps with ?cluster=NAME")
                .with_hint("write @ / ? and # in a password as %40 %2F %3F and %23, or set CLICKHOUSE_PASSWORD")
        };
        let mut url = Url::parse(text.trim()).map_err(|_| malformed())?;
        let (database, options) = (url.path().trim_matches('/'), url.query_pairs().collect::<Vec<_>>());
        let is_cut_wrongly = [database, url.query().unwrap_or_default()].iter().any(|part| part.contains('@'));
        if is_cut_wrongly || url.fragment().is_some() || options.iter().any(|(name, _)| name != "cluster") {
            return Err(malformed());
        }
        let or_default = |text: &str| if text.is_empty() { "default".to_owned() } else { decoded(text) };
        let is_secure = url.scheme() == "clickhouses";
        let (database, cluster) = (or_default(database), options.last().map(|(_, name)| name.to_string()));
        let password = url.password().map(decoded);
        url.set_password(None).map_err(|()| malformed())?;
        Ok(Address {
            is_secure,
            host: url.host_str().ok_or_else(malformed)?.to_owned(),
            port: url.port().unwrap_or(if is_secure { 8443 } else { 8123 }),
            database,
            cluster,
            user: or_default(url.username()),
            password,
            url,
        })
    }

    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }

    pub(super) fn authorization(&self) -> String {
        let password = self.password.clone().or_else(|| std::env::var("CLICKHOUSE_PASSWORD").ok()).unwrap_or_default();
        format!("Basic {}", openssl::base64::encode_block(format!("{}:{password}", self.user).as_bytes()))
    }
}

/// Without the password.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}
