//! Serves the whole protocol for an agent with `lifecycle = "proxy"`, which gets one send per task.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::HeaderValue;

use super::forward::forward_as;
use super::model::result_of;
use super::wait::until_settled;
use super::webhook::has_id;
use crate::a2a::json::{Json, Object};
use crate::a2a::{Code, Error, Operation, ProtocolError, ReplyFormat, State, TaskUpdate};
use crate::access::offload;
use crate::boxed::boxed;
use crate::gateway::action::{HostedAction, Plan};
use crate::gateway::reserve::Call;
use crate::gateway::send_error::SendError;
use crate::gateway::{ProxyError, Response};
use crate::store::{Added, Task, TaskKind, Unavailable, Webhook};
use crate::tasks::{self, Hosted, HostedTask, Outcome, OwnershipError, Registration, Run, shown};
use crate::telemetry::RequestId;
use crate::upstream::{Frame, Progress};

pub(super) async fn serve(call: Box<Call>, action: HostedAction) -> Result<Response, ProxyError> {
    let recorder = call.recorder.as_deref().ok_or(OwnershipError::NoSuchTask)?;
    let (hosted, account) = (&call.shared.hosted, &call.client.account);
    let record = recorder.ownership.task.as_ref().filter(|task| matches!(task.kind, TaskKind::Hosted { .. }));
    let ended = |code| ProtocolError::new(code, "the task has ended");
    record.into_iter().for_each(|record| note(&call, record));
    recorder.renew().await;
    let result = match (action, record) {
        (HostedAction::Start(plan, webhook), _) => {
            let context_id = call.request.refs.context_ids.first().map(String::as_str);
            let record = Hosted::new_task(&recorder.ownership.holder, None, context_id)?;
            let record = recorder.as_sent(record);
            return start(call, record, plan, webhook).await;
        }
        (_, None) => return Err(OwnershipError::NoSuchTask.into()),
        (HostedAction::Continue, Some(record)) => {
            let why = match record.state {
                State::SUBMITTED => "this task's first message still awaits approval",
                _ => "this task cannot be continued; send without `taskId`",
            };
            return Err(ProtocolError::inexpressible(why).into());
        }
        (HostedAction::Get, Some(record)) => hosted.load(record, account).await?.json,
        (HostedAction::Subscribe, Some(record)) if record.has_ended() => {
            return Err(ended(Code::UNSUPPORTED_OPERATION).into());
        }
        (HostedAction::Subscribe, Some(record)) => return Ok(follow(&call, record.clone())),
        (HostedAction::Cancel, Some(record)) => {
            hosted.cancel(record).await?.ok_or_else(|| ended(Code::TASK_NOT_CANCELABLE))?.json
        }
        (HostedAction::CreateWebhook(registration), Some(record)) => {
            let webhook = webhook_for(&call, record, registration);
            if call.shared.store.add_hosted_webhook(record, &webhook).await? == Added::TooMany {
                return Err(OwnershipError::TooManyWebhooks.into());
            }
            config_of(&call, &webhook).to_vec().into()
        }
        (HostedAction::Webhooks(id), Some(record)) => webhooks(&call, record, id.as_deref()).await?.to_vec().into(),
    };
    Ok(call.reply(result).await?)
}

/// Makes a task's one send, in the model, and waits for its end. Also returns the extensions that the agent used.
pub(super) async fn send(call: &mut Call, plan: &Plan) -> (Outcome, Option<Box<HeaderValue>>) {
    let format = ReplyFormat::model(Operation::Send);
    let sent = match forward_as(call, plan, &format).await {
        Ok(response) => boxed(|| until_settled(call, &format, response, || true)).await,
        error => error,
    };
    let extensions = sent.as_ref().ok().and_then(|response| response.extensions.clone());
    (outcome_of(call.client.id, sent.and_then(|response| result_of(response.content))), extensions)
}

pub(in crate::gateway) fn outcome_of(id: RequestId, sent: Result<Result<Bytes, Error>, SendError>) -> Outcome {
    match sent {
        Ok(Ok(result)) => Outcome::Answered(result),
        Ok(Err(error)) => {
            Outcome::Failed(format!("The agent answered with error {}: {:.1000}", error.code.0, error.message))
        }
        Err(error) => {
            let progress = error.progress();
            let error = ProxyError::from(error);
            let (refusal, detail) = (error.reason.label(), &error.detail);
            tracing::warn!(request_id = %id.as_str(), %refusal, detail, "a hosted task failed");
            let why = format!("The proxy got no answer: {}.", error.message);
            if progress == Progress::NotSent { Outcome::NotSent(why) } else { Outcome::Failed(why) }
        }
    }
}

