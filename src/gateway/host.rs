//! Serves the whole protocol for an agent with `lifecycle = "proxy"`, which gets one send per task.

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::oneshot;

use super::crossing::Crossing;
use super::trip::travel;
use super::{Content, Permit, Piece, Reason, Refusal, Relay, Response};
use crate::a2a::json::{Json, Object};
use crate::a2a::{Asker, Binding, Code, Dialect, Fault, Operation, State};
use crate::runtime::Live;
use crate::store::Webhook;
use crate::tasks::{self, Denial, Ledger, Outcome};
use crate::telemetry::RequestId;
use crate::upstream::{Failure, Frame, Frames};

pub(super) async fn serve(
    live: &Arc<Live>,
    permit: &Arc<Permit>,
    ledger: &Ledger,
    asker: &Asker,
    id: RequestId,
) -> Result<Response, Refusal> {
    let operation = permit.call.operation;
    // The model's events are those of HTTP+JSON.
    let crossing = Crossing { from: Dialect::Rest, operation, drops_history: false };
    let result = match (operation, ledger.known().filter(|task| task.is_hosted)) {
        (Operation::Send | Operation::SendStreaming, None) if permit.call.subjects.task_id.is_none() => {
            let task = start(live, permit, ledger, id).await?;
            match operation {
                Operation::SendStreaming => return Ok(follow(live, task, crossing, permit)),
                _ if permit.call.subjects.returns_at_once => wrapped(task),
                _ => wrapped(live.hosted.ended(&ledger.source, &id_of(&task)).await),
            }
        }
        (_, None) => return Err(Denial::NoSuchTask.into()),
        (Operation::Send | Operation::SendStreaming, Some(_)) => {
            return Err(Fault::inexpressible("this agent's tasks cannot be continued; send without `taskId`").into());
        }
        (Operation::GetTask, Some(record)) => {
            live.hosted.load(&ledger.source, &record.id).await.map_err(Denial::from)?
        }
        (Operation::CancelTask | Operation::Subscribe, Some(record)) => {
            let task = live.hosted.load(&ledger.source, &record.id).await.map_err(Denial::from)?;
            let code =
                if operation == Operation::Subscribe { Code::UNSUPPORTED_OPERATION } else { Code::TASK_NOT_CANCELABLE };
            let ended = || Fault::new(code, "the task has ended");
            let task = Some(task).filter(|task| State::of(task) == Some(State::WORKING)).ok_or_else(ended)?;
            if operation == Operation::Subscribe {
                return Ok(follow(live, task, crossing, permit));
            }
            let task = live.hosted.cancel(&ledger.source, record).await.map_err(Denial::from)?;
            Some(task).filter(|task| State::of(task) == Some(State::CANCELED)).ok_or_else(ended)?
        }
        (_, Some(record)) => webhook_call(permit, ledger, &record.id).await?,
    };
    crossing.write(result, asker, true).map(Response::whole)
}

/// The call is made by a task of its own, so that it outlives the caller's connection.
async fn start(
    live: &Arc<Live>,
    permit: &Arc<Permit>,
    ledger: &Ledger,
    id: RequestId,
) -> Result<Object<'static>, Refusal> {
    let record = ledger.new_hosted_task(permit.call.subjects.context_ids.first())?;
    if let Some(mut registration) = permit.call.kept.as_ref().and_then(|kept| kept.webhook.clone()) {
        registration.config_id.get_or_insert_with(|| record.id.clone());
        ledger.register(registration, Some(record.id.clone())).await?;
    }
    let running = live.hosted.begin(ledger.source.clone(), record);
    let (task, (started, on_record)) = (running.now(), oneshot::channel());
    let (live, permit) = (live.clone(), permit.clone());
    tokio::spawn(async move {
        let recorded = live.hosted.record_start(&running).await;
        drop(started.send(recorded.clone()));
        let outcome = tokio::select! {
            biased;
            () = running.cancelled.notified() => Outcome::Cancelled,
            outcome = call(&live, &permit, id), if recorded.is_ok() => outcome,
            () = async {}, if recorded.is_err() => Outcome::Unsent("The task could not be recorded, so the message was not sent.".into()),
        };
        // The agent is done with, whatever the store is doing.
        drop(permit);
        live.hosted.finish(&running, outcome).await;
    });
    on_record.await.unwrap_or(Ok(())).map_err(Denial::from)?;
    Ok(task)
}

