//! Runs a transaction's conditions and changes within a batch.

use rusqlite::Result;

use super::batch::Batch;
use crate::store::backend::{Change, Condition, MAX_MESSAGES, Unmet};

impl Batch<'_> {
    pub fn commit(&mut self, conditions: &[Condition], changes: &[Change]) -> Result<Result<(), Unmet>> {
        for (position, condition) in conditions.iter().enumerate() {
            if !self.check(condition)? {
                return Ok(Err(Unmet(position)));
            }
        }
        self.apply(changes).map(Ok)
    }

    pub fn apply(&mut self, changes: &[Change]) -> Result<()> {
        changes.iter().try_for_each(|change| match change {
            Change::PutTask(task) => self.put_task(task),
            Change::UpdateTask(task) => self.update_task(task).map(drop),
            Change::DropTask(holder, id) => self.drop_task(holder, id),
            Change::PutResult(holder, id, body) => self.put_result(holder, id, body),
            Change::OwnContext(holder, key, message) => self.own_context(holder, *key, *message),
            Change::DisownContext(holder, key) => self.disown_context(holder, *key, MAX_MESSAGES),
            Change::ReleaseContext(holder, key) => self.disown_context(holder, *key, 1),
            Change::PutWebhook(webhook) => self.put_webhook(webhook),
            Change::DropWebhook(key) => self.drop_webhook(key),
            Change::Enqueue(key, body) => self.enqueue(key, body.as_deref()),
            Change::Announce(task) => self.announce(task),
            Change::EndAttempt(id, retry_after) => self.end_attempt(*id, *retry_after),
            Change::PutPairing(pairing) => self.put_pairing(pairing),
            Change::DropPairing(id) => self.drop_pairing(id),
            Change::Add(count, more) => self.merge_count(count, *more, "value + ?3"),
            Change::Raise(count, value) => self.merge_count(count, *value, "max(value, ?3)"),
            Change::Append { log, entry, max_bytes } => self.append(*log, entry, *max_bytes),
            Change::SetRecord(table, name, record) => self.set_record(*table, name, record.as_deref()),
        })
    }

    fn check(&mut self, condition: &Condition) -> Result<bool> {
        match condition {
            Condition::TaskHolders(id, holders) => self.task_holders_are(id, holders),
            Condition::ContextOwners(key, holders) => self.context_owners_are(*key, holders),
            Condition::Unfinished(holder, id) => self.is_unfinished(holder, id),
            &Condition::Share { ref account, pool, bytes, capacity, eighths } => {
                let (own, others) = self.usage(account, pool)?;
                Ok((own + bytes as i64) * 8 <= (capacity as i64 - others) * eighths as i64)
            }
            Condition::WebhookExists(key) => self.holds("SELECT true FROM webhooks WHERE key = ?", [key]),
            Condition::WebhookFits { task, slot } => self.webhook_fits(task, slot.as_deref()),
            Condition::QueueHasRoom(key) => self.queue_has_room(key),
            Condition::PairingFits => self.pairing_fits(),
            Condition::PairingExists { id, is_redeemed } => self.pairing_exists(id, *is_redeemed),
            Condition::Below(count, limit) => self.is_below(count, *limit),
            Condition::RecordIs(table, name, record) => Ok(self.record(*table, name)? == *record),
            Condition::RecordExists(table, name) => Ok(self.record(*table, name)?.is_some()),
            Condition::FewerRecords(table, start, limit) => Ok(self.count_records(*table, start)? < *limit as i64),
        }
    }
}
