//! Relays a stream as fast as the caller reads it, with heartbeats in the pauses.

use std::time::Duration;

use bytes::Bytes;
use prometheus::IntGauge;

use super::exchange::{Exchange, Gone};
use super::head::Head;
use super::reply;
use crate::a2a::{Asker, Dialect, sse};
use crate::gateway::{Alarm, Piece, Refusal, Relay};
use crate::runtime::Lease;

pub async fn relay(
    exchange: &mut Exchange<'_>,
    head: Head,
    asker: &Asker,
    relay: Box<Relay>,
    lease: &Lease,
    heartbeat: Duration,
) {
    let live = exchange.live;
    let _open = OpenStream::count(&live.metrics.open_streams);
    if reply::open(exchange, head, asker).await.is_err() {
        return;
    }
    let refusal = tokio::select! {
        biased;
        withdrawal = lease.withdrawn(live) => Some(withdrawal.into()),
        outcome = copy(exchange, asker, relay, heartbeat) => outcome.ok().flatten(),
    };
    if let Some(refusal) = refusal {
        let error = exchange.note(&refusal);
        drop(reply::write(exchange, asker, Piece::Error(error, None)).await);
    }
}

/// Returns why the proxy ended the stream, unless the agent or the caller did.
async fn copy(
    exchange: &mut Exchange<'_>,
    asker: &Asker,
    mut relay: Box<Relay>,
    heartbeat: Duration,
) -> Result<Option<Refusal>, Gone> {
    let mut pause = Alarm::default();
    loop {
        // Kept across heartbeats, which must not restart its idle timer.
        let mut next = std::pin::pin!(relay.next(asker));
        let piece = loop {
            tokio::select! {
                biased;
                piece = &mut next => break piece,
                () = pause.after(heartbeat) => {}
                gone = exchange.hung_up() => return Err(gone),
            }
            // gRPC has no comments, and its clients send pings of their own.
            if asker.dialect != Dialect::Grpc {
                exchange.write(Bytes::from_static(sse::HEARTBEAT)).await?;
            }
        };
        match piece {
            Ok(Some(piece)) => {
                if !reply::write(exchange, asker, piece).await? {
                    return Ok(None);
                }
            }
            Ok(None) => {
                reply::end(exchange, asker).await;
                return Ok(None);
            }
            Err(refusal) => return Ok(Some(refusal)),
        }
    }
}

struct OpenStream<'a>(&'a IntGauge);

impl<'a> OpenStream<'a> {
    fn count(gauge: &'a IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for OpenStream<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
