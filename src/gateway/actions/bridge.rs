//! Answers to copilot-bridge's questions.
//!
//! Given a task that is not waiting, the bridge resumes it with every permission granted.

use std::num::NonZero;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::forward::forward_as;
use super::model::{self, error_reply};
use crate::a2a::json::Json;
use crate::a2a::{Operation, ProtocolError, State};
use crate::config::Rate;
use crate::gateway::action::Plan;
use crate::gateway::reserve::Call;
use crate::gateway::send_error::SendError;
use crate::gateway::{Content, ProxyError, Response};

/// Across a fleet, for each question.
const ONE_ANSWER: Rate = Rate { interval: Duration::from_secs(10), burst: NonZero::<u32>::MIN };

pub(super) async fn answer(call: &mut Call, plan: &Plan) -> Result<Response, SendError> {
    let (task_id, asked_at) = (call.request.refs.task_id.clone().unwrap_or_default(), Instant::now());
    let unsent = |error: SendError| {
        let message = "the agent did not say whether the task waits; the call was not sent".into();
        SendError::Refused(ProxyError::from(error).reworded(message))
    };
    let task = match call.get_task(&task_id, &mut call.read_recorder()).await.map_err(unsent)? {
        Ok(task) => model::read(&task, Operation::GetTask).map_err(unsent)?,
        Err(error) => return Ok(error_reply(error)),
    };
    let refused = |why| SendError::refused(ProtocolError::inexpressible(why));
    if !State::of(&task).is_some_and(State::is_interrupted) {
        return Err(refused("the task is not waiting for input; send without its id, in the same context"));
    }
    // Less the ids that translation supplies, which differ each time.
    let status = task.object("status");
    let asked = [status.and_then(|it| it.get("timestamp")), status.and_then(|it| it.object("message")?.get("parts"))];
    let asked: Vec<_> = asked.into_iter().flatten().flat_map(Json::to_vec).collect();
    let (upstream, answered) =
        (call.client.agent.upstream.clone(), || refused("the task's question has just been answered"));
    let digest = hex::encode(Sha256::new_with_prefix(&task_id).chain_update(&asked).finalize());
    let once = [(format!("answer:{}:{digest}", upstream.source.name), ONE_ANSWER)];
    // Paid for first: a question that has been claimed must not go unanswered for want of rate.
    call.client.prepay(plan.operation).await?;
    call.shared.store.spend(&once).await.map_err(SendError::refused)?.map_err(|_| answered())?;
    let question = upstream.questions.claim(&task_id, &asked, asked_at).ok_or_else(answered)?;
    let format = call.request.format.clone();
    let response = forward_as(call, plan, &format).await?;
    // A stream's headers do not show that the bridge has acted.
    if matches!(response.content, Content::Whole(_)) {
        upstream.questions.note_taken(question);
    }
    Ok(response)
}
