//! Stores a send until a person has approved it, and keeps its caller waiting if it wants to.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chrono::Utc;
use serde_json::value::RawValue;

use super::{held, hosted};
use crate::a2a::json::{Json, Strictness};
use crate::a2a::{Code, Error, IdMap, IdPair, ProtocolError, State};
use crate::access::offload;
use crate::gateway::action::HeldSend;
use crate::gateway::announce::announce;
use crate::gateway::reserve::Call;
use crate::gateway::{ProxyError, Reason, Response, ResponseItem};
use crate::store::{
    HeldId, HeldRequest, Hold, Holding, MAX_HOLDS_PER_CALLER, Mapping, NoRoom, Sender, Stage, Task, Webhook,
};
use crate::tasks::{HostedTask, OwnershipError};
use crate::upstream::Frame;

/// For whether the caller is still there.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn answer(mut call: Box<Call>, send: HeldSend) -> Result<Response, ProxyError> {
    let (id, task) = store(&mut call, send).await?;
    if call.request.operation.streams() {
        return Ok(held::follow(call, id, task.json));
    }
    if call.request.refs.returns_at_once {
        return Ok(call.reply(call.as_send_result(&task.json)).await?);
    }
    // A caller who leaves is answered with the task as it waits, which is what its repeat follows.
    Ok(match result(&call, id, &task, || call.guard.is_attended()).await? {
        Ok(result) => call.reply(result).await?,
        Err(error) => Response::whole(ResponseItem::Error(error, None)),
    })
}

/// Gives the id of its task, and that task.
pub(super) async fn store(call: &mut Call, send: HeldSend) -> Result<(HeldId, HostedTask), ProxyError> {
    let stored = try_to_store(call, send).await;
    call.give_back(stored.is_err()).await;
    // It has nothing more to record, and would keep other owners from its `messageId` meanwhile.
    call.recorder = None;
    stored
}

/// That of a blocking send, once the hold has ended and its task has ended or asks.
pub(super) async fn result(
    call: &Call,
    id: HeldId,
    waiting: &HostedTask,
    is_wanted: impl Fn() -> bool,
) -> Result<Result<Bytes, Error>, ProxyError> {
    let mut frames = call.shared.holds.wait(id);
    let frame = loop {
        match tokio::time::timeout(LOOK_INTERVAL, frames.recv()).await {
            Ok(frame) => break frame,
            Err(_) if is_wanted() => {}
            Err(_) => return Ok(Ok(call.as_send_result(&waiting.json))),
        }
    };
    let result = match frame {
        Some(Frame::Message(result) | Frame::Event(result)) => result,
        Some(Frame::Status(error)) => return Ok(Err(error)),
        None => {
            let task = held::latest_task(&call.shared, &call.guard, call.client.further(), &id.task_id()).await?;
            let unknown =
                || ProxyError::new(Reason::OutcomeUnknown, "the agent does not give its task; the call has run");
            call.as_send_result(&task.ok_or_else(unknown)?)
        }
    };
    held::note_result(call, &result);
    Ok(Ok(result))
}

async fn try_to_store(call: &mut Call, send: HeldSend) -> Result<(HeldId, HostedTask), ProxyError> {
    // Nobody should be asked about a send that could not be made. It is spent only if it is.
    call.client.take_quota().await?;
    let recorder = call.recorder.as_deref().ok_or(OwnershipError::NoSuchTask)?;
    // Its denial would stand in for a task that has run.
    if recorder.ownership.task.as_ref().is_some_and(Task::has_ended) {
        return Err(ProtocolError::inexpressible("this task has ended, and takes no more messages").into());
    }
    let (sender, id) = (recorder.sent.ok_or(OwnershipError::NoSuchTask)?.1, HeldId::random().map_err(internal)?);
    let (task_id, mapping) = mapping_for(id, call, &send, recorder.ownership.task.as_ref());
    let (identity, now) = (&call.guard.identity, Utc::now());
    let hold = Hold {
        id,
        task_id,
        holder: recorder.ownership.holder.clone(),
        caller: identity.name.clone(),
        credential: identity.credential(),
        sender: Sender { held_as: Some(task_id), ..sender },
        sent_at: now,
        expires: now + send.timeout,
        approved_under: Vec::new(),
        stage: Stage::Waiting,
        webhook: send.webhook.as_ref().map(|webhook| webhook.key.clone()),
        as_read: String::new(),
    };
    let record = hold.task(&mapping, State::SUBMITTED);
    let ids = Some(Arc::new(IdMap::of(&mapping.task.shown, &mapping.context.shown)));
    let webhook = send.webhook.map(|it| Webhook { ids: ids.clone(), ..hosted::webhook_for(call, &record, it) });
    let new_context = (mapping.context.shown == id.context_id()).then(|| id.context_id());
    let request = HeldRequest {
        streams: call.request.operation.streams(),
        params: offload(send.params.len(), move || in_context(&send.params, new_context)).await?,
        headers: call.client.headers.to_pairs(),
        version: call.request.format.dialect.version(),
    };
    let (holding, task) = call.shared.holds.add(&hold, &request, mapping, webhook).await?;
    let too_many = || {
        let message = format!("too many sends await approval, of which one caller may have {MAX_HOLDS_PER_CALLER}");
        ProxyError::new(Reason::OverShare, message).retry_after(Duration::from_secs(60))
    };
    match holding {
        Holding::Done => {}
        Holding::Busy => {
            return Err(ProtocolError::inexpressible("another message to this task awaits approval").into());
        }
        Holding::TooMany => return Err(too_many()),
        Holding::NoRoom => return Err(NoRoom::OverShare.into()),
    }
    hosted::note(call, &record);
    call.guard.outcome().is_held = true;
    announce(&call.shared, &hold);
    Ok((task_id, task))
}

/// A follow-up keeps its task's id. Any other send gets a new one, and a new context unless it names one.
fn mapping_for(id: HeldId, call: &Call, send: &HeldSend, record: Option<&Task>) -> (HeldId, Mapping) {
    if let Some(own) = send.mappings.own.clone() {
        return own;
    }
    let (refs, as_itself) = (&call.request.refs, |id: &String| IdPair { shown: id.clone(), agents: Some(id.clone()) });
    let named = record.and_then(|task| task.context_id.as_ref()).or(refs.context_ids.first());
    let context = send.mappings.ids.contexts.first().cloned().or(named.map(as_itself));
    let context = context.unwrap_or_else(|| IdPair { shown: id.context_id(), agents: None });
    (
        id,
        Mapping {
            task: IdPair { shown: id.into(), agents: refs.task_id.clone() },
            context,
            is_held: true,
            stand_in: None,
        },
    )
}

/// The message names its new context, so that it joins another send in it that is approved first.
fn in_context(params: &[u8], context_id: Option<String>) -> Result<Box<RawValue>, ProtocolError> {
    let mut params = Json::parse(params, Strictness::Unambiguous)?.into_object("the message")?;
    if let Some((message, id)) = params.object_mut("message").zip(context_id) {
        message.set("contextId", Json::string(&id));
    }
    RawValue::from_string(Json::Object(params).to_text()).map_err(|error| internal(error.to_string()))
}

fn internal(why: String) -> ProtocolError {
    ProtocolError::new(Code::INTERNAL_ERROR, why)
}
