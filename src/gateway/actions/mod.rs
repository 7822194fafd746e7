//! One file for each thing that a call can do.

mod aggregate;
mod bridge;
mod card;
mod execute;
mod forward;
mod held;
mod hold;
mod hosted;
mod list;
mod model;
mod once;
mod repeat;
mod wait;
mod webhook;

pub(super) use aggregate::Events;
use futures_util::future::BoxFuture;
pub(super) use held::latest_task;
pub(super) use hosted::outcome_of;
pub(super) use model::{ask_about_task, read as read_result, result_of};
pub(super) use once::keep_outcome;

use super::action::Action;
use super::reserve::Call;
use super::send_error::SendError;
use super::{ProxyError, Response};
use crate::a2a::Code;
use crate::boxed::boxed;

/// All but the usual action are boxed, so that their state is not part of every call.
pub(super) async fn act(mut call: Box<Call>, action: Action) -> Result<Response, ProxyError> {
    let outcome = match action {
        Action::Forward(plan) => forward::forward(&mut call, &plan).await,
        Action::List(filter) => boxed(|| list::list(&call, &filter)).await,
        Action::Execute(via, execution, lifecycle) => {
            boxed(|| execute::execute(&mut call, via, *execution, lifecycle)).await
        }
        Action::Webhook(plan, config_id) => boxed(|| webhook::manage(&mut call, &plan, config_id.as_deref())).await,
        Action::BridgeAnswer(plan) => boxed(|| bridge::answer(&mut call, &plan)).await,
        Action::ExtendedCard(plan) => boxed(|| card::extended(&mut call, &plan)).await,
        // It takes the call with it, into the work that follows the reply.
        Action::Hosted(action) => return boxed(|| hosted::serve(call, *action)).await,
        Action::Once(attempt, action) => {
            return boxed(|| once::send(call, *attempt, action.plan().is_some(), |call| act_boxed(call, *action)))
                .await;
        }
        Action::Hold(send) => return boxed(|| hold::answer(call, *send)).await,
        Action::Held(action) => return boxed(|| held::serve(call, *action, act_boxed)).await,
        Action::Repeat(first) => return boxed(|| repeat::answer(call, *first)).await,
    };
    let is_refused =
        outcome.as_ref().map_or_else(SendError::is_refusal, |reply| reply.error_code().is_some_and(Code::is_refusal));
    call.give_back(is_refused).await;
    Ok(outcome?)
}

fn act_boxed(call: Box<Call>, action: Action) -> BoxFuture<'static, Result<Response, ProxyError>> {
    Box::pin(act(call, action))
}
