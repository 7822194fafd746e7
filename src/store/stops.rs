//! The operator's stops, and what became of the tasks that each one found.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::backend::{Change, Condition, Count, Log, Table};
use super::{Event, EventKind, Holder, Query, Reader, Sender, Store, Task, Unavailable};
use crate::a2a::State;
use crate::config::Aliases;

/// After that, a stop that still stands asks again about tasks that have not ended.
const CANCELS_RETENTION: i64 = 30 * 86_400;
const PAGE: usize = 500;
/// Takes the place of a send's [`Cancellation`] once its task is on record, and so has a line of its own.
const HAS_TASK: i64 = 100;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Stop {
    #[serde(flatten)]
    pub selector: Selector,
    pub reason: Arc<str>,
    pub at: DateTime<Utc>,
}

/// With neither, it selects everything.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct Selector {
    /// A caller, or one of its subjects as `CALLER SUBJECT`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<Arc<str>>,
    /// An agent, or a peer for all its agents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Arc<str>>,
}

/// Stored by number, and only a higher one replaces another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cancellation {
    /// Its agent is not in the catalog. It is tried again.
    NoAgent = 1,
    /// The cancel was not sent. It is tried again.
    Unreachable,
    /// A send whose agent has not named a task yet. One that it names is cancelled.
    Waiting,
    /// A send whose task has no record.
    Unrecorded,
    NoAnswer,
    Refused,
    /// The agent took the cancel, and has not said that the task has ended.
    Accepted,
    /// A hosted task, whose agent cannot be told.
    Abandoned,
    /// The agent knows no such task.
    Lost,
    Ended,
    Cancelled,
}

impl Selector {
    pub fn has_caller(&self, caller: &str, aliases: &Aliases) -> bool {
        self.caller
            .as_ref()
            .is_none_or(|own| covers(&aliases.callers.resolve(own), &aliases.callers.resolve(caller), ' '))
    }

    pub fn has_agent(&self, agent: &str, aliases: &Aliases) -> bool {
        self.agent
            .as_ref()
            .is_none_or(|own| covers(&aliases.sources.resolve(own), &aliases.sources.resolve(agent), '.'))
    }

    pub fn has_holder(&self, holder: &Holder, aliases: &Aliases) -> bool {
        self.has(holder.caller(), &holder.agent, aliases)
    }

    pub fn has(&self, caller: &str, agent: &str, aliases: &Aliases) -> bool {
        self.has_caller(caller, aliases) && self.has_agent(agent, aliases)
    }
}

/// Whether `name` is `whole`, or `whole` is a name without parts and `name` one of its parts.
fn covers(whole: &str, name: &str, separator: char) -> bool {
    name == whole || name.split_once(separator).is_some_and(|(start, _)| start == whole)
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.caller, &self.agent) {
            (Some(caller), _) => write!(formatter, "caller {caller}"),
            (_, Some(agent)) => write!(formatter, "agent {agent}"),
            _ => formatter.write_str("everything"),
        }
    }
}

impl Stop {
    /// By then every proxy that is not held up has read it, or that it is lifted.
    pub const SPREAD: Duration = Duration::from_secs(1);

    /// The same selector stopped anew has another.
    pub fn id(&self) -> String {
        format!("{}:{}", self.at.timestamp_millis(), self.selector)
    }

    /// Names a task in its report, as JSON that is also the start of its line there.
    pub fn name_task(Task { holder, id, .. }: &Task) -> String {
        json!({ "agent": holder.agent, "caller": holder.caller(), "task_id": id, "replica": holder.replica })
            .to_string()
    }

    /// The same for a send whose task is not on record.
    pub fn name_send(agent: &str, caller: &str, task_id: Option<&str>, sender: Sender) -> String {
        json!({ "agent": agent, "caller": caller, "task_id": task_id, "request_id": hex::encode(sender.request_id) })
            .to_string()
    }

    fn count(&self, what: &str, name: String) -> Count {
        Count { group: format!("{what}:{}", self.id()), name, retention: CANCELS_RETENTION }
    }

    fn event(&self, kind: EventKind) -> Event {
        let Selector { caller, agent } = self.selector.clone();
        Event { caller, agent, reason: (kind == EventKind::Stop).then(|| self.reason.clone()), ..Event::now(kind) }
    }
}

impl Cancellation {
    const ALL: [Self; 11] = [
        Self::NoAgent,
        Self::Unreachable,
        Self::Waiting,
        Self::Unrecorded,
        Self::NoAnswer,
        Self::Refused,
        Self::Accepted,
        Self::Abandoned,
        Self::Lost,
        Self::Ended,
        Self::Cancelled,
    ];

    pub fn was_sent(self) -> bool {
        self > Self::Unreachable
    }
}

