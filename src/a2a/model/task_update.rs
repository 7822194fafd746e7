//! The ids and state that a reply reveals, in whichever shape it came.

use std::borrow::Cow;
use std::sync::Arc;

use super::timestamp;
use crate::a2a::State;
use crate::a2a::json::Object;

pub const EVENT_KEYS: [&str; 4] = ["task", "message", "statusUpdate", "artifactUpdate"];

#[derive(Debug, Default, PartialEq)]
pub struct TaskUpdate {
    pub task_id: Option<Arc<str>>,
    pub context_id: Option<Arc<str>>,
    pub state: Option<State>,
    /// Microseconds since 1970.
    pub status_at: Option<i64>,
    /// Whether a stream may end after it. `None` if it changes nothing about that.
    pub may_end_stream: Option<bool>,
}

impl TaskUpdate {
    /// `result` is a task, message or update, wrapped or bare.
    pub fn of(result: &Object<'_>) -> Self {
        Self::read(result, true)
    }

    /// Without `status_at`, which only a record needs.
    pub fn untimed(result: &Object<'_>) -> Self {
        Self::read(result, false)
    }

    fn read(result: &Object<'_>, with_time: bool) -> Self {
        let holder = unwrapped(result);
        let (id, status, state) = (|key| id_in(holder, key), holder.object("status"), State::of(holder));
        let is_last = holder.has("role") || holder.flag("final") == Some(true);
        let time = status.filter(|_| with_time).and_then(|status| timestamp::read(&status.text("timestamp")?));
        Self {
            may_end_stream: if is_last { Some(true) } else { state.map(State::is_settled) },
            task_id: id("id").filter(|_| status.is_some()).or_else(|| id("taskId")).map(Arc::from),
            context_id: id("contextId").or_else(|| id_in(status?.object("message")?, "contextId")).map(Arc::from),
            state,
            status_at: time.map(|time| time.timestamp_micros()),
        }
    }
}

fn unwrapped<'o, 'a>(result: &'o Object<'a>) -> &'o Object<'a> {
    if result.get("id").is_some() || result.get("taskId").is_some() {
        return result;
    }
    let mut wrappers = EVENT_KEYS.iter().chain(&["taskStatusUpdateEvent", "taskArtifactUpdateEvent"]);
    wrappers.find_map(|key| result.object(key)).unwrap_or(result)
}

/// A caller may quote a number, and its agent take that for the same id.
#[inline(always)]
fn id_in<'a>(holder: &'a Object<'_>, key: &str) -> Option<Cow<'a, str>> {
    let id = holder.get(key)?;
    id.as_str().or_else(|| id.as_number().map(Into::into)).filter(|id| !id.is_empty())
}
