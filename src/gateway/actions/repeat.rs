//! Answers a repeat of a send with the first one's outcome. It makes no request that acts.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::held::{MAX_HOLD, latest_task};
use crate::a2a::{Error, Operation, Reply, ReplyFormat, State, TaskUpdate};
use crate::gateway::reserve::Call;
use crate::gateway::{ProxyError, Reason, Response, ResponseItem};
use crate::store::{HeldId, RepeatBy, Task};
use crate::tasks::{HostedTask, Mappings};
use crate::upstream::{Frame, UpstreamError};

/// As `once.rs` writes it. A record whose process died has neither part.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Kept<'a> {
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Error>,
    /// The result only names its task.
    is_partial: bool,
}

pub(super) async fn answer(call: Box<Call>, first: Task) -> Result<Response, ProxyError> {
    if !call.request.operation.streams() {
        return Ok(match collect(&call, first).await? {
            Ok(result) => call.reply(result).await?,
            Err(error) => Response::whole(ResponseItem::Error(error, None)),
        });
    }
    // As a stream at once, so that its caller gets heartbeats while it waits.
    let respond = call.stream_of(MAX_HOLD);
    let event = async move {
        let collected = collect(&call, first).await;
        let collected = collected.unwrap_or_else(|error| Err(error.to_error(call.client.id.as_str())));
        stream::iter([collected.map_or_else(Frame::Status, Frame::Message)])
    };
    Ok(respond(event.flatten_stream().boxed()))
}

pub(super) fn first_was_not_sent() -> ProxyError {
    ProxyError::new(
        Reason::UpstreamUnreachable,
        "the send that this repeats did not reach the agent; the call was not sent",
    )
}

/// Waits for the send that this call repeats. One that awaits approval has no deadline yet.
pub(super) async fn until_ended(call: &Call, first: &Task) -> Result<Option<HostedTask>, UpstreamError> {
    let Call { shared, client, guard, .. } = call;
    let ended = pin!(shared.hosted.ended(first, &client.account));
    let is_held = client.config.holds(&guard.identity.caller.name, &guard.agent.name);
    if is_held { Ok(ended.await) } else { client.within_deadline(ended).await }
}

/// The result of a send, in the model.
async fn collect(call: &Call, first: Task) -> Result<Result<Bytes, Error>, ProxyError> {
    let unknown = || {
        let message = "this repeats a send whose outcome is unknown; that may have run, and this was not sent";
        ProxyError::new(Reason::OutcomeUnknown, message)
    };
    let Some(ended) = until_ended(call, &first).await? else {
        return Err(if RepeatBy::of(&first.holder.agent) == Some(RepeatBy::Key) {
            first_was_not_sent()
        } else {
            unknown()
        });
    };
    let (outcome, is_whole) = match serde_json::from_slice(&ended.json).unwrap_or_default() {
        Kept { error: Some(error), .. } => (Err(error), true),
        Kept { result: Some(result), is_partial, .. } => {
            let (result, is_whole) = follow(call, ended.json.slice_ref(result.get().as_bytes()), is_partial).await?;
            (Ok(result), is_whole)
        }
        _ => return Err(unknown()),
    };
    if is_whole {
        // In a task of its own, since a caller who left during that write would have lost its answer.
        let shared = call.shared.clone();
        tokio::spawn(async move { shared.attempts.note_collected(&first).await });
    }
    Ok(outcome)
}

/// Brings a result up to date, if its caller would have waited for more. Also says whether that has come.
async fn follow(call: &Call, result: Bytes, is_partial: bool) -> Result<(Bytes, bool), ProxyError> {
    let waits = is_partial || call.request.operation.streams() || !call.request.refs.returns_at_once;
    let Some(id) = note(call, &result) else { return Ok((result, true)) };
    if !waits {
        return Ok((since_held(call, &id).await?.unwrap_or(result), true));
    }
    let latest = match latest_task(&call.shared, &call.guard, call.client.further(), &id).await? {
        Some(task) => call.as_send_result(&task),
        None if is_partial => {
            let message =
                "this repeats a stream, and the agent does not give its task; that has run, and this was not sent";
            return Err(ProxyError::new(Reason::OutcomeUnknown, message));
        }
        None => result,
    };
    let has_settled = note(call, &latest).is_none();
    Ok((latest, has_settled))
}

/// The first answer to a held send said that the agent has not received it, which may no longer be true.
async fn since_held(call: &Call, id: &str) -> Result<Option<Bytes>, ProxyError> {
    let mappings =
        HeldId::parse(id).map(|_| Mappings::of_task(&call.shared.store, &call.guard.agent, &call.guard.identity, id));
    let Some(mappings) = mappings else { return Ok(None) };
    let Some((_, mapping)) = mappings.await?.own else { return Ok(None) };
    let status = json!({ "state": State::WORKING.v1_name().as_str() });
    let sent = json!({ "id": id, "contextId": mapping.context.shown, "status": status });
    let task = match (mapping.stand_in, &mapping.task.agents) {
        (Some(stand_in), _) => Some(stand_in.json()),
        (None, Some(_)) => Some(sent.to_string().into()),
        (None, None) => latest_task(&call.shared, &call.guard, call.client.further(), id).await?,
    };
    Ok(task.map(|task| call.as_send_result(&task)))
}

/// Notes its task for the log, and returns the id if that has neither ended nor asked.
fn note(call: &Call, result: &[u8]) -> Option<Arc<str>> {
    let update =
        Reply::new(ReplyFormat::model(Operation::Send).dialect, Operation::Send, result).ok()?.task_update()?;
    call.guard.outcome().note(&update);
    let TaskUpdate { task_id, state, .. } = update;
    task_id.filter(|_| state.is_some_and(|state| !state.is_settled()))
}
