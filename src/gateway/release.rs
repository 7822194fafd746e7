//! Sends a held message that has been approved. It takes the one path again, so that its token,
//! grant, quota and stops are those of this moment.

use std::future::pending;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc::Sender;

use super::actions::{latest_task, outcome_of, read_result, result_of};
use super::admit::{AdmittedCall, Approval};
use super::send_error::SendError;
use super::{Content, ProxyError, Reason, Relay, Reserved, decide, end_stream, reserve, run};
use crate::a2a::json::{Json, Strictness};
use crate::a2a::{Binding, Error, IdMap, Inbound, Operation, ReplyFormat, State, TaskUpdate};
use crate::runtime::{CallGuard, SharedState};
use crate::store::{Hold, Stage, Unavailable, Webhook};
use crate::tasks::{Claim, HostedTask, Outcome, settings};
use crate::telemetry::AccessRecord;
use crate::upstream::{Frame, UpstreamError};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// A send's result, as far as it is read here.
#[derive(Deserialize)]
struct Sent<'a> {
    #[serde(borrow)]
    task: Option<&'a RawValue>,
}

pub(super) async fn release(shared: Arc<SharedState>, hold: Hold) {
    let (approved, _counted) = (hold.stage.clone(), shared.detached.clone());
    // Claimed first: two proxies that both reserved could take the last of a quota from each other.
    let Ok(Some(claim)) = shared.holds.claim(hold).await else { return };
    let mut record = AccessRecord::begin(Ipv4Addr::UNSPECIFIED.into());
    let (reserved, format) = match readmit(&shared, &claim.hold, &mut record).await {
        Ok(admitted) => admitted,
        Err(error) => return give_up(&shared, claim, approved, error).await,
    };
    let (guard, client, mut waiters) =
        (reserved.guard(), reserved.further_client(), shared.holds.take_waiters(claim.hold.task_id));
    let (first, mut relay) =
        match run(&shared, reserved, &format, pin!(pending::<()>())).await.map(|it| it.map(|it| it.content)) {
            Some(Ok(Content::Stream(mut relay))) => (next(&shared, &guard, &mut relay).await, Some(relay)),
            Some(Ok(whole)) => (result_of(whole).map(Some).map_err(Into::into), None),
            Some(Err(error)) => (Err(error), None),
            None => (Ok(None), None),
        };
    let first = first.and_then(|first| first.ok_or_else(|| UpstreamError::CutOff.into()));
    let frame = frame_of(&first, &mut record);
    let (hold, has_passed) = (claim.hold.clone(), conclude(&shared, &claim.hold, &guard, first, &record).await);
    claim.let_go().await;
    // The stream of a send that answers a question may open with that question.
    let is_stale =
        relay.is_some() && hold.id != hold.task_id && guard.outcome().state.is_some_and(State::is_interrupted);
    let rest = async {
        let (mut frame, mut is_settled) = (Some(frame).filter(|_| !is_stale), false);
        loop {
            if let Some(frame) = frame {
                is_settled = matches!(frame, Frame::Status(_)) || guard.outcome().state.is_some_and(State::is_settled);
                tell(&mut waiters, frame).await;
            }
            // Read to its end with nobody listening too, since some agents stop when their stream is closed.
            let Some(relay) = relay.as_mut().filter(|_| !is_settled) else { return waiters.clear() };
            let Some(event) = next(&shared, &guard, relay).await.transpose() else { return waiters.clear() };
            frame = Some(frame_of(&event, &mut record));
        }
    };
    let webhooks = async {
        for webhook in if has_passed {
            shared.store.webhooks(&hold.holder, &hold.task_id.task_id()).await.unwrap_or_default()
        } else {
            Vec::new()
        } {
            if !hand_over(&shared, &hold, &webhook).await
                && let Ok(Some(json)) = latest_task(&shared, &guard, client.further(), &hold.task_id.task_id()).await
            {
                shared.holds.tell(&webhook, &HostedTask { state: State::UNSPECIFIED, json }).await;
            }
        }
    };
    tokio::join!(rest, webhooks);
    if let Some(relay) = relay {
        end_stream(&shared, guard.clone(), &format, relay, false).await;
    }
    guard.report(&mut record);
}

