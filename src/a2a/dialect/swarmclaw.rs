//! SwarmClaw's `executeTask`: a blocking send of plain text, whose result is taken as the finished answer.

use serde_json::json;

use super::jsonrpc::{Envelope, Id};
use super::{jsonrpc, task_api};
use crate::a2a::json::{Json, Object};
use crate::a2a::{Answer, Code, Error, Inbound, Operation, ProtocolError};

pub struct Execution {
    /// The caller's own, which it repeats when it tries again.
    pub task_id: Option<String>,
}

/// `None` if the body is some other call.
pub fn read(body: &[u8]) -> Result<Option<(Inbound, Execution)>, ProtocolError> {
    let envelope = Envelope::parse(body)?;
    if envelope.method() != "executeTask" {
        return Ok(None);
    }
    let params = envelope.into_params()?;
    let message = params.text("message").ok_or_else(|| ProtocolError::invalid_params("`message` must be a string"))?;
    let task_id = params
        .get("taskId")
        .map(|id| id.as_str().ok_or_else(|| ProtocolError::invalid_params("`taskId` must be a string")));
    let task_id = task_id.transpose()?.filter(|id| !id.is_empty()).map(String::from);
    let send = task_api::send(json!(message), None, None, Operation::Send, false)?;
    Ok(Some((send, Execution { task_id })))
}

impl Execution {
    /// For a task that has ended. Anything short of success has to be an error.
    pub fn answer(&self, id: &Id, task: &Object<'_>) -> Result<Vec<u8>, Error> {
        if let Some(why) = Answer::failure(task) {
            return Err(Error::own(Code::INTERNAL_ERROR, why, "TASK_NOT_COMPLETED", "legation", json!({})));
        }
        let task_id = self.task_id.as_deref().map(Into::into).or(task.text("id"));
        let result = json!({ "taskId": task_id, "status": "completed", "result": Answer::of_task(task) });
        Ok(jsonrpc::result_body(id, &Json::of(&result)))
    }
}
