//! Every way in which the proxy says no, and the code and label of each.

use std::ops::Deref;
use std::time::Duration;

use serde_json::json;

use crate::a2a::{Code, Error, ProtocolError};
use crate::access::{AuthError, Overflow, SearchesWaiting};
use crate::egress::DialError;
use crate::runtime::{CallGuard, Revocation, Stopped};
use crate::store::{NoRoom, Unavailable};
use crate::tasks::{AttemptError, LoadError, OwnershipError};
use crate::upstream::UpstreamError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Unauthenticated,
    TokenUncheckable,
    WrongPairingCode,
    NotFound,
    MethodNotAllowed,
    UpgradeRequired,
    NotGranted,
    ScopeMissing,
    Stopped,
    ForeignOrigin,
    LoopDetected,
    RateLimited,
    QuotaExceeded,
    TooManyConcurrent,
    OverShare,
    BadRequest,
    SlowRequest,
    BodyTooLarge,
    UnsupportedBody,
    /// An error that A2A itself defines.
    Protocol(Code),
    WebhookDenied,
    ContextDenied,
    MessageIdTaken,
    IdempotencyConflict,
    OutcomeUnknown,
    AlreadyDecided,
    StateUnavailable,
    Overloaded,
    ShuttingDown,
    NoCard,
    EgressDenied,
    UpstreamUnreachable,
    ReplicaUnreachable,
    UpstreamRefused,
    UpstreamBusy,
    UpstreamInvalid,
    UpstreamTimeout,
}

impl Reason {
    /// Names it in metrics and logs and, in upper case, to callers.
    pub fn label(self) -> &'static str {
        self.row().1
    }

    fn row(self) -> (Code, &'static str) {
        match self {
            Self::Unauthenticated => (Code::for_status(401), "unauthenticated"),
            Self::TokenUncheckable => (Code::for_status(503), "token_uncheckable"),
            Self::WrongPairingCode => (Code::for_status(403), "wrong_pairing_code"),
            Self::NotFound => (Code::for_status(404), "not_found"),
            Self::MethodNotAllowed => (Code::for_status(405), "method_not_allowed"),
            Self::NotGranted => (Code::for_status(403), "not_granted"),
            Self::ScopeMissing => (Code::for_status(403), "scope_missing"),
            Self::Stopped => (Code::for_status(403), "stopped"),
            Self::ForeignOrigin => (Code::for_status(403), "foreign_origin"),
            Self::LoopDetected => (Code::for_status(508), "loop_detected"),
            Self::RateLimited => (Code::for_status(429), "rate_limited"),
            Self::QuotaExceeded => (Code::for_status(429), "quota_exceeded"),
            Self::TooManyConcurrent => (Code::for_status(429), "too_many_concurrent"),
            Self::OverShare => (Code::for_status(429), "over_share"),
            Self::BadRequest => (Code::for_status(400), "bad_request"),
            Self::SlowRequest => (Code::for_status(408), "slow_request"),
            Self::BodyTooLarge => (Code::for_status(413), "body_too_large"),
            Self::UnsupportedBody => (Code::for_status(415), "unsupported_body"),
            Self::Protocol(code) => (code, code.label()),
            Self::WebhookDenied => (Code::INVALID_PARAMS, "webhook_denied"),
            Self::ContextDenied => (Code::INVALID_PARAMS, "context_denied"),
            Self::MessageIdTaken => (Code::INVALID_PARAMS, "message_id_taken"),
            Self::IdempotencyConflict => (Code::INVALID_PARAMS, "idempotency_conflict"),
            Self::OutcomeUnknown => (Code::for_status(502), "outcome_unknown"),
            Self::AlreadyDecided => (Code::for_status(409), "already_decided"),
            Self::UpgradeRequired => (Code::for_status(426), "upgrade_required"),
            Self::StateUnavailable => (Code::for_status(503), "state_unavailable"),
            Self::Overloaded => (Code::for_status(503), "overloaded"),
            Self::ShuttingDown => (Code::for_status(503), "shutting_down"),
            Self::NoCard => (Code::for_status(503), "no_card"),
            Self::EgressDenied => (Code::for_status(502), "egress_denied"),
            Self::UpstreamUnreachable => (Code::for_status(502), "upstream_unreachable"),
            Self::ReplicaUnreachable => (Code::for_status(502), "replica_unreachable"),
            Self::UpstreamRefused => (Code::for_status(502), "upstream_refused"),
            Self::UpstreamBusy => (Code::for_status(429), "upstream_busy"),
            Self::UpstreamInvalid => (Code::for_status(502), "upstream_invalid"),
            Self::UpstreamTimeout => (Code::for_status(504), "upstream_timeout"),
        }
    }
}

