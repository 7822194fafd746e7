//! A response's status and headers.

use std::time::Duration;

use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, StatusCode};
use pingora_http::ResponseHeader;

pub struct Head {
    pub(super) header: Box<ResponseHeader>,
    /// For logs and metrics. gRPC says 200 on the wire whatever happened.
    pub(super) outcome: StatusCode,
}

impl Head {
    pub fn new(status: StatusCode) -> Self {
        let header = ResponseHeader::build_no_case(status, Some(6)).expect("the status is already parsed");
        let head = Self { header: Box::new(header), outcome: status };
        if status == StatusCode::UNAUTHORIZED { head.with_text(WWW_AUTHENTICATE, "Bearer") } else { head }
    }

    pub fn for_grpc(outcome: StatusCode) -> Self {
        Self { outcome, ..Self::new(StatusCode::OK) }
    }

    #[must_use]
    pub fn with(mut self, name: HeaderName, value: impl Into<HeaderValue>) -> Self {
        self.header.append_header(name, value.into()).expect("name and value are already parsed");
        self
    }

    #[must_use]
    #[inline]
    pub fn with_text(self, name: HeaderName, value: &'static str) -> Self {
        self.with(name, HeaderValue::from_static(value))
    }

    #[must_use]
    pub fn retry_after(self, wait: Option<Duration>) -> Self {
        wait.into_iter().fold(self, |head, wait| head.with(RETRY_AFTER, wait.as_secs_f64().ceil().max(1.0) as u64))
    }
}
