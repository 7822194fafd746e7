//! The path of a call, from the caller's socket to the agent and back. Every route that reaches an
//! agent takes it, in any binding.
//!
//! Each step gives a value that only it can make and that the next one takes, so the compiler
//! refuses a path that skips one. Any step may refuse, and then nothing has been kept.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;

use super::decode::CallRoute;
use super::{encode, stream};
use crate::a2a::ReplyFormat;
use crate::boxed::boxed;
use crate::gateway::{self, Admitted, Content, Decoded, Intent, ProxyError, Reserved};
use crate::runtime::{Epoch, Snapshot};
use crate::server::http::batch;
use crate::server::http::exchange::Exchange;
use crate::telemetry::Span;

pub async fn answer(exchange: &mut Exchange<'_>, snapshot: Arc<Snapshot>, route: CallRoute<'_>) {
    let (mut format, shape) = (route.reply_format(), route.result_shape());
    let reserved = match prepare(exchange, &snapshot, route, &mut format).await {
        Ok(reserved) => reserved,
        Err(error) => return boxed(|| encode::refuse_unsent(exchange, &format, error)).await,
    };
    // From here the call may wait for long. Its guard follows the config in place of the snapshot.
    let (guard, heartbeat) = (reserved.guard(), snapshot.setup.config.server.heartbeat_secs.duration());
    drop(snapshot);
    batch::yield_to_batch().await;

    // Act. The runner does the decided action, whose every request goes through `AgentClient::send`:
    // that picks the replica, writes the request, and records the reply before it is returned here.
    // If the caller hangs up or is revoked meanwhile, the runner sees a send through to its record,
    // and keeps its outcome for a repeat.
    let outcome = gateway::run(exchange.shared, reserved, &format, pin!(exchange.hung_up())).await;
    match outcome {
        Some(Ok(response)) => {
            let head = encode::head(&response, &format);
            match response.content {
                Content::Whole(item) => encode::whole(exchange, head, &format, shape(item)).await,
                Content::Stream(mut relay) => {
                    let relayed = boxed(|| stream::relay(exchange, head, &format, &mut relay, &guard, heartbeat)).await;
                    gateway::end_stream(exchange.shared, guard.clone(), &format, relay, relayed.is_err()).await;
                }
            }
        }
        Some(Err(error)) if error.is_unreached(&guard) => {
            boxed(|| encode::refuse_unsent(exchange, &format, error)).await
        }
        Some(Err(error)) => boxed(|| encode::refuse(exchange, &format, error)).await,
        None => {}
    }
    guard.report(&mut exchange.record);
}

/// Everything that comes before the agent hears of the call. `format` is filled in as far as the request can be read.
async fn prepare(
    exchange: &mut Exchange<'_>,
    snapshot: &Snapshot,
    route: CallRoute<'_>,
    format: &mut ReplyFormat,
) -> Result<Reserved, ProxyError> {
    let (received, body) = receive(exchange, snapshot, route.intent()).await?;
    // Undo the route's framing. `chat.rs` and `mcp.rs` do the same between these two steps.
    let decoded = match body {
        Ok(body) => route.decode(body, &received.admitted, &snapshot.setup.config).await,
        Err(error) => Err(error),
    };
    reserve(exchange, snapshot, received, decoded, format).await
}

pub struct Received {
    pub admitted: Admitted,
    epoch: Epoch,
}

/// An error about the body is told only if the caller is within its rate.
pub async fn receive(
    exchange: &mut Exchange<'_>,
    snapshot: &Snapshot,
    intent: Intent<'_>,
) -> Result<(Received, Result<Bytes, ProxyError>), ProxyError> {
    let (shared, config, epoch) = (exchange.shared, &snapshot.setup.config, snapshot.epoch());
    if let Some(traces) = &config.traces {
        exchange.record.span = Some(Box::new(Span::begin(&exchange.request().headers, traces.sample_percent.0)));
    }

    // Authenticate: whose token it is.
    let principal = exchange.authenticate(snapshot).await?;

    // Admit, by the head alone: the origin, the grant and the caller's rate.
    let (request, record) = exchange.request_and_record();
    let admitted = gateway::admit(snapshot, &shared.store, principal, intent, &request.headers, record).await?;

    // Read the body, within its limits and the caller's share of memory.
    let body = exchange.read_body(admitted.body_buffer(), config).await;
    Ok((Received { admitted, epoch }, body))
}

pub async fn reserve(
    exchange: &mut Exchange<'_>,
    snapshot: &Snapshot,
    Received { admitted, epoch }: Received,
    decoded: Result<Decoded, ProxyError>,
    format: &mut ReplyFormat,
) -> Result<Reserved, ProxyError> {
    let shared = exchange.shared;
    let call = admitted.with_body(decoded, &shared.store).await?;

    // Decide, by reading only: that it means one thing, the scope, the owner of each id, and the action.
    let (request, record) = exchange.request_and_record();
    let decision =
        gateway::decide(snapshot, &shared.store, call, (&request.headers, request.uri.query()), format, record).await?;

    // Reserve, all or nothing: room for its record, concurrency, the agent's rate, quotas, its contexts and its
    // webhook. A stopped call gets none of it, and a repeat of a send needs none.
    gateway::reserve(snapshot, epoch, shared, decision, record.id).await
}
