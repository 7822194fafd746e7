//! Serves a task while a message to it is held, and follows it once that has passed to the agent.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, ready};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc;

use super::model::{self, result_of};
use super::wait::{hosted_record, recorder_for, settled_task};
use crate::a2a::json::Json;
use crate::a2a::{Code, Operation, ProtocolError, ReplyFormat, Request, RequestRefs, State, TaskUpdate};
use crate::gateway::action::{Action, HeldAction, Plan};
use crate::gateway::client::AgentClient;
use crate::gateway::reserve::Call;
use crate::gateway::translator::Translator;
use crate::gateway::{Content, ProxyError, Relay, Response};
use crate::runtime::{CallGuard, SharedState};
use crate::store::{HeldId, Stage};
use crate::tasks::{HostedTask, Mappings, Outcome, closing_events};
use crate::upstream::Frame;

/// The longest `timeout_secs`.
pub(super) const MAX_HOLD: Duration = Duration::from_secs(86_400);
const MAX_RACES: usize = 8;

pub(super) async fn serve(
    call: Box<Call>,
    action: HeldAction,
    act: fn(Box<Call>, Action) -> BoxFuture<'static, Result<Response, ProxyError>>,
) -> Result<Response, ProxyError> {
    match action {
        HeldAction::Show(task) => Ok(call.reply(task).await?),
        HeldAction::Subscribe(id, task) => Ok(follow(call, id, task)),
        HeldAction::Cancel(id, at_agent) => match (withdraw(&call.shared, id).await?, at_agent) {
            (_, Some(action)) => act(call, action).await,
            (Some(task), None) => Ok(call.reply(task.json).await?),
            (None, None) => {
                let why = "the message has been decided on or sent this moment; get the task, and cancel it again if it goes on";
                Err(ProtocolError::new(Code::TASK_NOT_CANCELABLE, why).into())
            }
        },
    }
}

/// One of the caller's tasks, once it has ended or asks, or else as it was last seen. `None` if it never was.
pub(in crate::gateway) async fn latest_task(
    shared: &SharedState,
    guard: &CallGuard,
    mut client: AgentClient,
    id: &str,
) -> Result<Option<Bytes>, ProxyError> {
    let mut mappings = Mappings::default();
    if let Some(held) = HeldId::parse(id) {
        mappings = Mappings::of_task(&shared.store, &guard.agent, &guard.identity, id).await?;
        if mappings.own.as_ref().is_some_and(|(_, mapping)| mapping.is_held) {
            // The first frame comes after the hold's end.
            shared.holds.wait(held).recv().await;
            mappings = Mappings::of_task(&shared.store, &guard.agent, &guard.identity, id).await?;
        }
    }
    let mapping = mappings.own.as_ref().map(|(_, mapping)| mapping);
    let task = match mapping.and_then(|mapping| mapping.stand_in.as_ref()) {
        Some(stand_in) => Some(stand_in.json()),
        None => {
            let id = mapping.and_then(|mapping| mapping.task.agents.as_deref()).unwrap_or(id);
            client.renew_deadline();
            settled_task(shared, &client, recorder_for(shared, guard, id).await?, id).await?
        }
    };
    let Some((task, ids)) = task.clone().zip(mappings.known()) else { return Ok(task) };
    let format = ReplyFormat { ids: Some(ids), ..ReplyFormat::model(Operation::GetTask) };
    let item = Translator::of_model(Operation::GetTask, &format, &client.account).own(task).await?;
    Ok(result_of(Content::Whole(item))?.ok())
}

/// The task as it waits, and then its events.
pub(super) fn follow(call: Box<Call>, id: HeldId, task: Bytes) -> Response {
    let (respond, opening) = (call.stream_of(MAX_HOLD), Frame::Message(call.as_send_result(&task)));
    let (waiter, (frames, mut written)) = (call.shared.holds.wait(id), mpsc::channel(1));
    let write = async move {
        if let Err(error) = write_events(&call, id, waiter, &frames).await {
            drop(frames.send(Frame::Status(error.to_error(call.client.id.as_str()))).await);
        }
    };
    let written = stream::poll_fn(move |context| written.poll_recv(context));
    let writing = write.into_stream().filter_map(|()| ready(None));
    respond(stream::iter([opening]).chain(stream::select(written, writing)).boxed())
}

