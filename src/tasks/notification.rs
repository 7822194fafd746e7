//! Reads what an agent posts to the webhook relay, and writes what its caller gets.

use bytes::Bytes;

use super::redact;
use crate::a2a::json::{Json, Object};
use crate::a2a::{ProtocolError, State, TaskUpdate, notification};
use crate::access::Memory;
use crate::store::{MAX_ID_BYTES, Task, TaskId, Webhook};

/// Returns the task that it tells of, and the body that the caller is to get.
pub fn read(webhook: &Webhook, body: Bytes, mut memory: Memory) -> Result<(Option<Task>, Bytes), ProtocolError> {
    let body = redact(body, || memory.twin());
    let event = notification::read(&body)?;
    let TaskUpdate { task_id, context_id, state, status_at, .. } = TaskUpdate::of(&event);
    if webhook.task_id.as_deref().zip(task_id.as_deref()).is_some_and(|(own, named)| own != named) {
        return Err(ProtocolError::invalid_params("this webhook is another task's"));
    }
    let task = task_id.as_deref().and_then(TaskId::new).map(|id| {
        let task = Task::new(webhook.holder.clone(), id, state.unwrap_or(State::UNSPECIFIED));
        Task {
            context_id: context_id.as_deref().filter(|id| id.len() <= MAX_ID_BYTES).map(Into::into),
            status_at: status_at.unwrap_or(task.status_at),
            ..task
        }
    });
    let body = write(webhook, event)?;
    memory.force(body.capacity());
    Ok((task, memory.attach(body)))
}

pub fn write(webhook: &Webhook, mut event: Object<'_>) -> Result<String, ProtocolError> {
    webhook.ids.iter().for_each(|ids| ids.to_caller(&mut event));
    notification::write(event, webhook.version)
}

pub fn of_task(webhook: &Webhook, task: Object<'_>) -> Result<String, ProtocolError> {
    write(webhook, Object::from([("task", Json::Object(task))]))
}
