//! The backend that a fleet shares: Redis or Valkey. Each method is one run of the script in `lua/`.

mod bus;
mod connection;
mod migration;
mod primary;
mod script;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use connection::Connection;
use primary::Primary;
use serde::Serialize;
use tokio::time::timeout;
use wire::{Operation, damaged, object, read, read_context, read_counts, read_task, sortable};

use super::backend::{Backend, Body, Change, Condition, Counters, Log, NOT_MIGRATED, Table, Unmet, Webhooks};
use super::backlog::Backlog;
use super::usage::Usage;
use super::{
    Bus, Busy, ContextKey, Delivery, Found, Holder, Host, Lockout, Migration, Page, Pairing, Query, Task, TaskId,
    Unavailable, Webhook,
};
use crate::a2a::State;
use crate::config::{Rate, RedisSettings, StateSettings};

/// A rate has its own counters to fall back on, so it waits less than a record does.
const RATE_TIMEOUT: Duration = Duration::from_millis(500);

/// `WAIT` speaks only of its own connection's writes, so every other command waits behind it.
const MAX_REPLICA_WAIT_MS: u32 = 200;

/// Of tasks, so that no call waits long behind a query of the history.
const PAGE: usize = 250;

pub struct Redis(Arc<Connection>);

impl Redis {
    /// Connects in the background: a proxy can serve much without it.
    pub fn start(
        redis: &RedisSettings,
        settings: &StateSettings,
        usage: &Arc<Usage>,
        backlog: &Arc<Backlog>,
        migration: Option<Migration>,
    ) -> Result<Self, String> {
        Connection::start(Primary::new(redis)?, settings, usage, backlog, migration)
            .map(Self)
            .map_err(|error| error.to_string())
    }

    async fn run(&self, name: &'static str, arguments: impl Serialize) -> Result<Vec<String>, Unavailable> {
        self.0.run(Operation::new(name, arguments)).await
    }
}

#[async_trait]
impl Backend for Redis {
    async fn ready(&self) -> Result<(), Unavailable> {
        self.0.open().await.map(drop)
    }

    fn last_error(&self) -> Option<Unavailable> {
        self.0.last_error()
    }

    fn lag(&self) -> Option<Unavailable> {
        self.last_error()
            .or_else(|| self.0.has_just_recovered().then(|| Unavailable("Redis has only just come back".into())))
    }

    fn list_lag(&self) -> Option<Unavailable> {
        self.lag().filter(|_| !self.0.is_full_but_complete())
    }

    async fn find(&self, ids: Vec<TaskId>, keys: Vec<ContextKey>) -> Result<Found, Unavailable> {
        let found = self
            .run("find", object! { ids: ids, contexts: keys.into_iter().map(wire::context).collect::<Vec<_>>() })
            .await?;
        let (count, rest) = found.split_first().ok_or_else(damaged)?;
        let (tasks, contexts) = rest.as_chunks().0.split_at_checked(read(count)?).ok_or_else(damaged)?;
        let contexts = contexts.iter().map(|it| read_context(it.each_ref())).collect::<Result<_, _>>()?;
        Ok(Found { tasks: read_tasks(tasks)?, contexts, lag: None })
    }

    async fn list(&self, query: Query) -> Result<Page, Unavailable> {
        let mut page = Page::default();
        for (agent, owner) in &query.clients {
            let arguments = object! {
                agent: agent,
                owner: owner,
                context: query.context.map(wire::context),
                state: query.state.map(State::number),
                from: query.status_from.map(sortable),
                after: query.after.as_ref().map(|(at, id)| sortable(*at) + id),
                limit: query.limit,
            };
            let found = self.run("list", arguments).await?;
            let (total, tasks) = found.split_first().ok_or_else(damaged)?;
            page.total += read::<usize>(total)?;
            page.tasks.extend(read_tasks(tasks.as_chunks().0)?);
        }
        page.tasks.sort_by(|one, other| (other.status_at, &other.id).cmp(&(one.status_at, &one.id)));
        page.tasks.truncate(query.limit);
        Ok(page)
    }

    async fn unfinished(&self) -> Result<Vec<(Task, Host)>, Unavailable> {
        let unfinished = |[holder, id, task, host]: &[String; 4]| {
            let host = match host.as_str() {
                "" => Host::Gone,
                own if own == self.0.host => Host::This,
                _ => Host::Other,
            };
            Ok((read_task([holder, id, task])?, host))
        };
        self.run("unfinished", ()).await?.as_chunks().0.iter().map(unfinished).collect()
    }

    async fn body(&self, of: Body) -> Result<Option<Vec<u8>>, Unavailable> {
        let operation = match of {
            Body::Result(holder, id) => Operation::new("result", object! { holder: wire::holder(&holder), id: id }),
            Body::Notification(id) => Operation::new("notification", id.to_string()),
        };
        Ok(self.0.run(operation).await?.pop())
    }

    async fn webhooks(&self, of: Webhooks) -> Result<Vec<Webhook>, Unavailable> {
        let arguments = match of {
            Webhooks::WithKey(key) => object! { key: key },
            Webhooks::OfTask(task) => object! { task: task },
        };
        self.run("webhooks", arguments).await?.iter().map(|json| read(json)).collect()
    }

    async fn lease(&self, busy: Busy, limit: usize) -> Result<Vec<Delivery>, Unavailable> {
        let deliveries: Vec<_> = busy.deliveries.iter().map(i64::to_string).collect();
        let due = self.run("lease", object! { deliveries: deliveries, accounts: busy.accounts, limit: limit }).await?;
        let delivery = |[id, webhook, attempts, bytes]: &[String; 4]| {
            Ok(Delivery { id: read(id)?, webhook: read(webhook)?, attempts: read(attempts)?, body_bytes: read(bytes)? })
        };
        due.as_chunks().0.iter().map(delivery).collect()
    }

