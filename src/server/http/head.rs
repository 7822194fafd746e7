//! A response's status and headers.

use std::time::Duration;

use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, StatusCode};
use pingora_http::ResponseHeader;

pub struct Head {
    pub(super) status: StatusCode,
    pub(super) headers: Vec<(HeaderName, HeaderValue)>,
    /// For logs and metrics. gRPC says 200 on the wire whatever happened.
    pub outcome: StatusCode,
}

impl Head {
    pub fn new(status: StatusCode) -> Self {
        let head = Self { status, headers: Vec::with_capacity(4), outcome: status };
        if status == StatusCode::UNAUTHORIZED { head.with_text(WWW_AUTHENTICATE, "Bearer") } else { head }
    }

    pub fn for_grpc(outcome: StatusCode) -> Self {
        Self { outcome, ..Self::new(StatusCode::OK) }
    }

    #[must_use]
    #[inline]
    pub fn with(mut self, name: HeaderName, value: impl Into<HeaderValue>) -> Self {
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
    fn from(head: Head) -> Self {
        let (mut parts, ()) = http::Response::new(()).into_parts();
        (parts.status, parts.headers) = (head.status, head.headers.into_iter().collect());
        Self::new(parts.into())
    }
}
