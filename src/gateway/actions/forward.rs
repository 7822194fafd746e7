//! Passes a request to the agent. Usually that takes one request, and only one can ever make the agent act.

use std::pin::pin;
use std::time::Duration;

use tokio::time::timeout;

use super::aggregate::Events;
use super::model::{self, context_for};
use super::wait::until_settled;
use crate::a2a::{Code, Operation, ReplyFormat, State, Version};
use crate::boxed::boxed;
use crate::gateway::action::{CheckedRequest, Plan};
use crate::gateway::reserve::Call;
use crate::gateway::send_error::SendError;
use crate::gateway::translator::Translator;
use crate::gateway::{Content, Reason, Relay, Response, ResponseItem};

/// How long a stream's headers wait for its first event, so that an error can be given as one.
const FIRST_EVENT_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) async fn forward(call: &mut Call, plan: &Plan) -> Result<Response, SendError> {
    let (format, in_context) = (call.request.format.clone(), in_context(call, plan)?);
    let response = forward_as(call, in_context.as_deref().unwrap_or(plan), &format).await?;
    if response.unsettled.is_some() && format.operation == Some(Operation::Send) && !call.request.refs.returns_at_once {
        return boxed(|| until_settled(call, &format, response, || call.guard.is_attended())).await;
    }
    Ok(with_code_of_v1(call, plan, response))
}

pub(super) async fn forward_as(call: &mut Call, plan: &Plan, format: &ReplyFormat) -> Result<Response, SendError> {
    let response = attempt(call, plan, format).await?;
    if plan.operation.sends() && response.error_code().is_some_and(Code::is_wrong_version) {
        return boxed(|| try_other_version(call, plan, format, response)).await;
    }
    Ok(response)
}

/// An agent with a URL for each method finds a task only in its context, which the record knows.
fn in_context(call: &Call, plan: &Plan) -> Result<Option<Box<Plan>>, SendError> {
    let names_task = matches!(plan.operation, Operation::GetTask | Operation::CancelTask);
    let Some(context) = call.recorder.as_deref().filter(|_| names_task).and_then(|it| context_for(&plan.endpoint, it))
    else {
        return Ok(None);
    };
    let CheckedRequest { inbound, refs, format, .. } = &*call.request;
    let request = inbound.read(&mut format.clone()).map_err(SendError::refused)?.in_context(context);
    Plan::new(plan.endpoint.clone(), request, refs, &format.id).map(Some).map_err(SendError::refused)
}

/// For a task that has ended, A2A 1.0 has a code of its own, where 0.3 agents say that the params are invalid.
fn with_code_of_v1(call: &Call, plan: &Plan, mut response: Response) -> Response {
    if let Content::Whole(ResponseItem::Error(error, None)) = &mut response.content
        && error.code == Code::INVALID_PARAMS
        && (plan.endpoint.dialect.version(), call.request.format.dialect.version()) == (Version::V03, Version::V1)
        && (plan.operation.sends() || plan.operation.streams())
        && call.recorder.as_ref().and_then(|it| it.ownership.task.as_ref()).is_some_and(|task| task.has_ended())
    {
        error.code = Code::UNSUPPORTED_OPERATION;
    }
    response
}

async fn attempt(call: &mut Call, plan: &Plan, format: &ReplyFormat) -> Result<Response, SendError> {
    let outcome = match call.client.send(plan, format, &mut call.recorder).await {
        Ok(Response { content: Content::Stream(relay), status, extensions, retry_after, .. }) => {
            let content = boxed(|| take_stream(call, plan, format, relay)).await;
            content.map(|content| Response { status, extensions, retry_after, ..Response::of(content) })
        }
        outcome => outcome,
    };
    if plan.operation.sends() {
        call.client.note_send(&outcome);
    }
    outcome
}

