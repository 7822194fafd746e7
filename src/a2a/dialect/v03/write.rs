//! From the model to 0.3. Fields that ProtoJSON leaves out and 0.3 requires are filled in.

use super::{FILE_KEYS, KINDS, WRAPPED_DATA};
use crate::a2a::json::{Json, Object};
use crate::a2a::{Operation, ProtocolError, State};

pub fn params(operation: Operation, params: &mut Object<'_>) -> Result<(), ProtocolError> {
    match operation {
        Operation::Send | Operation::SendStreaming => {
            params.edit("message", message)?;
            params.edit("configuration", configuration)?;
        }
        Operation::ListTasks => params.map("status", |status| State::read(status).map(State::v03_name)),
        Operation::CreateWebhook => stored_webhook(params)?,
        Operation::GetWebhook | Operation::ListWebhooks | Operation::DeleteWebhook => {
            params.drop_blank("pageToken");
            if params.get("pageToken").is_some() {
                return Err(ProtocolError::inexpressible("A2A 0.3 lists webhooks without pages"));
            }
            params.rename("id", "pushNotificationConfigId");
            params.rename("taskId", "id");
        }
        Operation::GetTask | Operation::CancelTask | Operation::Subscribe | Operation::GetExtendedCard => {}
    }
    Ok(())
}

/// `is_final` marks a status update as the last event of its stream.
pub fn result<'a>(operation: Operation, mut result: Object<'a>, is_final: bool) -> Result<Json<'a>, ProtocolError> {
    match operation {
        Operation::Send | Operation::SendStreaming | Operation::Subscribe => result = event(result, is_final)?,
        Operation::GetTask | Operation::CancelTask => task(&mut result)?,
        Operation::ListTasks => result.edit_each("tasks", task)?,
        Operation::CreateWebhook | Operation::GetWebhook => stored_webhook(&mut result)?,
        Operation::ListWebhooks => {
            if result.text("nextPageToken").is_some_and(|token| !token.is_empty()) {
                return Err(ProtocolError::inexpressible(
                    "the list of webhooks has more pages, and A2A 0.3 has only one",
                ));
            }
            result.edit_each("configs", stored_webhook)?;
            return Ok(result.take("configs").unwrap_or(Json::EMPTY_LIST));
        }
        Operation::DeleteWebhook | Operation::GetExtendedCard => {}
    }
    Ok(Json::Object(result))
}

