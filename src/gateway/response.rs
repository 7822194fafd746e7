//! What a caller is to get: one item, or a stream of them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderValue, StatusCode};

use super::{Relay, ResponseItem};
use crate::a2a::Code;

pub struct Response {
    /// The agent's, which holds only for what passes as it was written.
    pub status: StatusCode,
    /// The extensions that the agent says it used.
    pub extensions: Option<Box<HeaderValue>>,
    pub retry_after: Option<Duration>,
    pub content: Content,
    /// The id of the task that a send was answered with, if it has neither ended nor asked.
    pub(super) unsettled: Option<Arc<str>>,
    /// Work that goes on after the caller has been answered.
    pub(super) rest: Option<BoxFuture<'static, ()>>,
}

pub enum Content {
    Whole(ResponseItem),
    Stream(Box<Relay>),
}

impl Response {
    pub(super) fn of(content: Content) -> Self {
        Self { status: StatusCode::OK, extensions: None, retry_after: None, content, unsettled: None, rest: None }
    }

    pub(super) fn whole(item: ResponseItem) -> Self {
        Self::of(Content::Whole(item))
    }

    pub(super) fn relay(&mut self) -> Option<&mut Relay> {
        if let Content::Stream(relay) = &mut self.content { Some(relay) } else { None }
    }

    /// That of the agent's error, if it is one.
    pub(super) fn error_code(&self) -> Option<Code> {
        if let Content::Whole(ResponseItem::Error(error, _)) = &self.content { Some(error.code) } else { None }
    }
}
