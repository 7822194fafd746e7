//! A caller's HTTP/1 connection: one request after another, none of them pipelined.
//!
//! Pingora's session holds 10 KiB for an open stream, and takes a tenth of a call's time. This one holds no
//! buffer while it waits, and refuses whatever two servers could frame differently.

use std::cell::Cell;
use std::io::{self, Write};
use std::mem::{MaybeUninit, take};
use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, Version};
use httparse::Status;
use pingora_core::protocols::Stream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::head::{Head, REQUEST_ID};
use crate::access::Memory;
use crate::http1::{BodyEnd, Framing, MAX_JOINED_BYTES, ReadError, Reader, hop};

/// A head up to this size is never refused, so that a flood does not shut out others at its address.
pub const SMALL_HEAD_BYTES: usize = 8 << 10;
const MAX_HEAD_BYTES: usize = 1 << 20;
const MAX_HEADERS: usize = 256;
const MAX_STRAY_BYTES: usize = 4 << 10;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Http1 {
    pub request: Parts,
    pub peer: IpAddr,
    stream: Stream,
    reader: Reader,
    keeps_alive: bool,
    /// The part of the response that waits to share a packet with the rest.
    unsent: Vec<u8>,
    body: Body,
    /// Counts a large head for as long as it is held.
    head_memory: Option<Memory>,
}

/// How a response's body is framed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Body {
    Sized,
    Chunked,
    UntilClose,
}

pub enum HeadError {
    Malformed,
    /// It leaves the body's end in doubt.
    Unframed,
    OverShare,
}

impl Http1 {
    pub fn new(stream: Stream, peer: IpAddr) -> Self {
        let (request, (reader, unsent)) = (http::Request::new(()).into_parts().0, Default::default());
        Self { request, peer, stream, reader, keeps_alive: false, unsent, body: Body::Sized, head_memory: None }
    }

