//! HTTP/2 connections, for gRPC.

use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use h2::client::{Builder, SendRequest};

use super::pool::{Idle, Transport};
use super::{AllowedAddrs, Connection, DialError, Dialer};

/// How much an agent may send ahead of what its caller has read.
const WINDOW_BYTES: u32 = 256 << 10;
const MAX_HEADER_BYTES: u32 = 64 << 10;

/// The connection closes once this and its streams are dropped.
pub struct Http2(pub SendRequest<Bytes>);

impl Dialer {
    /// From the pool, or else a new one.
    pub async fn obtain_http2(&self, destination: &AllowedAddrs) -> Result<Connection<Http2>, DialError> {
        if let Some(connection) = self.reuse(destination) {
            return Ok(connection);
        }
        let Connection { transport, pool, descriptor, origin, address, expires } =
            self.connect_as(destination, b"h2").await?;
        let mut builder = Builder::new();
        builder.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        match builder.max_header_list_size(MAX_HEADER_BYTES).enable_push(false).handshake(transport).await {
            Ok((sender, driver)) => {
                tokio::spawn(driver);
                Ok(Connection { transport: Http2(sender), pool, descriptor, origin, address, expires })
            }
            Err(error) => Err(DialError::Unreachable { origin, cause: error.to_string() }),
        }
    }
}

impl Transport for Http2 {
    fn with_idle<R>(visit: impl FnOnce(&mut Idle<Self>) -> R) -> R {
        thread_local!(static IDLE: std::cell::RefCell<Idle<Http2>> = Default::default());
        IDLE.with_borrow_mut(visit)
    }

    fn is_reusable(&mut self) -> bool {
        matches!(self.0.poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(())))
    }
}
