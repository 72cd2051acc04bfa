//! What the two ports share: binding, TLS and accepting.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::config::Config;
use crate::model::{Error, Result};

/// Sockets at once on a port, logged in or not. More wait in the system's queue.
const MAX_SOCKETS: usize = 450;

/// `option` is the one that names the address.
pub fn bind(address: &str, option: &str, may_be_public: bool) -> Result<(TcpListener, SocketAddr)> {
    let failed = |error| Error::usage(format!("can't listen on {address}: {error}"));
    let found: Vec<_> = std::net::ToSocketAddrs::to_socket_addrs(address).map_err(failed)?.collect();
    if !may_be_public && found.iter().any(|address| !address.ip().is_loopback()) {
        return Err(Error::usage(format!("{address} is not loopback, and anyone on the way could read what it sends"))
            .with_hint("set tls_cert and tls_key under [server], or pass --allow-plaintext"));
    }
    let bound = TcpListener::bind(&found[..]).and_then(|listener| {
        listener.set_nonblocking(true)?;
        listener.local_addr().map(|address| (listener, address))
    });
    bound.map_err(|error| failed(error).with_hint(format!("name another with {option}; port 0 takes any free one")))
}

#[allow(deprecated, reason = "ring has no post-quantum ciphers, but builds far sooner than the other provider")]
pub fn tls(config: &Config, protocol: &[u8]) -> Result<Option<TlsAcceptor>> {
    let Some((cert, key)) = config.server.tls_cert.as_ref().zip(config.server.tls_key.as_ref()) else {
        return Ok(None);
    };
    let build = || -> Result<_, Box<dyn std::error::Error>> {
        let chain = CertificateDer::pem_file_iter(config.folder.join(cert))?.collect::<Result<_, _>>()?;
        let mut tls = ServerConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(config.folder.join(key))?)?;
        tls.alpn_protocols = vec![protocol.to_vec()];
        Ok(Some(Arc::new(tls).into()))
    };
    let mistake = |error| Error::usage(format!("can't use the certificate and its key: {error}"));
    build().map_err(|error| config.at(&["server", "tls_cert"])(mistake(error)))
}

/// Gives each socket to `serve`, in a task of its own.
pub async fn accept<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = tokio::net::TcpListener::from_std(listener).expect("it is called in the runtime");
    let places = Arc::new(Semaphore::new(MAX_SOCKETS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            // The process may be out of files for a while.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // A client that vanishes must give up its place.
        let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(60));
        let _ = (socket.set_nodelay(true), socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive));
        let serving = serve(socket);
        tokio::spawn(async move {
            serving.await;
            drop(place);
        });
    }
}
