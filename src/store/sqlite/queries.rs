//! The SQL for tasks and contexts.

use std::sync::Arc;

use chrono::Utc;
use rusqlite::{Connection, OptionalExtension, Result, Row, ToSql, params};

use super::hosts::Hosts;
use super::{hooks, pairings};
use crate::a2a::State;
use crate::store::{Claim, Page, Query, Record, Task, UNCONFIRMED_WEBHOOK_SECS, Unfinished};

const COLUMNS: &str = "id, agent, owner, context_id, state, status_at, replica, body IS NOT NULL";

pub fn put(
    connection: &Connection,
    record: &Record,
    host: Option<u8>,
    now: i64,
    max_queue_bytes: usize,
) -> Result<Option<Claim>> {
    let upsert = |sql, values: &[&dyn ToSql]| {
        connection.prepare_cached(sql)?.query_row(values, |row| Ok(Claim { replica: row.get(0)? })).optional()
    };
    let claim_context = |source: &Arc<str>, id: &str, owner: &Arc<str>, replica: &Option<Arc<str>>| {
        let sql = "INSERT INTO contexts VALUES (?1, ?2, ?3, ?4, ?5)
                   ON CONFLICT DO UPDATE SET touched_at = ?4, replica = coalesce(replica, ?5) WHERE owner = ?3
                   RETURNING replica";
        upsert(sql, params![source, id, owner, now, replica])
    };
    let done = |done: bool| done.then_some(Claim { replica: None });
    let (source, task, body) = match record {
        Record::Task { source, task, body } => (source, task, body.as_ref()),
        Record::Context { source, id, owner, replica } => return claim_context(source, id, owner, replica),
        Record::Webhook(webhook) => return hooks::put(connection, webhook, now).map(done),
        Record::WebhookRemoved { source, task_id, config_id } => {
            return hooks::remove(connection, source, task_id, config_id).map(|()| None);
        }
        Record::Notification { key, body } => {
            return hooks::enqueue(connection, key, body, now, max_queue_bytes).map(done);
        }
        Record::Attempt { id, retry_at } => {
            return hooks::note_attempt(connection, *id, *retry_at).map(|()| None);
        }
        Record::Pairing(step) => return pairings::take_step(connection, step, now).map(done),
        Record::End { source, task, body, notifications } => {
            if self::task(connection, source, &task.id)?.is_some_and(|known| known.state.is_terminal()) {
                return Ok(None);
            }
            for (key, body) in notifications {
                hooks::enqueue(connection, key, body, now, max_queue_bytes)?;
            }
            (source, task, Some(body))
        }
    };
    let sql = "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?11, ?10) ON CONFLICT DO UPDATE SET
                   context_id = coalesce(context_id, ?5),
                   state = iif(?6 != 0 AND state NOT IN (3, 4, 5, 7), ?6, state),
                   status_at = iif(?6 != 0 AND state NOT IN (3, 4, 5, 7), ?7, status_at),
                   body = iif(state IN (3, 4, 5, 7), body, coalesce(?10, body)),
                   touched_at = ?8
               WHERE owner = ?4
               RETURNING replica";
    let values = params![
        source,
        task.id,
        task.agent,
        task.owner,
        task.context_id,
        task.state.number(),
        task.status_at,
        now,
        task.replica,
        body,
        host
    ];
    let claim = upsert(sql, values)?;
    if let Some(context_id) = &task.context_id {
        claim_context(source, context_id, &task.owner, &task.replica)?;
    }
    Ok(claim)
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

pub fn task(connection: &Connection, source: &str, id: &str) -> Result<Option<Task>> {
    let sql = format!("SELECT {COLUMNS} FROM tasks WHERE source = ?1 AND id = ?2");
    connection.prepare_cached(&sql)?.query_row([source, id], read_task).optional()
}

pub fn tasks_named(connection: &Connection, id: &str) -> Result<Vec<Task>> {
    connection
        .prepare_cached(&format!("SELECT {COLUMNS} FROM tasks WHERE id = ?1"))?
        .query_map([id], read_task)?
        .collect()
}

pub fn body(connection: &Connection, source: &str, id: &str) -> Result<Option<String>> {
    let mut statement = connection.prepare_cached("SELECT body FROM tasks WHERE source = ?1 AND id = ?2")?;
    statement.query_row([source, id], |row| row.get(0)).optional().map(Option::flatten)
}

pub fn unfinished(connection: &Connection, hosts: &Hosts) -> Result<Vec<Unfinished>> {
    let read =
        |row: &Row<'_>| Ok(Unfinished { source: row.get(0)?, id: row.get(1)?, host: hosts.numbered(row.get(2)?) });
    connection
        .prepare_cached("SELECT source, id, host FROM tasks WHERE host IS NOT NULL AND state = 2")?
        .query_map([], read)?
        .collect()
}

pub fn list(connection: &Connection, query: &Query) -> Result<Page> {
    let state = query.state.map(State::number);
    let optional: [(_, Option<&dyn ToSql>); 3] = [
        (" AND context_id = ?", query.context_id.as_ref().map(|it| it as _)),
        (" AND state = ?", state.as_ref().map(|it| it as _)),
        (" AND status_at >= ?", query.status_from.as_ref().map(|it| it as _)),
    ];
    let mut filter = "owner = ? AND agent = ?".to_owned();
    let mut values: Vec<&dyn ToSql> = vec![&query.owner, &query.agent];
    for (condition, value) in optional.into_iter().filter_map(|(condition, value)| Some((condition, value?))) {
        filter += condition;
        values.push(value);
    }
    // Without statistics, SQLite cannot know that a context is the narrowest filter.
    let tasks = if query.context_id.is_some() { "tasks INDEXED BY tasks_by_context" } else { "tasks" };
    let count = match (&query.context_id, query.status_from) {
        (None, None) => format!("SELECT coalesce(sum(count), 0) FROM task_counts WHERE {filter}"),
        _ => format!("SELECT count(*) FROM {tasks} WHERE {filter}"),
    };
    // One transaction, so that the total agrees with the page.
    let snapshot = connection.unchecked_transaction()?;
    let total: i64 = snapshot.prepare_cached(&count)?.query_row(&*values, |row| row.get(0))?;
    if let Some((status_at, id)) = &query.after {
        filter += " AND (status_at, id) < (?, ?)";
        values.extend([status_at as &dyn ToSql, id]);
    }
    let limit = query.limit as i64;
    values.push(&limit);
    let page = format!("SELECT {COLUMNS} FROM {tasks} WHERE {filter} ORDER BY status_at DESC, id DESC LIMIT ?");
    let tasks = snapshot.prepare_cached(&page)?.query_map(&*values, read_task)?.collect::<Result<_>>()?;
    Ok(Page { tasks, total: total as usize })
}

fn read_task(row: &Row<'_>) -> Result<Task> {
    Ok(Task {
        id: row.get(0)?,
        agent: row.get(1)?,
        owner: row.get(2)?,
        context_id: row.get(3)?,
        state: State::numbered(row.get(4)?).unwrap_or(State::UNSPECIFIED),
        status_at: row.get(5)?,
        replica: row.get(6)?,
        is_hosted: row.get(7)?,
    })
}
