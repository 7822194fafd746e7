//! The SQL that writes and removes tasks and contexts.

use std::collections::BTreeSet;
use std::sync::Arc;

use rusqlite::{Result, params};

use super::batch::Batch;
use super::columns::{Packed, add_message, context_digest, digest};
use crate::a2a::State;
use crate::store::backend::Pool;
use crate::store::{ContextKey, Holder, MessageDigest, RepeatBy, Sender, Task, TaskId, TaskKind};

/// What a row and its index entries take, beside its ids and messages.
const TASK_BYTES: i64 = 110;
const CONTEXT_BYTES: i64 = 50;
const RESULT_BYTES: i64 = 20;

struct ContextRow {
    number: i64,
    holder: i64,
    is_owner: bool,
    messages: Vec<u8>,
}

impl Batch<'_> {
    pub fn task_holders_are(&mut self, id: &TaskId, expected: &[Arc<Holder>]) -> Result<bool> {
        let found = self.tasks_with(id)?.into_iter().map(|(_, holder)| holder).collect();
        self.are_same(found, expected)
    }

    pub fn context_owners_are(&mut self, key: ContextKey, expected: &[Arc<Holder>]) -> Result<bool> {
        let found = self.contexts_with(key)?.into_iter().filter(|it| it.is_owner).map(|it| it.holder).collect();
        self.are_same(found, expected)
    }

    pub fn is_unfinished(&mut self, holder: &Arc<Holder>, id: &TaskId) -> Result<bool> {
        let task = self.task_number(holder, id)?;
        self.holds("SELECT true FROM running_tasks WHERE task = ?", [task])
    }

    pub fn put_task(&mut self, task: &Task) -> Result<()> {
        if self.update_task(task)? {
            return Ok(());
        }
        let (holder, state) = (self.holder(&task.holder)?, task.state.number());
        let context = task.context_key().map(|key| self.context_number(&task.holder, key)).transpose()?;
        let (id, context_id) = (Packed(&*task.id), task.context_id.as_deref().map(Packed));
        let (messages, touched_at) =
            (MessageDigest::join(&task.messages), if task.touched_at == 0 { self.now } else { task.touched_at });
        let digest = digest(&task.id);
        self.execute(
            "INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                self.journals.tasks.add(digest),
                digest,
                holder,
                id,
                context_id,
                context,
                state,
                task.status_at,
                touched_at,
                messages,
                task.kind.number(),
                task.sent_at,
                task.sender.map(Sender::to_bytes)
            ],
        )?;
        if matches!(task.kind, TaskKind::Hosted { .. }) && !task.state.is_terminal() {
            self.execute("INSERT INTO running_tasks VALUES (last_insert_rowid(), ?)", [(self.host)()?])?;
        }
        let bytes = id.bytes() + context_id.map_or(0, |id| id.bytes()) + messages.len();
        self.charge(&task.holder.account, Pool::Stored, TASK_BYTES + bytes as i64);
        self.count(holder, state, 1);
        Ok(())
    }

    /// Returns whether it is there.
    pub fn update_task(&mut self, task: &Task) -> Result<bool> {
        let Some(number) = self.task_number(&task.holder, &task.id)? else { return Ok(false) };
        let sql = "SELECT holder, state, kind, messages, context IS NULL FROM tasks WHERE number = ?";
        let known: Option<(i64, u8, u8, Vec<u8>, bool)> = self.row(sql, [number])?;
        let Some((holder, state, kind, mut messages, lacks_context)) = known else { return Ok(false) };
        let mut bytes = 0;
        for message in &task.messages {
            if !MessageDigest::split(&messages).contains(message) {
                bytes += add_message(&mut messages, *message);
            }
        }
        self.execute(
            "UPDATE tasks SET touched_at = ?, messages = ?, sender = coalesce(sender, ?) WHERE number = ?",
            params![self.now, messages, task.sender.map(Sender::to_bytes), number],
        )?;
        self.execute(
            "UPDATE webhooks SET touched_at = ? WHERE task = ?",
            params![self.now, task.holder.name_task(&task.id)],
        )?;
        if let Some(id) = task.context_id.as_deref().filter(|_| lacks_context) {
            let context = self.context_number(&task.holder, ContextKey::of(id))?;
            self.execute(
                "UPDATE tasks SET context_id = ?, context = ? WHERE number = ?",
                params![Packed(id), context, number],
            )?;
            bytes += Packed(id).bytes() as i64;
        }
        self.charge(&task.holder.account, Pool::Stored, bytes);
        let has_ended = State::numbered(state).is_some_and(State::is_terminal) && kind != TaskKind::Lost.number();
        if task.state != State::UNSPECIFIED && !has_ended {
            let values = params![task.state.number(), task.status_at, task.kind.number(), number];
            self.execute("UPDATE tasks SET state = ?, status_at = ?, kind = ? WHERE number = ?", values)?;
            self.count(holder, state, -1);
            self.count(holder, task.state.number(), 1);
        }
        Ok(true)
    }

    pub fn put_result(&mut self, holder: &Arc<Holder>, id: &TaskId, body: &[u8]) -> Result<()> {
        let Some(task) = self.task_number(holder, id)? else { return Ok(()) };
        if self.execute("INSERT OR IGNORE INTO results VALUES (?, ?)", params![task, body])? == 1 {
            self.charge(&holder.account, Pool::Stored, RESULT_BYTES + body.len() as i64);
        }
        self.execute("DELETE FROM running_tasks WHERE task = ?", [task]).map(drop)
    }

    pub fn drop_task(&mut self, holder: &Arc<Holder>, id: &TaskId) -> Result<()> {
        self.task_number(holder, id)?.map_or(Ok(()), |number| self.drop_task_numbered(number))
    }

    /// Looks at up to `limit` tasks after the one numbered `after`. Returns the last, unless there were none.
    pub fn expire_tasks(&mut self, now: i64, retention: i64, after: i64, limit: u16) -> Result<Option<i64>> {
        let sql = "SELECT number, touched_at, iif(kind = 2, (SELECT agent FROM holders WHERE number = holder), '')
                   FROM tasks WHERE number > ? ORDER BY number LIMIT ?";
        let tasks: Vec<(i64, i64, String)> = self.rows(sql, params![after, limit])?;
        for (number, touched_at, agent) in &tasks {
            if *touched_at < now - RepeatBy::of(agent).map_or(retention, RepeatBy::retention) {
                self.drop_task_numbered(*number)?;
            }
        }
        Ok(tasks.last().map(|(number, ..)| *number))
    }

    pub fn own_context(&mut self, holder: &Arc<Holder>, key: ContextKey, message: Option<MessageDigest>) -> Result<()> {
        let Some(ContextRow { number, mut messages, .. }) = self.find_context(holder, key)? else {
            return self.insert_context(holder, key, true, MessageDigest::join(message.as_slice())).map(drop);
        };
        let bytes = message.map_or(0, |message| add_message(&mut messages, message));
        self.charge(&holder.account, Pool::Stored, bytes);
        self.execute("UPDATE contexts SET is_owner = true, messages = ? WHERE number = ?", params![messages, number])
            .map(drop)
    }

    /// It stays owned if more than `max_messages` were sent in it.
    pub fn disown_context(&mut self, holder: &Arc<Holder>, key: ContextKey, max_messages: usize) -> Result<()> {
        let Some(ContextRow { number, messages, .. }) = self.find_context(holder, key)? else { return Ok(()) };
        if MessageDigest::split(&messages).len() <= max_messages {
            self.execute("UPDATE contexts SET is_owner = false WHERE number = ?", [number])?;
            self.drop_context_if_unused(number, &holder.account)?;
        }
        Ok(())
    }

    fn drop_task_numbered(&mut self, number: i64) -> Result<()> {
        let sql = "DELETE FROM tasks WHERE number = ? RETURNING digest, holder, state, context,
                       octet_length(id) + coalesce(octet_length(context_id), 0) + length(messages),
                       (SELECT account FROM holders WHERE holders.number = holder)";
        let Some((digest, holder, state, context, bytes, account)) =
            self.row::<(_, _, _, Option<i64>, i64, _)>(sql, [number])?
        else {
            return Ok(());
        };
        let result: Option<(i64,)> = self.row("SELECT length(body) FROM results WHERE task = ?", [number])?;
        self.execute("DELETE FROM results WHERE task = ?", [number])?;
        self.execute("DELETE FROM running_tasks WHERE task = ?", [number])?;
        self.charge(&account, Pool::Stored, -(TASK_BYTES + bytes + result.map_or(0, |(bytes,)| RESULT_BYTES + bytes)));
        context.map_or(Ok(()), |context| self.drop_context_if_unused(context, &account))?;
        self.count(holder, state, -1);
        self.journals.tasks.remove(self.connection, digest, number)
    }

    fn drop_context_if_unused(&mut self, number: i64, account: &Arc<str>) -> Result<()> {
        let sql = "DELETE FROM contexts WHERE number = ?1 AND NOT is_owner
                       AND NOT EXISTS (SELECT * FROM tasks WHERE context = ?1) RETURNING digest, length(messages)";
        let Some((key, bytes)) = self.row::<(_, i64)>(sql, [number])? else { return Ok(()) };
        self.charge(account, Pool::Stored, -(CONTEXT_BYTES + bytes));
        self.last_context = None;
        self.journals.contexts.remove(self.connection, context_digest(ContextKey(key)), number)
    }

    /// The number and the holder of each.
    fn tasks_with(&self, id: &TaskId) -> Result<Vec<(i64, i64)>> {
        let sql = "SELECT number, holder FROM tasks WHERE number = ? AND id = ?";
        let read = |number| self.row(sql, params![number, Packed(&**id)]).transpose();
        self.journals.tasks.find(self.connection, digest(id))?.into_iter().filter_map(read).collect()
    }

    fn contexts_with(&self, key: ContextKey) -> Result<Vec<ContextRow>> {
        let sql = "SELECT number, holder, is_owner, messages FROM contexts WHERE number = ? AND digest = ?";
        let numbers = self.journals.contexts.find(self.connection, context_digest(key))?;
        let rows = numbers.into_iter().filter_map(|number| self.row(sql, [number, key.0]).transpose());
        let named = |(number, holder, is_owner, messages)| ContextRow { number, holder, is_owner, messages };
        rows.map(|row| row.map(named)).collect()
    }

    fn task_number(&mut self, holder: &Arc<Holder>, id: &TaskId) -> Result<Option<i64>> {
        let holder = self.holder(holder)?;
        Ok(self.tasks_with(id)?.into_iter().find(|(_, it)| *it == holder).map(|(number, _)| number))
    }

    fn context_number(&mut self, holder: &Arc<Holder>, key: ContextKey) -> Result<i64> {
        if let Some((of, last, number)) = self.last_context
            && (of, last) == (self.holder(holder)?, key)
        {
            return Ok(number);
        }
        self.find_context(holder, key)?
            .map_or_else(|| self.insert_context(holder, key, false, Vec::new()), |context| Ok(context.number))
    }

    fn find_context(&mut self, holder: &Arc<Holder>, key: ContextKey) -> Result<Option<ContextRow>> {
        let holder = self.holder(holder)?;
        Ok(self.contexts_with(key)?.into_iter().find(|it| it.holder == holder))
    }

    fn insert_context(
        &mut self,
        holder: &Arc<Holder>,
        key: ContextKey,
        is_owner: bool,
        messages: Vec<u8>,
    ) -> Result<i64> {
        let (number, holder_number) = (self.journals.contexts.add(context_digest(key)), self.holder(holder)?);
        self.last_context = Some((holder_number, key, number));
        let values = params![number, key.0, holder_number, is_owner, messages];
        self.execute("INSERT INTO contexts VALUES (?, ?, ?, ?, ?)", values)?;
        self.charge(&holder.account, Pool::Stored, CONTEXT_BYTES + messages.len() as i64);
        Ok(number)
    }

    fn are_same(&mut self, found: Vec<i64>, expected: &[Arc<Holder>]) -> Result<bool> {
        let expected = expected.iter().map(|holder| self.holder(holder)).collect::<Result<BTreeSet<_>>>()?;
        Ok(found.len() == expected.len() && found.iter().all(|number| expected.contains(number)))
    }
}
