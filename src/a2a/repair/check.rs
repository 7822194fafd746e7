//! Whether a strict client of one version would read a result as its agent meant it.

use super::result::{answer_in_history, has_old_kind};
use super::surrogates::has_lone_half;
use crate::a2a::json::{Json, Object};
use crate::a2a::model::task_update::EVENT_KEYS;
use crate::a2a::model::timestamp;
use crate::a2a::{Operation, State, Version};

pub fn is_correct(version: Version, operation: Operation, result: &Json<'_>) -> bool {
    let check = Check { is_v1: version == Version::V1 };
    match (operation, result.as_object()) {
        (Operation::Send | Operation::SendStreaming | Operation::Subscribe, Some(event)) => check.event(event),
        (Operation::GetTask | Operation::CancelTask, Some(task)) => check.whole_task(task),
        (Operation::ListTasks, Some(list)) => each(list, "tasks", |task| check.task(task)),
        (_, object) => object.is_some() || !check.is_v1,
    }
}

struct Check {
    is_v1: bool,
}

impl Check {
    fn event(&self, event: &Object<'_>) -> bool {
        let (name, body) = if self.is_v1 {
            let mut members = event.entries().filter(|(key, _)| EVENT_KEYS.contains(key) || *key == "kind");
            let (Some((key, Json::Object(body))), None) = (members.next(), members.next()) else { return false };
            (key, body)
        } else {
            (event.get("kind").and_then(Json::leaf).unwrap_or_default().trim_matches('"'), event)
        };
        let is_update = |kind| self.is(body, kind) && has_id(body, "taskId") && self.has_context(body);
        match name {
            "task" => self.whole_task(body),
            "message" => self.message(body),
            "statusUpdate" | "status-update" => {
                let has_final = body.flag("final").is_some();
                is_update(r#""status-update""#) && has_final != self.is_v1 && self.status(body)
            }
            "artifactUpdate" | "artifact-update" => {
                is_update(r#""artifact-update""#) && body.object("artifact").is_some_and(|it| self.artifact(it))
            }
            _ => false,
        }
    }

    /// A listed task may lack its artifacts only because they were not asked for.
    fn whole_task(&self, task: &Object<'_>) -> bool {
        self.task(task) && answer_in_history(task).is_none()
    }

    fn task(&self, task: &Object<'_>) -> bool {
        self.is(task, r#""task""#)
            && has_id(task, "id")
            && self.has_context(task)
            && self.status(task)
            && each(task, "artifacts", |artifact| self.artifact(artifact))
            && each(task, "history", |message| self.message(message))
    }

    fn status(&self, holder: &Object<'_>) -> bool {
        let Some(status) = holder.object("status") else { return false };
        let is_state = |name: &Json<'_>| match State::read(name) {
            Some(state) if self.is_v1 => *name == state.v1_name() || name.as_str().is_none(),
            state => state.is_some_and(|state| *name == state.v03_name()),
        };
        let is_time = |time: &str| timestamp::is_utc(time) || timestamp::has_zone(time);
        status.get("state").map_or(self.is_v1, is_state)
            && status.get("timestamp").is_none_or(|time| time.as_str().is_some_and(|time| is_time(&time)))
            && status.get("message").is_none_or(|it| it.as_object().is_some_and(|it| self.message(it)))
    }

    fn artifact(&self, artifact: &Object<'_>) -> bool {
        has_id(artifact, "artifactId") && self.parts(artifact)
    }

    fn message(&self, message: &Object<'_>) -> bool {
        let roles: &[_] =
            if self.is_v1 { &[r#""ROLE_AGENT""#, r#""ROLE_USER""#, "1", "2"] } else { &[r#""agent""#, r#""user""#] };
        self.is(message, r#""message""#)
            && has_id(message, "messageId")
            && ["taskId", "contextId"].iter().all(|key| message.get(key).is_none() || has_id(message, key))
            && message.get("role").and_then(Json::leaf).is_some_and(|role| roles.contains(&role))
            && self.parts(message)
    }

    fn parts(&self, holder: &Object<'_>) -> bool {
        let is_part = |part: &Object<'_>| {
            let has_shape = if self.is_v1 {
                !part.has("kind") && !part.has("file") && !has_old_kind(part)
            } else {
                part.text("kind").is_some()
            };
            has_shape && !part.get("text").is_some_and(has_lone_half)
        };
        (self.is_v1 || holder.get("parts").is_some()) && each(holder, "parts", is_part)
    }

    fn is(&self, object: &Object<'_>, kind: &str) -> bool {
        if self.is_v1 { !object.has("kind") } else { object.get("kind").and_then(Json::leaf) == Some(kind) }
    }

    fn has_context(&self, object: &Object<'_>) -> bool {
        has_id(object, "contextId") || self.is_v1 && object.get("contextId").is_none()
    }
}

#[inline(always)]
fn has_id(object: &Object<'_>, key: &str) -> bool {
    object.entry(key).is_some_and(|(spelled, id)| spelled == key && id.leaf().is_some_and(|id| id.starts_with('"')))
}

fn each(holder: &Object<'_>, key: &str, holds: impl Fn(&Object<'_>) -> bool) -> bool {
    let all = |items: &[Json<'_>]| items.iter().all(|item| item.as_object().is_some_and(&holds));
    holder.get(key).is_none_or(|list| list.as_array().is_some_and(all))
}
