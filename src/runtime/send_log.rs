//! Tells the usage, the history and any stop of one send.

use std::sync::Arc;

use super::CallOutcome;
use crate::a2a::State;
use crate::access::Identity;
use crate::store::{Cancellation, SendEvent, Sender, Stop, Store, Tally};

pub struct SendLog {
    pub store: Arc<Store>,
    pub identity: Arc<Identity>,
    pub agent: Arc<str>,
    /// In milliseconds.
    pub at: i64,
    pub sender: Sender,
    /// Whether its task has a record, or will have one.
    pub is_recorded: bool,
    pub starts_task: bool,
}

impl SendLog {
    /// With -1, takes that back.
    pub(super) fn count(&self, sign: i64, bytes: usize) {
        self.add(Tally { sends: sign, bytes_in: sign * bytes as i64, ..Tally::default() });
    }

    /// A stop finds tasks by their records, so a send that has none has to tell of itself.
    pub(super) fn tell_stops(&self, stops: &[Stop], outcome: &mut CallOutcome) {
        if outcome.requests == 0 || self.is_recorded && (!self.starts_task || outcome.task_id.is_some()) {
            return;
        }
        let Identity { name, caller, .. } = &*self.identity;
        let cancellation = if self.is_recorded { Cancellation::Waiting } else { Cancellation::Unrecorded };
        for stop in stops.iter().filter(|it| it.selector.has(name, &self.agent, &caller.aliases)) {
            let send = Stop::name_send(&self.agent, name, outcome.shown_id().as_deref(), self.sender);
            self.store.note_open_send(stop, send, cancellation);
            if self.is_recorded && !outcome.waiting_in.contains(stop) {
                outcome.waiting_in.push(stop.clone());
            }
        }
    }

    /// The stop finds a task that has not ended by its record, and would otherwise count this send twice.
    #[cold]
    fn tell_of_task(&self, stop: &Stop, state: Option<State>) {
        let send = Stop::name_send(&self.agent, &self.identity.name, None, self.sender);
        match state.is_some_and(State::is_terminal) {
            true => self.store.note_open_send(stop, send, Cancellation::Ended),
            false => self.store.note_send_has_task(stop, send),
        }
    }

    /// For when all of its work is over.
    pub(super) fn close(&self, outcome: &CallOutcome) {
        for stop in outcome.waiting_in.iter().filter(|_| outcome.task_id.is_some()) {
            self.tell_of_task(stop, outcome.state);
        }
        if outcome.requests == 0 {
            return;
        }
        self.add(Tally {
            failed: outcome.has_failed().into(),
            bytes_out: outcome.reply_bytes as i64,
            ..Tally::default()
        });
        // The record of a new task is the history of its send. A held one has a record even if the agent names no task.
        let has_record = if outcome.task_id.is_some() { self.is_recorded } else { self.sender.held_as.is_some() };
        if !(self.starts_task && has_record) {
            self.store.activity.note_send(&SendEvent {
                at: self.at,
                sender: self.sender,
                caller: &self.identity.name,
                agent: &self.agent,
                task_id: outcome.shown_id().as_deref(),
                state: outcome.state_label(),
                reason: outcome.failure,
            });
        }
    }

    fn add(&self, tally: Tally) {
        self.store.activity.count(&self.identity.caller.name, &self.agent, tally);
    }
}
