//! A response's status and headers.

use std::time::Duration;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, StatusCode};
use pingora_http::ResponseHeader;

use crate::telemetry::RequestId;

pub(super) const REQUEST_ID: &str = "x-request-id";

pub struct Head {
    pub(super) status: StatusCode,
    /// The type and length of a whole body. These and the id are in most responses, and here take no allocation.
    pub(super) content: Option<(&'static str, usize)>,
    pub(super) request_id: Option<RequestId>,
    pub(super) headers: Vec<(HeaderName, HeaderValue)>,
    /// For logs and metrics. gRPC says 200 on the wire whatever happened.
    pub outcome: StatusCode,
}

impl Head {
    pub fn new(status: StatusCode) -> Self {
        let head = Self { status, content: None, request_id: None, headers: Vec::new(), outcome: status };
        if status == StatusCode::UNAUTHORIZED { head.with_text(WWW_AUTHENTICATE, "Bearer") } else { head }
    }

    pub fn for_grpc(outcome: StatusCode) -> Self {
        Self { outcome, ..Self::new(StatusCode::OK) }
    }

    #[must_use]
    #[inline]
    pub fn with(mut self, name: HeaderName, value: impl Into<HeaderValue>) -> Self {
        debug_assert!(name != CONTENT_LENGTH, "only `content` frames a body");
        self.headers.push((name, value.into()));
        self
    }

    #[must_use]
    #[inline]
    pub fn with_text(self, name: HeaderName, value: &'static str) -> Self {
        self.with(name, HeaderValue::from_static(value))
    }

    /// gRPC has a status of its own for this, and gets none.
    pub fn set_challenge(&mut self, challenge: HeaderValue) {
        if self.status.is_client_error() {
            self.headers.retain(|(name, _)| name != WWW_AUTHENTICATE);
            self.headers.push((WWW_AUTHENTICATE, challenge));
        }
    }

    #[must_use]
    pub fn retry_after(self, wait: Option<Duration>) -> Self {
        wait.into_iter().fold(self, |head, wait| head.with(RETRY_AFTER, wait.as_secs_f64().ceil().max(1.0) as u64))
    }
}

impl From<Head> for Box<ResponseHeader> {
    fn from(mut head: Head) -> Self {
        if let Some((content_type, length)) = head.content {
            head.headers
                .extend([(CONTENT_TYPE, HeaderValue::from_static(content_type)), (CONTENT_LENGTH, length.into())]);
        }
        if let Some(id) = head.request_id.and_then(|id| HeaderValue::from_bytes(id.as_bytes()).ok()) {
            head = head.with(HeaderName::from_static(REQUEST_ID), id);
        }
        let (mut parts, ()) = http::Response::new(()).into_parts();
        (parts.status, parts.headers) = (head.status, head.headers.into_iter().collect());
        Self::new(parts.into())
    }
}
