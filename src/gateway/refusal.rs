//! Every way in which the proxy says no, and the status, code and label of each.

use std::time::Duration;

use http::StatusCode;

use crate::a2a::{Code, ErrorInfo, Fault};
use crate::access::{Overflow, Stranger};
use crate::egress::DialError;
use crate::runtime::Withdrawal;
use crate::upstream::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Unauthenticated,
    NotFound,
    MethodNotAllowed,
    NotGranted,
    ScopeMissing,
    ForeignOrigin,
    LoopDetected,
    RateLimited,
    TooManyConcurrent,
    BadRequest,
    SlowRequest,
    BodyTooLarge,
    BodyEncoded,
    /// An error that A2A itself defines.
    Protocol(Code),
    WebhookDenied,
    Overloaded,
    ShuttingDown,
    NoCard,
    EgressDenied,
    UpstreamUnreachable,
    UpstreamRefused,
    UpstreamBusy,
    UpstreamInvalid,
    UpstreamTimeout,
}

impl Reason {
    pub fn status(self) -> StatusCode {
        self.row().0
    }

    /// Names it in metrics and logs and, in upper case, to callers.
    pub fn label(self) -> &'static str {
        self.row().1
    }

    pub fn code(self) -> Code {
        match self {
            Self::Protocol(code) => code,
            Self::WebhookDenied => Code::INVALID_PARAMS,
            // JSON-RPC and A2A claim the codes from -32000 down.
            _ => Code(-31_000 - i32::from(self.status().as_u16())),
        }
    }

    fn row(self) -> (StatusCode, &'static str) {
        match self {
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Self::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::NotGranted => (StatusCode::FORBIDDEN, "not_granted"),
            Self::ScopeMissing => (StatusCode::FORBIDDEN, "scope_missing"),
            Self::ForeignOrigin => (StatusCode::FORBIDDEN, "foreign_origin"),
            Self::LoopDetected => (StatusCode::LOOP_DETECTED, "loop_detected"),
            Self::RateLimited => (StatusCode::TOO_MANY_REQUESTS, "rate_limited"),
            Self::TooManyConcurrent => (StatusCode::TOO_MANY_REQUESTS, "too_many_concurrent"),
            Self::BadRequest => (StatusCode::BAD_REQUEST, "bad_request"),
            Self::SlowRequest => (StatusCode::REQUEST_TIMEOUT, "slow_request"),
            Self::BodyTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "body_too_large"),
            Self::BodyEncoded => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "body_encoded"),
            Self::Protocol(Code::PARSE_ERROR) => (StatusCode::BAD_REQUEST, "parse_error"),
            Self::Protocol(Code::INVALID_REQUEST) => (StatusCode::BAD_REQUEST, "invalid_request"),
            Self::Protocol(Code::METHOD_NOT_FOUND) => (StatusCode::OK, "method_not_found"),
            Self::Protocol(Code::VERSION_NOT_SUPPORTED) => (StatusCode::OK, "version_not_supported"),
            Self::Protocol(_) => (StatusCode::OK, "invalid_params"),
            Self::WebhookDenied => (StatusCode::OK, "webhook_denied"),
            Self::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Self::ShuttingDown => (StatusCode::SERVICE_UNAVAILABLE, "shutting_down"),
            Self::NoCard => (StatusCode::SERVICE_UNAVAILABLE, "no_card"),
            Self::EgressDenied => (StatusCode::BAD_GATEWAY, "egress_denied"),
            Self::UpstreamUnreachable => (StatusCode::BAD_GATEWAY, "upstream_unreachable"),
            Self::UpstreamRefused => (StatusCode::BAD_GATEWAY, "upstream_refused"),
            Self::UpstreamBusy => (StatusCode::TOO_MANY_REQUESTS, "upstream_busy"),
            Self::UpstreamInvalid => (StatusCode::BAD_GATEWAY, "upstream_invalid"),
            Self::UpstreamTimeout => (StatusCode::GATEWAY_TIMEOUT, "upstream_timeout"),
        }
    }
}

