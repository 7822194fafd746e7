//! One line of the history. It holds no token and no message text.

use std::sync::Arc;

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};

use super::backend::Log;
use super::{Sender, Task};

#[derive(Clone, Deserialize, Serialize)]
pub struct Event {
    pub at: DateTime<Utc>,
    pub event: EventKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<Arc<str>>,
    /// Its fingerprint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// How many like refusals it stands for, if it is not one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    Send,
    Refusal,
    Stop,
    Resume,
    Pair,
    Reload,
}

impl EventKind {
    pub(super) fn log(self) -> Log {
        match self {
            Self::Send => Log::Sends,
            Self::Refusal => Log::Refusals,
            Self::Stop | Self::Resume | Self::Pair | Self::Reload => Log::Operations,
        }
    }
}

impl Event {
    pub fn now(event: EventKind) -> Self {
        Self::at(Utc::now().trunc_subsecs(3), event)
    }

    /// `sent_at` is in milliseconds.
    pub fn of_send(sent_at: i64, sender: Option<Sender>, caller: Arc<str>, agent: Arc<str>) -> Self {
        Self {
            caller: Some(caller),
            token: sender.and_then(|it| it.token).map(|token| hex::encode(token).into()),
            agent: Some(agent),
            request_id: sender.map(|it| hex::encode(it.request_id)),
            ..Self::at(DateTime::from_timestamp_millis(sent_at).unwrap_or_default(), EventKind::Send)
        }
    }

    /// The send that made it.
    pub(super) fn of_task(task: &Task) -> Self {
        let send = Self::of_send(task.sent_at, task.sender, task.holder.caller().into(), task.holder.agent.clone());
        Self { task_id: Some(task.id.to_string()), state: Some(task.state.label().into()), ..send }
    }

    fn at(at: DateTime<Utc>, event: EventKind) -> Self {
        let (caller, token, agent, task_id, state, reason, request_id, count) = Default::default();
        Self { at, event, caller, token, agent, task_id, state, reason, request_id, count }
    }
}
