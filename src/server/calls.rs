//! Takes a call, in any binding, through the gateway's steps.

use std::sync::Arc;

use super::entrance::Entrance;
use super::exchange::Exchange;
use super::{api, batch, reply, stream};
use crate::a2a::{Asker, Binding, Inbound, Operation, grpc, plain};
use crate::gateway::{self, Content, Permit, Piece, Reason, Refusal, Target, Visitor};
use crate::runtime::Snapshot;
use crate::telemetry::Span;

pub async fn answer(exchange: &mut Exchange<'_>, snapshot: Arc<Snapshot>, entrance: Entrance) {
    let mut asker = Asker::using(match entrance {
        Entrance::JsonRpc { .. } => Binding::JsonRpc,
        Entrance::Rest { .. } | Entrance::Plain { .. } => Binding::Rest,
        Entrance::Grpc(_) => Binding::Grpc,
    });
    if let Some(traces) = &snapshot.setup.config.traces {
        let traceparent = exchange.request().headers.get("traceparent").and_then(|value| value.to_str().ok());
        exchange.record.span = Some(Box::new(Span::begin(traceparent, traces.sample_percent.0)));
    }
    let wants_bare_task = matches!(entrance, Entrance::Plain { operation: Operation::Send, .. });
    let permit = match permit(exchange, &snapshot, entrance, &mut asker).await {
        Ok(permit) => permit,
        Err(refusal) => return Box::pin(reply::refuse(exchange, &asker, refusal)).await,
    };
    let heartbeat = snapshot.setup.config.server.heartbeat_secs.duration();
    drop(snapshot);
    batch::join_the_others().await;
    let (live, request_id) = (exchange.live, exchange.record.id);
    let outcome = tokio::select! {
        biased;
        outcome = gateway::forward(live, &permit, &asker, request_id) => outcome,
        // Dropping the other branch closes the connection to the agent.
        _ = exchange.hung_up() => return,
    };
    // A stream keeps its lease and seats, but not the request.
    let tenure = permit.tenure.clone();
    drop(permit);
    match outcome {
        Ok(outcome) => {
            let head = reply::head(&outcome, &asker);
            match outcome.content {
                Content::Whole(Piece::Result(result)) if wants_bare_task => {
                    Box::pin(reply::whole(exchange, head, &asker, Piece::Result(plain::bare_task(result)))).await;
                }
                Content::Whole(piece) => reply::whole(exchange, head, &asker, piece).await,
                Content::Stream(relay) => {
                    Box::pin(stream::relay(exchange, head, &asker, relay, &tenure.lease, heartbeat)).await
                }
            }
        }
        Err(refusal) => Box::pin(reply::refuse(exchange, &asker, refusal)).await,
    }
}

async fn permit(
    exchange: &mut Exchange<'_>,
    snapshot: &Snapshot,
    entrance: Entrance,
    asker: &mut Asker,
) -> Result<Arc<Permit>, Refusal> {
    let visitor = exchange.recognize(snapshot).await?;
    let (target, inbound) = match entrance {
        Entrance::Grpc(operation) => Box::pin(read_grpc(exchange, snapshot, visitor, operation)).await?,
        Entrance::Plain { operation, subject } => {
            Box::pin(api::read(exchange, snapshot, visitor, operation, &subject)).await?
        }
        Entrance::JsonRpc { ref agent } | Entrance::Rest { ref agent, .. } => {
            let config = &snapshot.setup.config;
            let target = exchange.admit(snapshot, visitor, agent).await?;
            let body =
                exchange.read_body(target.body_buffer(config), config.server.body_timeout_secs.duration()).await?;
            (
                target,
                if let Entrance::Rest { route, .. } = entrance {
                    Inbound::Rest(route, body)
                } else {
                    Inbound::JsonRpc(body)
                },
            )
        }
    };
    let (request, record) = exchange.request_and_record();
    let call =
        gateway::parse(inbound, &request.headers, request.uri.query(), &target, &snapshot.setup.config, asker, record)?;
    gateway::authorize(snapshot, &exchange.live.store, target, call).await
}

/// The message names the agent, so it is read under the caller's limits alone, and then admitted.
async fn read_grpc(
    exchange: &mut Exchange<'_>,
    snapshot: &Snapshot,
    visitor: Visitor,
    operation: Option<Operation>,
) -> Result<(Target, Inbound), Refusal> {
    let config = &snapshot.setup.config;
    let buffer = visitor.body_buffer(config)?;
    let operation = operation.ok_or_else(grpc::unknown_method)?;
    let body = exchange.read_body(buffer, config.server.body_timeout_secs.duration()).await?;
    let cut_off = || Refusal::new(Reason::BadRequest, "the body is not exactly one gRPC message");
    let (prefix, message) = body.split_first_chunk().ok_or_else(cut_off)?;
    match grpc::plain_length(*prefix) {
        Some(length) if length == message.len() => {}
        Some(_) => return Err(cut_off()),
        None => return Err(Refusal::new(Reason::UnsupportedBody, "send the message without compression")),
    }
    let (inbound, tenant) = Inbound::from_grpc(operation, message)?;
    let agent = Some(tenant.as_str()).filter(|it| !it.is_empty()).or(config.catalog.default_agent.as_deref());
    let agent = agent.ok_or_else(|| Refusal::new(Reason::NotFound, "name the agent in `tenant`, as its card does"))?;
    let target = exchange.admit(snapshot, visitor, agent).await?;
    target.body_buffer(config).allow(body.len())?;
    Ok((target, inbound))
}