/// Boxed, so that the result of each step stays small.
#[derive(Debug)]
pub struct ProxyError(Box<ErrorFields>);

#[derive(Debug)]
pub struct ErrorFields {
    pub reason: Reason,
    /// For the caller. It names no upstream address.
    pub message: String,
    /// For the log.
    pub detail: Option<String>,
    pub retry_after: Option<Duration>,
    /// What the caller has to ask its token's issuer for.
    pub missing_scope: Option<Box<str>>,
}

impl ProxyError {
    #[cold]
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(ErrorFields { reason, message, detail: None, retry_after: None, missing_scope: None }))
    }

    /// One answer for an agent that is unknown, unpublished or hidden from this caller.
    pub fn no_such_agent() -> Self {
        Self::new(Reason::NotFound, "there is no such agent")
    }

    pub fn no_card() -> Self {
        Self::new(Reason::NoCard, "the agent's card has not been fetched yet; the call was not sent")
            .retry_after(Duration::from_secs(1))
    }

    #[must_use]
    pub fn detail(mut self, detail: impl ToString) -> Self {
        self.0.detail = Some(detail.to_string());
        self
    }

    #[must_use]
    pub fn retry_after(mut self, wait: impl Into<Option<Duration>>) -> Self {
        self.0.retry_after = wait.into();
        self
    }

    #[must_use]
    pub fn reworded(mut self, message: String) -> Self {
        self.0.message = message;
        self
    }

    #[must_use]
    pub fn missing_scope(mut self, scope: Option<&str>) -> Self {
        self.0.missing_scope = scope.map(Into::into);
        self
    }

    /// Whether the call has failed for want of a way to its agent, with nothing sent or held before that.
    pub fn is_unreached(&self, guard: &CallGuard) -> bool {
        let outcome = guard.outcome();
        matches!(self.reason, Reason::UpstreamUnreachable | Reason::ReplicaUnreachable | Reason::EgressDenied)
            && outcome.requests == 0
            && !outcome.is_held
    }

    pub fn to_error(&self, request_id: &str) -> Error {
        let (code, label) = self.reason.row();
        let domain = if matches!(self.reason, Reason::Protocol(_)) { Error::A2A_DOMAIN } else { "legation" };
        Error::own(code, self.message.clone(), &label.to_ascii_uppercase(), domain, json!({ "requestId": request_id }))
    }
}

impl Deref for ProxyError {
    type Target = ErrorFields;

    fn deref(&self) -> &ErrorFields {
        &self.0
    }
}

impl From<ProtocolError> for ProxyError {
    #[cold]
    fn from(fault: ProtocolError) -> Self {
        Self::new(Reason::Protocol(fault.code), fault.message)
    }
}

impl From<AuthError> for ProxyError {
    #[cold]
    fn from(error: AuthError) -> Self {
        let message = match error {
            AuthError::Tokenless => "this needs a token, sent as `Authorization: Bearer TOKEN`",
            AuthError::Unknown | AuthError::Expired | AuthError::Disabled(_) | AuthError::BadJwt(_) => {
                "the token is unknown, revoked or expired"
            }
            AuthError::Uncheckable(cause) => {
                let error = Self::new(Reason::TokenUncheckable, "the proxy cannot check this token now");
                return error.detail(cause).retry_after(Duration::from_secs(1));
            }
        };
        Self::new(Reason::Unauthenticated, message).detail(error)
    }
}

/// Of a request's body.
impl From<Overflow> for ProxyError {
    #[cold]
    fn from(overflow: Overflow) -> Self {
        let message = format!("the body is refused: {overflow}");
        match overflow {
            Overflow::TooLarge(_) => Self::new(Reason::BodyTooLarge, message),
            Overflow::OverShare => Self::new(Reason::OverShare, message).retry_after(Duration::from_secs(1)),
            Overflow::OverBudget => Self::new(Reason::Overloaded, message).retry_after(Duration::from_secs(1)),
        }
    }
}

impl From<OwnershipError> for ProxyError {
    #[cold]
    fn from(error: OwnershipError) -> Self {
        let reason = match error {
            OwnershipError::NoSuchTask => Reason::Protocol(Code::TASK_NOT_FOUND),
            OwnershipError::ForeignContext => Reason::ContextDenied,
            OwnershipError::MessageInFlight => Reason::MessageIdTaken,
            OwnershipError::OverLimit | OwnershipError::TooManyWebhooks => Reason::Protocol(Code::INVALID_PARAMS),
            OwnershipError::Unavailable(cause) => return cause.into(),
        };
        Self::new(reason, error.to_string())
    }
}

