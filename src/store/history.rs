//! Writes what has happened, and reads it for the commands and the status page.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, TimeDelta, Utc};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::activity::Waiting;
use super::backend::{Change, Count, Log};
use super::{Event, Holder, Reader, Store, Tally, Task, TaskId, Unavailable, sends};
use crate::a2a::State;

pub const USAGE_DAYS: i64 = 100;
/// The group of counts that says when each was last used.
const TOKENS: &str = "tokens";
const EVENTS_PER_ENTRY: usize = 200;

#[derive(Deserialize, Serialize)]
pub struct UsageLine {
    pub day: NaiveDate,
    pub caller: String,
    pub agent: String,
    #[serde(flatten)]
    pub tally: Tally,
}

impl Reader {
    /// Everyone who has had a task or a context.
    pub async fn holders(&self) -> Result<Vec<Arc<Holder>>, Unavailable> {
        self.backend.holders().await
    }

    /// The newest `limit` sends that made a task of one of `holders`, with its last known state.
    pub async fn sends(
        &self,
        mut holders: Vec<Arc<Holder>>,
        task: Option<TaskId>,
        since: DateTime<Utc>,
        limit: usize,
    ) -> Result<Vec<Event>, Unavailable> {
        holders.retain(|holder| !holder.is_apart());
        let since = since.timestamp_millis();
        let tasks = match task {
            Some(id) => {
                let ids = self.agents_task_id(&id).await?.into_iter().chain([id]).collect();
                let found = self.backend.find(ids, Vec::new()).await?.tasks.into_iter();
                found.filter(|task| holders.contains(&task.holder) && task.sent_at >= since).collect()
            }
            None => self.backend.sent(holders, since, limit).await?,
        };
        let is_unsent = |task: &&Task| {
            task.held_id().is_some() && [State::SUBMITTED, State::REJECTED, State::CANCELED].contains(&task.state)
        };
        Ok(tasks.iter().filter(|task| !is_unsent(task)).map(Event::of_task).collect())
    }

    /// All but the sends that made a task on record.
    pub async fn events(&self, is_wanted: impl Fn(&Event) -> bool) -> Result<Vec<Event>, Unavailable> {
        let mut events = Vec::new();
        for log in [Log::Sends, Log::Refusals, Log::Operations] {
            let mut after = 0;
            while let entries @ [.., (last, _)] = &self.backend.entries(log, after).await?[..] {
                for (_, entry) in entries {
                    let read = match log {
                        Log::Sends => sends::read(entry),
                        _ => entry.lines().map(|line| serde_json::from_str(line).ok()).collect(),
                    };
                    let read = read.ok_or_else(|| Unavailable("the history is damaged".into()))?;
                    events.extend(read.into_iter().filter(&is_wanted));
                }
                after = *last;
            }
        }
        Ok(events)
    }

    /// By day, caller and agent.
    pub async fn usage_since(&self, since: DateTime<Utc>) -> Result<Vec<UsageLine>, Unavailable> {
        let now = Utc::now();
        let first = since.max(now - TimeDelta::days(USAGE_DAYS)).date_naive();
        let days = Vec::from_iter(first.iter_days().take_while(|day| *day <= now.date_naive()));
        let counts = try_join_all(days.iter().map(|day| self.backend.counts(usage_of(*day)))).await?;
        let mut tallies = BTreeMap::<_, Tally>::new();
        for (day, counts) in days.into_iter().zip(&counts) {
            for (name, value) in counts {
                let [caller, agent, field] = Vec::from_iter(name.split(' '))[..] else { continue };
                let fields = tallies.entry((day, caller, agent)).or_default().fields();
                fields.into_iter().filter(|(name, _)| *name == field).for_each(|(_, own)| *own = *value);
            }
        }
        let line = |((day, caller, agent), tally): ((_, &str, &str), _)| UsageLine {
            day,
            caller: caller.into(),
            agent: agent.into(),
            tally,
        };
        Ok(tallies
            .into_iter()
            .filter(|(_, tally)| tally.sends + tally.failed + tally.bytes_out > 0)
            .map(line)
            .collect())
    }

    /// By fingerprint.
    pub async fn last_uses(&self) -> Result<HashMap<String, DateTime<Utc>>, Unavailable> {
        let counts = self.backend.counts(TOKENS.into()).await?.into_iter();
        Ok(counts.filter_map(|(token, at)| Some((token, DateTime::from_timestamp(at, 0)?))).collect())
    }
}

impl Store {
    /// Writes what has been noted, or keeps it for the next time. `is_last` before the process ends.
    pub async fn flush_activity(&self, is_last: bool) -> Result<(), Unavailable> {
        // Or this would find nothing and return, while what another has taken is still unwritten.
        let _turn = self.flushing.lock().await;
        self.last_error().map_or(Ok(()), Err)?;
        let taken = self.activity.take(is_last);
        let changes = self.changes_for(&taken);
        if changes.is_empty() {
            return Ok(());
        }
        self.write(changes).await.inspect_err(|_| self.activity.restore(taken))
    }

    fn changes_for(&self, Waiting { events, sends, tallies, tokens, changes, .. }: &Waiting) -> Vec<Change> {
        let (now, mut changes) = (Utc::now(), changes.clone());
        let count = |group: String, name| Count { group, name, retention: USAGE_DAYS * 86_400 };
        for ((caller, agent), tally) in tallies {
            for (field, more) in { *tally }.fields().into_iter().filter(|(_, more)| **more != 0) {
                changes
                    .push(Change::Add(count(usage_of(now.date_naive()), format!("{caller} {agent} {field}")), *more));
            }
        }
        changes.extend(tokens.iter().map(|it| Change::Raise(count(TOKENS.into(), hex::encode(it)), now.timestamp())));
        changes.extend(
            sends.entries.iter().map(|entry| self.append(Log::Sends, str::from_utf8(entry).unwrap_or_default().into())),
        );
        for log in [Log::Refusals, Log::Operations] {
            let events = Vec::from_iter(events.iter().filter(|it| it.log() == log).map(Event::to_line));
            changes.extend(events.chunks(EVENTS_PER_ENTRY).map(|lines| self.append(log, lines.concat())));
        }
        changes
    }

    pub(super) fn append(&self, log: Log, entry: String) -> Change {
        let max_bytes = (self.usage.limit() / 64).min(16 << 20) / if log == Log::Sends { 1 } else { 4 };
        Change::Append { log, entry, max_bytes }
    }
}

fn usage_of(day: NaiveDate) -> String {
    format!("usage:{day}")
}