    async fn pairings(&self, known: Option<i64>) -> Result<Option<(i64, Vec<Pairing>)>, Unavailable> {
        let found = self.run("pairings", known.map(|it| it.to_string())).await?;
        let Some((version, pairings)) = found.split_last() else { return Ok(None) };
        Ok(Some((read(version)?, pairings.iter().map(|json| read(json)).collect::<Result<_, _>>()?)))
    }

    async fn holders(&self) -> Result<Vec<Arc<Holder>>, Unavailable> {
        let found = self.run("holders", script::FORMAT).await?;
        let (_, holders) = found.split_first().ok_or_else(|| Unavailable(NOT_MIGRATED.into()))?;
        holders.iter().map(|json| read(json)).collect()
    }

    async fn sent(&self, holders: Vec<Arc<Holder>>, mut since: i64, limit: usize) -> Result<Vec<Task>, Unavailable> {
        let mut newest = Vec::new();
        for holder in holders {
            // A page goes on at the time of the last one's end, past as many as have been seen at that time.
            let (mut until, mut seen) = (i64::from(u32::MAX) * 1000, 0);
            for _ in 0..limit.div_ceil(PAGE) {
                let (from, to) = (since.to_string(), until.to_string());
                let range = object! { holder: wire::holder(&holder), from: from, to: to, skip: seen, limit: PAGE };
                let page = read_tasks(self.run("sent", range).await?.as_chunks().0)?;
                let last = page.get(PAGE - 1).map(|task| task.sent_at);
                seen = page.iter().filter(|it| Some(it.sent_at) == last).count()
                    + if last == Some(until) { seen } else { 0 };
                newest.extend(page);
                let Some(last) = last else { break };
                until = last;
            }
            newest.sort_by_key(|task: &Task| -task.sent_at);
            newest.truncate(limit);
            since = newest.last().filter(|_| newest.len() == limit).map_or(since, |oldest| oldest.sent_at);
        }
        Ok(newest)
    }

    async fn counts(&self, group: String) -> Result<Vec<(String, i64)>, Unavailable> {
        Ok(read_counts(&self.run("counts", group).await?))
    }

    async fn entries(&self, log: Log, after: i64) -> Result<Vec<(i64, String)>, Unavailable> {
        let entries = self.run("entries", object! { log: log as u8, after: after.to_string() }).await?;
        entries.as_chunks().0.iter().map(|[position, entry]| Ok((read(position)?, entry.clone()))).collect()
    }

    async fn records(&self, table: Table) -> Result<Vec<String>, Unavailable> {
        self.run("records", table.name()).await
    }

    async fn commit(&self, conditions: Vec<Condition>, changes: Vec<Change>) -> Result<Result<(), Unmet>, Unavailable> {
        let reply: Vec<String> = self.0.run(Operation::commit(&conditions, &changes, &self.0.settings())).await?;
        let (unmet, accounts) = reply.split_first().ok_or_else(damaged)?;
        self.0.usage.update(read_counts(accounts));
        Ok(if unmet.is_empty() { Ok(()) } else { Err(Unmet(read(unmet)?)) })
    }

    async fn replicate(&self) -> Result<(), Unavailable> {
        let mut connection = self.0.open().await?;
        // A managed Redis may hide its replicas, and is then left to its operator.
        let info: String = redis::cmd("INFO").arg("replication").query_async(&mut connection).await.unwrap_or_default();
        if !info.contains("state=online") {
            return Ok(());
        }
        let replicas: u32 = redis::cmd("WAIT").arg(1).arg(MAX_REPLICA_WAIT_MS).query_async(&mut connection).await?;
        if replicas > 0 { Ok(()) } else { Err(Unavailable("no replica of Redis has confirmed a write".into())) }
    }

    fn bus(&self) -> Option<&dyn Bus> {
        Some(self)
    }

    fn counters(&self) -> Option<&dyn Counters> {
        Some(self)
    }
}

#[async_trait]
impl Counters for Redis {
    async fn spend(&self, rates: &[(String, Rate)], calls: i8) -> Result<Result<(), Duration>, Unavailable> {
        let rate = |(name, rate): &(String, Rate)| object! { name: name, micros: rate.interval.as_secs_f64() * 1e6, burst: rate.burst };
        let spend = self.run("spend", object! { rates: rates.iter().map(rate).collect::<Vec<_>>(), calls: calls });
        read_wait(&timeout(RATE_TIMEOUT, spend).await.map_err(|_| Unavailable("Redis is slow to answer".into()))??)
    }

    async fn attempt(
        &self,
        client: &str,
        is_right: bool,
        lockout: Lockout,
    ) -> Result<Result<(), Duration>, Unavailable> {
        let (max_wrong, millis) = (lockout.max_wrong, lockout.duration.as_millis() as u64);
        read_wait(
            &self
                .run("attempt", object! { client: client, is_right: is_right, max_wrong: max_wrong, millis: millis })
                .await?,
        )
    }
}

fn read_tasks(texts: &[[String; 3]]) -> Result<Vec<Task>, Unavailable> {
    texts.iter().map(|task| read_task(task.each_ref())).collect()
}

fn read_wait(reply: &[String]) -> Result<Result<(), Duration>, Unavailable> {
    let Some(micros) = reply.first() else { return Ok(Ok(())) };
    Ok(Err(Duration::from_micros(micros.parse().map_err(|_| damaged())?)))
}
