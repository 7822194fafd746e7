//! One line of the history. It holds no token and no message text.

use std::sync::Arc;

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};

use super::Task;
use super::backend::Log;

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
    /// Who decided on a held send.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<Arc<str>>,
    /// How many like refusals it stands for, if it is not one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    Send,
    Refusal,
    Approval,
    Stop,
    Resume,
    Pair,
    Reload,
}

impl Event {
    /// What a caller can cause at will must not push out what a person has done.
    pub(super) fn log(&self) -> Log {
        match self.event {
            EventKind::Send => Log::Sends,
            EventKind::Refusal => Log::Refusals,
            EventKind::Approval if self.approver.is_none() => Log::Refusals,
            EventKind::Approval | EventKind::Stop | EventKind::Resume | EventKind::Pair | EventKind::Reload => {
                Log::Operations
            }
        }
    }

    pub fn now(event: EventKind) -> Self {
        Self::at(Utc::now().trunc_subsecs(3), event)
    }

    /// The send that made it.
    pub(super) fn of_task(Task { holder, id, state, sent_at, sender, .. }: &Task) -> Self {
        Self {
            caller: Some(holder.caller().into()),
            token: sender.and_then(|it| it.token).map(|token| hex::encode(token).into()),
            agent: Some(holder.agent.clone()),
            task_id: Some(sender.and_then(|it| it.held_as).map_or_else(|| id.to_string(), Into::into)),
            state: Some(state.label().into()),
            request_id: sender.map(|it| hex::encode(it.request_id)),
            ..Self::at(DateTime::from_timestamp_millis(*sent_at).unwrap_or_default(), EventKind::Send)
        }
    }

    pub(super) fn to_line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }

    pub(super) fn at(at: DateTime<Utc>, event: EventKind) -> Self {
        let (caller, token, agent, task_id, state, reason, request_id, approver, count) = Default::default();
        Self { at, event, caller, token, agent, task_id, state, reason, request_id, approver, count }
    }
}
