//! Reading a long result straight off the socket, and writing rows straight to it.
//!
//! The driver hands over each row through a channel and a reference-counted buffer, which costs as much as
//! decoding it. Here a row is a slice of one buffer.

use std::io;
use std::sync::atomic::Ordering;

use arrow_buffer::Buffer;
use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{self, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::connect::{Lent, Link};
use super::error::server_error;
use crate::model::{Error, ErrorKind, Result};

const BUFFER_BYTES: usize = 256 << 10;
/// A tag, then a length that counts itself.
const HEADER_BYTES: usize = 5;
/// The signature, then no flags and no header extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = &[0xff, 0xff];
/// The server holds a whole message before it parses any, so one should fit its cache.
const MESSAGE_BYTES: usize = 128 << 10;

#[derive(Debug, Clone, Copy)]
pub enum Format {
    Text = 0,
    Binary = 1,
}

/// What has been received and not yet handled. It outlives a read, so that an abandoned one can be drained.
#[derive(Default)]
pub struct Inbox {
    buffer: Vec<u8>,
    handled: usize,
    /// A statement was sent, and the server hasn't yet said that it is ready for the next.
    in_flight: bool,
    /// The rows that the last statement reported.
    completed_rows: u64,
}

impl Inbox {
    /// Runs one query, and hands `take` each row as it was sent. There is a format for each column.
    pub async fn read(
        &mut self,
        wire: &mut Lent,
        (sql, formats): (&str, &[Format]),
        take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut request = BytesMut::new();
        frontend::parse("", sql, [], &mut request)?;
        let no_values = |(), _: &mut BytesMut| Ok(postgres_protocol::IsNull::Yes);
        frontend::bind("", "", [], [], no_values, formats.iter().map(|format| *format as i16), &mut request)
            .map_err(|_| Error::database("can't encode a request"))?;
        frontend::execute("", 0, &mut request)?;
        frontend::sync(&mut request);
        self.in_flight = true;
        wire.stream().write_all(&request).await?;
        wire.stream().flush().await?;
        self.receive(wire, take).await
    }

    /// Runs a `COPY FROM STDIN` of the rows that `next` gives. After an error, the connection is of no more use.
    pub async fn copy_in(
        &mut self,
        link: &Link,
        sql: &str,
        mut next: impl FnMut() -> Result<Option<Buffer>>,
    ) -> Result<u64> {
        let (mut wire, mut out) = (link.wire.lend(), BytesMut::new());
        frontend::query(sql, &mut out)?;
        frontend::CopyData::new(COPY_HEADER)?.write(&mut out);
        (self.in_flight, self.completed_rows) = (true, 0);
        let mut sent = Ok(());
        while sent.is_ok()
            && let Some(rows) = next()?
        {
            for part in rows.chunks(MESSAGE_BYTES) {
                frontend::CopyData::new(part)?.write(&mut out);
                sent = sent.and(wire.stream().write_all_buf(&mut out).await);
                // A server that takes bytes is no more stalled than one that sends them.
                link.bytes_heard.fetch_add(1, Ordering::Relaxed);
            }
        }
        frontend::CopyData::new(COPY_TRAILER)?.write(&mut out);
        frontend::copy_done(&mut out);
        sent = sent.and(wire.stream().write_all_buf(&mut out).await).and(wire.stream().flush().await);
        // Where writing failed, the server may have said why.
        self.receive(&mut wire, |_| Ok(())).await?;
        Ok(sent.map(|()| self.completed_rows)?)
    }

    /// Discards the rest of an abandoned read, so that the driver can have the stream again.
    pub async fn drain(&mut self, wire: &mut Lent) -> Result<()> {
        match self.receive(wire, |_| Ok(())).await {
            Err(_) if !self.in_flight => Ok(()),
            result => result,
        }
    }

    pub fn is_idle(&self) -> bool {
        !self.in_flight
    }

    async fn receive(&mut self, wire: &mut Lent, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut failure = None;
        while self.in_flight {
            let wanted = self.handle_whole_messages(&mut take, &mut failure)?;
            if !self.in_flight {
                break;
            }
            self.buffer.drain(..std::mem::take(&mut self.handled));
            self.buffer.reserve(wanted.max(BUFFER_BYTES).saturating_sub(self.buffer.len()));
            // A server that ends the connection says why first.
            match wire.stream().read_buf(&mut self.buffer).await {
                Ok(0) => return Err(failure.unwrap_or(Error::new(ErrorKind::Passing, "connection closed"))),
                Err(error) => return Err(failure.unwrap_or(error.into())),
                Ok(_) => {}
            }
        }
        failure.map_or(Ok(()), Err)
    }

    /// Returns the size of the next message, which hasn't fully arrived.
    fn handle_whole_messages(
        &mut self,
        take: &mut impl FnMut(&[u8]) -> Result<()>,
        failure: &mut Option<Error>,
    ) -> Result<usize> {
        while let Some(&[tag, ref length @ ..]) = self.buffer[self.handled..].first_chunk::<HEADER_BYTES>() {
            let size = usize::try_from(i32::from_be_bytes(*length)).unwrap_or(0) + 1;
            if size < HEADER_BYTES {
                return Err(Error::database("the server sent a malformed message"));
            }
            let Some(message) = self.buffer[self.handled..].get(..size) else { return Ok(size) };
            self.handled += size;
            match (tag, &message[HEADER_BYTES..]) {
                (backend::DATA_ROW_TAG, row) => take(row)?,
                (backend::ERROR_RESPONSE_TAG, _) => *failure = Some(parse_error(message)?),
                (backend::COMMAND_COMPLETE_TAG, [tag @ .., 0]) => {
                    let count = String::from_utf8_lossy(tag).rsplit(' ').next().and_then(|count| count.parse().ok());
                    self.completed_rows = count.unwrap_or(0);
                }
                (backend::READY_FOR_QUERY_TAG, _) => self.in_flight = false,
                _ => {}
            }
        }
        Ok(HEADER_BYTES)
    }
}

fn parse_error(message: &[u8]) -> io::Result<Error> {
    let Some(Message::ErrorResponse(body)) = Message::parse(&mut message.into())? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let fields: Vec<_> = body
        .fields()
        .map(|field| Ok((field.type_(), String::from_utf8_lossy(field.value_bytes()).into_owned())))
        .collect()?;
    let field = |code: u8| fields.iter().find(|(found, _)| *found == code).map(|(_, value)| value.as_str());
    let error =
        server_error(field(b'C').unwrap_or_default(), field(b'M').unwrap_or_default(), field(b'D'), field(b'H'));
    // Only the context of a COPY says which column a value was in.
    Ok(match field(b'W').and_then(|context| context.strip_prefix("COPY ")?.split_once(", column ")) {
        Some((_, column)) => error.context(format!("column {column}")),
        None => error,
    })
}
