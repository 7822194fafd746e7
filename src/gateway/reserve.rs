//! Step 4: takes everything that the call needs, or else nothing.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::action::{Action, CheckedRequest};
use super::client::{AgentClient, take_rate};
use super::decide::Decision;
use super::{ProxyError, Reason};
use crate::a2a::{Operation, ProtocolError};
use crate::access::{Identity, Limiter, Permits, TokenHash};
use crate::boxed::boxed;
use crate::catalog::Agent;
use crate::runtime::{CallGuard, Epoch, SendLog, SharedState, Snapshot};
use crate::store::{MessageDigest, RepeatBy, Sender, Store, TaskId};
use crate::tasks::{Attempt, Recorder, Registration, TaskOwnership};
use crate::telemetry::RequestId;

/// A call that has passed every check and been counted against every limit.
pub struct Reserved {
    call: Box<Call>,
    action: Action,
    /// For a send without a key, which is recorded only if its caller leaves.
    attempt: Option<Attempt>,
}

/// What an action works with.
pub(super) struct Call {
    pub shared: Arc<SharedState>,
    pub guard: Arc<CallGuard>,
    pub request: Box<CheckedRequest>,
    pub client: AgentClient,
    /// `None` if the call needs no records.
    pub recorder: Option<Box<Recorder>>,
    /// Keeps other modules from making one.
    _reserved: (),
}

pub async fn reserve(
    snapshot: &Snapshot,
    epoch: Epoch,
    shared: &Arc<SharedState>,
    decision: Decision,
    id: RequestId,
) -> Result<Reserved, ProxyError> {
    let Decision {
        identity,
        agent,
        limits,
        request,
        headers,
        mut action,
        mut ownership,
        webhook,
        mut attempt,
        mappings,
        held_as,
        ..
    } = decision;
    let (store, operation) = (&shared.store, request.operation);
    if operation.sends() && !shared.stops.are_known() {
        boxed(|| shared.read_stops()).await?;
    }
    shared.stops.check(&identity, &agent.name, operation)?;
    // A repeat takes nothing: its first send has.
    if let Some(repeated) = attempt.as_ref().filter(|it| shared.attempts.may_repeat(it))
        && let Some(first) = boxed(|| shared.attempts.first(repeated, &identity, &agent)).await?
    {
        (action, ownership, attempt) = (Action::Repeat(Box::new(first)), None, None);
    }
    let send = operation.sends().then(|| SendLog {
        store: store.clone(),
        identity: identity.clone(),
        agent: agent.name.clone(),
        at: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64,
        sender: Sender { request_id: id.to_bytes(), token: identity.token.map(TokenHash::fingerprint), held_as },
        is_recorded: ownership.is_some() && !action.hides_task(),
        starts_task: request.refs.task_id.is_none(),
    });
    let mut recorder = match ownership {
        Some(ownership) => Some(boxed(|| open_recorder(store, ownership, webhook, &identity, &request)).await?),
        None => None,
    };
    recorder.iter_mut().for_each(|recorder| recorder.sent = send.as_ref().map(|it| (it.at, it.sender)));
    if let Some(keyed) = attempt.take_if(|it| it.by == RepeatBy::Key) {
        store.check_room(&identity.account.name)?;
        action = Action::Once(Box::new(keyed), Box::new(action));
    }
    for mapping in mappings.iter().flat_map(|mappings| &mappings.stale) {
        boxed(|| store.renew(mapping)).await;
    }
    let permits = if action.takes_permits() { take_concurrency(&identity, &agent, &request)? } else { Permits::new() };
    let prepaid = match action.plan() {
        Some(_) => Some(take_rate(&agent, operation, store).await?),
        None => None,
    };
    let guard = Arc::new(CallGuard::new(epoch, identity, agent, limits, operation, permits, send));
    let client = AgentClient::new(shared, &guard, &snapshot.setup.config, headers, id, prepaid);
    // Last, since they alone outlast the process.
    let takes_quota = operation.sends() && action.is_sure_to_send();
    let stored = async {
        if takes_quota {
            client.take_quota().await?;
        }
        if let Some(recorder) = &mut recorder {
            boxed(|| recorder.claim()).await?;
        }
        Ok(())
    };
    if let Err(error) = stored.await {
        client.refund().await;
        return Err(error);
    }
    let call = Box::new(Call { shared: shared.clone(), guard, request, client, recorder, _reserved: () });
    Ok(Reserved { call, action, attempt })
}

impl Reserved {
    pub fn guard(&self) -> Arc<CallGuard> {
        self.call.guard.clone()
    }

    /// For a route that has to refuse it after all.
    pub async fn give_back(mut self, why: ProxyError) -> ProxyError {
        self.call.give_back(true).await;
        why
    }

    /// For requests that follow the call's own.
    pub(super) fn further_client(&self) -> AgentClient {
        self.call.client.further()
    }

    pub(super) fn starts_task(&self) -> bool {
        self.call.request.refs.task_id.is_none()
    }

    pub(super) fn into_parts(self) -> (Box<Call>, Action, Option<Attempt>) {
        (self.call, self.action, self.attempt)
    }
}

impl Call {
    /// Gives back what no request has used, and with `is_refused` the claims that the agent has no memory of.
    pub async fn give_back(&mut self, is_refused: bool) {
        if let Some(recorder) = self.recorder.as_mut().filter(|_| is_refused) {
            boxed(|| recorder.release()).await;
        }
        self.client.refund().await;
    }
}

/// A call that will add records is admitted only if they have a place.
async fn open_recorder(
    store: &Arc<Store>,
    ownership: Box<TaskOwnership>,
    webhook: Option<Box<Registration>>,
    identity: &Identity,
    CheckedRequest { operation, refs, .. }: &CheckedRequest,
) -> Result<Box<Recorder>, ProxyError> {
    if operation.sends() || *operation == Operation::CreateWebhook {
        if ownership.is_private() {
            store.check_writable().await?;
        }
        store.check_room(&identity.account.name)?;
    }
    let message = operation.sends().then(|| MessageDigest::of(refs.message_id.as_deref()));
    let mut recorder = Box::new(Recorder::new(store, *ownership, message));
    recorder.hold_message()?;
    if let Some(webhook) = webhook {
        let too_long = || ProtocolError::invalid_params("the task's id is too long to have a webhook");
        let task_id = refs.task_id.as_deref().map(|id| TaskId::new(id).ok_or_else(too_long)).transpose()?;
        recorder.webhook = Some(webhook.into_webhook(&recorder.ownership.holder, identity, task_id, message));
    }
    Ok(recorder)
}

fn take_concurrency(identity: &Identity, agent: &Agent, request: &CheckedRequest) -> Result<Permits, ProxyError> {
    let (operation, agents) = (request.operation, agent.limiters.iter().map(|limiter| ("agent", &**limiter)));
    if operation.sends() && !identity.account.has_room_to_detach() {
        let message = "the sends that this caller has left running take its whole share of the open files";
        return Err(ProxyError::new(Reason::OverShare, message).retry_after(Duration::from_secs(1)));
    }
    let take = |(whose, limiter): (&str, &Limiter)| {
        limiter.enter(operation.sends() && request.refs.task_id.is_some()).ok_or_else(|| {
            let message = format!("this {whose} has as many calls in flight as its policy allows");
            ProxyError::new(Reason::TooManyConcurrent, message).retry_after(Duration::from_secs(1))
        })
    };
    [("caller", &*identity.limiter)]
        .into_iter()
        .chain(agents)
        .filter(|_| operation.sends() || operation.streams())
        .map(take)
        .collect()
}
