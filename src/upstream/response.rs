//! A response whose body is still to be read, whichever way it came.

use bytes::Bytes;

use super::http1::response::Head;
use super::{UpstreamError, http1};
use crate::access::{Buffer, Overflow, offload};
use crate::boxed::boxed;
use crate::link;

/// Then the thread's other calls get a turn. Tokio alone would let a fast sender keep it for 8 MiB.
const BYTES_PER_TURN: usize = 64 << 10;
const MAX_GZIP_RATIO: usize = 1032;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// Dropping it tells the other side that nobody is listening.
pub struct Response {
    pub head: Head,
    wire: Wire,
    bytes_this_turn: usize,
}

pub(super) enum Wire {
    Http1(http1::request::Body),
    Link(link::Reply),
}

impl From<(Head, http1::request::Body)> for Response {
    fn from((head, body): (Head, http1::request::Body)) -> Self {
        Self::new(head, Wire::Http1(body))
    }
}

impl Response {
    pub(super) fn new(head: Head, wire: Wire) -> Self {
        Self { head, wire, bytes_this_turn: 0 }
    }

    pub fn failure(&self) -> UpstreamError {
        UpstreamError::Status { status: self.head.status, retry_after: self.head.retry_after }
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, UpstreamError> {
        if self.bytes_this_turn >= BYTES_PER_TURN {
            self.bytes_this_turn = 0;
            tokio::task::yield_now().await;
        }
        let chunk = match &mut self.wire {
            Wire::Http1(body) => body.chunk().await?,
            Wire::Link(reply) => reply.chunk().await?,
        };
        self.bytes_this_turn += chunk.as_ref().map_or(0, Bytes::len);
        Ok(chunk)
    }

    /// The whole body. Some servers compress it unasked.
    pub async fn collect(mut self, mut buffer: Buffer) -> Result<Bytes, UpstreamError> {
        let decoded = self.head.is_encoded.then(|| buffer.twin());
        if let Some(length) = self.head.framing.length {
            buffer.expect(length)?;
        }
        let body = loop {
            let Some(mut chunk) = self.chunk().await? else { break buffer.freeze() };
            match buffer.take_if_whole(&mut chunk) {
                Some(body) => break body,
                None => buffer.extend(&chunk)?,
            }
        };
        if let Wire::Link(reply) = &mut self.wire {
            // Its end may come after its last byte, and to leave before that would cancel it.
            drop(reply.chunk().await);
        }
        self.finish();
        match (body, decoded) {
            (body, None) => Ok(body),
            (body, Some(decoded)) => {
                boxed(|| offload(body.len() * MAX_GZIP_RATIO, move || inflate(&body, decoded))).await
            }
        }
    }

    /// For one that has been read to its end, so that its connection can be used again.
    pub fn finish(self) {
        if let Wire::Http1(body) = self.wire {
            body.finish(self.head.keep_alive);
        }
    }
}

/// Gzip is a series of members (RFC 1952, 2.2). `MultiGzDecoder` would refuse padding after the last.
fn inflate(mut body: &[u8], mut decoded: Buffer) -> Result<Bytes, UpstreamError> {
    let mut has_member = !body.is_empty();
    while has_member {
        std::io::copy(&mut flate2::bufread::GzDecoder::new(&mut body), &mut decoded).map_err(|error| {
            error.downcast::<Overflow>().map_or(UpstreamError::Malformed("encoded, and not as gzip"), Into::into)
        })?;
        has_member = body.starts_with(GZIP_MAGIC);
    }
    Ok(decoded.freeze())
}
