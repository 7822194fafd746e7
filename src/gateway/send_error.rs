//! How an action fails, and whether its request may have run.

use super::{ProxyError, Reason};
use crate::a2a::ProtocolError;
use crate::tasks::{OwnershipError, Withheld};
use crate::upstream::{Progress, UpstreamError};

pub(super) enum SendError {
    /// Before the agent could act.
    Refused(ProxyError),
    /// The agent got the request, and turned it down without an error of its own.
    Declined(ProtocolError),
    Upstream(UpstreamError),
    /// The reply is no A2A, or the caller's dialect cannot express it.
    Malformed(ProtocolError),
    Withheld(Withheld),
}

impl SendError {
    pub fn refused(error: impl Into<ProxyError>) -> Self {
        Self::Refused(error.into())
    }

    pub fn progress(&self) -> Progress {
        match self {
            Self::Refused(_) => Progress::NotSent,
            Self::Upstream(error) => error.progress(),
            Self::Declined(_) | Self::Malformed(_) | Self::Withheld(_) => Progress::MaybeSent,
        }
    }

    /// Whether the request was not sent, or was turned down. Only the first makes it safe to send again.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Upstream(UpstreamError::Status { status, .. }) => status.is_client_error(),
            Self::Declined(_) => true,
            _ => self.progress() == Progress::NotSent,
        }
    }
}

impl From<UpstreamError> for SendError {
    #[cold]
    fn from(error: UpstreamError) -> Self {
        Self::Upstream(error)
    }
}

impl From<Withheld> for SendError {
    #[cold]
    fn from(withheld: Withheld) -> Self {
        Self::Withheld(withheld)
    }
}

impl From<SendError> for ProxyError {
    #[cold]
    fn from(error: SendError) -> Self {
        match error {
            SendError::Refused(error) => error,
            SendError::Declined(error) => error.into(),
            SendError::Upstream(error) => error.into(),
            SendError::Malformed(error) if error.is_inexpressible() => Self::new(
                Reason::Protocol(error.code),
                format!("the call has run, but its answer cannot be given: {error}"),
            ),
            SendError::Malformed(error) => {
                let message = format!("the agent's answer is malformed: {error}; the call may have run");
                Self::new(Reason::UpstreamInvalid, message).detail("the answer is malformed")
            }
            SendError::Withheld(why @ Withheld::Repeat) => Self::new(Reason::MessageIdTaken, why.to_string()),
            SendError::Withheld(Withheld::OtherTask) => OwnershipError::NoSuchTask.into(),
            SendError::Withheld(why @ Withheld::TooMany) => Self::new(Reason::UpstreamInvalid, why.to_string()),
        }
    }
}
