//! The SQL that reads tasks and contexts. A `snapshot` is a transaction that has read nothing yet.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::sync::{Arc, LazyLock};

use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::batch::{HOLDER, read_holder};
use super::columns::{Packed, context_digest, digest};
use super::hosts::Hosts;
use super::journal::{Journals, Lookup};
use crate::a2a::State;
use crate::store::{
    Context, ContextKey, Found, Holder, Host, MessageDigest, Page, Query, Sender, Task, TaskId, TaskKind,
};

const TASK: &str = "id, context_id, state, status_at, touched_at, messages, kind,
    iif(kind = 2, (SELECT length(body) FROM results WHERE task = tasks.number), NULL), sent_at, sender";
const TASKS: &str = "tasks CROSS JOIN holders ON holders.number = holder";

pub fn find(snapshot: &Connection, journals: &Journals, ids: &[TaskId], keys: &[ContextKey]) -> Result<Found> {
    let tasks = Vec::from_iter(ids.iter().map(|id| (id, journals.tasks.lookup(digest(id)))));
    let contexts = Vec::from_iter(keys.iter().map(|&key| (key, journals.contexts.lookup(context_digest(key)))));
    let mut found = Found::default();
    for (id, lookup) in tasks {
        found.tasks.extend(tasks_with(snapshot, id, &lookup)?.into_iter().map(|(_, task)| task));
    }
    for (key, lookup) in contexts {
        let mut owner = snapshot.prepare_cached(&format!(
            "SELECT {HOLDER}, messages FROM contexts CROSS JOIN holders ON holders.number = holder
             WHERE contexts.number = ? AND digest = ? AND is_owner"
        ))?;
        let read = |row: &Row<'_>| Ok(Context { holder: read_holder(row)?, key, messages: read_messages(row, 6)? });
        for number in lookup.numbers(snapshot)? {
            found.contexts.extend(owner.query_row([number, key.0], read).optional()?);
        }
    }
    Ok(found)
}

pub fn result(snapshot: &Connection, journals: &Journals, holder: &Holder, id: &TaskId) -> Result<Option<Vec<u8>>> {
    let tasks = tasks_with(snapshot, id, &journals.tasks.lookup(digest(id)))?;
    let mut result = snapshot.prepare_cached("SELECT body FROM results WHERE task = ?")?;
    let mut own = tasks.iter().filter(|(_, task)| task.holder.is_same_client(holder));
    own.find_map(|(number, _)| result.query_row([number], |row| row.get(0)).optional().transpose()).transpose()
}

pub fn unfinished(connection: &Connection, hosts: &Hosts) -> Result<Vec<(Task, Host)>> {
    let sql = format!(
        "SELECT {HOLDER}, {TASK}, host FROM running_tasks CROSS JOIN {TASKS} WHERE tasks.number = running_tasks.task"
    );
    let read = |row: &Row<'_>| {
        Ok((read_task(row)?, row.get::<_, Option<u8>>("host")?.map_or(Host::Gone, |it| hosts.numbered(it))))
    };
    connection.prepare_cached(&sql)?.query_map([], read)?.collect()
}

/// Each with its number.
pub fn holders(connection: &Connection) -> Result<Vec<(Arc<Holder>, i64)>> {
    let mut holders = connection.prepare_cached(&format!("SELECT {HOLDER}, number FROM holders"))?;
    holders.query_map([], |row| Ok((read_holder(row)?, row.get("number")?)))?.collect()
}

/// Goes through all tasks, since an index by time would cost every send.
pub fn sent(snapshot: &Connection, wanted: &[Arc<Holder>], since: i64, limit: usize) -> Result<Vec<Task>> {
    let wanted = HashSet::<_>::from_iter(wanted);
    let numbers = holders(snapshot)?.into_iter().filter(|(it, _)| wanted.contains(it)).map(|(_, number)| number);
    let sql = "SELECT sent_at, number FROM tasks NOT INDEXED
               WHERE sent_at >= ? AND holder IN (SELECT value FROM json_each(?)) ORDER BY number DESC";
    let (values, mut newest) = (params![since, serde_json::Value::from_iter(numbers).to_string()], BinaryHeap::new());
    for position in snapshot.prepare(sql)?.query_map(values, |row| <(i64, i64)>::try_from(row))? {
        newest.push(Reverse(position?));
        if newest.len() > limit {
            newest.pop();
        }
    }
    newest.into_sorted_vec().iter().rev().map(|Reverse((_, number))| task_numbered(snapshot, *number)).collect()
}

/// Stops at the first that `visit` fails on.
pub fn each_task(connection: &Connection, mut visit: impl FnMut(Task) -> Result<()>) -> Result<()> {
    let mut tasks = connection.prepare(&format!("SELECT {HOLDER}, {TASK} FROM {TASKS}"))?;
    tasks.query_map([], read_task)?.try_for_each(|task| visit(task?))
}

