//! Answers a repeat of a send with the first one's outcome. It makes no request that acts.

use std::pin::pin;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::model::result_of;
use super::wait::until_settled;
use crate::a2a::{Error, Operation, Reply, ReplyFormat, RequestRefs, TaskUpdate};
use crate::gateway::reserve::Call;
use crate::gateway::translator::Translator;
use crate::gateway::{Content, ProxyError, Reason, Relay, Response, ResponseItem};
use crate::store::{RepeatBy, Task, TaskKind};
use crate::tasks::{Recorder, TaskOwnership};
use crate::upstream::{Frame, Frames};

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

pub(super) async fn answer(mut call: Box<Call>, first: Task) -> Result<Response, ProxyError> {
    if !call.request.operation.streams() {
        return Ok(match collect(&mut call, first).await? {
            Ok(result) => call.reply(result).await?,
            Err(error) => Response::whole(ResponseItem::Error(error, None)),
        });
    }
    // As a stream at once, so that its caller gets heartbeats while it waits.
    let translator = Translator::of_model(call.request.operation, &call.request.format, &call.client.account);
    let limits = call.guard.limits;
    let event = async move {
        let collected = collect(&mut call, first).await;
        let collected = collected.unwrap_or_else(|error| Err(error.to_error(call.client.id.as_str())));
        stream::iter([collected.map_or_else(Frame::Status, Frame::Message)])
    };
    let (frames, idle_timeout) = (event.flatten_stream().boxed(), limits.stream_idle_timeout + limits.request_timeout);
    Ok(Response::of(Content::Stream(Box::new(Relay::new(
        Box::new(Frames::Made(frames)),
        translator,
        false,
        idle_timeout,
    )))))
}

pub(super) fn first_was_not_sent() -> ProxyError {
    ProxyError::new(
        Reason::UpstreamUnreachable,
        "the send that this repeats did not reach the agent; the call was not sent",
    )
}

/// The result of a send, in the model.
async fn collect(call: &mut Call, first: Task) -> Result<Result<Bytes, Error>, ProxyError> {
    let unknown = || {
        let message = "this repeats a send whose outcome is unknown; that may have run, and this was not sent";
        ProxyError::new(Reason::OutcomeUnknown, message)
    };
    let ended = call.client.within_deadline(pin!(call.shared.hosted.ended(&first, &call.client.account))).await?;
    let Some(ended) = ended else {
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
async fn follow(call: &mut Call, result: Bytes, is_partial: bool) -> Result<(Bytes, bool), ProxyError> {
    let waits = is_partial || call.request.operation.streams() || !call.request.refs.returns_at_once;
    let Some(id) = note(call, &result).filter(|_| waits) else { return Ok((result, true)) };
    let (shared, guard) = (call.shared.clone(), call.guard.clone());
    call.recorder = None;
    if TaskOwnership::is_kept_for(&guard.agent) {
        let refs = RequestRefs { task_id: Some(id.clone()), task_ids: vec![id.clone()], ..RequestRefs::default() };
        let ownership =
            TaskOwnership::check(&shared.store, &guard.agent, &guard.identity, Operation::GetTask, &refs).await?;
        call.recorder = Some(Box::new(Recorder::new(&shared.store, ownership, None)));
    }
    let record = call.recorder.as_ref().and_then(|it| it.ownership.task.as_ref());
    let latest = match record.filter(|task| matches!(task.kind, TaskKind::Hosted { .. })) {
        Some(record) => {
            let ended = call.client.within_deadline(pin!(shared.hosted.ended(record, &call.client.account))).await?;
            ended.map(|task| call.as_send_result(&task.json))
        }
        None => {
            let known = Response { unsettled: Some(id), ..Response::whole(ResponseItem::Result(result.clone())) };
            let followed = until_settled(call, &ReplyFormat::model(Operation::Send), known, || true).await?;
            result_of(followed.content)?.ok()
        }
    };
    let latest = latest.unwrap_or(result.clone());
    if is_partial && latest.as_ptr() == result.as_ptr() {
        let message =
            "this repeats a stream, and the agent does not give its task; that has run, and this was not sent";
        return Err(ProxyError::new(Reason::OutcomeUnknown, message));
    }
    let has_settled = note(call, &latest).is_none();
    Ok((latest, has_settled))
}

/// Notes its task for the log, and returns the id if that has neither ended nor asked.
fn note(call: &Call, result: &[u8]) -> Option<String> {
    let update =
        Reply::new(ReplyFormat::model(Operation::Send).dialect, Operation::Send, result).ok()?.task_update()?;
    call.guard.outcome().note(&update);
    let TaskUpdate { task_id, state, .. } = update;
    task_id.filter(|_| state.is_some_and(|state| !state.is_settled()))
}
