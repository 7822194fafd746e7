//! Relays a stream as fast as the caller reads it, with heartbeats in the pauses.

use std::time::Duration;

use bytes::Bytes;
use prometheus::IntGauge;

use super::encode;
use crate::a2a::sse;
use crate::a2a::{Dialect, ReplyFormat};
use crate::gateway::{IdleTimer, ProxyError, Relay, ResponseItem};
use crate::runtime::{CallGuard, SharedState};
use crate::server::http::exchange::Exchange;
use crate::server::http::head::Head;
use crate::server::http::session::Gone;

pub async fn relay(
    exchange: &mut Exchange<'_>,
    head: Head,
    format: &ReplyFormat,
    relay: &mut Relay,
    guard: &CallGuard,
    heartbeat: Duration,
) -> Result<(), Gone> {
    let shared = exchange.shared;
    let _open = OpenStream::count(shared);
    encode::open(exchange, head, format).await?;
    let refusal = tokio::select! {
        biased;
        revocation = guard.revoked(shared) => Some(revocation.into()),
        outcome = copy(exchange, format, relay, heartbeat) => outcome?,
    };
    if let Some(refusal) = refusal {
        let error = exchange.note(&refusal);
        encode::write(exchange, format, ResponseItem::Error(error, None)).await?;
    }
    Ok(())
}

/// Returns why the proxy ended the stream, unless the agent or the caller did.
async fn copy(
    exchange: &mut Exchange<'_>,
    format: &ReplyFormat,
    relay: &mut Relay,
    heartbeat: Duration,
) -> Result<Option<ProxyError>, Gone> {
    let mut pause = IdleTimer::default();
    loop {
        // Kept across heartbeats, which must not restart its idle timer.
        let mut next = std::pin::pin!(relay.next());
        let item = loop {
            tokio::select! {
                biased;
                item = &mut next => break item,
                () = pause.after(heartbeat) => {}
                gone = exchange.hung_up() => return Err(gone),
            }
            // gRPC has no comments, and its clients send pings of their own.
            if format.dialect != Dialect::Grpc {
                exchange.write(Bytes::from_static(sse::HEARTBEAT)).await?;
            }
        };
        match item {
            Ok(Some(item)) => {
                if !encode::write(exchange, format, item).await? {
                    return Ok(None);
                }
            }
            Ok(None) => {
                encode::end(exchange, format).await;
                return Ok(None);
            }
            Err(refusal) => return Ok(Some(refusal)),
        }
    }
}

pub struct OpenStream(IntGauge);

impl OpenStream {
    pub fn count(shared: &SharedState) -> Self {
        shared.metrics.open_streams.inc();
        Self(shared.metrics.open_streams.clone())
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.dec();
    }
}
