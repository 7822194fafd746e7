//! The SQL for webhooks and their queue.

use rusqlite::{Connection, OptionalExtension, Result, Row, params};
use serde_json::json;

use crate::a2a::Version;
use crate::store::{
    Busy, Delivery, MAX_QUEUED_BYTES_PER_WEBHOOK, MAX_QUEUED_PER_WEBHOOK, MAX_WEBHOOKS_PER_TASK, Webhook,
};

const COLUMNS: &str = "key, source, agent, caller, owner, replica, task_id, config_id, settings, is_v03";

/// Returns false if the task has too many.
pub fn put(connection: &Connection, webhook: &Webhook, now: i64) -> Result<bool> {
    let Webhook { key, source, agent, caller, owner, replica, task_id, config_id, settings, version } = webhook;
    let namesake = "SELECT key FROM webhooks WHERE source = ?1 AND task_id = ?2 AND config_id = ?3 AND key != ?4";
    let namesake = connection
        .prepare_cached(namesake)?
        .query_row(params![source, task_id, config_id, key], |row| row.get::<_, String>(0));
    if let Some(replaced) = namesake.optional()? {
        connection
            .execute("UPDATE deliveries SET webhook = ?1, due_at = NULL WHERE webhook IN (?1, ?2)", [key, &replaced])?;
        connection.execute("DELETE FROM webhooks WHERE key = ?1", [&replaced])?;
        advance(connection, key)?;
    }
    let sql = format!(
        "INSERT INTO webhooks ({COLUMNS}, touched_at) SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11
         WHERE (SELECT count(*) FROM webhooks WHERE source = ?2 AND task_id = ?7 AND key != ?1) < {MAX_WEBHOOKS_PER_TASK}
         ON CONFLICT DO UPDATE SET task_id = ?7, config_id = ?8"
    );
    let is_v03 = *version == Version::V03;
    let values = params![key, source, agent, caller, owner, replica, task_id, config_id, settings, is_v03, now];
    Ok(connection.prepare_cached(&sql)?.execute(values)? == 1)
}

/// One without an id goes by its task's. A trigger removes its queue too.
pub fn remove(connection: &Connection, source: &str, task_id: &str, config_id: &str) -> Result<()> {
    let sql = "DELETE FROM webhooks WHERE source = ?1 AND task_id = ?2 AND coalesce(config_id, task_id) = ?3";
    connection.prepare_cached(sql)?.execute([source, task_id, config_id]).map(drop)
}

pub fn by_key(connection: &Connection, key: &str) -> Result<Option<Webhook>> {
    connection
        .prepare_cached(&format!("SELECT {COLUMNS} FROM webhooks WHERE key = ?1"))?
        .query_row([key], read)
        .optional()
}

pub fn of_task(connection: &Connection, source: &str, task_id: &str) -> Result<Vec<Webhook>> {
    let sql = format!("SELECT {COLUMNS} FROM webhooks WHERE source = ?1 AND task_id = ?2 ORDER BY rowid");
    connection.prepare_cached(&sql)?.query_map([source, task_id], read)?.collect()
}

/// Returns false if the webhook is gone, or its queue is full.
pub fn enqueue(connection: &Connection, key: &str, body: &str, now: i64, max_queue_bytes: usize) -> Result<bool> {
    // Only the first in each queue has a time at which it is due.
    let sql = format!(
        "INSERT INTO deliveries (webhook, body, attempts, due_at) SELECT ?1, ?2, 0, iif(queued = 0, 0, NULL)
         FROM (SELECT count(*) AS queued, total(octet_length(body)) AS bytes FROM deliveries WHERE webhook = ?1)
         WHERE queued < {MAX_QUEUED_PER_WEBHOOK} AND bytes < {MAX_QUEUED_BYTES_PER_WEBHOOK}
             AND (SELECT queued_bytes FROM counters) + octet_length(?2) <= {max_queue_bytes}"
    );
    let touch = "UPDATE webhooks SET touched_at = ?2 WHERE key = ?1";
    let exists = connection.prepare_cached(touch)?.execute(params![key, now])? == 1;
    Ok(exists && connection.prepare_cached(&sql)?.execute([key, body])? == 1)
}

pub fn note_attempt(connection: &Connection, id: i64, retry_at: Option<i64>) -> Result<()> {
    if retry_at.is_some() {
        let sql = "UPDATE deliveries SET attempts = attempts + 1, due_at = ?2 WHERE id = ?1 AND due_at IS NOT NULL";
        return connection.prepare_cached(sql)?.execute(params![id, retry_at]).map(drop);
    }
    let mut delete = connection.prepare_cached("DELETE FROM deliveries WHERE id = ?1 RETURNING webhook")?;
    let key: Option<String> = delete.query_row([id], |row| row.get(0)).optional()?;
    key.map_or(Ok(()), |key| advance(connection, &key))
}

/// Makes the first in a queue due.
fn advance(connection: &Connection, key: &str) -> Result<()> {
    let sql = "UPDATE deliveries SET due_at = coalesce(due_at, 0) WHERE id = (SELECT min(id) FROM deliveries WHERE webhook = ?1)";
    connection.prepare_cached(sql)?.execute([key]).map(drop)
}

pub fn due(connection: &Connection, now: i64, busy: &Busy, limit: usize) -> Result<Vec<Delivery>> {
    let sql = format!(
        "SELECT {COLUMNS}, id, body, attempts FROM deliveries JOIN webhooks ON webhook = key
         WHERE due_at <= ?1 AND id NOT IN (SELECT value FROM json_each(?2))
             AND caller NOT IN (SELECT value FROM json_each(?3))
         ORDER BY due_at, id LIMIT ?4"
    );
    let delivery = |row: &Row<'_>| {
        Ok(Delivery { webhook: read(row)?, id: row.get(10)?, body: row.get(11)?, attempts: row.get(12)? })
    };
    let values = params![now, json!(busy.deliveries).to_string(), json!(busy.callers).to_string(), limit as i64];
    connection.prepare_cached(&sql)?.query_map(values, delivery)?.collect()
}

fn read(row: &Row<'_>) -> Result<Webhook> {
    Ok(Webhook {
        key: row.get(0)?,
        source: row.get(1)?,
        agent: row.get(2)?,
        caller: row.get(3)?,
        owner: row.get(4)?,
        replica: row.get(5)?,
        task_id: row.get(6)?,
        config_id: row.get(7)?,
        settings: row.get(8)?,
        version: if row.get(9)? { Version::V03 } else { Version::V1 },
    })
}
