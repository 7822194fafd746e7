//! One HTTP/1.1 request and its response.
//!
//! The request is written by hand so that head and body leave in one packet; Pingora would
//! flush between them, which costs a fifth more CPU per call.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::response::{Head, read_head};
use crate::boxed::boxed;
use crate::config::Address;
use crate::egress::{AllowedAddrs, Connection, Dialer, Stream};
use crate::http1::{MAX_JOINED_BYTES, Reader};
use crate::upstream::UpstreamError;

pub struct Request<'a> {
    head: Vec<u8>,
    body: &'a [u8],
}

impl<'a> Request<'a> {
    pub fn new(method: &str, address: &Address) -> Self {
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
        Self { head, body: &[] }
    }

    #[inline(always)]
    pub fn header(&mut self, name: &str, value: impl AsRef<[u8]>) {
        // Values are parsed headers or our own names, so this drops nothing in practice.
        // Unlike a search, a fold is vectorized inline, and compiled away for a constant.
        let has_line_break = value.as_ref().iter().fold(false, |found, byte| found | matches!(byte, b'\r' | b'\n'));
        if !has_line_break {
            [name.as_bytes(), b": ", value.as_ref(), b"\r\n"].iter().for_each(|part| self.head.extend_from_slice(part));
        }
    }

    /// `repeatable` lets it go out again if a pooled connection turns out to be dead.
    pub async fn send(
        mut self,
        body: Option<&'a [u8]>,
        dialer: &Dialer,
        to: &AllowedAddrs,
        repeatable: bool,
    ) -> Result<(Head, Body), UpstreamError> {
        if let Some(body) = body {
            self.header("Content-Length", itoa::Buffer::new().format(body.len()));
            self.body = body;
        }
        self.head.extend_from_slice(b"\r\n");
        if self.body.len() <= MAX_JOINED_BYTES {
            self.head.extend_from_slice(std::mem::take(&mut self.body));
        }
        let mut pooled = dialer.reuse(to);
        loop {
            let may_repeat = repeatable && pooled.is_some();
            let connection = match pooled.take() {
                Some(connection) => connection,
                // Boxed, or 9 kB of handshake state would be part of every call.
                None => boxed(|| dialer.connect(to)).await?,
            };
            match self.send_over(connection).await {
                Err(UpstreamError::CutOff) if may_repeat => {}
                outcome => return outcome,
            }
        }
    }

    async fn send_over(&self, mut connection: Connection) -> Result<(Head, Body), UpstreamError> {
        let stream = &mut connection.transport;
        let (written, (head, reader)) = if self.body.is_empty() {
            (self.write(stream).await, read_head(stream).await?)
        } else {
            boxed(|| self.write_while_listening(stream)).await?
        };
        let may_reuse = written && !head.closes;
        Ok((head, Body { reader, connection, may_reuse }))
    }

    /// A server may refuse a large body without reading it, and then neither read nor hang up.
    async fn write_while_listening(&self, stream: &mut Stream) -> Result<(bool, (Head, Reader)), UpstreamError> {
        let (mut reading, mut writing) = tokio::io::split(stream);
        let (mut write, mut read) = (pin!(self.write(&mut writing)), pin!(read_head(&mut reading)));
        tokio::select! {
            written = &mut write => Ok((written, read.await?)),
            response = &mut read => {
                let (head, reader) = response?;
                Ok((head.status.is_success() && write.await, (head, reader)))
            }
        }
    }

    /// Returns whether all of it went out. If not, there may still be an answer to read.
    async fn write(&self, stream: &mut (impl AsyncWrite + Unpin)) -> bool {
        stream.write_all(&self.head).await.is_ok()
            && stream.write_all(self.body).await.is_ok()
            && stream.flush().await.is_ok()
    }
}

/// The connection on which a response's body is still to come.
pub struct Body {
    reader: Reader,
    connection: Connection,
    may_reuse: bool,
}

impl Body {
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, UpstreamError> {
        Ok(self.reader.chunk(&mut self.connection.transport).await?)
    }

    /// Returns the connection to the pool, if the exchange ended cleanly.
    pub fn finish(self, keep_alive: Option<Duration>) {
        if self.may_reuse && self.reader.is_between_messages() {
            self.connection.release(keep_alive);
        }
    }
}
