//! Step 5: the trip to the agent, for as long as the call's lease holds.

use std::sync::Arc;

use futures_util::FutureExt;
use pingora_timeout::timeout;

use super::trip::Trip;
use super::{Permit, Refusal, Reply, execute, host};
use crate::a2a::{Asker, Operation};
use crate::access::Buffer;
use crate::runtime::Live;
use crate::telemetry::RequestId;
use crate::upstream::{Failure, Sender};

pub async fn forward(live: &Arc<Live>, permit: &Arc<Permit>, asker: &Asker, id: RequestId) -> Result<Reply, Refusal> {
    let hosts = permit.lease().agent.link.source.is_hosted
        && !matches!(permit.call.operation, Operation::ListTasks | Operation::GetExtendedCard);
    let hosted = match (&permit.call.execution, permit.ledger.as_deref().filter(|_| hosts)) {
        (Some(execution), _) => execute::serve(live, permit, execution, asker, id).boxed(),
        (None, Some(ledger)) => host::serve(live, permit, ledger, asker, id).boxed(),
        (None, None) => return travel(live, permit, asker, id).await,
    };
    tokio::select! {
        biased;
        withdrawal = permit.lease().withdrawn(live) => Err(withdrawal.into()),
        reply = hosted => reply,
    }
}

pub(super) async fn travel(live: &Live, permit: &Permit, asker: &Asker, id: RequestId) -> Result<Reply, Refusal> {
    let (Permit { call, bounds, config, .. }, lease) = (permit, permit.lease());
    let sender = Sender {
        link: &lease.agent.link,
        destination: &lease.placement.destination,
        headers: &call.headers,
        identity: Some(&lease.identity),
        request_id: id.as_str(),
        proxy_id: config.public_url.id(),
        bounds: Buffer::for_reply(bounds.max_response_bytes, config.server.max_buffered_bytes.get()),
    };
    let (trip, patience) = (Trip { live, permit, asker, sender }, bounds.request_timeout);
    tokio::select! {
        // First, since the token may have been revoked while the body was arriving.
        biased;
        withdrawal = lease.withdrawn(live) => Err(withdrawal.into()),
        reply = timeout(patience, trip.run()) => reply.unwrap_or_else(|_| Err(Failure::TimedOut(patience).into())),
    }
}
