//! The ways in which a request to a source fails.

use std::time::Duration;

use http::StatusCode;

use crate::access::Overflow;
use crate::egress::DialError;
use crate::http1::ReadError;
use crate::link;

/// Its text is for the operator: it may name upstream addresses, but quotes nothing they sent.
#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("the replica that holds the task or context cannot be reached: {0}")]
    HomeUnreachable(String),
    /// The peer dials in, and its link did not take the call.
    #[error("{0}")]
    NoLink(String),
    #[error("no {0}")]
    NoToken(String),
    #[error("no connection within {} s", .0.as_secs())]
    ConnectTimedOut(Duration),
    #[error("the connection ended before the reply did")]
    CutOff,
    #[error("no reply within {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("the reply is {0}")]
    Malformed(&'static str),
    #[error("the reply was dropped: {0}")]
    Overflow(#[from] Overflow),
    #[error("it answered {status}{}", advice(*.status))]
    Status { status: StatusCode, retry_after: Option<Duration> },
}

/// Whether a request that failed may have run, which decides whether it may be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    NotSent,
    MaybeSent,
}

/// What a failed call shows of its source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// It refused that one call.
    Refusal,
    /// It does not take calls, though it may still serve its cards.
    Failure,
    Unreachable,
}

impl UpstreamError {
    pub fn progress(&self) -> Progress {
        match self {
            Self::Dial(_)
            | Self::HomeUnreachable(_)
            | Self::NoLink(_)
            | Self::NoToken(_)
            | Self::ConnectTimedOut(_) => Progress::NotSent,
            Self::CutOff | Self::TimedOut(_) | Self::Malformed(_) | Self::Overflow(_) | Self::Status { .. } => {
                Progress::MaybeSent
            }
        }
    }

    pub fn fault(&self) -> Fault {
        match self {
            Self::Status { status, .. } if matches!(status.as_u16(), 400 | 413 | 429) => Fault::Refusal,
            Self::TimedOut(_) | Self::Overflow(_) => Fault::Refusal,
            _ if self.progress() == Progress::NotSent => Fault::Unreachable,
            _ => Fault::Failure,
        }
    }

    pub fn refuses_credential(status: StatusCode) -> bool {
        matches!(status.as_u16(), 401 | 403 | 407)
    }
}

impl From<ReadError> for UpstreamError {
    #[cold]
    fn from(error: ReadError) -> Self {
        if error == ReadError::CutOff { Self::CutOff } else { Self::Malformed("not valid HTTP/1.1") }
    }
}

impl From<link::SendError> for UpstreamError {
    #[cold]
    fn from(error: link::SendError) -> Self {
        if let link::SendError::CutOff = error { Self::CutOff } else { Self::NoLink(error.to_string()) }
    }
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        300..=399 => ", and redirects are not followed; put the final URL in the config",
        401 | 403 => "; check its `token` or other credentials",
        _ => "",
    }
}
