//! TLS as libpq sets it up, on the same library.

use std::error::Error as StdError;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use postgres_openssl::{TlsConnector, TlsStream};
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream as _};

use super::conninfo::ConnInfo;
use super::wire::{Stream, Wire};
use crate::model::{Error, Result};

type BoxError = Box<dyn StdError + Send + Sync>;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

const VERSIONS: [(&str, SslVersion); 4] = [
    ("TLSv1", SslVersion::TLS1),
    ("TLSv1.1", SslVersion::TLS1_1),
    ("TLSv1.2", SslVersion::TLS1_2),
    ("TLSv1.3", SslVersion::TLS1_3),
];

pub struct Tls {
    info: ConnInfo,
    mode: Mode,
    /// Built at the first handshake, since that takes longer than copying a small table.
    connector: OnceLock<Result<SslConnector, String>>,
}

impl Tls {
    pub fn new(info: &ConnInfo) -> Result<Arc<Tls>> {
        let system_roots = info.get("sslrootcert") == Some("system");
        let mode =
            info.choice("sslmode", &MODES)?.unwrap_or(if system_roots { Mode::VerifyFull } else { Mode::Prefer });
        if system_roots && mode != Mode::VerifyFull {
            return Err(Error::usage("sslrootcert=system needs sslmode=verify-full"));
        }
        Ok(Arc::new(Tls { info: info.clone(), mode, connector: OnceLock::new() }))
    }

    /// What to ask of the driver over TCP, and what to try next if the server turns that down.
    pub fn attempts(&self) -> &'static [SslMode] {
        match self.mode {
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Require],
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            _ => &[SslMode::Require],
        }
    }

    pub fn for_host(self: &Arc<Self>, host: &str) -> Handshake {
        Handshake { tls: self.clone(), host: host.to_owned(), began: Arc::default(), secured: Arc::default() }
    }

    fn existing(&self, key: &str, in_home: &str) -> Option<PathBuf> {
        self.info.file(key, &format!(".postgresql/{in_home}")).filter(|file| file.exists())
    }

    fn build(&self) -> Result<SslConnector, BoxError> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        postgres_openssl::set_postgresql_alpn(&mut builder)?;
        builder.set_min_proto_version(
            self.info.choice("ssl_min_protocol_version", &VERSIONS)?.or(Some(SslVersion::TLS1_2)),
        )?;
        builder.set_max_proto_version(self.info.choice("ssl_max_protocol_version", &VERSIONS)?)?;

        match self.existing("sslrootcert", "root.crt") {
            _ if self.info.get("sslrootcert") == Some("system") => {}
            // Only these roots count, and they are checked in every mode.
            Some(roots) => {
                builder.set_cert_store(X509StoreBuilder::new()?.build());
                builder.set_ca_file(roots)?;
            }
            None if self.mode >= Mode::VerifyCa => {
                return Err(
                    "there is no root certificate file; name one with sslrootcert, or use sslrootcert=system".into()
                );
            }
            None => builder.set_verify(SslVerifyMode::NONE),
        }
        let revoked = self.existing("sslcrl", "root.crl");
        if let Some(file) = &revoked {
            builder.cert_store_mut().add_lookup(X509Lookup::file())?.load_crl_file(file, SslFiletype::PEM)?;
        }
        if let Some(folder) = self.info.get("sslcrldir") {
            builder.cert_store_mut().add_lookup(X509Lookup::hash_dir())?.add_dir(folder, SslFiletype::PEM)?;
        }
        if revoked.is_some() || self.info.get("sslcrldir").is_some() {
            builder.cert_store_mut().set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
        }

        if let Some(certificate) = self.existing("sslcert", "postgresql.crt") {
            let key = self.existing("sslkey", "postgresql.key").ok_or("the client certificate has no key file")?;
            let passphrase = self.info.get("sslpassword").unwrap_or_default().as_bytes();
            builder.set_certificate_chain_file(certificate)?;
            builder
                .set_private_key(PKey::private_key_from_pem_passphrase(&std::fs::read(key)?, passphrase)?.as_ref())?;
        }
        Ok(builder.build())
    }
}

/// One connection's handshake, which the driver starts only if the server agrees to TLS.
#[derive(Clone)]
pub struct Handshake {
    tls: Arc<Tls>,
    host: String,
    began: Arc<OnceLock<()>>,
    secured: Arc<OnceLock<Wire>>,
}

impl Handshake {
    pub fn began(&self) -> bool {
        self.began.get().is_some()
    }

    /// The stream above TLS, once the handshake is done.
    pub fn secured(&self) -> Option<Wire> {
        self.secured.get().cloned()
    }

    fn connector(&self) -> Result<TlsConnector, BoxError> {
        let tls = &self.tls;
        let connector = tls.connector.get_or_init(|| tls.build().map_err(|error| error.to_string())).clone()?;
        let configuration = (connector.configure()?)
            .verify_hostname(tls.mode == Mode::VerifyFull)
            .use_server_name_indication(tls.info.get("sslsni") != Some("0"));
        Ok(TlsConnector::new(configuration, &self.host))
    }
}

impl TlsConnect<Wire> for Handshake {
    type Stream = Wire;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Wire, BoxError>>;

    fn connect(self, plain: Wire) -> Self::Future {
        self.began.get_or_init(|| ());
        Box::pin(async move {
            let stream = self.connector()?.connect(plain).await?;
            Ok(self.secured.get_or_init(|| Wire::new(stream)).clone())
        })
    }
}

impl Stream for TlsStream<Wire> {
    fn binding(&self) -> ChannelBinding {
        self.channel_binding()
    }
}
