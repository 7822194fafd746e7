//! What a hosted task looks like, given what became of its one call.

use bytes::Bytes;

use super::listing::{status_message, stub};
use crate::a2a::State;
use crate::a2a::json::{Json, Object, Strictness};
use crate::store::Task;

pub enum Outcome {
    Working,
    /// The result of the send, in the model.
    Answered(Bytes),
    /// What a repeat of a send is to get. It is stored as it is, and is no task.
    Kept(Bytes),
    Failed(String),
    /// Failed, and certainly did not reach the agent.
    NotSent(String),
    Cancelled,
    CutOff,
    /// The proxy's word on a message that the agent has not had.
    Held(State, String),
}

/// The task's state and JSON. The agent's own ids stay behind: they mean nothing to it either.
pub(super) fn render(record: &Task, outcome: &Outcome) -> (State, Vec<u8>) {
    let noted = |state, text: &str| (state, Some(Json::Object(status_message(record, text))));
    let mut task = Object::default();
    let (state, message) = match outcome {
        Outcome::Working => (State::WORKING, None),
        Outcome::Kept(json) => return (State::COMPLETED, json.to_vec()),
        Outcome::Failed(why) => noted(State::FAILED, why),
        Outcome::Held(state, text) => noted(*state, text),
        Outcome::NotSent(why) => {
            task.set("metadata", Json::raw(r#"{"legation":"unsent"}"#));
            noted(State::FAILED, why)
        }
        Outcome::Cancelled => noted(
            State::CANCELED,
            "The proxy has stopped waiting. The agent cannot be told to stop, and may still finish the work.",
        ),
        Outcome::CutOff => noted(
            State::FAILED,
            "The proxy stopped waiting while the agent was working, so the outcome is unknown. The message was not sent again.",
        ),
        Outcome::Answered(result) => match task_or_message(result) {
            (Some(Json::Object(answered)), _) => {
                task = answered;
                task.take("history");
                let (state, message) =
                    (State::of(&task), task.object_mut("status").and_then(|status| status.take("message")));
                match state {
                    Some(state) if state.is_terminal() => (state, message),
                    _ if message.is_some() => (State::FAILED, message),
                    _ => {
                        noted(State::FAILED, "The agent's answer was not final, and a hosted task cannot be continued.")
                    }
                }
            }
            (_, Some(Json::Object(mut message))) => {
                ["messageId", "role", "taskId", "contextId"].into_iter().for_each(|key| drop(message.take(key)));
                message.set("artifactId", Json::string("reply"));
                task.set("artifacts", Json::Array(vec![Json::Object(message)]));
                (State::COMPLETED, None)
            }
            _ => noted(State::FAILED, "The agent's answer was neither a task nor a message."),
        },
    };
    task.overlay(stub(&Task { state, ..record.clone() }));
    if let (Some(Json::Object(mut message)), Some(status)) = (message, task.object_mut("status")) {
        message.set("taskId", Json::string(&record.id));
        message.set("contextId", Json::of(&record.context_id));
        status.set("message", Json::Object(message));
    }
    (state, Json::Object(task).to_vec())
}

fn task_or_message(result: &[u8]) -> (Option<Json<'_>>, Option<Json<'_>>) {
    let mut result =
        Json::parse(result, Strictness::Structure).and_then(|it| it.into_object("result")).unwrap_or_default();
    (result.take("task"), result.take("message"))
}

/// The events that take a stream from a working task to its end.
pub fn closing_events(mut task: Object<'_>) -> Vec<Object<'_>> {
    let (artifacts, status) = (task.take("artifacts"), task.take("status").unwrap_or(Json::NULL));
    let update = |kind, key, value| {
        let id = |key| task.get(key).cloned().unwrap_or(Json::NULL);
        let mut update = Object::from([("taskId", id("id")), ("contextId", id("contextId")), (key, value)]);
        if key == "artifact" {
            update.set("lastChunk", Json::flag(true));
        }
        Object::from([(kind, Json::Object(update))])
    };
    let artifacts = if let Some(Json::Array(artifacts)) = artifacts { artifacts } else { Vec::new() };
    let events = artifacts.into_iter().map(|artifact| update("artifactUpdate", "artifact", artifact));
    events.chain([update("statusUpdate", "status", status)]).collect()
}