/// Ends a hold unsent, with a reason for its caller and the history. Returns whether it was as it had been read.
pub(super) async fn reject(shared: &SharedState, hold: &Hold, state: &str, why: &str) -> Result<bool, Unavailable> {
    let outcome = Outcome::Held(State::REJECTED, format!("The message was not sent: {why}."));
    Ok(shared.holds.end(hold, None, &outcome, Some(hold.event(state, Some(why)))).await?.is_some())
}

async fn readmit(
    shared: &Arc<SharedState>,
    hold: &Hold,
    record: &mut AccessRecord,
) -> Result<(Reserved, ReplyFormat), ProxyError> {
    // A claim that a failover undid would be made again.
    shared.store.replicate().await?;
    let lost = || ProxyError::new(Reason::NotFound, "its record is gone");
    let (request, mapping) =
        (shared.store.held_request(hold).await?.ok_or_else(lost)?, shared.store.mapping_of(hold).await?);
    let card = shared
        .snapshot()
        .catalog
        .find(&hold.holder.agent)
        .and_then(|it| Some((it.streams(), it.served.as_ref()?.card.has_lifecycle())));
    let (can_stream, has_lifecycle) = card.unwrap_or((true, true));
    // The proxy's own stream and task have stood in for what a send-only agent would refuse.
    let operation = if request.streams && can_stream { Operation::SendStreaming } else { Operation::Send };
    let mut params =
        Json::parse(request.params.get().as_bytes(), Strictness::Unambiguous)?.into_object("the message")?;
    if let Some(configuration) = params.object_mut("configuration").filter(|_| !has_lifecycle) {
        configuration.take("returnImmediately");
    }
    let inbound = Inbound::of_model(operation, params);
    let header =
        |(name, value): (String, String)| HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
    let headers = HeaderMap::from_iter(request.headers.into_iter().filter_map(header));
    let approval = Approval {
        task_id: hold.task_id,
        ids: IdMap::of(&mapping.task.shown, &mapping.context.shown),
        version: request.version,
    };
    reserve_again(shared, hold, (inbound, &headers), approval, record).await
}

async fn reserve_again(
    shared: &Arc<SharedState>,
    hold: &Hold,
    (inbound, headers): (Inbound, &HeaderMap),
    approval: Approval,
    record: &mut AccessRecord,
) -> Result<(Reserved, ReplyFormat), ProxyError> {
    let (snapshot, mut format) = (shared.snapshot(), ReplyFormat::using(Binding::Rest));
    let (epoch, identity) = (snapshot.epoch(), snapshot.setup.callers.recall(&hold.credential, &shared.store).await?);
    let call = AdmittedCall::again(identity, &hold.holder.agent, inbound, approval);
    let decision = decide(&snapshot, &shared.store, call, (headers, None), &mut format, record).await?;
    Ok((reserve(&snapshot, epoch, shared, decision, record.id).await?, format))
}

/// Nothing was sent. What will pass by itself is waited out, until the hold expires.
async fn give_up(shared: &SharedState, claim: Claim, approved: Stage, error: ProxyError) {
    let wait = error.retry_after.filter(|_| error.reason != Reason::QuotaExceeded);
    let why = format!("it was approved, but {}", error.message.trim_end_matches("; the call was not sent"));
    until_written(|| async {
        match wait {
            Some(_) => shared
                .store
                .update_hold(Hold { stage: approved.clone(), ..claim.hold.clone() }, None)
                .await
                .map(|it| it.is_some()),
            None => reject(shared, &claim.hold, "rejected", &why).await,
        }
    })
    .await;
    claim.let_go().await;
    tokio::time::sleep(wait.unwrap_or_default().min(MAX_RETRY_INTERVAL)).await;
}