    /// Returns whether a head came before the caller left. `memory` is that of its address.
    pub async fn read_head(&mut self, memory: impl Fn() -> Memory) -> Result<bool, HeadError> {
        self.forget_head();
        (self.head_memory, self.keeps_alive, self.request.method) = (None, false, Method::GET);
        // It may have come with the end of a body that was refused unread.
        let mut has_begun = !self.reader.unread().is_empty();
        while take(&mut has_begun) || self.reader.fill(&mut self.stream).await == Ok(true) {
            let bytes = self.reader.unread().len();
            let parsed = parse_head(self.reader.unread(), &mut self.request).ok_or(HeadError::Malformed)?;
            let head_bytes = if let Status::Complete(length) = parsed { length } else { bytes };
            if head_bytes > MAX_HEAD_BYTES {
                return Err(HeadError::Malformed);
            }
            if head_bytes > SMALL_HEAD_BYTES {
                // Its buffer doubles as it fills.
                let memory = self.head_memory.get_or_insert_with(&memory);
                memory.grow(2 * bytes - memory.bytes()).map_err(|_| HeadError::OverShare)?;
            }
            if parsed.is_complete() {
                let framing = framing(&self.request).map_err(|_| HeadError::Unframed)?;
                self.reader.skip(head_bytes);
                self.reader.begin_body(framing, BodyEnd::Head);
                self.keeps_alive = wants_keep_alive(&self.request);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For a wait that may be long.
    pub fn forget_head(&mut self) {
        (self.request.headers, self.request.uri) = (HeaderMap::new(), Uri::default());
    }

    pub async fn read_body(&mut self) -> Result<Option<Bytes>, ReadError> {
        self.reader.chunk(&mut self.stream).await
    }

    pub fn has_body_ended(&self) -> bool {
        self.reader.has_body_ended()
    }

    /// A caller who sends more after the body is still listening, but its connection cannot be used again.
    pub async fn hung_up(&mut self) {
        for _ in 0..MAX_STRAY_BYTES {
            let is_stray = self.stream.read_u8().await.is_ok();
            self.keeps_alive = false;
            if !is_stray {
                return;
            }
        }
    }

    pub fn close_afterwards(&mut self) {
        self.keeps_alive = false;
    }

    pub async fn write_continue(&mut self) -> io::Result<()> {
        self.send(b"HTTP/1.1 100 Continue\r\n\r\n").await
    }

    pub async fn write_head(&mut self, Head { status, content, request_id, headers, .. }: Head) -> io::Result<()> {
        let is_empty = status.is_informational() || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        self.body = match self.request.version {
            _ if content.is_some() || is_empty || self.request.method == Method::HEAD => Body::Sized,
            Version::HTTP_11 => Body::Chunked,
            _ => Body::UntilClose,
        };
        let is_pipelined = self.reader.has_body_ended() && !self.reader.is_between_messages();
        self.keeps_alive &= self.body != Body::UntilClose && !is_pipelined;
        self.unsent.reserve(1024);
        self.push(&[b"HTTP/1.1 ", status.as_str().as_bytes(), b" "]);
        self.push(&[status.canonical_reason().unwrap_or_default().as_bytes(), b"\r\n"]);
        for (name, value) in &headers {
            self.push(&[name.as_ref(), b": ", value.as_bytes(), b"\r\n"]);
        }
        if let Some((content_type, length)) = content {
            self.push(&[b"content-type: ", content_type.as_bytes(), b"\r\ncontent-length: "]);
            self.push(&[itoa::Buffer::new().format(length).as_bytes(), b"\r\n"]);
        }
        if let Some(id) = request_id {
            self.push(&[REQUEST_ID.as_bytes(), b": ", id.as_bytes(), b"\r\n"]);
        }
        if !status.is_informational() {
            let connection = if self.keeps_alive { "keep-alive" } else { "close" };
            self.push(&[b"date: ", &date(), b"\r\nconnection: ", connection.as_bytes(), b"\r\n"]);
        }
        self.push(&[if self.body == Body::Chunked { b"transfer-encoding: chunked\r\n\r\n" } else { b"\r\n" }]);
        if self.body == Body::Sized && !is_empty { Ok(()) } else { self.send(&[]).await }
    }

    /// A stream's bytes leave at once. `bytes` must not be empty, which would end it.
    pub async fn write_body(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self.body {
            Body::Sized if self.unsent.len() + bytes.len() <= MAX_JOINED_BYTES => {
                self.push(&[bytes]);
                Ok(())
            }
            Body::Sized | Body::UntilClose => self.send(bytes).await,
            Body::Chunked => {
                self.unsent.reserve(bytes.len() + 20);
                write!(self.unsent, "{:x}\r\n", bytes.len())?;
                self.push(&[bytes, b"\r\n"]);
                self.send(&[]).await
            }
        }
    }

    pub async fn finish_body(&mut self) -> io::Result<()> {
        self.send(if self.body == Body::Chunked { b"0\r\n\r\n" } else { b"" }).await
    }

    pub fn is_reusable(&self) -> bool {
        self.keeps_alive && self.reader.has_body_ended()
    }

    /// TLS has to say that the end is meant.
    pub async fn close(&mut self) {
        drop(timeout(CLOSE_TIMEOUT, AsyncWriteExt::shutdown(&mut self.stream)).await);
    }

    pub fn into_stream(self) -> Stream {
        self.stream
    }

    #[inline(always)]
    fn push(&mut self, pieces: &[&[u8]]) {
        for piece in pieces {
            self.unsent.extend_from_slice(piece);
        }
    }

    /// What is unsent, and then `bytes`.
    async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(&take(&mut self.unsent)).await?;
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }
}

/// Fills in `request` once its head is all there. The headers share `bytes`.
fn parse_head(bytes: &Bytes, request: &mut Parts) -> Option<Status<usize>> {
    let (mut headers, mut head) = ([const { MaybeUninit::uninit() }; MAX_HEADERS], httparse::Request::new(&mut []));
    let parsed = head.parse_with_uninit_headers(bytes, &mut headers).ok()?;
    if parsed.is_complete() {
        request.method = Method::from_bytes(head.method?.as_bytes()).ok()?;
        request.uri = Uri::from_maybe_shared(bytes.slice_ref(head.path?.as_bytes())).ok()?;
        request.version = if head.version? == 1 { Version::HTTP_11 } else { Version::HTTP_10 };
        request.headers = HeaderMap::with_capacity(head.headers.len());
        for header in head.headers {
            let value = HeaderValue::from_maybe_shared(bytes.slice_ref(header.value)).ok()?;
            request.headers.append(HeaderName::from_bytes(header.name.as_bytes()).ok()?, value);
        }
    }
    Some(parsed)
}

/// RFC 9112, 6.1 and 6.3. Where it lets a server choose between a guess and a refusal, this refuses.
fn framing(request: &Parts) -> Result<Framing, ReadError> {
    let mut framing = Framing::default();
    for (name, value) in &request.headers {
        match *name {
            CONTENT_LENGTH => framing.note_length(value.as_bytes())?,
            TRANSFER_ENCODING => framing.note_encoding(value.as_bytes())?,
            _ => {}
        }
    }
    let is_in_doubt = framing.is_chunked && (framing.length.is_some() || request.version != Version::HTTP_11);
    if is_in_doubt { Err(ReadError::Malformed) } else { Ok(framing) }
}

fn wants_keep_alive(request: &Parts) -> bool {
    let says = |option| request.headers.get_all(CONNECTION).iter().any(|it| hop::is_named(it.as_bytes(), option));
    !says("close") && (request.version == Version::HTTP_11 || says("keep-alive"))
}

/// Formatted once a second.
fn date() -> [u8; 29] {
    thread_local!(static LAST: Cell<(u64, [u8; 29])> = const { Cell::new((u64::MAX, [b' '; 29])) });
    let (now, (second, mut text)) = (SystemTime::now().max(UNIX_EPOCH), LAST.get());
    let present = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    if present != second {
        drop(write!(&mut text[..], "{}", httpdate::HttpDate::from(now)));
        LAST.set((present, text));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(wire: &str) -> Option<Status<(Option<usize>, bool)>> {
        let mut request = http::Request::new(()).into_parts().0;
        if parse_head(&Bytes::copy_from_slice(wire.as_bytes()), &mut request)?.is_partial() {
            return Some(Status::Partial);
        }
        framing(&request).ok().map(|it| Status::Complete((it.length, it.is_chunked)))
    }

    #[test]
    fn a_request_is_framed_in_one_way_or_refused() {
        // Each line with the length that it gives, or `None` for chunks. The others are never valid.
        let valid = [("Content-Length: 5", Some(5)), ("content-length:\t05 ", Some(5)), ("Content-Length: 6", Some(6))];
        let valid = [&valid[..], &[("Transfer-Encoding: Chunked", None)]].concat();
        let invalid = [
            "Content-Length: +5",
            "Content-Length: 5, 5",
            "Content-Length:",
            "Content-Length : 5",
            "Content-Length: 99999999999999999999",
            "Transfer-Encoding: gzip, chunked",
            "Transfer-Encoding: identity",
            "Transfer-Encoding:\r\n chunked",
            "X: a\rContent-Length: 5",
        ];
        let mut random = fastrand::Rng::with_seed(19);
        for _ in 0..5000 {
            let chosen = Vec::from_iter((0..random.usize(..3)).map(|_| *random.choice(&valid).unwrap()));
            let (fault, version) = (random.choice(invalid).filter(|_| random.u8(..4) == 0), random.u8(..2));
            let mut lines = Vec::from_iter(chosen.iter().map(|(line, _)| *line).chain(fault).chain(["Host: a"]));
            random.shuffle(&mut lines);
            let wire = format!("POST /a?b HTTP/1.{version}\r\n{}\r\n\r\n", lines.join("\r\n"));
            let expected = match chosen[..] {
                _ if fault.is_some() => None,
                [] => Some((None, false)),
                [(_, None)] if version == 1 => Some((None, true)),
                [(_, Some(length)), ..] if chosen.iter().all(|it| it.1 == Some(length)) => Some((Some(length), false)),
                _ => None,
            };
            assert_eq!(read(&wire), expected.map(Status::Complete), "{wire}");
            assert!(expected.is_none() || read(&wire[..random.usize(..wire.len())]) == Some(Status::Partial), "{wire}");
        }
    }
}
