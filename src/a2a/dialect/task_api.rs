//! The plain task API's shapes. They follow codeoid's proposal where it says anything.

use bytes::Bytes;
use serde_json::{Value, json};

use crate::a2a::card::Card;
use crate::a2a::json::{Json, Object, Strictness};
use crate::a2a::model::refs::checked;
use crate::a2a::{Inbound, Operation, ProtocolError, State, repair};

/// Reads `{"message": text or a Message, "contextId"?, "taskId"?}` as a send.
pub fn read_send(body: &[u8], operation: Operation, returns_at_once: bool) -> Result<Inbound, ProtocolError> {
    let mut params = Json::parse(body, Strictness::Unambiguous)?.into_object("the body")?;
    let mut message = match params.take("message") {
        Some(Json::Object(message)) => message,
        Some(text) if text.as_str().is_some() => {
            Object::from([("parts", Json::Array(vec![Json::Object(Object::from([("text", text)]))]))])
        }
        _ => return Err(ProtocolError::invalid_params("`message` must be a text or an A2A message")),
    };
    repair::complete_message(&mut message);
    for key in ["contextId", "taskId"] {
        checked(&params, key)?;
        params.take(key).map_or(Ok(()), |id| message.absorb(Object::from([(key, id)])))?;
    }
    params.set("message", Json::Object(message));
    if returns_at_once && operation == Operation::Send {
        params.supply("configuration", || Json::Object(Object::default()));
        params
            .object_mut("configuration")
            .into_iter()
            .for_each(|it| it.supply("returnImmediately", || Json::flag(true)));
    }
    Ok(Inbound::of_model(operation, params))
}

/// The same, from a front that has taken its own request apart.
pub fn send(
    message: Value,
    task_id: Option<String>,
    context_id: Option<String>,
    operation: Operation,
    returns_at_once: bool,
) -> Result<Inbound, ProtocolError> {
    let body = json!({ "message": message, "taskId": task_id, "contextId": context_id });
    read_send(body.to_string().as_bytes(), operation, returns_at_once)
}

pub fn about_task(operation: Operation, id: &str) -> Inbound {
    Inbound::Model(operation, json!({ "id": id }).to_string().into())
}

/// A send's result as a bare task. An agent that answered with a message has finished one.
pub fn bare_task(result: Bytes) -> Bytes {
    let Ok(Json::Object(mut wrapper)) = Json::parse(&result, Strictness::Structure) else { return result };
    let task = match (wrapper.take("task"), wrapper.take("message")) {
        (Some(task), _) => task,
        (None, Some(Json::Object(message))) => {
            let id = message.get("taskId").or(message.get("messageId")).cloned().unwrap_or(Json::NULL);
            let context_id = message.get("contextId").unwrap_or(&id).clone();
            let status = Object::from([("state", State::COMPLETED.v1_name()), ("message", Json::Object(message))]);
            Json::Object(Object::from([("id", id), ("contextId", context_id), ("status", Json::Object(status))]))
        }
        _ => return result.clone(),
    };
    task.to_vec().into()
}

/// `name` is the one in the agent's routes.
pub fn card(card: &Card, name: &str, api_endpoint: &str, tags: &[String]) -> Value {
    let offered = [("tasks", true), ("streaming", card.streaming), ("push-notifications", card.push_notifications)];
    let capabilities = offered
        .into_iter()
        .filter(|(_, offered)| *offered)
        .map(|(name, _)| json!({ "name": name, "methods": [], "description": name }));
    let skills = card
        .skills
        .iter()
        .map(|it| json!({ "id": it.id, "name": it.name, "description": it.description, "tags": it.tags }));
    json!({
        "name": name,
        "description": card.description,
        "version": card.version,
        "protocolVersion": "1.0",
        "apiEndpoint": api_endpoint,
        "capabilities": capabilities.collect::<Value>(),
        "skills": skills.collect::<Value>(),
        "authMethods": ["api_key"],
        "supportsStreaming": card.streaming,
        "supportsAsync": card.has_lifecycle(),
        "tags": tags,
    })
}