#[derive(Debug)]
pub struct Refusal {
    pub reason: Reason,
    /// For the caller. It names no upstream address.
    pub message: String,
    /// For the log.
    pub detail: Option<String>,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), detail: None, retry_after: None }
    }

    /// One answer for an agent that is unknown, unpublished or hidden from this caller.
    pub fn no_such_agent() -> Self {
        Self::new(Reason::NotFound, "there is no such agent")
    }

    pub fn no_card() -> Self {
        Self::new(Reason::NoCard, "the agent's card has not been fetched yet").retry_after(Duration::from_secs(1))
    }

    #[must_use]
    pub fn detail(self, detail: impl ToString) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }

    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    pub fn info<'a>(&self, request_id: &'a str) -> ErrorInfo<'a> {
        let domain = if matches!(self.reason, Reason::Protocol(_)) { ErrorInfo::A2A_DOMAIN } else { "legation" };
        ErrorInfo { reason: self.reason.label().to_ascii_uppercase(), domain, request_id }
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::new(Reason::Protocol(fault.code), fault.message)
    }
}

impl From<Stranger> for Refusal {
    fn from(stranger: Stranger) -> Self {
        let message = match stranger {
            Stranger::Tokenless => "this needs a token, sent as `Authorization: Bearer TOKEN`",
            Stranger::Unknown | Stranger::Expired => "the token is unknown, revoked or expired",
        };
        Self::new(Reason::Unauthenticated, message).detail(stranger)
    }
}

/// Of a request's body.
impl From<Overflow> for Refusal {
    fn from(overflow: Overflow) -> Self {
        let message = format!("the body is refused: {overflow}");
        match overflow {
            Overflow::TooLarge(_) => Self::new(Reason::BodyTooLarge, message),
            Overflow::OverBudget => Self::new(Reason::Overloaded, message).retry_after(Duration::from_secs(1)),
        }
    }
}

impl From<Withdrawal> for Refusal {
    fn from(withdrawal: Withdrawal) -> Self {
        let reason = match withdrawal {
            Withdrawal::Token => Reason::Unauthenticated,
            Withdrawal::Grant => Reason::NotGranted,
            Withdrawal::Agent => Reason::NotFound,
            Withdrawal::Egress => Reason::EgressDenied,
            Withdrawal::Shutdown => Reason::ShuttingDown,
        };
        Self::new(reason, format!("{withdrawal}; the call may have run"))
    }
}

/// The message says whether the call may have run, since that decides whether to send it again.
impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        let unsent = |reason, what| Self::new(reason, format!("{what}; the call was not sent"));
        let unknown = |reason| Self::new(reason, format!("the agent failed: {failure}; the call may have run"));
        let refusal = match &failure {
            Failure::NotSent(DialError::Denied(_)) => unsent(Reason::EgressDenied, "the proxy may not reach the agent"),
            Failure::NotSent(_) => unsent(Reason::UpstreamUnreachable, "the agent cannot be reached"),
            Failure::TimedOut(_) => unknown(Reason::UpstreamTimeout),
            Failure::Overflow(Overflow::OverBudget) => unknown(Reason::Overloaded),
            Failure::CutOff | Failure::Garbled(_) | Failure::Overflow(_) => unknown(Reason::UpstreamInvalid),
            Failure::Status { status, retry_after } => match status.as_u16() {
                300..=399 => {
                    Self::new(Reason::UpstreamRefused, "the agent answered with a redirect, which is not followed")
                }
                401 | 403 | 407 => Self::new(Reason::UpstreamRefused, "the agent refused the proxy's own credential"),
                413 => Self::new(Reason::BodyTooLarge, "the agent refused the body as too large"),
                429 => Self::new(Reason::UpstreamBusy, "the agent is over its own rate limit")
                    .retry_after(retry_after.unwrap_or(Duration::from_secs(1))),
                _ => unknown(Reason::UpstreamInvalid),
            },
        };
        refusal.detail(failure)
    }
}
