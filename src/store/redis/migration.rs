//! Moves the keys of format 2 into the present format.
//!
//! Each step writes one key's records and deletes that key, atomically. So any proxy can go on
//! where a killed one stopped, and several can work side by side.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, cmd};
use serde_json::Value;

use super::script::{FORMAT, invoke};
use super::wire::{Operation, Settings, damaged, read, read_sortable};
use crate::store::backend::Change;
use crate::store::format2::{OldContext, OldTask, OldWebhook};
use crate::store::{Migration, Unavailable};

/// What `legation:format` holds in format 2, and while that is being migrated.
pub const MARKS: [&str; 2] = ["1", "1 to 3"];
/// Longer than `steady-since` outlives the last heartbeat of an earlier release.
const MAX_WAIT_FOR_OTHERS: Duration = Duration::from_millis(2500);
const KEYS_PER_SCAN: usize = 500;
/// What is left once the records have been moved.
const LEFTOVERS: [&str; 10] = [
    "list:*",
    "body:*",
    "webhooks:*",
    "queue:*",
    "delivery:*",
    "touched",
    "unfinished",
    "due",
    "queued-bytes",
    "webhook-expiry",
];

pub struct Migrator<'a> {
    pub connection: MultiplexedConnection,
    pub migration: &'a Migration,
    /// As for any transaction.
    pub settings: Settings<'a>,
}

impl Migrator<'_> {
    /// Waits until no proxy of the earlier release is running, so that none loses what it has yet to write.
    pub async fn begin(&self) -> Result<(), Unavailable> {
        const BEGIN: &str = "local format = redis.call('GET', KEYS[1])
            if format == ARGV[1] and redis.call('EXISTS', KEYS[2]) == 1 then return 0 end
            if format == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2]) end return 1";
        let (mut begin, started) = (cmd("EVAL"), Instant::now());
        begin.arg(BEGIN).arg(2).arg(&["legation:format", "legation:steady-since"]).arg(&MARKS);
        while !begin.query_async::<bool>(&mut self.connection.clone()).await? {
            if started.elapsed() > MAX_WAIT_FOR_OTHERS {
                return Err(Unavailable("Redis is migrated once no proxy of the earlier release uses it".into()));
            }
            tokio::time::sleep(MAX_WAIT_FOR_OTHERS / 50).await;
        }
        Ok(())
    }

    pub async fn run(&self) -> Result<(), Unavailable> {
        tracing::info!("migrating the state");
        // Contexts first, since some stand for tasks.
        self.each("context:*", async |key| self.move_key(key, self.context(key).await?).await).await?;
        self.each("task:*", async |key| self.move_key(key, self.tasks(key).await?).await).await?;
        self.each("webhook:*", async |key| self.move_key(key, self.webhook(key).await?).await).await?;
        for pattern in LEFTOVERS {
            self.each(pattern, async |key| Ok(self.connection.clone().unlink(key).await?)).await?;
        }
        let () = self.connection.clone().set("legation:format", FORMAT).await?;
        tracing::info!("migrated the state");
        Ok(())
    }

    async fn each(
        &self,
        pattern: &str,
        step: impl AsyncFn(&str) -> Result<(), Unavailable>,
    ) -> Result<(), Unavailable> {
        let mut cursor = 0;
        loop {
            let mut scan = cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(format!("legation:{pattern}")).arg("COUNT").arg(KEYS_PER_SCAN);
            let (next, keys): (u64, Vec<String>) = scan.query_async(&mut self.connection.clone()).await?;
            // A few at a time, since each may hold a large result or queue.
            for keys in keys.chunks(32) {
                try_join_all(keys.iter().map(|key| step(key))).await?;
            }
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }

    async fn move_key(&self, key: &str, changes: Vec<Change>) -> Result<(), Unavailable> {
        let operation = Operation::replace(key, &changes, &self.settings);
        Ok(invoke::<String>(&mut self.connection.clone(), &operation).await.map(drop)?)
    }

    async fn context(&self, key: &str) -> Result<Vec<Change>, Unavailable> {
        let (source, id) = key["legation:context:".len()..].split_once(':').ok_or_else(damaged)?;
        let (owner, replica): (Option<String>, Option<String>) =
            self.connection.clone().hmget(key, &["owner", "replica"]).await?;
        let context = OldContext {
            source: source.into(),
            id: id.into(),
            owner: owner.unwrap_or_default(),
            replica: replica.map(Into::into),
        };
        let Some(id) = context.execution() else { return Ok(self.migration.context(context)) };
        let json: Option<String> = self.connection.clone().hget(format!("legation:task:{id}"), source).await?;
        let Some(json) = json else { return Ok(Vec::new()) };
        Ok(self.migration.execution(&context, self.task(&json).await?))
    }

    async fn tasks(&self, key: &str) -> Result<Vec<Change>, Unavailable> {
        let (by_source, mut changes): (HashMap<String, String>, _) =
            (self.connection.clone().hgetall(key).await?, Vec::new());
        for json in by_source.values() {
            let task = Some(self.task(json).await?).filter(|task| !task.is_execution());
            changes.extend(task.into_iter().flat_map(|task| self.migration.task(task)));
        }
        Ok(changes)
    }

    async fn task(&self, json: &str) -> Result<OldTask, Unavailable> {
        let (task, status_at): (OldTask, _) =
            (read(json)?, read_sortable(read::<Value>(json)?["at"].as_str().unwrap_or_default())?);
        let (name, mut reads) = (format!("{}:{}", task.source, task.id), redis::pipe());
        reads.zscore("legation:touched", &name).get(format!("legation:body:{name}"));
        let (touched_at, body): (Option<f64>, _) = reads.query_async(&mut self.connection.clone()).await?;
        Ok(OldTask { status_at, touched_at: touched_at.unwrap_or_default() as i64, body, ..task })
    }

    async fn webhook(&self, key: &str) -> Result<Vec<Change>, Unavailable> {
        let mut connection = self.connection.clone();
        let Some(json): Option<String> = connection.get(key).await? else { return Ok(Vec::new()) };
        let (webhook, mut queue): (OldWebhook, _) = (read(&json)?, Vec::new());
        for id in connection.lrange::<_, Vec<String>>(format!("legation:queue:{}", webhook.key), 0, -1).await? {
            queue.extend(connection.hget::<_, _, Option<String>>(format!("legation:delivery:{id}"), "body").await?);
        }
        Ok(self.migration.webhook(webhook, queue))
    }
}
