//! Relays events as fast as the caller reads them, with heartbeats in the pauses.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use pingora_timeout::timeout;
use prometheus::IntGauge;

use super::exchange::{Exchange, Gone};
use crate::a2a::sse;
use crate::gateway::{Refusal, Relay};
use crate::runtime::Lease;

/// Returns why the proxy ended the stream, unless the agent or the caller did.
pub async fn relay(exchange: &mut Exchange<'_>, relay: Relay, lease: &Lease, heartbeat: Duration) -> Option<Refusal> {
    let live = exchange.live;
    let _open = OpenStream::count(&live.metrics.open_streams);
    tokio::select! {
        biased;
        withdrawal = lease.withdrawn(live) => Some(withdrawal.into()),
        outcome = copy(exchange, relay, heartbeat) => outcome.ok().flatten(),
    }
}

async fn copy(exchange: &mut Exchange<'_>, mut relay: Relay, heartbeat: Duration) -> Result<Option<Refusal>, Gone> {
    loop {
        // Kept across heartbeats: a read that is dropped halfway may lose bytes.
        let mut next = pin!(relay.next());
        let event = loop {
            tokio::select! {
                biased;
                event = timeout(heartbeat, &mut next) => if let Ok(event) = event { break event },
                gone = exchange.hung_up() => return Err(gone),
            }
            exchange.write(Bytes::from_static(sse::HEARTBEAT)).await?;
        };
        match event {
            Ok(Some(event)) => exchange.write(event).await?,
            Ok(None) => return Ok(None),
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
