//! Repairs of one result or event, before and after it is translated into the model.

use chrono::SecondsFormat;

use super::request::new_message_id;
use super::surrogates;
use crate::a2a::json::{Json, Object};
use crate::a2a::model::task_update::EVENT_KEYS;
use crate::a2a::model::text::{add_part, objects, of_parts};
use crate::a2a::model::timestamp;
use crate::a2a::{Operation, ProtocolError, State};

/// Some servers put this in place of the answer.
const STOCK_STATUS: &str = "Task completed successfully";

type Repaired = Result<(), ProtocolError>;

/// Leaves an event either wrapped as in 1.0 or with the `kind` of 0.3, and a task that was asked for bare.
pub fn tag_result(operation: Operation, result: &mut Json<'_>) {
    let Json::Object(object) = result else { return };
    if matches!(operation, Operation::GetTask | Operation::CancelTask) {
        if let Some(task) = object.get("id").is_none().then(|| object.take("task")).flatten() {
            *result = task;
        }
    } else if operation.sends() || operation.streams() {
        object.rename("taskStatusUpdateEvent", "statusUpdate");
        object.rename("taskArtifactUpdateEvent", "artifactUpdate");
        EVENT_KEYS.into_iter().for_each(|key| object.respell(key));
        let has = |key| object.get(key).is_some();
        let is_tagged = |kind| object.get("kind").and_then(Json::leaf) == Some(kind);
        let kind = match () {
            () if has("parts") => r#""message""#,
            () if has("artifact") => r#""artifact-update""#,
            () if has("status") && (is_tagged(r#""status-update""#) || !has("id")) => r#""status-update""#,
            () if has("status") => r#""task""#,
            () => "null",
        };
        object.set("kind", Json::raw(kind));
    }
}

/// Supplies and respells what a strict client needs.
pub fn complete_result(operation: Operation, result: &mut Object<'_>) -> Repaired {
    match operation {
        Operation::Send | Operation::SendStreaming | Operation::Subscribe => {
            result.edit("task", whole_task)?;
            // In a stream, half a character may be completed by the next piece.
            result.edit("message", |it| if operation.streams() { message(it) } else { whole_message(it) })?;
            result.edit("statusUpdate", |update| {
                ids(update);
                status(update)
            })?;
            result.edit("artifactUpdate", |update| {
                ids(update);
                update.respell("lastChunk");
                update.edit("artifact", parts)
            })
        }
        Operation::GetTask | Operation::CancelTask => whole_task(result),
        Operation::ListTasks => result.edit_each("tasks", task),
        _ => Ok(()),
    }
}

/// What the agent said since the caller last spoke, if the task has stopped and says nothing anywhere
/// else. Many clients never look there.
pub(super) fn answer_in_history<'o, 'a>(task: &'o Object<'a>) -> Option<Vec<&'o Object<'a>>> {
    let history = task.get("history")?.as_array()?.iter().filter_map(Json::as_object);
    let has_stopped = State::of(task).is_some_and(|state| state.is_settled() && state != State::CANCELED);
    let mut parts = objects(task, "artifacts").flat_map(|artifact| objects(artifact, "parts"));
    let is_silent = task.object("status")?.object("message").is_none_or(|it| of_parts(it) == STOCK_STATUS)
        && !parts.any(|it| it.has("text") || it.has("data"));
    let said = history.rev().take_while(|it| has_stopped && is_silent && is_from_agent(it));
    let mut said: Vec<_> = said.filter(|it| objects(it, "parts").next().is_some()).collect();
    said.reverse();
    Some(said).filter(|said| !said.is_empty())
}

/// The last message, with the parts of them all. Texts are joined where they were plainly cut apart.
fn joined(messages: &[&Object<'_>]) -> Option<Object<'static>> {
    let mut parts = Vec::new();
    for (at, message) in messages.iter().enumerate() {
        let mut continues = messages[..at].last().is_some_and(|before| {
            before.get("messageId") == message.get("messageId")
                || of_parts(before).ends_with(' ')
                || of_parts(message).starts_with(' ')
        });
        for part in objects(message, "parts").map(|part| Json::Object(part.clone().into_owned())) {
            if std::mem::take(&mut continues) { add_part(&mut parts, part) } else { parts.push(part) }
        }
    }
    let mut whole = (*messages.last()?).clone().into_owned();
    whole.set("parts", Json::Array(parts));
    Some(whole)
}

pub(super) fn is_from_agent(message: &Object<'_>) -> bool {
    let role = message.get("role").and_then(Json::leaf).unwrap_or_default().to_ascii_lowercase();
    !(role.ends_with("user\"") || role == "\"human\"" || role == "1")
}

fn whole_task(it: &mut Object<'_>) -> Repaired {
    task(it)?;
    if let Some(answer) = answer_in_history(it).and_then(|messages| joined(&messages)) {
        it.object_mut("status").into_iter().for_each(|status| status.set("message", Json::Object(answer.clone())));
    }
    Ok(())
}

fn task(task: &mut Object<'_>) -> Repaired {
    ids(task);
    status(task)?;
    let context = task.object("status").and_then(|status| status.object("message")?.get("contextId")).cloned();
    context.into_iter().for_each(|id| task.supply("contextId", || id.clone()));
    task.edit_each("history", whole_message)?;
    let mut positions = 0..;
    task.edit_each("artifacts", |artifact| {
        let position = positions.next().unwrap_or_default();
        artifact.supply("artifactId", || Json::string(&format!("artifact-{position}")));
        surrogates::mend(artifact, None);
        parts(artifact)
    })
}

fn status(holder: &mut Object<'_>) -> Repaired {
    holder.map("status", |it| State::guess(it).map(|state| Json::Object(Object::from([("state", state.v1_name())]))));
    holder.edit("status", |status| {
        if let Some(name) = status.get_mut("state") {
            let unknown = || ProtocolError::invalid_request(format!("{:.64} is no state of a task", name.to_text()));
            *name = State::guess(name).ok_or_else(unknown)?.v1_name();
        }
        if !status.text("timestamp").is_some_and(|time| timestamp::is_utc(&time)) {
            // One that cannot be read is optional, and would cost the caller the whole task.
            let time = status.take("timestamp").and_then(|time| timestamp::read(&time.as_str()?));
            let text = time.map(|time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true));
            text.into_iter().for_each(|text| status.set("timestamp", Json::string(&text)));
        }
        status.map("message", |text| text.as_str().map(|_| Json::Object(text_message(text.clone()))));
        status.edit("message", whole_message)
    })
}

pub(super) fn text_message(text: Json<'_>) -> Object<'_> {
    let mut message = Object::from([("parts", Json::Array(vec![Json::Object(Object::from([("text", text)]))]))]);
    drop(self::message(&mut message));
    message
}

fn whole_message(it: &mut Object<'_>) -> Repaired {
    surrogates::mend(it, None);
    message(it)
}

fn message(message: &mut Object<'_>) -> Repaired {
    message.supply("messageId", new_message_id);
    message.set("role", Json::raw(if is_from_agent(message) { r#""ROLE_AGENT""# } else { r#""ROLE_USER""# }));
    parts(message)
}

/// Of a message or an artifact.
fn parts(holder: &mut Object<'_>) -> Repaired {
    ids(holder);
    holder.edit_each("parts", |part| {
        if has_old_kind(part) {
            part.take("type");
        }
        part.respell("mediaType");
        Ok(())
    })
}

/// It was called `type` before 0.2.
pub(super) fn has_old_kind(part: &Object<'_>) -> bool {
    matches!(part.text("type").as_deref(), Some("text" | "file" | "data"))
}

fn ids(object: &mut Object<'_>) {
    for key in ["id", "taskId", "contextId", "messageId", "artifactId"] {
        object.respell(key);
        object.map(key, |id| id.as_number().map(Json::string));
    }
}