impl Reader {
    /// Oldest first.
    pub async fn stops(&self) -> Result<Vec<Stop>, Unavailable> {
        let stops = self.backend.records(Table::Stops).await?;
        let stops: Result<Vec<Stop>, _> = stops.iter().map(|json| serde_json::from_str(json)).collect();
        let mut stops = stops.map_err(|_| Unavailable("the record of a stop is damaged".into()))?;
        stops.sort_by_cached_key(Stop::id);
        Ok(stops)
    }

    /// Those that had not ended when they were last seen.
    pub async fn open_tasks(&self, selector: &Selector, aliases: &Aliases) -> Result<Vec<Task>, Unavailable> {
        let is_selected = |holder: &Holder| !holder.is_apart() && selector.has_holder(holder, aliases);
        let (holders, mut tasks) = (self.backend.holders().await?, Vec::new());
        let clients = holders.iter().filter(|it| is_selected(it)).map(|it| (it.agent.clone(), it.owner.clone()));
        for client in BTreeSet::from_iter(clients) {
            for state in State::all().filter(|state| !state.is_terminal()) {
                let (clients, state) = (vec![client.clone()], Some(state));
                let mut query = Query {
                    clients,
                    context: None,
                    state,
                    status_from: None,
                    after: None,
                    limit: PAGE,
                    wants_total: false,
                };
                loop {
                    let page = self.backend.list(query.clone()).await?.tasks;
                    query.after = page.get(PAGE - 1).map(|last| (last.status_at, last.id.clone()));
                    tasks.extend(page.into_iter().filter(|task| is_selected(&task.holder)));
                    if query.after.is_none() {
                        break;
                    }
                }
            }
        }
        Ok(tasks)
    }

    /// By [`Stop::name_task`]. `None` while a proxy is asking.
    pub async fn cancellations(&self, stop: &Stop) -> Result<HashMap<String, Option<Cancellation>>, Unavailable> {
        let claims = self.backend.counts(format!("claims:{}", stop.id())).await?.into_iter();
        let mut all = HashMap::from_iter(claims.filter(|(_, count)| *count > 0).map(|(name, _)| (name, None)));
        let outcomes = self.backend.counts(format!("cancels:{}", stop.id())).await?;
        for (name, number) in outcomes.into_iter().filter(|(_, number)| *number != HAS_TASK) {
            all.insert(name, Cancellation::ALL.into_iter().find(|it| *it as i64 == number));
        }
        Ok(all)
    }

    /// Whether a proxy has said that it is in force, and has told it of the sends that were under way there.
    pub async fn is_confirmed(&self, stop: &Stop) -> Result<bool, Unavailable> {
        Ok(!self.backend.counts(format!("confirmed:{}", stop.id())).await?.is_empty())
    }
}

impl Store {
    /// It replaces one with the same selector.
    pub async fn stop(&self, stop: &Stop) -> Result<(), Unavailable> {
        let record = Change::SetRecord(Table::Stops, stop.selector.to_string(), serde_json::to_string(stop).ok());
        self.write(vec![record, self.append(Log::Operations, stop.event(EventKind::Stop).to_line())]).await
    }

    pub async fn resume(&self, stop: &Stop) -> Result<(), Unavailable> {
        let record = Change::SetRecord(Table::Stops, stop.selector.to_string(), None);
        self.write(vec![record, self.append(Log::Operations, stop.event(EventKind::Resume).to_line())]).await
    }

    /// Whether this process is the one of its fleet that is to cancel the task.
    pub async fn claim_cancel(&self, stop: &Stop, task: &Task) -> Result<bool, Unavailable> {
        let claim = stop.count("claims", Stop::name_task(task));
        Ok(self.backend.commit(vec![Condition::Below(claim.clone(), 1)], vec![Change::Add(claim, 1)]).await?.is_ok())
    }

    /// It is written with the rest of the activity.
    pub fn note_open_send(&self, stop: &Stop, name: String, outcome: Cancellation) {
        self.activity.note_change(Change::Raise(stop.count("cancels", name), outcome as i64));
    }

    /// For a send that was `Waiting`.
    pub fn note_send_has_task(&self, stop: &Stop, name: String) {
        self.activity.note_change(Change::Raise(stop.count("cancels", name), HAS_TASK));
    }

    /// It is written no sooner than the open sends that were noted before.
    pub fn confirm(&self, stop: &Stop) {
        self.activity.note_change(Change::Raise(stop.count("confirmed", String::new()), 1));
    }

    /// One that was not sent may be claimed again.
    pub async fn note_cancel(&self, stop: &Stop, task: &Task, outcome: Cancellation) {
        let release = (!outcome.was_sent()).then(|| Change::Add(stop.count("claims", Stop::name_task(task)), -1));
        let note = Change::Raise(stop.count("cancels", Stop::name_task(task)), outcome as i64);
        self.write_or_keep([note].into_iter().chain(release).collect()).await;
    }
}
