//! The SQL that reads tasks.

use rusqlite::{Connection, OptionalExtension, Result, Row, ToSql, params};
use sha2::{Digest, Sha256};

use super::hosts::Hosts;
use crate::a2a::State;
use crate::store::{Page, Query, Task, Unfinished};

const COLUMNS: &str = "id, agent, owner, context_id, state, status_at, replica, body IS NOT NULL";

pub fn hash(id: &str) -> i64 {
    Sha256::digest(id)[..6].iter().fold(0, |hash, byte| hash << 8 | i64::from(*byte))
}

pub fn task(connection: &Connection, source: &str, id: &str) -> Result<Option<Task>> {
    let sql = format!("SELECT {COLUMNS} FROM tasks WHERE source = ?1 AND id = ?2 AND id_hash = ?3");
    connection.prepare_cached(&sql)?.query_row(params![source, id, hash(id)], read_task).optional()
}

pub fn tasks_named(connection: &Connection, id: &str) -> Result<Vec<Task>> {
    connection
        .prepare_cached(&format!("SELECT {COLUMNS} FROM tasks WHERE id = ?1 AND id_hash = ?2"))?
        .query_map(params![id, hash(id)], read_task)?
        .collect()
}

pub fn body(connection: &Connection, source: &str, id: &str) -> Result<Option<String>> {
    let mut statement =
        connection.prepare_cached("SELECT body FROM tasks WHERE source = ?1 AND id = ?2 AND id_hash = ?3")?;
    statement.query_row(params![source, id, hash(id)], |row| row.get(0)).optional().map(Option::flatten)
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
    let context_hash = query.context_id.as_deref().map(hash);
    let optional: [(_, Option<&dyn ToSql>); _] = [
        (" AND context IN (SELECT number FROM contexts WHERE id_hash = ?)", context_hash.as_ref().map(|it| it as _)),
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