/// For the log. Returns the state that it has.
pub(super) fn note_result(call: &Call, result: &[u8]) -> Option<State> {
    let update = TaskUpdate::of(&model::read(result, Operation::SendStreaming).ok()?);
    call.guard.outcome().note(&update);
    update.state
}

/// Gives the task, unless the message is with the agent already.
async fn withdraw(shared: &SharedState, id: HeldId) -> Result<Option<HostedTask>, ProxyError> {
    let outcome = Outcome::Held(State::CANCELED, "The message was withdrawn. The agent did not receive it.".into());
    let mut withdrawn = None;
    for _ in 0..MAX_RACES {
        let mut holds = shared.store.holds().await?.into_iter();
        let Some(hold) = holds.find(|it| it.task_id == id && !matches!(it.stage, Stage::Sending(_))) else { break };
        withdrawn = shared.holds.end(&hold, None, &outcome, Some(hold.event("canceled", None))).await?.or(withdrawn);
    }
    Ok(withdrawn)
}

/// They come from the send itself if this process makes it, else from a subscription, and else from the task at its end.
async fn write_events(
    call: &Call,
    id: HeldId,
    mut waiter: mpsc::Receiver<Frame>,
    frames: &mpsc::Sender<Frame>,
) -> Result<(), ProxyError> {
    while let Some(frame) = waiter.recv().await {
        if write(call, frame, frames).await? {
            return Ok(());
        }
    }
    if let Some(mut relay) = subscribe(call, id).await {
        while let Ok(Some(item)) = relay.next_item().await
            && let Ok(event) = result_of(Content::Whole(item))?
        {
            if write(call, Frame::Message(event), frames).await? {
                return Ok(());
            }
        }
    }
    if let Some(task) = latest_task(&call.shared, &call.guard, call.client.further(), &id.task_id()).await? {
        write(call, Frame::Message(call.as_send_result(&task)), frames).await?;
    }
    Ok(())
}

/// Only where a subscription opens with all that has happened so far.
async fn subscribe(call: &Call, id: HeldId) -> Option<Box<Relay>> {
    let (Call { shared, guard, .. }, mut client) = (call, call.client.further());
    let mappings = Mappings::of_task(&shared.store, &guard.agent, &guard.identity, &id.task_id()).await.ok()?;
    let id = mappings.own.as_ref().filter(|(_, mapping)| mapping.stand_in.is_none())?.1.task.agents.as_deref()?;
    let format = ReplyFormat { ids: mappings.known(), ..ReplyFormat::model(Operation::Subscribe) };
    let endpoint =
        guard.agent.endpoint_for(format.dialect).filter(|it| it.dialect.is_like_model() && guard.agent.streams())?;
    let plan = Plan::new(endpoint.clone(), Request::subscribe(id), &RequestRefs::default(), &format.id).ok()?;
    let mut recorder =
        recorder_for(shared, guard, id).await.ok().filter(|it| hosted_record(it.as_deref()).is_none())?;
    client.renew_deadline();
    match client.send(&plan, &format, &mut recorder).await.ok()?.content {
        Content::Stream(relay) => Some(relay),
        Content::Whole(_) => None,
    }
}

/// The stream has had its task, so another becomes updates. Returns whether the stream is over.
async fn write(call: &Call, frame: Frame, frames: &mpsc::Sender<Frame>) -> Result<bool, ProxyError> {
    let (Frame::Message(json) | Frame::Event(json)) = &frame else {
        drop(frames.send(frame).await);
        return Ok(true);
    };
    let mut event = model::read(json, Operation::SendStreaming)?;
    let events = match event.take("task") {
        Some(Json::Object(task)) => closing_events(task),
        // The task that stands for it follows.
        _ if event.has("message") => return Ok(false),
        _ => vec![event],
    };
    for event in events.into_iter().map(Json::Object) {
        drop(frames.send(Frame::Message(call.client.account.adopt(event.to_vec()))).await);
    }
    Ok(note_result(call, json).is_some_and(State::is_settled))
}
