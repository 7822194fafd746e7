//! Takes a JSON-RPC call through the gateway's steps, and writes what comes of it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::ACCEPT;
use http::{HeaderName, StatusCode};
use pingora_http::RequestHeader;

use super::exchange::{Exchange, Head, JSON};
use super::stream;
use crate::a2a::{jsonrpc, sse};
use crate::gateway::{self, Content, Manner, Refusal, Reply};
use crate::runtime::Snapshot;

pub async fn answer(exchange: &mut Exchange<'_>, snapshot: Arc<Snapshot>, agent: &str) {
    let heartbeat = snapshot.setup.config.server.heartbeat_secs.duration();
    let mut manner = Manner::default();
    match call(exchange, snapshot, agent, &mut manner).await {
        Ok(Some(reply)) => deliver(exchange, reply, &manner, heartbeat).await,
        Ok(None) => {}
        Err(refusal) => {
            let body = error_body(exchange, &refusal, &manner);
            respond(exchange, Head::refusing(&refusal), refusal.reason.status(), body, &manner).await;
        }
    }
}

/// `None` if the caller hung up.
async fn call(
    exchange: &mut Exchange<'_>,
    snapshot: Arc<Snapshot>,
    agent: &str,
    manner: &mut Manner,
) -> Result<Option<Reply>, Refusal> {
    let (live, config) = (exchange.live, &snapshot.setup.config);
    let (request, record) = exchange.request_and_record();
    let visitor = gateway::recognize(&snapshot, &request.headers, record)?;
    let target = gateway::admit(&snapshot, visitor, agent, &request.headers, record)?;
    let body = exchange.read_body(target.body_buffer(config), config.server.body_timeout_secs.duration()).await?;
    let (request, record) = exchange.request_and_record();
    let call = gateway::parse(body, &request.headers, request.uri.query(), &target, manner, record)?;
    let permit = gateway::authorize(&snapshot, target, call).await?;
    drop(snapshot);
    let request_id = exchange.record.id;
    tokio::select! {
        biased;
        reply = gateway::forward(live, permit, manner, request_id) => reply.map(Some),
        // Dropping the other branch closes the connection to the agent.
        _ = exchange.hung_up() => Ok(None),
    }
}

async fn deliver(exchange: &mut Exchange<'_>, reply: Reply, manner: &Manner, heartbeat: Duration) {
    let head = Head::new(reply.status).retry_after(reply.retry_after);
    let head =
        reply.extensions.into_iter().fold(head, |head, (name, value)| head.with(HeaderName::from_static(name), value));
    match reply.content {
        Content::Whole(body) => respond(exchange, head, reply.status, body, manner).await,
        Content::Stream(relay, lease) => {
            if exchange.open_stream(head).await.is_ok()
                && let Some(refusal) = Box::pin(stream::relay(exchange, relay, &lease, heartbeat)).await
            {
                let event = sse::event(&error_body(exchange, &refusal, manner));
                drop(exchange.write(event.into()).await);
            }
        }
    }
}

async fn respond(exchange: &mut Exchange<'_>, head: Head, status: StatusCode, body: Bytes, manner: &Manner) {
    if manner.expects_events && status == StatusCode::OK && accepts_events(exchange.request()) {
        exchange.respond(head, sse::CONTENT_TYPE, sse::event(&body).into()).await;
    } else {
        exchange.respond(head, JSON, body).await;
    }
}

fn accepts_events(request: &RequestHeader) -> bool {
    request.headers.get_all(ACCEPT).iter().any(|value| value.to_str().is_ok_and(|it| it.contains(sse::CONTENT_TYPE)))
}

fn error_body(exchange: &mut Exchange<'_>, refusal: &Refusal, manner: &Manner) -> Bytes {
    exchange.note(refusal);
    jsonrpc::error_body(&manner.id, refusal.reason.code(), &refusal.message, &refusal.info(exchange.record.id.as_str()))
        .into()
}
