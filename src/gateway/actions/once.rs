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
use crate::gateway::{Content, ProxyError, Response, ResponseItem};
use crate::runtime::CallGuard;
use crate::tasks::{Attempt, Outcome, Run};

/// For a send with a key, which is on record before the agent hears of it.
pub(super) async fn send(
    mut call: Box<Call>,
    attempt: Attempt,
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
    let mut outcome = act(call).await;
    keep_outcome(run, &mut outcome, &guard, &format).await;
    outcome
}

/// A send that certainly did not reach the agent leaves no record, so that its repeat is sent.
pub(in crate::gateway) async fn keep_outcome(
    run: Run,
    outcome: &mut Result<Response, ProxyError>,
    guard: &Arc<CallGuard>,
    format: &ReplyFormat,
) {
    // A hosted task that is answered at once has its send still before it.
    let is_coming = |response: &Response| {
        let outcome = guard.outcome();
        let is_hosted = outcome.task_id.is_some() && outcome.state.is_some_and(|state| !state.is_terminal());
        is_hosted || matches!(response.content, Content::Stream(_))
    };
    if !outcome.as_ref().is_ok_and(is_coming) && guard.outcome().requests == 0 {
        return drop(run.abandon(&Outcome::Cancelled).await);
    }
    let kept = match outcome.as_mut().map(|response| &mut response.content) {
        Ok(Content::Whole(item)) => of_item(item, format).await,
        // Its events are not kept. A repeat asks the agent for the task that they are about.
        Ok(Content::Stream(relay)) => match of_task(guard) {
            Some(task) => Some(task),
            None => match (timeout(guard.limits.request_timeout, relay.peek()).await, of_task(guard)) {
                (Ok(Some(item)), None) => of_item(item, format).await,
                (_, task) => task,
            },
        },
        Err(error) => of_task(guard).or_else(|| Some(of_error(&error.to_error("")))),
    };
    run.finish(kept.map_or(Outcome::CutOff, |json| Outcome::Kept(json.into())), &guard.identity.account).await;
}

async fn of_item(item: &ResponseItem, format: &ReplyFormat) -> Option<Vec<u8>> {
    if let ResponseItem::Error(error, _) = item {
        return Some(of_error(error));
    }
    let (bytes, dialect, operation) = (item.bytes()?.into_owned(), format.dialect, format.operation?);
    let in_model = move || {
        let reply = Reply::new(dialect, operation, &bytes).ok()?;
        Some(Json::Object(Object::from([("result", Json::Object(reply.read().ok()?.ok()?))])).to_vec())
    };
    offload(item.bytes()?.len(), in_model).await
}

/// It is given as working, so that a repeat asks for the rest.
fn of_task(guard: &CallGuard) -> Option<Vec<u8>> {
    let (outcome, state) = (guard.outcome(), State::WORKING.v1_name());
    let (id, status) = (outcome.task_id.as_ref()?, json!({ "state": state.as_str() }));
    let task = json!({ "id": id, "contextId": outcome.context_id.as_ref().unwrap_or(id), "status": status });
    Some(json!({ "result": { "task": task }, "is_partial": true }).to_string().into())
}

fn of_error(Error { code, message, data, .. }: &Error) -> Vec<u8> {
    json!({ "error": { "code": code.0, "message": message, "data": data } }).to_string().into()
}
