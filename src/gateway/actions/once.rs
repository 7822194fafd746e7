//! Keeps a send's outcome for its repeats. That is JSON with its `result` in the model, or its `error`.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::time::timeout;

use super::repeat;
use crate::a2a::json::{Json, Object};
use crate::a2a::{Error, Reply, ReplyFormat, State};
use crate::access::offload;
use crate::gateway::reserve::Call;
use crate::gateway::{Content, ProxyError, Relay, Response, ResponseItem};
use crate::runtime::CallGuard;
use crate::tasks::{Attempt, Outcome, Run};

/// For a send with a key, which is on record before the agent hears of it.
pub(super) async fn send(
    mut call: Box<Call>,
    attempt: Attempt,
    takes_quota: bool,
    act: impl FnOnce(Box<Call>) -> BoxFuture<'static, Result<Response, ProxyError>>,
) -> Result<Response, ProxyError> {
    let (shared, guard, format) = (call.shared.clone(), call.guard.clone(), call.request.format.clone());
    let run = match shared.attempts.begin(&attempt, &guard.identity, &guard.agent).await {
        Ok(Some(run)) => run,
        begun => {
            call.give_back(true).await;
            begun?;
            let first = shared.attempts.first(&attempt, &guard.identity, &guard.agent).await?;
            return repeat::answer(call, first.ok_or_else(repeat::first_was_not_sent)?).await;
        }
    };
    drop(attempt);
    // Only now, since a repeat spends none.
    let mut outcome = match if takes_quota { call.client.take_quota().await } else { Ok(()) } {
        Ok(()) => act(call).await,
        Err(error) => {
            call.give_back(true).await;
            Err(error)
        }
    };
    match outcome.as_mut().ok().and_then(Response::relay) {
        Some(relay) => relay.run = Some(Box::new(run)),
        None => keep_outcome(run, &mut outcome, &guard, &format).await,
    }
    outcome
}

/// A send that certainly did not reach the agent leaves no record, so that its repeat is sent.
/// A stream has to be one that nobody reads any more.
pub(in crate::gateway) async fn keep_outcome(
    run: Run,
    outcome: &mut Result<Response, ProxyError>,
    guard: &Arc<CallGuard>,
    format: &ReplyFormat,
) {
    let was_sent = {
        let seen = guard.outcome();
        // A hosted task is answered before its send is made.
        seen.requests > 0 || seen.is_held || outcome.is_ok() && seen.state.is_some_and(|state| !state.is_terminal())
    };
    if !was_sent {
        return drop(run.abandon(&Outcome::Cancelled).await);
    }
    let kept = match outcome.as_mut().map(|response| &mut response.content) {
        Ok(Content::Whole(item)) => of_item(item, format).await,
        Ok(Content::Stream(relay)) => of_stream(relay, guard, format).await,
        Err(error) => of_task(guard).or_else(|| Some(of_refusal(error, guard))),
    };
    run.finish(kept.map_or(Outcome::CutOff, |json| Outcome::Kept(json.into())), &guard.identity.account).await;
}

/// Its events are not kept. A repeat asks the agent for the task that they are about.
async fn of_stream(relay: &mut Relay, guard: &CallGuard, format: &ReplyFormat) -> Option<Vec<u8>> {
    match timeout(guard.limits.request_timeout, relay.until_answered()).await.ok()? {
        Ok(error) => match error.or_else(|| relay.answer.take().map(|answer| *answer)) {
            Some(item) => of_item(&item, format).await.or_else(|| of_task(guard)),
            None => of_task(guard),
        },
        Err(error) => Some(of_refusal(&error.into(), guard)),
    }
}

async fn of_item(item: &ResponseItem, format: &ReplyFormat) -> Option<Vec<u8>> {
    if let ResponseItem::Error(error, _) = item {
        return Some(of_error(error));
    }
    let (bytes, dialect, operation) = (item.bytes()?.into_owned(), format.dialect, format.operation?);
    let in_model = move || {
        let reply = Reply::new(dialect, operation, &bytes).ok()?;
        let result = reply.read().ok()?.ok().filter(|it| it.has("task") || it.has("message"))?;
        Some(Json::Object(Object::from([("result", Json::Object(result))])).to_vec())
    };
    offload(item.bytes()?.len(), in_model).await
}

/// It is given as working, so that a repeat asks for the rest.
fn of_task(guard: &CallGuard) -> Option<Vec<u8>> {
    let (outcome, state) = (guard.outcome(), State::WORKING.v1_name());
    let (id, status) = (outcome.task_id.as_ref()?, json!({ "state": state.as_str() }));
    let task = json!({ "id": id, "contextId": outcome.context_id.as_deref().unwrap_or(id), "status": status });
    Some(json!({ "result": { "task": task }, "is_partial": true }).to_string().into())
}

fn of_refusal(error: &ProxyError, guard: &CallGuard) -> Vec<u8> {
    of_error(&error.to_error(&guard.send.as_ref().map(|it| hex::encode(it.sender.request_id)).unwrap_or_default()))
}

fn of_error(Error { code, message, data, .. }: &Error) -> Vec<u8> {
    json!({ "error": { "code": code.0, "message": message, "data": data } }).to_string().into()
}
