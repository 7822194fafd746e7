//! `GET /link`, where a peer that nobody can dial opens its link.

use std::sync::Arc;

use futures_util::FutureExt;
use http::{StatusCode, Version};
use pingora_core::protocols::Stream;
use tokio_tungstenite::tungstenite::handshake::server::create_response;

use crate::access::TokenHash;
use crate::config::Source;
use crate::gateway::{self, ProxyError, Reason};
use crate::runtime::{SharedState, Snapshot};
use crate::server::http::exchange::Exchange;
use crate::server::http::head::Head;

pub async fn answer(exchange: &mut Exchange<'_>, snapshot: &Snapshot) {
    exchange.record.operation = "OpenLink";
    if let Err(refusal) = accept(exchange, snapshot).await {
        exchange.refuse(refusal, &[]).await;
    }
}

async fn accept(exchange: &mut Exchange<'_>, snapshot: &Snapshot) -> Result<(), ProxyError> {
    let (shared, (request, record)) = (exchange.shared.clone(), exchange.request_and_record());
    let (peer, token) = gateway::authenticate_link(snapshot, &shared.store, &request.headers, record).await?;
    record.agent = Some(peer.name.clone());
    let handshake = create_response(&http::Request::from_parts(request.clone(), ())).ok();
    let handshake = handshake.filter(|_| request.version == Version::HTTP_11).ok_or_else(|| {
        let message = "a link is a WebSocket, so a proxy in front must pass the headers `Upgrade` and `Connection`";
        ProxyError::new(Reason::UpgradeRequired, message)
    })?;
    if shared.is_draining() {
        return Err(ProxyError::new(Reason::ShuttingDown, "the proxy is shutting down"));
    }
    let head = Head::new(StatusCode::SWITCHING_PROTOCOLS);
    let head = handshake.headers().iter().fold(head, |head, (name, value)| head.with(name.clone(), value));
    if exchange.respond_with_head(head).await.is_ok() {
        exchange.upgrade = Some(Box::new(move |stream| hold(shared, peer, token, stream).boxed()));
    }
    Ok(())
}

async fn hold(shared: Arc<SharedState>, source: Arc<Source>, token: TokenHash, stream: Stream) {
    let Some(settings) = &source.link else { return };
    let (peer, ping_interval) = (shared.snapshot().setup.network.linked.named(&source.name), settings.ping_interval());
    // It would keep its whole config alive.
    drop(source);
    let revoked = shared.until(|Snapshot { setup, .. }| {
        let holder = setup.callers.links.peer_of(token, &setup.callers.pairings);
        holder.is_none_or(|it| it.name != peer.name).then_some("its token was revoked, or its peer withdrawn")
    });
    let leaving = shared.until(|_| shared.is_draining().then_some(()));
    tracing::info!(peer = &*peer.name, token = %token.name(), "a peer's link is up");
    let why = peer.carry(Box::new(stream), ping_interval, leaving, revoked).await;
    tracing::info!(peer = &*peer.name, why, "a peer's link has ended");
}