pub(super) async fn call(live: &Live, permit: &Permit, id: RequestId) -> Outcome {
    let asker = Asker { operation: Some(Operation::Send), ..Asker::using(Binding::Rest) };
    let crossing = Crossing { from: asker.dialect, operation: Operation::Send, drops_history: false };
    let answered = match travel(live, permit, &asker, id).await.map(|reply| reply.content) {
        Ok(Content::Whole(Piece::Result(bytes))) => crossing.read(&bytes, |result| Ok(result.into_owned())),
        Ok(Content::Whole(error)) => Ok(Err(error)),
        Ok(Content::Stream(_)) => Err(Failure::Garbled("a stream that was not asked for").into()),
        Err(refusal) => Err(refusal),
    };
    match answered {
        Ok(Ok(result)) => Outcome::Answered(result),
        Ok(Err(Piece::Error(error, _))) => {
            Outcome::Failed(format!("The agent answered with error {}: {}", error.code.0, error.message))
        }
        Ok(Err(_)) => Outcome::Failed("The agent's answer could not be read.".into()),
        Err(refusal) => {
            tracing::warn!(request_id = %id.as_str(), refusal = %refusal.reason.label(), detail = refusal.detail, "a hosted task failed");
            let is_unsent = matches!(refusal.reason, Reason::UpstreamUnreachable | Reason::ReplicaUnreachable);
            let why = format!("The proxy got no answer: {}.", refusal.message);
            if is_unsent { Outcome::Unsent(why) } else { Outcome::Failed(why) }
        }
    }
}

fn follow(live: &Arc<Live>, task: Object<'static>, crossing: Crossing, permit: &Permit) -> Response {
    let (live, source, id) = (live.clone(), permit.lease().agent.link.source.name.clone(), id_of(&task));
    let rest =
        async move { stream::iter(tasks::closing_events(live.hosted.ended(&source, &id).await)) }.flatten_stream();
    let frames =
        stream::iter([wrapped(task)]).chain(rest).map(|event| Frame::Message(Json::Object(event).to_vec().into()));
    // The call has its own limit, and its end is the next event.
    let idle_timeout = permit.bounds.stream_idle_timeout + permit.bounds.request_timeout;
    Response::of(Content::Stream(Box::new(Relay::new(
        Box::new(Frames::Made(frames.boxed())),
        crossing,
        None,
        idle_timeout,
    ))))
}

async fn webhook_call(permit: &Permit, ledger: &Ledger, task_id: &str) -> Result<Object<'static>, Refusal> {
    let kept = permit.call.kept.as_deref();
    let config_id =
        kept.and_then(|kept| kept.config_id.as_deref()).filter(|id| !id.is_empty()).unwrap_or(task_id).to_owned();
    let shown = |webhook: &Webhook| {
        let mut config = Object::from([("id", Json::of(&webhook.config_id)), ("taskId", Json::string(task_id))]);
        config.overlay(ledger.shown(webhook));
        config
    };
    if let Some(mut registration) = kept.and_then(|kept| kept.webhook.clone()) {
        registration.config_id = Some(config_id);
        return Ok(shown(&ledger.register(registration, Some(task_id.into())).await?));
    }
    if permit.call.operation == Operation::DeleteWebhook {
        ledger.unregister(task_id.into(), config_id).await.map_err(Denial::from)?;
        return Ok(Object::default());
    }
    let webhooks = ledger.store.webhooks(ledger.source.clone(), task_id.into()).await.map_err(Denial::from)?;
    if permit.call.operation == Operation::ListWebhooks {
        return Ok(Object::from([("configs", Json::Array(webhooks.iter().map(shown).map(Json::Object).collect()))]));
    }
    let found = webhooks.iter().find(|webhook| webhook.config_id.as_ref() == Some(&config_id));
    Ok(found.map(shown).ok_or_else(|| Fault::new(Code::TASK_NOT_FOUND, "the task has no such webhook"))?)
}

fn wrapped(task: Object<'static>) -> Object<'static> {
    Object::from([("task", Json::Object(task))])
}

fn id_of(task: &Object<'_>) -> String {
    task.text("id").unwrap_or_default().into()
}
