//! The byte stream above TLS, which the driver and bulk reads take turns on.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsStream};

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {
    fn binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

/// The driver's handle on a stream. While the stream is lent out, the driver hears nothing.
#[derive(Clone)]
pub struct Wire(Arc<Mutex<Option<Box<dyn Stream>>>>);

/// A stream that goes back to the driver when dropped.
pub struct Lent {
    wire: Wire,
    stream: Option<Box<dyn Stream>>,
}

impl Wire {
    pub fn new(stream: impl Stream + 'static) -> Wire {
        Wire(Arc::new(Mutex::new(Some(Box::new(stream)))))
    }

    /// The driver must have no request open, and must get the stream back between two responses.
    pub fn lend(&self) -> Lent {
        Lent { wire: self.clone(), stream: self.0.lock().take() }
    }

    /// The driver polls again with its next request, so `Pending` needs no wake-up here.
    fn poll<T>(&self, poll: impl FnOnce(Pin<&mut Box<dyn Stream>>) -> Poll<T>) -> Poll<T> {
        self.0.lock().as_mut().map_or(Poll::Pending, |stream| poll(Pin::new(stream)))
    }
}

impl Lent {
    pub fn stream(&mut self) -> &mut Box<dyn Stream> {
        self.stream.as_mut().expect("a session runs one call at a time")
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        *self.wire.0.lock() = self.stream.take();
    }
}

impl AsyncRead for Wire {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_read(cx, into))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_shutdown(cx))
    }
}

impl TlsStream for Wire {
    fn channel_binding(&self) -> ChannelBinding {
        self.0.lock().as_ref().map_or(ChannelBinding::none(), |stream| stream.binding())
    }
}
