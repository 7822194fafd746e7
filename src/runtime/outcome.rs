//! What has become of a call so far, for the log, the history and the usage.

use std::sync::Arc;

use crate::a2a::{State, TaskUpdate};
use crate::store::Stop;

/// An agent chooses its ids, and the log and the history are to stay small.
const MAX_ID_BYTES: usize = 256;

#[derive(Default)]
pub struct CallOutcome {
    /// Of a send: how many of its requests may have reached the agent.
    pub requests: u8,
    pub task_id: Option<Arc<str>>,
    pub context_id: Option<Arc<str>>,
    pub state: Option<State>,
    /// The label of the last error, unless a result has come since.
    pub failure: Option<&'static str>,
    pub reply_bytes: usize,
    /// It is a send that has been stored, to wait for approval.
    pub is_held: bool,
    /// The stops whose reports say that it waits for its task to be named.
    pub waiting_in: Vec<Stop>,
}

impl CallOutcome {
    /// The first task counts: behind a hosted one, the agent has an id of its own.
    pub fn note(&mut self, update: &TaskUpdate) {
        if self.task_id.is_none() {
            (self.task_id, self.context_id) = (update.task_id.clone(), update.context_id.clone());
        }
        (self.state, self.failure) = (update.state.or(self.state), None);
    }

    pub fn shown_id(&self) -> Option<Arc<str>> {
        let id = self.task_id.as_ref()?;
        Some(if id.len() <= MAX_ID_BYTES { id.clone() } else { id[..id.floor_char_boundary(MAX_ID_BYTES)].into() })
    }

    /// Whether the agent has heard of the call, or is going to.
    pub fn may_run(&self) -> bool {
        self.requests > 0 || self.task_id.is_some()
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some() || matches!(self.state, Some(State::FAILED | State::REJECTED))
    }

    /// A send that was answered without a task is over.
    pub fn state_label(&self) -> &'static str {
        match (self.state, self.failure) {
            (Some(state), _) => state.label(),
            (None, Some(_)) => "error",
            (None, None) if self.task_id.is_none() && self.reply_bytes > 0 => "answered",
            (None, None) => State::UNSPECIFIED.label(),
        }
    }
}
