//! HTTP/2 as a link speaks it. Each call has its own window, and all of those together fit into the
//! connection's, so no call that stalls can hold up another.

use std::sync::Arc;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, RecvStream, SendStream};
use http::HeaderName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// On the refusal of a call that has not reached its agent.
pub const UNSENT: HeaderName = HeaderName::from_static("x-legation-unsent");

const MAX_CALLS: u32 = 4096;
const CALL_WINDOW_BYTES: u32 = 256 << 10;
const CONNECTION_WINDOW_BYTES: u32 = (1 << 31) - 1;
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// For what frames take beside their data while they wait to be read. Past it the connection ends.
const MAX_FRAME_OVERHEAD_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub(super) struct Client {
    sender: SendRequest<Bytes>,
    /// The library would queue the calls that are too many, without a limit.
    room: Arc<Semaphore>,
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("its link is down")]
    Down,
    #[error("its link has {MAX_CALLS} calls open")]
    Full,
    /// The only one after which the call may have run.
    #[error("its link ended before the reply did")]
    CutOff,
}

/// A call whose head is on its way.
pub(super) struct Started {
    pub response: ResponseFuture,
    pub body: SendStream<Bytes>,
    pub place: OwnedSemaphorePermit,
}

/// A response's body. Dropping it cancels the call.
pub struct Reply {
    pub(super) body: RecvStream,
    pub(super) _place: OwnedSemaphorePermit,
}

pub fn server() -> h2::server::Builder {
    let mut builder = h2::server::Builder::new();
    builder.initial_window_size(CALL_WINDOW_BYTES).initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    builder.max_header_list_size(MAX_HEADER_BYTES).data_frame_budget(MAX_FRAME_OVERHEAD_BYTES);
    // Many callers may leave at once, which the library would take for an attack.
    builder.max_concurrent_streams(MAX_CALLS).max_pending_accept_reset_streams(MAX_CALLS as usize);
    // It counts these over a connection's whole life, and a link's may be months.
    builder.max_local_error_reset_streams(None);
    builder
}

impl Client {
    /// Also returns the connection, which has to be polled. That ends once every clone and call is gone.
    pub async fn open<T: AsyncRead + AsyncWrite + Unpin>(
        stream: T,
    ) -> Result<(Self, h2::client::Connection<T>), h2::Error> {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(CALL_WINDOW_BYTES).initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        builder.max_header_list_size(MAX_HEADER_BYTES).data_frame_budget(MAX_FRAME_OVERHEAD_BYTES).enable_push(false);
        builder.max_local_error_reset_streams(None);
        let (sender, connection) = builder.handshake(stream).await?;
        Ok((Self { sender, room: Arc::new(Semaphore::new(MAX_CALLS as usize)) }, connection))
    }

    pub fn start(mut self, head: http::Request<()>, has_body: bool) -> Result<Started, SendError> {
        let place = self.room.try_acquire_owned().map_err(|_| SendError::Full)?;
        let (response, body) = self.sender.send_request(head, !has_body).map_err(|_| SendError::Down)?;
        Ok(Started { response, body, place })
    }
}

impl From<h2::Error> for SendError {
    /// A refused stream has not been processed (RFC 9113, 8.7).
    fn from(error: h2::Error) -> Self {
        let is_refusal = error.is_reset() && error.is_remote() && error.reason() == Some(Reason::REFUSED_STREAM);
        if is_refusal { Self::Down } else { Self::CutOff }
    }
}

impl Reply {
    /// May be cancelled without losing anything.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, SendError> {
        let Some(chunk) = self.body.data().await.transpose().map_err(|_| SendError::CutOff)? else { return Ok(None) };
        self.body.flow_control().release_capacity(chunk.len()).map_err(|_| SendError::CutOff)?;
        Ok(Some(chunk))
    }
}

/// Why a connection ended, without any text that the other end has put into the error.
pub fn explain(outcome: Result<(), &h2::Error>) -> String {
    match outcome.map_err(|error| (error.get_io(), error.reason())) {
        Ok(()) | Err((None, Some(Reason::NO_ERROR))) => "it was closed".into(),
        Err((Some(error), _)) => error.to_string(),
        Err((None, reason)) => format!("HTTP/2 failed: {}", reason.unwrap_or(Reason::INTERNAL_ERROR)),
    }
}
