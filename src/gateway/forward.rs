//! Step 5: the trip to the agent, for as long as the call's lease holds.

use std::sync::Arc;

use futures_util::FutureExt;

use super::trip::travel;
use super::{Permit, Refusal, Response, execute, host};
use crate::a2a::{Asker, Operation};
use crate::runtime::Live;
use crate::telemetry::RequestId;

pub async fn forward(
    live: &Arc<Live>,
    permit: &Arc<Permit>,
    asker: &Asker,
    id: RequestId,
) -> Result<Response, Refusal> {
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