fn event(mut wrapper: Object<'_>, is_final: bool) -> Result<Object<'_>, ProtocolError> {
    let found = KINDS.into_iter().find_map(|(key, kind)| Some((key, kind, wrapper.take(key)?)));
    let (key, kind, event) = found.ok_or_else(|| ProtocolError::invalid_params("it is no task, message or update"))?;
    let mut event = event.into_object(key)?;
    match key {
        "task" => task(&mut event)?,
        "message" => message(&mut event)?,
        "statusUpdate" => {
            event.edit("status", status)?;
            event.set("final", Json::flag(is_final));
        }
        _ => event.edit("artifact", artifact)?,
    }
    if key.ends_with("Update") {
        supply_context(&mut event, "taskId");
    }
    event.set("kind", Json::raw(kind));
    event.absorb(wrapper)?;
    Ok(event)
}

fn task(task: &mut Object<'_>) -> Result<(), ProtocolError> {
    task.set("kind", Json::raw(r#""task""#));
    supply_context(task, "id");
    task.edit("status", status)?;
    task.edit_each("history", message)?;
    task.edit_each("artifacts", artifact)
}

fn supply_context(holder: &mut Object<'_>, task_key: &str) {
    if holder.get("contextId").is_none() {
        holder.set("contextId", holder.get(task_key).cloned().unwrap_or(Json::NULL));
    }
}

fn status(status: &mut Object<'_>) -> Result<(), ProtocolError> {
    status.supply("state", || State::UNSPECIFIED.v1_name());
    status.map("state", |state| State::read(state).map(State::v03_name));
    status.edit("message", message)
}

fn artifact(artifact: &mut Object<'_>) -> Result<(), ProtocolError> {
    artifact.supply("artifactId", || Json::raw(r#""""#));
    artifact.supply("parts", || Json::Array(Vec::new()));
    artifact.edit_each("parts", part)
}

fn message(message: &mut Object<'_>) -> Result<(), ProtocolError> {
    message.set("kind", Json::raw(r#""message""#));
    message.supply("messageId", || Json::raw(r#""""#));
    message.supply("parts", || Json::Array(Vec::new()));
    message.map("role", |role| match role.leaf()? {
        r#""ROLE_USER""# | "1" => Some(Json::raw(r#""user""#)),
        r#""ROLE_AGENT""# | "2" => Some(Json::raw(r#""agent""#)),
        _ => None,
    });
    // Not every 0.3 agent reads snake_case.
    ["messageId", "taskId", "contextId", "referenceTaskIds"].into_iter().for_each(|key| message.respell(key));
    message.drop_blank("taskId");
    message.drop_blank("contextId");
    message.edit_each("parts", part)
}

/// On a text or data part, `filename` and `mediaType` go along as fields that 0.3 does not define.
fn part(part: &mut Object<'_>) -> Result<(), ProtocolError> {
    let contents = ["text", "raw", "url", "data"].into_iter().filter(|key| part.get(key).is_some());
    let kind = match contents.fold(None, |found, key| Some(if found.is_some() { "several" } else { key })) {
        Some("text") => r#""text""#,
        Some("raw" | "url") => {
            part.map("raw", standard_base64);
            wrap_file(part, FILE_KEYS);
            r#""file""#
        }
        // For `data` alone, null is a value.
        Some("data") | None if part.has("data") => {
            wrap_data(part);
            r#""data""#
        }
        _ => return Err(ProtocolError::invalid_params("a part must hold one of `text`, `raw`, `url` and `data`")),
    };
    part.set("kind", Json::raw(kind));
    Ok(())
}

/// `keys` are a part's in the model, each with its name in `file`.
pub(super) fn wrap_file(part: &mut Object<'_>, keys: [(&str, &'static str); 4]) {
    let mut file = Object::default();
    for (key, old) in keys {
        part.take(key).into_iter().for_each(|value| file.set(old, value));
    }
    part.set("file", Json::Object(file));
}

/// 0.3 data is always an object.
pub(super) fn wrap_data(part: &mut Object<'_>) {
    let data = part.get("data").and_then(Json::leaf).unwrap_or("null");
    if !data.starts_with('{') {
        part.set("data", Json::Leaf(format!(r#"{{"value":{data}}}"#).into()));
        let others = part
            .get("metadata")
            .and_then(Json::leaf)
            .and_then(|text| text.strip_prefix('{'))
            .unwrap_or("}")
            .trim_start();
        let comma = if others == "}" { "" } else { "," };
        part.set("metadata", Json::Leaf(format!(r#"{{"{WRAPPED_DATA}":true{comma}{others}"#).into()));
    }
}

/// ProtoJSON also allows the URL-safe alphabet, and no padding.
pub(super) fn standard_base64<'a>(raw: &Json<'a>) -> Option<Json<'a>> {
    let raw = raw.as_str().filter(|raw| raw.len() % 4 != 0 || raw.contains(['-', '_']))?;
    Some(Json::string(&(raw.replace('-', "+").replace('_', "/") + &"=".repeat(raw.len().wrapping_neg() % 4))))
}

fn configuration(configuration: &mut Object<'_>) -> Result<(), ProtocolError> {
    blocking(configuration)?;
    // Required up to 0.2.5.
    configuration.supply("acceptedOutputModes", || Json::EMPTY_LIST);
    ["acceptedOutputModes", "historyLength"].into_iter().for_each(|key| configuration.respell(key));
    configuration.rename("taskPushNotificationConfig", "pushNotificationConfig");
    configuration.edit("pushNotificationConfig", webhook)
}

/// Always written: 0.3 gives it no default, and agents differ.
pub(super) fn blocking(configuration: &mut Object<'_>) -> Result<(), ProtocolError> {
    let blocking = configuration.take_flag("returnImmediately")? != Some(true);
    configuration.set("blocking", Json::flag(blocking));
    Ok(())
}

fn stored_webhook(stored: &mut Object<'_>) -> Result<(), ProtocolError> {
    let mut inner = std::mem::take(stored);
    webhook(&mut inner)?;
    *stored = Object::from([
        ("taskId", inner.take("taskId").unwrap_or(Json::NULL)),
        ("pushNotificationConfig", Json::Object(inner)),
    ]);
    Ok(())
}

pub(super) fn webhook(webhook: &mut Object<'_>) -> Result<(), ProtocolError> {
    webhook.take("tenant");
    webhook.drop_blank("id");
    webhook.edit("authentication", |authentication| {
        let scheme = authentication.take("scheme");
        authentication.supply("schemes", || Json::Array(scheme.into_iter().collect()));
        Ok(())
    })
}