/// Merges one range of an index for each holder, or context, and state. Ties are in the order of insertion.
pub fn list(snapshot: &Connection, journals: &Journals, query: &Query) -> Result<Page> {
    let context = query.context.map(|key| (key, journals.contexts.lookup(context_digest(key))));
    let (before_time, before_number) = position(snapshot, journals, query)?;
    let column = if query.context.is_some() { "context" } else { "holder" };
    let range = format!("FROM tasks INDEXED BY tasks_by_{column} WHERE {column} = ? AND state = ? AND status_at >= ?");
    let (from, mut total, mut newest) = (query.status_from.unwrap_or(i64::MIN), 0, Vec::<(i64, i64)>::new());
    let ranges = query.clients.iter().map(|client| ranges(snapshot, context.as_ref(), client));
    let mut ranges = ranges.collect::<Result<Vec<_>>>()?.concat();
    ranges.retain(|(_, state, _)| query.state.is_none_or(|wanted| wanted.number() == *state));
    for (number, state, count) in ranges {
        total += match count.filter(|_| query.status_from.is_none()) {
            _ if !query.wants_total => 0,
            Some(count) => count,
            None => snapshot
                .prepare_cached(&format!("SELECT count(*) {range}"))?
                .query_row(params![number, state, from], |row| row.get(0))?,
        };
        let sql = format!(
            "SELECT status_at, number {range} AND (status_at, number) < (?, ?) ORDER BY status_at DESC, number DESC LIMIT ?"
        );
        let values = params![number, state, from, before_time, before_number, query.limit as i64];
        for position in snapshot.prepare_cached(&sql)?.query_map(values, |row| row.try_into())? {
            newest.push(position?);
        }
        newest.sort_by_key(|position| Reverse(*position));
        newest.truncate(query.limit);
    }
    let tasks = newest.iter().map(|(_, number)| task_numbered(snapshot, *number)).collect::<Result<_>>()?;
    Ok(Page { tasks, total: total as usize })
}

/// Each holder's or context's number with each state, and the count of such tasks if it is kept.
fn ranges(
    snapshot: &Connection,
    context: Option<&(ContextKey, Lookup<'_>)>,
    (agent, owner): &(Arc<str>, Arc<str>),
) -> Result<Vec<(i64, u8, Option<i64>)>> {
    let Some((key, lookup)) = context else {
        let sql = "SELECT holder, state, count FROM holders CROSS JOIN task_counts ON holder = number
                   WHERE agent = ? AND owner = ? AND count > 0";
        return snapshot.prepare_cached(sql)?.query_map([agent, owner], |row| row.try_into())?.collect();
    };
    let mut states = snapshot.prepare_cached(
        "SELECT contexts.number, state, NULL FROM contexts CROSS JOIN holders ON holders.number = contexts.holder
             CROSS JOIN task_counts USING (holder)
         WHERE contexts.number = ? AND digest = ? AND agent = ? AND owner = ? AND count > 0",
    )?;
    let mut ranges = Vec::new();
    for number in lookup.numbers(snapshot)? {
        for range in states.query_map(params![number, key.0, agent, owner], |row| row.try_into())? {
            ranges.push(range?);
        }
    }
    Ok(ranges)
}

/// The status time and number that the page comes after.
fn position(snapshot: &Connection, journals: &Journals, query: &Query) -> Result<(i64, i64)> {
    let Some((status_at, id)) = &query.after else { return Ok((i64::MAX, i64::MAX)) };
    let tasks = tasks_with(snapshot, id, &journals.tasks.lookup(digest(id)))?;
    let of_client =
        |(agent, owner): &_| tasks.iter().find(|(_, it)| (&it.holder.agent, &it.holder.owner) == (agent, owner));
    Ok((*status_at, query.clients.iter().find_map(of_client).map_or(i64::MAX, |(number, _)| *number)))
}

/// Each with its number.
fn tasks_with(snapshot: &Connection, id: &TaskId, lookup: &Lookup<'_>) -> Result<Vec<(i64, Task)>> {
    let read = |number| task_numbered(snapshot, number).map(|task| (number, task)).optional().transpose();
    let tasks = lookup.numbers(snapshot)?.into_iter().filter_map(read);
    tasks.filter(|it| !it.as_ref().is_ok_and(|(_, task)| task.id != *id)).collect()
}

fn task_numbered(snapshot: &Connection, number: i64) -> Result<Task> {
    static SQL: LazyLock<String> =
        LazyLock::new(|| format!("SELECT {HOLDER}, {TASK} FROM {TASKS} WHERE tasks.number = ?"));
    snapshot.prepare_cached(&SQL)?.query_row([number], read_task)
}

fn read_task(row: &Row<'_>) -> Result<Task> {
    Ok(Task {
        holder: read_holder(row)?,
        id: TaskId(row.get::<_, Packed<String>>(6)?.0.into()),
        context_id: row.get::<_, Option<Packed<String>>>(7)?.map(|id| id.0),
        state: State::numbered(row.get(8)?).unwrap_or(State::UNSPECIFIED),
        status_at: row.get(9)?,
        touched_at: row.get(10)?,
        messages: read_messages(row, 11)?,
        kind: TaskKind::numbered(row.get(12)?, row.get::<_, Option<i64>>(13)?.unwrap_or(0) as usize),
        sent_at: row.get(14)?,
        sender: row.get::<_, Option<Vec<u8>>>(15)?.and_then(|bytes| Sender::from_bytes(&bytes)),
    })
}

fn read_messages(row: &Row<'_>, column: usize) -> Result<Vec<MessageDigest>> {
    Ok(MessageDigest::split(&row.get::<_, Vec<u8>>(column)?))
}
