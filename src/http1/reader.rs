//! Reads a message from a connection, and finds the end of its body.
//!
//! Pingora's readers keep several buffers for as long as a stream is open. This one holds only
//! what has arrived, and gives up on any framing that is in doubt.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::mem::{MaybeUninit, take};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use httparse::Status;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

/// A chunk's size line, or a trailer.
const MAX_LINE_BYTES: usize = 4 << 10;
const MAX_TRAILERS: usize = 128;
/// Read on the stack, so that only what has come is allocated.
const SMALL_READ_BYTES: usize = 4 << 10;
const LARGE_READ_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum ReadError {
    CutOff,
    Malformed,
}

/// What a head's `Content-Length` and `Transfer-Encoding` say.
#[derive(Clone, Copy, Default)]
pub struct Framing {
    pub length: Option<usize>,
    pub is_chunked: bool,
}

/// What ends a body whose head does not say.
pub enum BodyEnd {
    Head,
    Close,
}

/// Its methods may be cancelled without losing anything.
#[derive(Default)]
pub struct Reader {
    unread: Bytes,
    expecting: Expecting,
    /// The last read filled its buffer.
    expects_more: bool,
}

/// What comes next on the connection.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expecting {
    #[default]
    Head,
    Bytes(usize),
    BytesUntilClose,
    ChunkSize,
    ChunkBytes(usize),
    ChunkEnd,
    Trailers(usize),
}

impl Framing {
    pub fn note_length(&mut self, value: &[u8]) -> Result<(), ReadError> {
        let digits = str::from_utf8(value).ok().filter(|it| !it.starts_with('+'));
        let length = digits.and_then(|it| it.parse().ok()).filter(|new| self.length.is_none_or(|old| old == *new));
        self.length = Some(length.ok_or(ReadError::Malformed)?);
        Ok(())
    }

    pub fn note_encoding(&mut self, value: &[u8]) -> Result<(), ReadError> {
        let is_first = !std::mem::replace(&mut self.is_chunked, true);
        if is_first && value.eq_ignore_ascii_case(b"chunked") { Ok(()) } else { Err(ReadError::Malformed) }
    }
}

impl Reader {
    pub fn unread(&self) -> &Bytes {
        &self.unread
    }

    pub fn skip(&mut self, bytes: usize) {
        self.unread.advance(bytes);
    }

    pub fn begin_body(&mut self, framing: Framing, otherwise: BodyEnd) {
        self.expecting = match (framing, otherwise) {
            (Framing { is_chunked: true, .. }, _) => Expecting::ChunkSize,
            (Framing { length: Some(0), .. }, _) | (Framing { length: None, .. }, BodyEnd::Head) => Expecting::Head,
            (Framing { length: Some(length), .. }, _) => Expecting::Bytes(length),
            (_, BodyEnd::Close) => Expecting::BytesUntilClose,
        };
    }

    /// `None` at the end of the body.
    pub async fn chunk(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Result<Option<Bytes>, ReadError> {
        poll_fn(|context| {
            loop {
                if let Some(chunk) = self.take_chunk()? {
                    return Poll::Ready(Ok(Some(chunk)));
                }
                if self.has_body_ended() {
                    return Poll::Ready(Ok(None));
                }
                if !ready!(self.poll_fill(context, stream))? {
                    let is_whole = self.expecting == Expecting::BytesUntilClose;
                    return Poll::Ready(if is_whole { Ok(None) } else { Err(ReadError::CutOff) });
                }
            }
        })
        .await
    }

    pub fn has_body_ended(&self) -> bool {
        self.expecting == Expecting::Head
    }

    /// Whether the connection is exactly at the end of a message.
    pub fn is_between_messages(&self) -> bool {
        self.has_body_ended() && self.unread.is_empty()
    }

    /// Adds to what is unread. False at the end of the connection.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Result<bool, ReadError> {
        poll_fn(|context| self.poll_fill(context, stream)).await
    }

    /// `None` if it takes more bytes, or the body has ended.
    fn take_chunk(&mut self) -> Result<Option<Bytes>, ReadError> {
        while !self.unread.is_empty() {
            let (wanted, then, last): (_, fn(usize) -> Expecting, _) = match self.expecting {
                Expecting::Head => break,
                Expecting::BytesUntilClose => return Ok(Some(take(&mut self.unread))),
                Expecting::Bytes(left) => (left, Expecting::Bytes, Expecting::Head),
                Expecting::ChunkBytes(left) => (left, Expecting::ChunkBytes, Expecting::ChunkEnd),
                _ => match self.take_line()? {
                    true => continue,
                    false => break,
                },
            };
            let taken = wanted.min(self.unread.len());
            self.expecting = if taken == wanted { last } else { then(wanted - taken) };
            return Ok(Some(self.unread.split_to(taken)));
        }
        Ok(None)
    }

    /// Takes one line of the chunked framing, if a whole one has arrived.
    fn take_line(&mut self) -> Result<bool, ReadError> {
        let Some(end) = memchr::memchr(b'\n', &self.unread[..self.unread.len().min(MAX_LINE_BYTES)]) else {
            return if self.unread.len() < MAX_LINE_BYTES { Ok(false) } else { Err(ReadError::Malformed) };
        };
        let line = &self.unread[..=end];
        self.expecting = match (self.expecting, line) {
            (Expecting::ChunkSize, [first, ..]) if first.is_ascii_hexdigit() => {
                match httparse::parse_chunk_size(line) {
                    Ok(Status::Complete((_, 0))) => Expecting::Trailers(0),
                    Ok(Status::Complete((_, size))) if let Ok(size) = size.try_into() => Expecting::ChunkBytes(size),
                    _ => return Err(ReadError::Malformed),
                }
            }
            (Expecting::ChunkEnd, b"\r\n") => Expecting::ChunkSize,
            (Expecting::Trailers(_), b"\r\n") => Expecting::Head,
            (Expecting::Trailers(seen), [.., b'\r', b'\n']) if seen < MAX_TRAILERS => Expecting::Trailers(seen + 1),
            _ => return Err(ReadError::Malformed),
        };
        self.skip(end + 1);
        Ok(true)
    }

    fn poll_fill(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> Poll<Result<bool, ReadError>> {
        let read = match ready!(self.poll_read(context, stream)) {
            Ok(read) => read,
            // Many close TLS without saying so. The framing tells whether that lost anything.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => 0,
            Err(_) => return Poll::Ready(Err(ReadError::CutOff)),
        };
        self.expects_more = read >= SMALL_READ_BYTES;
        Poll::Ready(Ok(read > 0))
    }

    /// While it waits with nothing unread, it holds no memory.
    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> Poll<io::Result<usize>> {
        if self.unread.is_empty() && !self.expects_more {
            let mut room = [MaybeUninit::uninit(); SMALL_READ_BYTES];
            let mut room = ReadBuf::uninit(&mut room);
            ready!(Pin::new(stream).poll_read(context, &mut room))?;
            self.unread = Bytes::copy_from_slice(room.filled());
            return Poll::Ready(Ok(self.unread.len()));
        }
        let mut room = BytesMut::from(take(&mut self.unread));
        // Doubling, so that a long head is parsed only a few times.
        room.reserve(if room.is_empty() { LARGE_READ_BYTES } else { room.len().max(SMALL_READ_BYTES) });
        let read = pin!(stream.read_buf(&mut room)).poll(context);
        self.unread = if room.len() < SMALL_READ_BYTES { Bytes::copy_from_slice(&room) } else { room.freeze() };
        read
    }
}