async fn take_stream(
    call: &mut Call,
    plan: &Plan,
    format: &ReplyFormat,
    mut relay: Box<Relay>,
) -> Result<Content, SendError> {
    let item = match format.operation.is_some_and(Operation::streams) {
        true => open(call, plan, format, &mut relay).await.transpose(),
        false => Some(call.client.within_deadline(pin!(aggregate(call, plan, format, &mut relay))).await?),
    };
    let Some(item) = item else { return Ok(Content::Stream(relay)) };
    call.recorder = relay.recorder;
    item.map(Content::Whole)
}

/// Reads as far into a stream as it takes to know how to answer. Returns the error that it starts with, if it does.
async fn open(
    call: &Call,
    plan: &Plan,
    format: &ReplyFormat,
    relay: &mut Relay,
) -> Result<Option<ResponseItem>, SendError> {
    // In 1.0 a subscription opens with the task. A 0.3 agent sends only what happens next.
    if let (Operation::Subscribe, Some(task_id)) = (plan.operation, &call.request.refs.task_id)
        && format.dialect.is_like_model()
        && !plan.endpoint.dialect.is_like_model()
    {
        let task = match call.get_task(task_id, &mut call.read_recorder()).await? {
            Ok(task) => model::read(&task, Operation::GetTask)?,
            Err(error) => return Ok(Some(ResponseItem::Error(error, None))),
        };
        let has_ended = State::of(&task).is_some_and(State::is_terminal);
        relay.open_with(task).await?;
        // Otherwise the agent may yet refuse the subscription.
        if !has_ended {
            return Ok(None);
        }
    }
    if let Ok(step) = timeout(FIRST_EVENT_TIMEOUT, relay.wait()).await {
        relay.take_in(step).await;
    }
    relay.take_error()
}

/// Reads until the task ends or asks, and gives it as the result of a blocking send.
async fn aggregate(
    call: &Call,
    plan: &Plan,
    format: &ReplyFormat,
    relay: &mut Relay,
) -> Result<ResponseItem, SendError> {
    let mut events = Events::new(&call.guard, plan.starts_task);
    loop {
        match events.add_next(relay, &mut |_| {}).await? {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) => return Ok(ResponseItem::Error(error, None)),
        }
    }
    let result = call.client.account.adopt(events.finish());
    Translator::of_model(Operation::Send, format, &call.client.account).own(result).await
}

/// Cards misstate their version. The first answer proved that the send did not run.
async fn try_other_version(
    call: &mut Call,
    plan: &Plan,
    format: &ReplyFormat,
    first: Response,
) -> Result<Response, SendError> {
    let (agent, request) = (call.client.agent.clone(), &call.request);
    let Some(endpoint) = agent.served.as_ref().and_then(|it| it.endpoints.instead_of(&plan.endpoint)).cloned() else {
        return Ok(first);
    };
    let read = request.inbound.read(&mut ReplyFormat::using(request.format.dialect.binding()));
    let plan =
        read.and_then(|it| Plan::new(endpoint, it, &request.refs, &request.format.id)).map_err(SendError::refused)?;
    let bytes = plan.outbound.body.as_ref().map_or(0, |body| body.len());
    let (_copy, version) =
        (call.client.account.take(bytes).map_err(SendError::refused)?, plan.endpoint.dialect.version());
    let second = attempt(call, &plan, format).await;
    match second.as_ref().map(Response::error_code) {
        // Only a result or one of A2A's own errors shows that the call was understood.
        Ok(None | Some(Code(-32_008..=-32_001))) => agent.upstream.learn_version(&agent.name, version),
        // The next call starts with this version, or a burst of 1 would never let it be tried.
        Err(SendError::Refused(error)) if error.reason == Reason::RateLimited => {
            agent.upstream.learn_version(&agent.name, version)
        }
        // The agent lacks the operation, not the version.
        Ok(Some(Code::METHOD_NOT_FOUND | Code::VERSION_NOT_SUPPORTED | Code::INVALID_REQUEST))
            if first.error_code() == Some(Code::METHOD_NOT_FOUND) =>
        {
            return Ok(first);
        }
        _ => {}
    }
    second
}
