//! The SQL that writes and removes records. `put` runs in a transaction that holds the file's write lock.

use std::sync::Arc;

use chrono::Utc;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::queries::{self, hash};
use super::{hooks, pairings};
use crate::store::{Claim, Record, Task, UNCONFIRMED_WEBHOOK_SECS};

/// `host` is this process's number, for a hosted task that it starts.
pub fn put(
    connection: &Connection,
    record: &Record,
    host: Option<u8>,
    now: i64,
    max_queue_bytes: usize,
) -> Result<Option<Claim>> {
    let done = |done: bool| done.then_some(Claim { replica: None });
    match record {
        Record::Task { source, task, body } => put_task(connection, source, task, body.as_deref(), host, now),
        Record::Context { source, id, owner, replica } => {
            Ok(put_context(connection, source, id, owner, replica, now)?.1)
        }
        Record::Webhook(webhook) => hooks::put(connection, webhook, now).map(done),
        Record::WebhookRemoved { source, task_id, config_id } => {
            hooks::remove(connection, source, task_id, config_id).map(|()| None)
        }
        Record::Notification { key, body } => hooks::enqueue(connection, key, body, now, max_queue_bytes).map(done),
        Record::Attempt { id, retry_at } => hooks::note_attempt(connection, *id, *retry_at).map(|()| None),
        Record::Pairing(step) => pairings::take_step(connection, step, now).map(done),
        Record::End { source, task, body, notifications } => {
            if queries::task(connection, source, &task.id)?.is_some_and(|known| known.state.is_terminal()) {
                return Ok(None);
            }
            for (key, body) in notifications {
                hooks::enqueue(connection, key, body, now, max_queue_bytes)?;
            }
            put_task(connection, source, task, Some(body), None, now)
        }
    }
}

fn put_task(
    connection: &Connection,
    source: &str,
    task: &Task,
    body: Option<&str>,
    host: Option<u8>,
    now: i64,
) -> Result<Option<Claim>> {
    let Task { id, agent, owner, replica, context_id, state, status_at, .. } = task;
    let context = context_id.as_ref().map(|id| put_context(connection, source, id, owner, replica, now)).transpose()?;
    let (context, id_hash, state) = (context.map(|(number, _)| number), hash(id), state.number());
    let find = "SELECT rowid, owner, replica FROM tasks WHERE id_hash = ?1 AND source = ?2 AND id = ?3";
    let Some(known) =
        connection.prepare_cached(find)?.query_row(params![id_hash, source, id], Known::read).optional()?
    else {
        let values =
            params![source, id, id_hash, agent, owner, context_id, context, state, status_at, now, replica, host, body];
        connection
            .prepare_cached("INSERT INTO tasks (source, id, id_hash, agent, owner, context_id, context, state, status_at, touched_at,
                                    replica, host, body)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute(values)?;
        connection
            .prepare_cached("INSERT INTO task_counts VALUES (?, ?, ?, 1) ON CONFLICT DO UPDATE SET count = count + 1")?
            .execute(params![owner, agent, state])?;
        return Ok(Some(Claim { replica: replica.clone() }));
    };
    if known.owner != *owner {
        return Ok(None);
    }
    // State 0 is unspecified, and those listed are terminal.
    let update =
        "UPDATE tasks SET context_id = coalesce(context_id, ?2), context = coalesce(context, ?3), touched_at = ?7,
                      state = iif(?4 != 0 AND state NOT IN (3, 4, 5, 7), ?4, state),
                      status_at = iif(?4 != 0 AND state NOT IN (3, 4, 5, 7), ?5, status_at),
                      body = iif(state IN (3, 4, 5, 7), body, coalesce(?6, body))
                  WHERE rowid = ?1";
    connection.prepare_cached(update)?.execute(params![known.row, context_id, context, state, status_at, body, now])?;
    // A context outlives its tasks, which are listed through it.
    let touch = "UPDATE contexts SET touched_at = ?2 WHERE number = (SELECT context FROM tasks WHERE rowid = ?1)";
    connection.prepare_cached(touch)?.execute([known.row, now])?;
    Ok(Some(Claim { replica: known.replica }))
}

/// Also returns the context's number, whoever owns it.
fn put_context(
    connection: &Connection,
    source: &str,
    id: &str,
    owner: &str,
    replica: &Option<Arc<str>>,
    now: i64,
) -> Result<(i64, Option<Claim>)> {
    let (find, id_hash) =
        ("SELECT number, owner, replica FROM contexts WHERE id_hash = ?1 AND source = ?2 AND id = ?3", hash(id));
    let Some(known) =
        connection.prepare_cached(find)?.query_row(params![id_hash, source, id], Known::read).optional()?
    else {
        let mut insert = connection.prepare_cached("INSERT INTO contexts VALUES (NULL, ?, ?, ?, ?, ?, ?)")?;
        return Ok((
            insert.insert(params![source, id, id_hash, owner, now, replica])?,
            Some(Claim { replica: replica.clone() }),
        ));
    };
    let is_own = *known.owner == *owner;
    let replica = known.replica.or_else(|| replica.clone().filter(|_| is_own));
    let mut update =
        connection.prepare_cached("UPDATE contexts SET touched_at = ?2, replica = ?3 WHERE number = ?1")?;
    update.execute(params![known.row, now, replica])?;
    Ok((known.row, is_own.then_some(Claim { replica })))
}

struct Known {
    row: i64,
    owner: Arc<str>,
    replica: Option<Arc<str>>,
}

impl Known {
    fn read(row: &Row<'_>) -> Result<Self> {
        Ok(Self { row: row.get(0)?, owner: row.get(1)?, replica: row.get(2)? })
    }
}

/// Removes up to `limit` old records of each kind, and returns whether there may be more.
pub fn expire(connection: &Connection, before: i64, limit: u16) -> Result<bool> {
    let mut more = false;
    for table in ["tasks", "contexts", "webhooks"] {
        let sql =
            format!("DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE touched_at < ?1 LIMIT ?2)");
        more |= connection.execute(&sql, params![before, limit])? == usize::from(limit);
    }
    let unconfirmed = Utc::now().timestamp() - UNCONFIRMED_WEBHOOK_SECS;
    connection.execute("DELETE FROM webhooks WHERE task_id IS NULL AND touched_at < ?1", [unconfirmed])?;
    Ok(more)
}
