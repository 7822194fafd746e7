//! One HTTP/1.1 request and its response.
//!
//! The request is written by hand so that head and body leave in one packet; Pingora would
//! flush between them, which costs a fifth more CPU per call.

use std::time::Duration;

use bytes::Bytes;
use http::header::{AsHeaderName, CONTENT_ENCODING, CONTENT_LENGTH, RETRY_AFTER};
use http::{HeaderValue, StatusCode};
use pingora_core::ErrorType;
use pingora_core::protocols::http::v1::client::HttpSession;
use secrecy::ExposeSecret;
use tokio::io::AsyncWriteExt;

use super::{Failure, Link};
use crate::access::{Buffer, Overflow};
use crate::config::Address;
use crate::egress::{Connection, PoolSlot, Vetted};

/// A larger body is not worth copying to save a write.
const MAX_JOINED_BODY_BYTES: usize = 16 << 10;
const MAX_INTERIM_RESPONSES: usize = 8;

pub(super) struct Request<'a> {
    head: Vec<u8>,
    body: &'a [u8],
}

impl<'a> Request<'a> {
    pub fn new(method: &str, address: &Address, link: &Link) -> Self {
        let mut head = Vec::with_capacity(1024);
        let pieces = [
            method,
            " ",
            address.target(),
            " HTTP/1.1\r\nHost: ",
            address.authority(),
            concat!("\r\nUser-Agent: legation/", env!("CARGO_PKG_VERSION"), "\r\nAccept-Encoding: identity\r\n"),
        ];
        pieces.iter().for_each(|piece| head.extend_from_slice(piece.as_bytes()));
        head.extend_from_slice(link.credentials.expose_secret().as_bytes());
        Self { head, body: &[] }
    }

    pub fn header(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        // Values are parsed headers or our own names, so this drops nothing in practice.
        if memchr::memchr2(b'\r', b'\n', value).is_none() {
            [name.as_bytes(), b": ", value, b"\r\n"].iter().for_each(|piece| self.head.extend_from_slice(piece));
        }
    }

    /// `repeatable` lets it go out again if a pooled connection turns out to be dead.
    pub async fn send(
        mut self,
        body: Option<&'a [u8]>,
        link: &Link,
        to: &Vetted,
        repeatable: bool,
    ) -> Result<Response, Failure> {
        if let Some(body) = body {
            self.header("Content-Length", body.len().to_string());
            self.body = body;
        }
        self.head.extend_from_slice(b"\r\n");
        if self.body.len() <= MAX_JOINED_BODY_BYTES {
            self.head.extend_from_slice(std::mem::take(&mut self.body));
        }
        let mut pooled = link.dialer.reuse(to).await;
        loop {
            let may_repeat = repeatable && pooled.is_some();
            let connection = match pooled.take() {
                Some(connection) => connection,
                None => link.dialer.connect(to).await?,
            };
            match self.send_over(connection).await {
                Err(Failure::CutOff) if may_repeat => {}
                outcome => return outcome.inspect(|_| link.note_answer()),
            }
        }
    }

    async fn send_over(&self, Connection { mut stream, slot }: Connection) -> Result<Response, Failure> {
        let written = async {
            stream.write_all(&self.head).await?;
            stream.write_all(self.body).await?;
            stream.flush().await
        };
        // A server that refuses a large body answers and hangs up, so a failed write is read too.
        let slot = written.await.ok().map(|()| slot);
        let mut session = Box::new(HttpSession::new(stream));
        for _ in 0..MAX_INTERIM_RESPONSES {
            session.read_response().await.map_err(|error| match error.etype() {
                ErrorType::InvalidHTTPHeader => Failure::Garbled("not valid HTTP/1.1"),
                _ => Failure::CutOff,
            })?;
            if let Some(status) = session.get_status().filter(|status| !status.is_informational()) {
                return Ok(Response { status, session, slot });
            }
        }
        Err(Failure::Garbled("an endless run of interim responses"))
    }
}

/// A response whose body is still to be read. Dropping it closes the connection.
pub(super) struct Response {
    pub status: StatusCode,
    session: Box<HttpSession>,
    slot: Option<PoolSlot>,
}

impl Response {
    pub fn header(&self, name: impl AsHeaderName) -> Option<&HeaderValue> {
        self.session.get_header(name)
    }

    pub fn text_header(&self, name: impl AsHeaderName) -> &str {
        self.header(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim()
    }

    pub fn is_encoded(&self) -> bool {
        !["", "identity"].iter().any(|plain| plain.eq_ignore_ascii_case(self.text_header(CONTENT_ENCODING)))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.text_header(RETRY_AFTER).parse().ok().map(Duration::from_secs)
    }

    pub fn failure(&self) -> Failure {
        Failure::Status { status: self.status, retry_after: self.retry_after() }
    }

    pub async fn chunk(&mut self) -> Result<Option<&[u8]>, Failure> {
        self.session.read_body_ref().await.map_err(|_| Failure::CutOff)
    }

    /// The whole body. Some servers compress it unasked.
    pub async fn collect(mut self, mut buffer: Buffer) -> Result<Bytes, Failure> {
        let decoded = self.is_encoded().then(|| buffer.twin());
        if let Ok(length) = self.text_header(CONTENT_LENGTH).parse() {
            buffer.expect(length)?;
        }
        while let Some(chunk) = self.chunk().await? {
            buffer.extend(chunk)?;
        }
        self.finish().await;
        let Some(mut decoded) = decoded else { return Ok(buffer.freeze()) };
        match std::io::copy(&mut flate2::read::GzDecoder::new(buffer.as_ref()), &mut decoded) {
            Ok(_) => Ok(decoded.freeze()),
            Err(error) => {
                Err(error.downcast::<Overflow>().map_or(Failure::Garbled("encoded, and not as gzip"), Into::into))
            }
        }
    }

    /// Returns the connection to the pool, if its body was read to the end.
    pub async fn finish(mut self) {
        self.session.respect_keepalive();
        if let (Some(slot), Some(stream)) = (self.slot, Box::pin(self.session.reuse()).await) {
            slot.release(stream);
        }
    }
}
