//! `ListTasks` in terms of the records.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::{DateTime, SecondsFormat};

use super::TaskOwnership;
use crate::a2a::json::{Json, Object};
use crate::a2a::{ListFilter, ProtocolError};
use crate::store::{ContextKey, Query, Task, TaskId, TaskKind};

const LOST: &str = "The agent no longer knows this task. It may have restarted, so the outcome is unknown.";

/// Asks for one task more than the page holds, to learn whether there is another page.
pub fn query(ownership: &TaskOwnership, filter: &ListFilter) -> Result<Query, ProtocolError> {
    let position = |token: &String| {
        let text = String::from_utf8(URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
        let (status_at, id) = text.split_once(' ')?;
        Some((status_at.parse().ok()?, TaskId::new(id)?))
    };
    let after = filter
        .page_token
        .as_ref()
        .map(|token| position(token).ok_or_else(|| ProtocolError::invalid_params("`pageToken` is not one of ours")));
    Ok(Query {
        clients: ownership
            .under_each_name()
            .iter()
            .map(|it| (it.holder.agent.clone(), it.holder.owner.clone()))
            .collect(),
        context: filter.context_id.as_deref().map(ContextKey::of),
        state: filter.state,
        status_from: filter.status_from,
        after: after.transpose()?,
        limit: filter.page_size + 1,
        wants_total: true,
    })
}

/// Only a position among the caller's own tasks, so a forged one reveals nothing.
pub fn page_token(last: &Task) -> String {
    URL_SAFE_NO_PAD.encode(format!("{} {}", last.status_at, &*last.id))
}

/// As much of a task as its record holds.
pub fn stub(task: &Task) -> Object<'static> {
    let time = DateTime::from_timestamp_micros(task.status_at)
        .unwrap_or_default()
        .to_rfc3339_opts(SecondsFormat::AutoSi, true);
    let mut status = Object::from([("state", task.state.v1_name()), ("timestamp", Json::string(&time))]);
    if task.kind == TaskKind::Lost {
        status.set("message", Json::Object(status_message(task, LOST)));
    }
    let mut stub = Object::from([("id", Json::string(&task.id)), ("status", Json::Object(status))]);
    task.context_id.iter().for_each(|id| stub.set("contextId", Json::string(id)));
    stub
}

/// The proxy's own word on a task.
pub(super) fn status_message(task: &Task, text: &str) -> Object<'static> {
    Object::from([
        ("messageId", Json::string(&format!("{}-status", &*task.id))),
        ("role", Json::raw(r#""ROLE_AGENT""#)),
        ("parts", Json::Array(vec![Json::Object(Object::from([("text", Json::string(text))]))])),
    ])
}
