//! What has happened: events, usage by day, and when each token was last used.
//!
//! Calls only note these in memory. They are written together, so a crash loses the last moment's.

use std::collections::hash_map::Entry;
use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chrono::{TimeDelta, Utc};
use foldhash::{HashMap, HashSet};

use super::backend::Change;
use super::sends::Sends;
use super::{Event, SendEvent};

/// Of each table here. Past it, more are left out until the next write.
const MAX_WAITING: usize = 50_000;
/// A refusal is written at once, and those like it as one event after this long.
const FOLD: TimeDelta = TimeDelta::seconds(60);

#[derive(Default)]
pub struct Activity(Mutex<Waiting>);

#[derive(Default)]
pub(super) struct Waiting {
    pub events: Vec<Event>,
    pub sends: Sends,
    /// By caller and agent.
    pub tallies: HashMap<(Arc<str>, Arc<str>), Tally>,
    pub tokens: HashSet<[u8; 4]>,
    pub changes: Vec<Change>,
    /// The first of each kind, with the count of those after it.
    refusals: HashMap<[Option<Arc<str>>; 4], Event>,
}

/// What one caller has done at one agent.
#[derive(Clone, Copy, Default, serde::Deserialize, serde::Serialize)]
pub struct Tally {
    pub sends: i64,
    pub failed: i64,
    pub bytes_in: i64,
    pub bytes_out: i64,
}

impl Tally {
    pub(super) fn fields(&mut self) -> [(&'static str, &mut i64); 4] {
        let Self { sends, failed, bytes_in, bytes_out } = self;
        [("sends", sends), ("failed", failed), ("in", bytes_in), ("out", bytes_out)]
    }

    pub fn add(&mut self, mut more: Self) {
        self.fields().into_iter().zip(more.fields()).for_each(|((_, own), (_, more))| *own += *more);
    }
}

impl Activity {
    pub fn note(&self, event: Event) {
        self.waiting().push(event);
    }

    pub fn note_send(&self, send: &SendEvent<'_>) {
        self.waiting().sends.push(send);
    }

    /// Takes back what could not be written.
    pub(super) fn restore(&self, taken: Waiting) {
        taken.tallies.iter().for_each(|((caller, agent), tally)| self.count(caller, agent, *tally));
        taken.changes.into_iter().for_each(|change| self.note_change(change));
        let mut waiting = self.waiting();
        waiting.tokens.extend(taken.tokens);
        taken.events.into_iter().for_each(|event| waiting.push(event));
        waiting.sends.restore(taken.sends);
    }

    pub fn note_refusal(&self, event: Event) {
        let mut waiting = self.waiting();
        let has_room = waiting.refusals.len() < MAX_WAITING;
        match waiting.refusals.entry([&event.caller, &event.token, &event.agent, &event.reason].map(Clone::clone)) {
            Entry::Occupied(mut first) => *first.get_mut().count.get_or_insert(0) += 1,
            Entry::Vacant(slot) if has_room => {
                slot.insert(Event { request_id: None, ..event.clone() });
                waiting.push(event);
            }
            Entry::Vacant(_) => {}
        }
    }

    pub fn count(&self, caller: &Arc<str>, agent: &Arc<str>, tally: Tally) {
        let (mut waiting, key) = (self.waiting(), (caller.clone(), agent.clone()));
        if waiting.tallies.len() < MAX_WAITING || waiting.tallies.contains_key(&key) {
            waiting.tallies.entry(key).or_default().add(tally);
        }
    }

    /// Only for one that the config or a pairing has, which bounds their number.
    pub fn note_token(&self, fingerprint: [u8; 4]) {
        self.waiting().tokens.insert(fingerprint);
    }

    pub(super) fn note_change(&self, change: Change) {
        let mut waiting = self.waiting();
        if waiting.changes.len() < MAX_WAITING {
            waiting.changes.push(change);
        }
    }

    /// `is_last` before the process ends.
    pub(super) fn take(&self, is_last: bool) -> Waiting {
        self.waiting().take(is_last)
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Waiting {
    fn push(&mut self, event: Event) {
        if self.events.len() < MAX_WAITING {
            self.events.push(event);
        }
    }

    /// Leaves the refusals that are still being folded.
    fn take(&mut self, is_last: bool) -> Self {
        let now = Utc::now();
        let folded = self.refusals.extract_if(|_, first| is_last || now - first.at >= FOLD);
        self.events.extend(folded.filter(|(_, it)| it.count.is_some()).map(|(_, it)| Event { at: now, ..it }));
        let (events, tallies, tokens) = (take(&mut self.events), take(&mut self.tallies), take(&mut self.tokens));
        Self {
            events,
            tallies,
            tokens,
            sends: take(&mut self.sends),
            changes: take(&mut self.changes),
            ..Self::default()
        }
    }
}
