//! Some agents answer a blocking send while its task is still under way. The proxy then waits in their place.

use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;

use super::model::ask_about_task;
use crate::a2a::{Operation, Reply, ReplyFormat, Request, RequestRefs};
use crate::gateway::client::AgentClient;
use crate::gateway::reserve::Call;
use crate::gateway::send_error::SendError;
use crate::gateway::translator::Translator;
use crate::gateway::{Content, ProxyError, Response};
use crate::runtime::{CallGuard, SharedState};
use crate::store::{HeldId, Task, TaskKind};
use crate::tasks::{Recorder, TaskOwnership};

/// Each poll spends the agent's rate, so they grow rarer.
const POLLS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_factor(1.3)
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();
/// In a row. The first may only mean that the agent has not stored the task yet.
const MAX_FAILED_POLLS: usize = 5;

/// If the task cannot be followed to its end or its question, the caller gets it as it was last seen.
pub(super) async fn until_settled(
    call: &Call,
    format: &ReplyFormat,
    mut response: Response,
    is_wanted: impl Fn() -> bool,
) -> Result<Response, SendError> {
    let Some(id) = response.unsettled.take() else { return Ok(response) };
    let Some(task) = poll(&call.client, &call.request.format, call.read_recorder(), &id, is_wanted).await else {
        return Ok(response);
    };
    let mut translator = Translator::of_model(Operation::Send, format, &call.client.account);
    translator.drops_history = call.request.refs.wants_no_history;
    Ok(Response { content: Content::Whole(translator.own(call.as_send_result(&task)).await?), ..response })
}

/// One of the agent's tasks, once it has ended or asks, or else as it was last seen. `None` if it never was.
pub(super) async fn settled_task(
    shared: &SharedState,
    client: &AgentClient,
    recorder: Option<Box<Recorder>>,
    id: &str,
) -> Result<Option<Bytes>, ProxyError> {
    match hosted_record(recorder.as_deref()) {
        Some(record) => {
            Ok(client.within_deadline(pin!(shared.hosted.ended(record, &client.account))).await?.map(|it| it.json))
        }
        None => Ok(poll(client, &ReplyFormat::model(Operation::GetTask), recorder, id, || true).await),
    }
}

/// For reading one of the caller's tasks. `None` if the agent's tasks need no records.
pub(super) async fn recorder_for(
    shared: &SharedState,
    guard: &CallGuard,
    id: &str,
) -> Result<Option<Box<Recorder>>, ProxyError> {
    if !TaskOwnership::is_kept_for(&guard.agent) && HeldId::parse(id).is_none() {
        return Ok(None);
    }
    let (CallGuard { agent, identity, .. }, refs) = (guard, RequestRefs::of_task(id));
    let ownership = TaskOwnership::check(&shared.store, agent, identity, Operation::GetTask, &refs).await?;
    Ok(Some(Box::new(Recorder::new(&shared.store, ownership, None))))
}

pub(super) fn hosted_record(recorder: Option<&Recorder>) -> Option<&Task> {
    recorder?.ownership.task.as_ref().filter(|task| matches!(task.kind, TaskKind::Hosted { .. }))
}

async fn poll(
    client: &AgentClient,
    format: &ReplyFormat,
    mut recorder: Option<Box<Recorder>>,
    id: &str,
    is_wanted: impl Fn() -> bool,
) -> Option<Bytes> {
    let (mut last, mut failures) = (None, 0);
    let polls = async {
        for wait in POLLS.build().take_while(|_| is_wanted()) {
            tokio::time::sleep(wait).await;
            match ask_about_task(client, Request::get_task(id), format, &mut recorder).await {
                Ok(Ok(task)) if is_settled(&task) => return last = Some(task),
                Ok(Ok(task)) => (last, failures) = (Some(task), 0),
                // It has to wait for its caller or its rate.
                Err(SendError::Refused(_)) => {}
                _ if failures == MAX_FAILED_POLLS => return,
                _ => failures += 1,
            }
        }
    };
    drop(client.within_deadline(pin!(polls)).await);
    last
}

fn is_settled(task: &[u8]) -> bool {
    let update = Reply::new(ReplyFormat::model(Operation::GetTask).dialect, Operation::GetTask, task).ok();
    update.and_then(|reply| reply.task_update()?.state).is_some_and(|state| state.is_settled())
}
