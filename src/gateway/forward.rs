//! Step 5: the trip to the agent, for as long as the call's lease holds.

use pingora_timeout::timeout;

use super::trip::Trip;
use super::{Permit, Refusal, Reply};
use crate::a2a::Asker;
use crate::access::Buffer;
use crate::runtime::Live;
use crate::telemetry::RequestId;
use crate::upstream::{Failure, Sender};

pub async fn forward(live: &Live, permit: &Permit, asker: &Asker, id: RequestId) -> Result<Reply, Refusal> {
    let Permit { call, lease, bounds, config, .. } = permit;
    let sender = Sender {
        link: &lease.agent.link,
        destination: &lease.placement.destination,
        headers: &call.headers,
        caller: &lease.identity.caller.name,
        request_id: id.as_str(),
        proxy_id: config.public_url.id(),
        bounds: Buffer::for_reply(bounds.max_response_bytes, config.server.max_buffered_bytes.get()),
    };
    let (trip, patience) = (Trip { permit, asker, sender }, bounds.request_timeout);
    tokio::select! {
        // First, since the token may have been revoked while the body was arriving.
        biased;
        withdrawal = lease.withdrawn(live) => Err(withdrawal.into()),
        reply = timeout(patience, trip.run()) => reply.unwrap_or_else(|_| Err(Failure::TimedOut(patience).into())),
    }
}
