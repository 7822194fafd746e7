//! Runs a call for a route that gives only its task, however many events and requests that takes.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::actions::{Events, latest_task, read_result, result_of};
use super::client::AgentClient;
use super::runner::detach;
use super::send_error::SendError;
use super::{Content, ProxyError, Relay, Reserved, Response, ResponseItem, end_stream, run};
use crate::a2a::json::{Json, Object};
use crate::a2a::{Answer, Error, Operation, ReplyFormat, State, task_api};
use crate::runtime::{CallGuard, SharedState};

pub enum Failure {
    Proxy(ProxyError),
    /// With its `Retry-After`.
    Agent(Error, Option<Duration>),
}

/// `None` if the caller has left. A stream is followed until its task ends or asks, or for `wait` once
/// the task has a name, and `watch` sees each event. A bare message becomes a completed task.
pub async fn run_to_task(
    shared: &Arc<SharedState>,
    reserved: Reserved,
    wait: Option<Duration>,
    mut watch: impl FnMut(&Object<'_>),
    mut caller_left: Pin<&mut impl Future>,
) -> Option<Result<Object<'static>, Failure>> {
    let (guard, client, starts_task) = (reserved.guard(), reserved.further_client(), reserved.starts_task());
    let (format, deadline) = (ReplyFormat::model(guard.operation), wait.map(|wait| Instant::now() + wait));
    let mut relay = match run(shared, reserved, &format, caller_left.as_mut()).await? {
        Ok(Response { content: Content::Stream(relay), .. }) => relay,
        Ok(Response { content, retry_after, .. }) => {
            let result = result_of(content).map_err(Failure::from);
            let result = result.and_then(|it| it.map_err(|error| Failure::Agent(error, retry_after)));
            return Some(
                result.and_then(|it| task_in(if guard.operation.sends() { task_api::bare_task(it) } else { it })),
            );
        }
        Err(error) => return Some(Err(Failure::Proxy(error))),
    };
    let (seen, mut unwatched) = mpsc::unbounded_channel();
    let (own_shared, own_guard) = (shared.clone(), guard.clone());
    let mut work = Box::pin(async move {
        let (shared, guard, pass_on) =
            (&own_shared, &own_guard, move |event: &Object<'_>| drop(seen.send(event.clone().into_owned())));
        let outcome = tokio::select! {
            biased;
            revocation = guard.revoked(shared) => Err(Failure::Proxy(revocation.into())),
            outcome = follow(shared, guard, client, &mut relay, starts_task, deadline, pass_on) => outcome,
        };
        // A repeat gets the whole task, and need not ask the agent for it.
        if let (Ok(task), Some(_)) = (&outcome, &relay.run) {
            let result = Json::Object(Object::from([("task", Json::Object(task.clone()))])).to_vec();
            relay.answer = Some(Box::new(ResponseItem::Result(guard.identity.account.adopt(result))));
        }
        end_stream(shared, guard.clone(), &format, relay, false).await;
        outcome
    });
    loop {
        tokio::select! {
            biased;
            Some(event) = unwatched.recv() => watch(&event),
            outcome = &mut work => {
                std::iter::from_fn(|| unwatched.try_recv().ok()).for_each(|event| watch(&event));
                return Some(outcome);
            }
            _ = caller_left.as_mut() => break,
        }
    }
    // Some agents stop when their stream is closed, and a chat client has no id to ask with.
    detach(shared, guard, async move { drop(work.await) });
    None
}

async fn follow(
    shared: &SharedState,
    guard: &CallGuard,
    client: AgentClient,
    relay: &mut Relay,
    starts_task: bool,
    deadline: Option<Instant>,
    mut watch: impl FnMut(&Object<'_>),
) -> Result<Object<'static>, Failure> {
    let mut events = Events::new(guard, starts_task);
    let (mut is_named, mut cut_off) = (false, None);
    loop {
        match until(deadline.filter(|_| is_named), pin!(events.add_next(relay, &mut watch))).await {
            Some(Ok(Ok(true))) => is_named = true,
            Some(Ok(Ok(false))) | None => break,
            Some(Ok(Err(error))) => return Err(Failure::Agent(error, None)),
            Some(Err(error @ SendError::Upstream(_))) if is_named => break cut_off = Some(error),
            Some(Err(error)) => return Err(error.into()),
        }
    }
    let has_only_question = events.has_only_question();
    let mut task = task_in(task_api::bare_task(client.account.adopt(events.finish())))?;
    if has_only_question {
        task.set("status", Json::Object(Object::from([("state", State::WORKING.v1_name())])));
    }
    // A stream may end before its task does, or leave out the answer that the stored task has.
    if !State::of(&task).is_some_and(State::is_settled) || Answer::is_missing(&task) {
        let id = task.text("id").unwrap_or_default().into_owned();
        match until(deadline, pin!(latest_task(shared, guard, client, &id))).await {
            Some(Ok(Some(latest))) => task = task_in(latest)?,
            Some(_) if let Some(error) = cut_off.filter(|_| deadline.is_none()) => return Err(error.into()),
            _ => {}
        }
    }
    Ok(task)
}

async fn until<T>(deadline: Option<Instant>, work: Pin<&mut impl Future<Output = T>>) -> Option<T> {
    match deadline {
        Some(deadline) => timeout_at(deadline, work).await.ok(),
        None => Some(work.await),
    }
}

fn task_in(json: Bytes) -> Result<Object<'static>, Failure> {
    Ok(read_result(&json, Operation::GetTask)?)
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        Self::Proxy(error.into())
    }
}
