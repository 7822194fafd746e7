//! SwarmClaw's `executeTask`. It never polls, and tries again with the same `taskId` after an error
//! or five minutes. So the send is made as a hosted task's, and a repeat waits for the first.

use sha2::{Digest, Sha256};

use super::hosted::{outcome_of, send};
use super::{hold, repeat};
use crate::a2a::swarmclaw::Execution;
use crate::access::{Identity, offload};
use crate::config::Lifecycle;
use crate::gateway::action::Via;
use crate::gateway::reserve::Call;
use crate::gateway::send_error::SendError;
use crate::gateway::{ProxyError, Response, ResponseItem};
use crate::store::Task;
use crate::tasks::{Hosted, Outcome, OwnershipError, TaskOwnership};

pub(super) async fn execute(
    call: &mut Call,
    via: Via,
    execution: Execution,
    lifecycle: Lifecycle,
) -> Result<Response, SendError> {
    let record = record_for(call, &execution).await?;
    if lifecycle == Lifecycle::Proxy {
        call.recorder.iter_mut().for_each(|recorder| recorder.record_hidden_ids());
    }
    let (hosted, account) = (call.shared.hosted.clone(), call.client.account.clone());
    let task = loop {
        if let Some(run) = hosted.start(&record, None).await.map_err(SendError::refused)? {
            let outcome = match send_via(call, via).await {
                Ok(outcome) => outcome,
                Err(error) => {
                    run.abandon(&Outcome::Cancelled).await;
                    return Err(SendError::Refused(error));
                }
            };
            break match outcome {
                // Only an attempt that provably did not reach the agent makes way for another.
                outcome @ Outcome::NotSent(_) => run.abandon(&outcome).await,
                outcome => run.finish(outcome, &account).await,
            };
        }
        if let Some(task) = repeat::until_ended(call, &record).await? {
            break task;
        }
    };
    // A failed task is the agent's answer, and not a refusal.
    let id = call.request.format.id.clone();
    Ok(Response::whole(match offload(task.json.len(), move || execution.answer(&id, &task.object())).await {
        Ok(result) => ResponseItem::Result(account.adopt(result)),
        Err(error) => ResponseItem::Error(error, None),
    }))
}

async fn send_via(call: &mut Call, via: Via) -> Result<Outcome, ProxyError> {
    match via {
        Via::Plan(plan) => {
            // Only now, since a repeat spends none.
            call.client.take_quota().await?;
            Ok(send(call, &plan).await.0)
        }
        Via::Hold(held) => {
            let (id, task) = hold::store(call, *held).await?;
            let result = hold::result(call, id, &task, || true).await.map_err(SendError::Refused);
            Ok(outcome_of(call.client.id, result))
        }
    }
}

/// Its id is a digest of the `taskId`, so a repeat finds it. Stored states depend on that digest.
async fn record_for(call: &Call, execution: &Execution) -> Result<Task, SendError> {
    let ownership = &call.recorder.as_ref().ok_or_else(|| SendError::refused(OwnershipError::NoSuchTask))?.ownership;
    let record = |caller: &str, view: &TaskOwnership| {
        let named = |id| serde_json::json!([caller, view.holder.agent, id]).to_string();
        let id = execution.task_id.as_ref().map(|id| hex::encode(Sha256::digest(named(id))));
        let task = Hosted::new_task(&view.apart("executeTask").holder, id.as_deref(), None);
        task.map(|task| Task { context_id: None, ..task }).map_err(SendError::refused)
    };
    // The first try may have come before a rename.
    let (Identity { caller, name, .. }, views) = (&*call.guard.identity, ownership.under_each_name());
    let callers = Vec::from_iter(caller.aliases.callers.names(name));
    let pairs = Vec::from_iter(callers.iter().flat_map(|caller| views.iter().map(move |view| (caller, view))));
    // The first pair is the present names, which `start` looks up.
    for &(caller, view) in &pairs[1..] {
        let earlier = record(caller, view)?;
        if call.shared.store.task(&earlier.holder, &earlier.id).await.map_err(SendError::refused)?.is_some() {
            return Ok(earlier);
        }
    }
    record(name, ownership)
}
