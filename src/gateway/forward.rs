//! Step 5: the one trip to the agent, for as long as the call's lease holds.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use pingora_timeout::timeout;

use super::{Manner, Permit, Refusal};
use crate::a2a::card::Card;
use crate::a2a::json::Json;
use crate::a2a::{Operation, jsonrpc};
use crate::access::{Buffer, Seat};
use crate::catalog::Agent;
use crate::config::Config;
use crate::runtime::{Lease, Live};
use crate::telemetry::RequestId;
use crate::upstream::{self, Body, Events, Failure};

pub struct Reply {
    pub status: StatusCode,
    /// The header that lists the extensions used, under the name that the caller knows.
    pub extensions: Option<(&'static str, HeaderValue)>,
    pub retry_after: Option<Duration>,
    pub content: Content,
}

pub enum Content {
    Whole(Bytes),
    /// The stream must end when the lease is withdrawn.
    Stream(Relay, Lease),
}

pub async fn forward(live: &Live, permit: Permit, manner: &Manner, id: RequestId) -> Result<Reply, Refusal> {
    let Permit { call, lease, bounds, config, .. } = &permit;
    let agent = &lease.agent;
    let endpoint = agent.served.as_ref().ok_or_else(Refusal::no_card)?.endpoint(call.version);
    let request = upstream::Call {
        operation: call.operation,
        version: call.version,
        body: &call.body,
        headers: &call.headers,
        caller: &lease.identity.caller.name,
        request_id: id.as_str(),
        proxy_id: config.public_url.id(),
    };
    let buffer = Buffer::for_reply(bounds.max_response_bytes, config.server.max_buffered_bytes.get());
    let patience = bounds.request_timeout;
    let answer = tokio::select! {
        // First, since the token may have been revoked while the body was arriving.
        biased;
        withdrawal = lease.withdrawn(live) => return Err(withdrawal.into()),
        answer = timeout(patience, agent.link.call(endpoint, &lease.destination, &request, buffer)) => answer,
    };
    let answer =
        answer.unwrap_or(Err(Failure::TimedOut(patience))).inspect_err(|failure| agent.link.note_failure(failure))?;
    let version = call.version;
    let content = match answer.body {
        Body::Whole(body) if call.operation == Operation::GetExtendedCard => {
            Content::Whole(rewrite_extended_card(body, agent, config, manner)?)
        }
        Body::Whole(body) => Content::Whole(body),
        Body::Stream(events) => Content::Stream(
            Relay { events, idle_timeout: bounds.stream_idle_timeout, _seats: permit.seats },
            permit.lease,
        ),
    };
    Ok(Reply {
        status: answer.status,
        extensions: answer.extensions.map(|value| (version.extensions_header(), value)),
        retry_after: answer.retry_after,
        content,
    })
}

/// An agent's events on their way to the caller.
pub struct Relay {
    events: Box<Events>,
    idle_timeout: Duration,
    _seats: Vec<Seat>,
}

impl Relay {
    pub async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        Ok(timeout(self.idle_timeout, self.events.next()).await.unwrap_or(Err(Failure::TimedOut(self.idle_timeout)))?)
    }
}

/// Clients replace their card with this one, so it must not send them past the proxy.
fn rewrite_extended_card(body: Bytes, agent: &Agent, config: &Config, manner: &Manner) -> Result<Bytes, Failure> {
    const MAX_CARD_BYTES: usize = 1 << 20;
    let result = jsonrpc::Response::parse(&body).and_then(|response| response.result().map(Json::to_vec));
    let Some(result) = result else { return Ok(body) };
    let document = Some(result).filter(|it| it.len() <= MAX_CARD_BYTES).and_then(|it| serde_json::from_slice(&it).ok());
    let card = document.and_then(|it| Card::read(&it).ok()).ok_or(Failure::Garbled("not a card of at most 1 MiB"))?;
    Ok(jsonrpc::result_body(&manner.id, Json::from(&agent.present_extended(&card, config))).into())
}
