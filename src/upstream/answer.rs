//! What comes back from an agent, in any binding.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{HeaderValue, StatusCode};

use super::grpc::Messages;
use super::{Events, Frame, UpstreamError};
use crate::a2a::sse;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Answer {
    pub status: StatusCode,
    /// The extensions that the agent says it used.
    pub extensions: Option<Box<HeaderValue>>,
    pub retry_after: Option<Duration>,
    /// It is a linked peer's refusal, and the agent has not heard of the call.
    pub is_unsent: bool,
    pub body: Body,
}

pub enum Body {
    Whole(Frame),
    Stream(Box<Frames>),
}

pub enum Frames {
    Events(Events),
    Messages(Messages),
    /// By the proxy: for a task that it hosts, or from a body that was read whole.
    Made(BoxStream<'static, Frame>),
}

impl Body {
    /// It may be a stream that was compressed, mislabelled or not asked for.
    pub(super) fn of_whole(body: Bytes, may_stream: bool) -> Self {
        let body = if body.starts_with(BYTE_ORDER_MARK) { body.slice(BYTE_ORDER_MARK.len()..) } else { body };
        match sse::split(&body) {
            Some(events) if may_stream => {
                Self::Stream(Box::new(Frames::Made(stream::iter(events).map(Frame::Event).boxed())))
            }
            events => Self::Whole(events.into_iter().flatten().next().map_or(Frame::Message(body), Frame::Event)),
        }
    }
}

impl Frames {
    /// Whether its end cannot be told from a lost connection.
    pub fn ends_by_close(&self) -> bool {
        matches!(self, Self::Events(events) if events.ends_by_close)
    }

    /// May be cancelled without losing anything.
    pub async fn next(&mut self) -> Result<Option<Frame>, UpstreamError> {
        match self {
            Self::Events(events) => Ok(events.next().await?.map(Frame::Event)),
            Self::Messages(messages) => messages.next().await,
            Self::Made(frames) => Ok(frames.next().await),
        }
    }
}