impl From<Unavailable> for ProxyError {
    #[cold]
    fn from(cause: Unavailable) -> Self {
        let error = Self::new(Reason::StateUnavailable, "the proxy cannot use its task records; the call was not sent");
        error.detail(cause).retry_after(Duration::from_secs(1))
    }
}

impl From<NoRoom> for ProxyError {
    #[cold]
    fn from(error: NoRoom) -> Self {
        match error {
            NoRoom::OverShare => Self::new(Reason::OverShare, format!("{error}; the call was not sent"))
                .retry_after(Duration::from_secs(60)),
            NoRoom::Unavailable(cause) => cause.into(),
        }
    }
}

impl From<AttemptError> for ProxyError {
    #[cold]
    fn from(error: AttemptError) -> Self {
        match error {
            AttemptError::Conflict => Self::new(Reason::IdempotencyConflict, error.to_string()),
            AttemptError::Unavailable(cause) => cause.into(),
        }
    }
}

impl From<Stopped> for ProxyError {
    #[cold]
    fn from(stopped: Stopped) -> Self {
        Self::new(Reason::Stopped, stopped.to_string())
    }
}

impl From<LoadError> for ProxyError {
    #[cold]
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Overflow(overflow) => {
                Self::from(overflow).reworded(format!("the result cannot be read now: {overflow}"))
            }
            LoadError::Unavailable(cause) => cause.into(),
        }
    }
}

impl From<SearchesWaiting> for ProxyError {
    #[cold]
    fn from(error: SearchesWaiting) -> Self {
        Self::new(Reason::OverShare, error.to_string()).retry_after(Duration::from_secs(1))
    }
}

impl From<Revocation> for ProxyError {
    #[cold]
    fn from(revocation: Revocation) -> Self {
        let reason = match revocation {
            Revocation::Stopped(_) => Reason::Stopped,
            Revocation::Token => Reason::Unauthenticated,
            Revocation::Grant => Reason::NotGranted,
            Revocation::Agent => Reason::NotFound,
            Revocation::Egress => Reason::EgressDenied,
            Revocation::Shutdown => Reason::ShuttingDown,
        };
        Self::new(reason, format!("{revocation}; the call may have run"))
    }
}

/// The message says whether the call may have run, since that decides whether to send it again.
impl From<UpstreamError> for ProxyError {
    #[cold]
    fn from(cause: UpstreamError) -> Self {
        let unsent = |reason, what| Self::new(reason, format!("{what}; the call was not sent"));
        let unknown = |reason| Self::new(reason, format!("the agent failed: {cause}; the call may have run"));
        let error = match &cause {
            UpstreamError::Dial(DialError::Denied(_)) => {
                unsent(Reason::EgressDenied, "the proxy may not reach the agent")
            }
            UpstreamError::Dial(_) => unsent(Reason::UpstreamUnreachable, "the agent cannot be reached"),
            UpstreamError::NoLink(why) => Self::new(
                Reason::UpstreamUnreachable,
                format!("the agent cannot be reached, since {why}; the call was not sent"),
            ),
            UpstreamError::ConnectTimedOut(_) => {
                unsent(Reason::UpstreamTimeout, "the agent took no connection in time")
            }
            UpstreamError::NoToken(_) => unsent(Reason::UpstreamRefused, "the proxy could not get its own credential"),
            UpstreamError::HomeUnreachable(_) => {
                unsent(Reason::ReplicaUnreachable, "the replica that holds this task or context is down")
            }
            UpstreamError::TimedOut(_) => unknown(Reason::UpstreamTimeout),
            UpstreamError::Overflow(Overflow::OverBudget | Overflow::OverShare) => unknown(Reason::Overloaded),
            UpstreamError::CutOff | UpstreamError::Malformed(_) | UpstreamError::Overflow(_) => {
                unknown(Reason::UpstreamInvalid)
            }
            UpstreamError::Status { status, retry_after } => match status.as_u16() {
                300..=399 => {
                    Self::new(Reason::UpstreamRefused, "the agent answered with a redirect, which is not followed")
                }
                401 | 403 | 407 => Self::new(Reason::UpstreamRefused, "the agent refused the proxy's own credential"),
                413 => Self::new(Reason::BodyTooLarge, "the agent refused the body as too large"),
                429 => Self::new(Reason::UpstreamBusy, "the agent is over its own rate limit")
                    .retry_after(retry_after.unwrap_or(Duration::from_secs(1))),
                _ => unknown(Reason::UpstreamInvalid).retry_after(*retry_after),
            },
        };
        error.detail(cause)
    }
}