/// Ends the hold by the agent's first word. Returns whether that named a task.
async fn conclude(
    shared: &SharedState,
    hold: &Hold,
    guard: &CallGuard,
    first: Result<Result<Bytes, Error>, ProxyError>,
    record: &AccessRecord,
) -> bool {
    let (task_id, context_id, was_sent) = {
        let seen = guard.outcome();
        (seen.task_id.clone(), seen.context_id.as_deref().map(String::from), seen.requests > 0)
    };
    if let (Ok(Ok(result)), Some(task_id)) = (&first, &task_id)
        && let Ok(event) = read_result(result, Operation::SendStreaming)
        && !event.has("message")
    {
        let has_ended = TaskUpdate::of(&event).state.is_some_and(State::is_terminal);
        let task = serde_json::from_slice(result).ok().and_then(|Sent { task }| task).filter(|_| has_ended);
        return until_written(|| shared.holds.pass_to_agent(hold, (task_id, context_id.as_deref()), task)).await;
    }
    let outcome = match outcome_of(record.id, first.map_err(SendError::Refused)) {
        Outcome::NotSent(why) if was_sent => Outcome::Failed(why),
        outcome => outcome,
    };
    until_written(|| async { Ok(shared.holds.end(hold, context_id.clone(), &outcome, None).await?.is_some()) }).await;
    false
}

/// Moves a webhook from the proxy's task to the agent's. Returns whether the agent will tell it of the task's end.
async fn hand_over(shared: &Arc<SharedState>, hold: &Hold, webhook: &Webhook) -> bool {
    let call = async |operation, params: Json<'static>| {
        let approval = Approval { task_id: hold.task_id, ids: IdMap::default(), version: webhook.version };
        let (inbound, record) =
            (Inbound::Model(operation, params.to_vec().into()), &mut AccessRecord::begin(Ipv4Addr::UNSPECIFIED.into()));
        let (reserved, format) =
            reserve_again(shared, hold, (inbound, &HeaderMap::new()), approval, record).await.ok()?;
        let response = run(shared, reserved, &format, pin!(pending::<()>())).await?.ok()?;
        read_result(&result_of(response.content).ok()?.ok()?, operation).ok()
    };
    // The one that came with the send has gone with it.
    let mut is_taken = hold.webhook.as_ref() == Some(&webhook.key);
    // On a shared task it may be another caller's, and must not become the sender's.
    if !is_taken && webhook.caller == hold.credential.owner {
        let (mut config, task_id) = (settings(webhook), Json::of(&hold.task_id));
        config.set("id", Json::of(&webhook.config_id));
        config.set("taskId", task_id.clone());
        let task = match call(Operation::CreateWebhook, Json::Object(config)).await {
            Some(_) => call(Operation::GetTask, Json::Object([("id", task_id)].into())).await,
            None => None,
        };
        is_taken = task.as_ref().and_then(State::of).is_some_and(|state| !state.is_settled());
    }
    if is_taken {
        shared.store.remove_webhooks(vec![webhook.key.clone()]).await;
    }
    is_taken
}

/// The stream's next event, or the agent's error.
async fn next(
    shared: &SharedState,
    guard: &CallGuard,
    relay: &mut Relay,
) -> Result<Option<Result<Bytes, Error>>, ProxyError> {
    tokio::select! {
        biased;
        revocation = guard.revoked(shared) => Err(revocation.into()),
        item = relay.next() => Ok(item?.map(|item| result_of(Content::Whole(item))).transpose()?),
    }
}

fn frame_of(event: &Result<Result<Bytes, Error>, ProxyError>, record: &mut AccessRecord) -> Frame {
    match event {
        Ok(Ok(result)) => Frame::Message(result.clone()),
        Ok(Err(error)) => Frame::Status(error.clone()),
        Err(error) => {
            record.refusal = Some(error.reason.label());
            Frame::Status(error.to_error(record.id.as_str()))
        }
    }
}

async fn tell(waiters: &mut Vec<Sender<Frame>>, frame: Frame) {
    for waiter in &*waiters {
        drop(waiter.send(frame.clone()).await);
    }
    waiters.retain(|waiter| !waiter.is_closed());
}

async fn until_written<F: Future<Output = Result<bool, Unavailable>>>(write: impl Fn() -> F) -> bool {
    loop {
        match write().await {
            Ok(was_as_read) => return was_as_read,
            Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
        }
    }
}
