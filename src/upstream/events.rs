//! Reads an agent's event stream, one whole event at a time and only when asked.

use bytes::Bytes;
use serde::de::IgnoredAny;

use super::UpstreamError;
use super::response::Response;
use crate::a2a::sse;
use crate::a2a::sse::Framer;
use crate::access::Buffer;

pub struct Events {
    response: Option<Response>,
    pub ends_by_close: bool,
    framer: Framer,
    /// The start of an event that spans chunks.
    partial: Buffer,
    unread: Bytes,
}

impl Events {
    /// `buffer` limits one event.
    pub fn new(response: Response, buffer: Buffer) -> Self {
        Self {
            ends_by_close: response.head.framing.length.is_none() && !response.head.framing.is_chunked,
            response: Some(response),
            framer: Framer::default(),
            partial: buffer,
            unread: Bytes::new(),
        }
    }

    /// The next event as it was written, with the blank line that ends it.
    pub async fn next(&mut self) -> Result<Option<Bytes>, UpstreamError> {
        loop {
            let end = self.framer.next_end(&self.unread);
            // Taking all of it lets go of the chunk, which an idle stream would otherwise keep.
            let piece = match end {
                Some(end) if end < self.unread.len() => self.unread.split_to(end),
                _ => std::mem::take(&mut self.unread),
            };
            if end.is_some() && self.partial.as_ref().is_empty() {
                self.partial.allow(piece.len())?;
                return Ok(Some(piece));
            }
            self.partial.extend(&piece)?;
            if end.is_some() {
                return Ok(Some(self.partial.take()));
            }
            let Some(response) = &mut self.response else { return Ok(None) };
            match response.chunk().await? {
                Some(chunk) => self.unread = chunk,
                // A plain reply, labelled as a stream.
                None if self.partial.as_ref().starts_with(b"{") => {
                    return Ok(Some(sse::event("", &self.partial.take()).into()));
                }
                None if !is_whole(self.partial.as_ref()) => return Err(UpstreamError::CutOff),
                None => {
                    if !sse::data(self.partial.as_ref()).is_empty() {
                        self.unread = Bytes::from_static(b"\r\n\r\n");
                    }
                    if let Some(response) = self.response.take() {
                        response.finish();
                    }
                }
            }
        }
    }
}

/// Some agents end their last event without its blank line.
fn is_whole(leftover: &[u8]) -> bool {
    let data = sse::data(leftover);
    let is_no_event =
        leftover.is_empty() || [":", "retry:", "id:"].iter().any(|it| leftover.starts_with(it.as_bytes()));
    (data.is_empty() && is_no_event) || serde_json::from_slice::<IgnoredAny>(&data).is_ok()
}
