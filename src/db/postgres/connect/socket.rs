//! The socket under the driver. It reads in large pieces, and counts what it hears so that a stall can be noticed.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

use super::wire::Stream;

/// For the small reads that TLS makes. A larger read bypasses it.
const BUFFER_BYTES: usize = 128 << 10;
/// PostgreSQL sends a long result in pieces of this size.
const SERVER_PIECE_BYTES: usize = 8192;
/// Waking a reader for every piece costs the server more than sending it. While a long result streams in faster
/// than one piece per pause, the reader pauses and takes many at once.
const PAUSE: Duration = Duration::from_micros(500);

#[derive(Debug, Clone)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Stream for TcpStream {}
impl Stream for UnixStream {}
impl Stream for Socket {}

pub struct Socket {
    stream: BufReader<Box<dyn Stream>>,
    caught_up_in_long_result: bool,
    bytes_heard: Arc<AtomicU64>,
}

impl Socket {
    pub async fn connect(address: &Address, keepalive: Option<&TcpKeepalive>) -> io::Result<Socket> {
        let stream: Box<dyn Stream> = match address {
            Address::Unix(path) => Box::new(UnixStream::connect(path).await?),
            Address::Tcp(address) => {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                keepalive.map_or(Ok(()), |keepalive| SockRef::from(&stream).set_tcp_keepalive(keepalive))?;
                Box::new(stream)
            }
        };
        let stream = BufReader::with_capacity(BUFFER_BYTES, stream);
        Ok(Socket { stream, caught_up_in_long_result: false, bytes_heard: Arc::default() })
    }

    pub fn bytes_heard(&self) -> Arc<AtomicU64> {
        self.bytes_heard.clone()
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.stream.buffer().is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, into);
        }
        // Each connection has a thread to itself, so this holds up nothing else.
        if std::mem::take(&mut self.caught_up_in_long_result) {
            std::thread::sleep(PAUSE);
        }
        let before = into.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, into))?;
        let heard = into.filled().len() - before + self.stream.buffer().len();
        self.bytes_heard.fetch_add(heard as u64, Ordering::Relaxed);
        self.caught_up_in_long_result = (SERVER_PIECE_BYTES..BUFFER_BYTES).contains(&heard);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
