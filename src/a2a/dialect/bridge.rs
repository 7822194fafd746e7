//! The params that copilot-bridge takes. Its results are read as 0.3's are.

use super::v03;
use crate::a2a::json::{Json, Object};
use crate::a2a::{Code, Operation, ProtocolError};

pub fn write_params(operation: Operation, params: &mut Object<'_>) -> Result<(), ProtocolError> {
    match operation {
        Operation::Send | Operation::SendStreaming => send(operation, params),
        Operation::GetWebhook => {
            params.respell("taskId");
            params.rename("id", "pushNotificationConfigId");
            Ok(())
        }
        Operation::ListTasks
            if ["contextId", "status", "statusTimestampAfter"]
                .iter()
                .any(|key| params.text(key).is_some_and(|it| !it.is_empty())) =>
        {
            Err(ProtocolError::inexpressible("this agent lists its tasks without filters"))
        }
        _ => v03::write::params(operation, params),
    }
}

fn send(operation: Operation, params: &mut Object<'_>) -> Result<(), ProtocolError> {
    params.edit("message", join_texts)?;
    let task_id = params.object("message").and_then(|message| message.text("taskId")).filter(|id| !id.is_empty());
    let task_id = task_id.map(|id| Json::string(&id));
    params.supply("configuration", || Json::Object(Object::default()));
    v03::write::params(operation, params)?;
    params.edit("configuration", |configuration| {
        v03::read::blocking(configuration)?;
        // It ignores the message's task id, and would start a new task instead of answering one.
        task_id.into_iter().for_each(|id| configuration.set("taskId", id));
        configuration.respell("taskId");
        Ok(())
    })
}

/// It reads the first text part, and drops the rest without a word.
fn join_texts(message: &mut Object<'_>) -> Result<(), ProtocolError> {
    let Some(Json::Array(parts)) = message.get_mut("parts") else { return Ok(()) };
    let texts: Option<Vec<_>> = parts.iter().map(|part| part.as_object()?.text("text")).collect();
    let texts = texts
        .ok_or_else(|| ProtocolError::new(Code::CONTENT_TYPE_NOT_SUPPORTED, "this agent takes only text parts"))?;
    if parts.iter().skip(1).any(|part| part.as_object().is_some_and(|part| part.get("metadata").is_some())) {
        return Err(ProtocolError::inexpressible(
            "this agent takes one text, so only the first part can have metadata",
        ));
    }
    let joined = Json::string(&texts.join("\n"));
    parts.truncate(1);
    parts.iter_mut().filter_map(Json::as_object_mut).for_each(|part| part.set("text", joined.clone()));
    Ok(())
}