async fn start(
    mut call: Box<Call>,
    record: Task,
    plan: Box<Plan>,
    webhook: Option<Registration>,
) -> Result<Response, ProxyError> {
    let webhook = webhook.map(|registration| webhook_for(&call, &record, registration));
    let started = call.shared.hosted.start(&record, webhook).await;
    let run = match started.and_then(|run| run.ok_or_else(|| Unavailable("a new task's id is taken".into()))) {
        Ok(run) => run,
        Err(error) => {
            call.client.refund().await;
            return Err(error.into());
        }
    };
    call.recorder.iter_mut().for_each(|recorder| recorder.record_hidden_ids());
    note(&call, &record);
    let response = match call.request.operation {
        Operation::SendStreaming => follow(&call, record),
        _ if call.request.refs.returns_at_once => {
            call.reply(call.as_send_result(&HostedTask::working(&record).json)).await?
        }
        _ => {
            let (task, extensions) = complete(&mut call, &plan, run).await;
            let result = call.as_send_result(&task.json);
            drop(task);
            return Ok(Response { extensions, ..call.reply(result).await? });
        }
    };
    Ok(Response { rest: Some(async move { drop(complete(&mut call, &plan, run).await) }.boxed()), ..response })
}

async fn complete(call: &mut Call, plan: &Plan, run: Run) -> (HostedTask, Option<Box<HeaderValue>>) {
    let (outcome, extensions) = tokio::select! {
        biased;
        () = run.cancelled() => (Outcome::Cancelled, None),
        outcome = send(call, plan) => outcome,
    };
    call.client.refund().await;
    let task = run.finish(outcome, &call.client.account).await;
    call.guard.outcome().state = Some(task.state);
    (task, extensions)
}

pub(super) fn note(call: &Call, Task { id, context_id, state, .. }: &Task) {
    let (task_id, context_id) = (Some(Arc::from(&**id)), context_id.as_deref().map(Arc::from));
    call.guard.outcome().note(&TaskUpdate { task_id, context_id, state: Some(*state), ..TaskUpdate::default() });
}

/// The working task, and then its end.
fn follow(call: &Call, record: Task) -> Response {
    let (hosted, account) = (call.shared.hosted.clone(), call.client.account.clone());
    let opening = Frame::Message(call.as_send_result(&HostedTask::working(&record).json));
    let closing = async move {
        let task = hosted.ended(&record, &account).await?;
        let events = move |task: HostedTask| {
            let events = tasks::closing_events(task.object()).into_iter();
            events.map(|event| Frame::Message(account.adopt(Json::Object(event).to_vec()))).collect::<Vec<_>>()
        };
        Some(offload(task.json.len(), move || events(task)).await)
    };
    let frames =
        stream::iter([opening]).chain(closing.map(|events| stream::iter(events.unwrap_or_default())).flatten_stream());
    call.stream_of(Duration::ZERO)(frames.boxed())
}

/// Gets, lists or deletes.
async fn webhooks(call: &Call, record: &Task, id: Option<&str>) -> Result<Json<'static>, ProxyError> {
    let (store, config) = (&call.shared.store, |webhook| config_of(call, webhook));
    let webhooks = store.webhooks(&record.holder, &record.id).await?;
    let mut named = webhooks.iter().filter(|webhook| has_id(webhook, id));
    Ok(match call.request.operation {
        Operation::ListWebhooks => {
            Json::Object(Object::from([("configs", Json::Array(webhooks.iter().map(config).collect()))]))
        }
        Operation::DeleteWebhook => {
            store.check_writable().await?;
            store.remove_webhooks(named.map(|webhook| webhook.key.clone()).collect()).await;
            Json::Object(Object::default())
        }
        _ => config(
            named.next().ok_or_else(|| ProtocolError::new(Code::TASK_NOT_FOUND, "the task has no such webhook"))?,
        ),
    })
}

pub(super) fn webhook_for(call: &Call, record: &Task, registration: Registration) -> Webhook {
    let holder = call.recorder.as_ref().map_or(&record.holder, |recorder| &recorder.ownership.holder);
    let webhook = registration.into_webhook(holder, &call.guard.identity, Some(record.id.clone()), None);
    Webhook { config_id: webhook.config_id.or_else(|| Some(record.id.to_string())), is_confirmed: true, ..webhook }
}

fn config_of(call: &Call, webhook: &Webhook) -> Json<'static> {
    let mut config = Object::from([("id", Json::of(&webhook.config_id)), ("taskId", Json::of(&webhook.task_id))]);
    config.overlay(shown(Some(webhook), &call.guard.identity));
    Json::Object(config)
}
