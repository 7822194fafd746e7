//! The log of sends that have no task record.
//!
//! There may be one for each call, so they are stored without keys: as lines of JSON, in entries that can each be read
//! alone. A line gives its time as the difference from the line before, and its [`Kind`] only if that differs.

use std::mem::replace;
use std::sync::Arc;

use chrono::DateTime;
use serde::{Deserialize, Serialize};

use super::{Event, EventKind, Sender};

/// With its last line it stays within an allocation of 32 KiB.
const ENTRY_BYTES: usize = 30 << 10;
/// As many as the log can hold.
const MAX_WAITING_ENTRIES: usize = 512;

pub struct SendEvent<'a> {
    /// In milliseconds.
    pub at: i64,
    pub sender: Sender,
    pub caller: &'a Arc<str>,
    pub agent: &'a Arc<str>,
    pub task_id: Option<&'a str>,
    pub state: &'static str,
    pub reason: Option<&'static str>,
}

/// The token, caller, agent, state and reason.
type Kind<Name, Label> = (Option<u32>, Name, Name, Label, Option<Label>);

/// The milliseconds since the line before, which may be negative, and the request id, task and kind.
#[derive(Deserialize, Serialize)]
struct Line<Text, K>(
    i64,
    u64,
    Option<Text>,
    #[serde(default = "Option::default", skip_serializing_if = "Option::is_none")] Option<K>,
);

/// The entries that wait to be written.
#[derive(Default)]
pub(super) struct Sends {
    pub entries: Vec<Vec<u8>>,
    /// Those of the last line of the last entry.
    last_at: i64,
    last_kind: Option<Kind<Arc<str>, &'static str>>,
}

impl Sends {
    pub fn push(&mut self, &SendEvent { at, sender, caller, agent, task_id, state, reason }: &SendEvent<'_>) {
        if self.entries.last().is_none_or(|entry| entry.len() >= ENTRY_BYTES) {
            if self.entries.len() == MAX_WAITING_ENTRIES {
                self.entries.remove(0);
            }
            self.entries.push(Vec::new());
            (self.last_at, self.last_kind) = (0, None);
        }
        let token = sender.token.map(u32::from_be_bytes);
        let last = self
            .last_kind
            .as_ref()
            .map(|(token, caller, agent, state, reason)| (*token, caller, agent, *state, *reason));
        let kind = match last == Some((token, caller, agent, state, reason)) {
            true => None,
            false => Some(&*self.last_kind.insert((token, caller.clone(), agent.clone(), state, reason))),
        };
        let line = Line(at - replace(&mut self.last_at, at), u64::from_be_bytes(sender.request_id), task_id, kind);
        if let Some(entry) = self.entries.last_mut() {
            drop(serde_json::to_writer(&mut *entry, &line));
            entry.push(b'\n');
        }
    }

    /// Takes back earlier ones that could not be written.
    pub fn restore(&mut self, earlier: Self) {
        if self.entries.is_empty() {
            *self = earlier;
            return;
        }
        let room = MAX_WAITING_ENTRIES - self.entries.len();
        self.entries.splice(..0, earlier.entries.into_iter().take(room));
    }
}

/// `None` if the entry is damaged.
pub(super) fn read(entry: &str) -> Option<Vec<Event>> {
    let (mut at, mut last) = (0_i64, None);
    let event = |line| {
        let Line::<_, Kind<Arc<str>, Arc<str>>>(difference, request_id, task_id, kind) =
            serde_json::from_str(line).ok()?;
        (at, last) = (at.checked_add(difference)?, kind.or(last.take()));
        let (token, caller, agent, state, reason) = last.clone()?;
        Some(Event {
            caller: Some(caller),
            token: token.map(|token| format!("{token:08x}").into()),
            agent: Some(agent),
            task_id,
            state: Some(state),
            reason,
            request_id: Some(format!("{request_id:016x}")),
            ..Event::at(DateTime::from_timestamp_millis(at)?, EventKind::Send)
        })
    };
    entry.lines().map(event).collect()
}

#[cfg(test)]
mod tests {
    use std::mem::take;

    use super::*;

    #[test]
    fn each_entry_reads_alone_as_what_was_noted_also_after_a_failed_write() {
        let (mut random, names) = (fastrand::Rng::with_seed(12), ["ann", "b\"o\nb"].map(Arc::<str>::from));
        let (mut sends, mut taken, mut expected) = (Sends::default(), Sends::default(), Vec::new());
        let mut choices = [0; 5];
        for number in 0..5000 {
            // A send is noted when it ends, so their times are out of order.
            let at = 1_800_000_000_000 + number - random.i64(0..1000);
            if random.u8(..4) == 0 {
                choices[random.usize(..5)] ^= 1;
            }
            let (caller, agent, token) =
                (&names[choices[0]], &names[choices[1]], [None, Some([0, 1, 2, 3])][choices[2]]);
            let (state, reason) = (["completed", "error"][choices[3]], [None, Some("stopped")][choices[4]]);
            let (task_id, request_id) = (random.bool().then_some("t\n1"), random.u64(..).to_be_bytes());
            let sender = Sender { request_id, token, held_as: None };
            sends.push(&SendEvent { at, sender, caller, agent, task_id, state, reason });
            let event = Event {
                caller: Some(caller.clone()),
                token: token.map(|_| "00010203".into()),
                agent: Some(agent.clone()),
                task_id: task_id.map(Into::into),
                state: Some(state.into()),
                reason: reason.map(Into::into),
                request_id: Some(hex::encode(request_id)),
                ..Event::at(DateTime::from_timestamp_millis(at).unwrap(), EventKind::Send)
            };
            expected.push(event.to_line());
            match number % 1500 {
                700 => taken = take(&mut sends),
                800 => sends.restore(take(&mut taken)),
                900 => {
                    let all = take(&mut sends);
                    sends.restore(all);
                }
                _ => {}
            }
        }
        assert!(sends.entries.len() > 5);
        let events = sends.entries.iter().flat_map(|entry| read(str::from_utf8(entry).unwrap()).unwrap());
        assert_eq!(Vec::from_iter(events.map(|it| it.to_line())), expected);
        assert!(read("[1,2,null]\n").is_none());
        assert!(read(&format!("[1,2,null,[null,\"a\",\"b\",\"c\",null]]\n[{},2,null]\n", i64::MAX)).is_none());
    }
}
