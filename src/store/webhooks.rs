//! The operations on webhooks and their queues.

use std::time::Duration;

use bytes::Bytes;

pub use super::backend::MAX_RETRY_WAIT;
use super::backend::{Body, Change, Condition, Table, Unmet, Webhooks};
use super::holds::hold_name;
use super::tasks::{contended, holders_are, is_rival, may_repeat, owners_are};
use super::{Busy, Delivery, Found, Holder, MAX_ID_BYTES, Reader, Store, Task, TaskId, Unavailable, Webhook};

/// Only the reply to the webhook's own send can race with a notification.
const MAX_RACES: usize = 4;

#[derive(Debug, PartialEq, Eq)]
pub enum Added {
    Done,
    TooMany,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Accepted {
    Queued,
    /// The webhook has been deleted.
    Gone,
    /// The task with this id is another owner's, though perhaps only until the webhook's own send is answered.
    ForeignTask {
        may_be_new: bool,
    },
    /// The webhook's own queue is full.
    QueueFull,
    /// Its account has its whole share of the queues, or of the store.
    OverShare,
}

impl Reader {
    pub async fn webhook(&self, key: &str) -> Result<Option<Webhook>, Unavailable> {
        if key.len() > MAX_ID_BYTES {
            return Ok(None);
        }
        Ok(self.backend.webhooks(Webhooks::WithKey(key.into())).await?.pop())
    }

    /// Oldest first.
    pub async fn webhooks(&self, holder: &Holder, task_id: &TaskId) -> Result<Vec<Webhook>, Unavailable> {
        self.backend.webhooks(Webhooks::OfTask(holder.name_task(task_id))).await
    }

    /// `None` if it has been removed meanwhile.
    pub async fn notification(&self, id: i64) -> Result<Option<Vec<u8>>, Unavailable> {
        self.backend.body(Body::Notification(id)).await
    }
}

impl Store {
    /// For one that the agent has taken.
    pub async fn confirm_webhook(&self, webhook: Webhook) {
        self.write_or_keep(vec![Change::PutWebhook(Box::new(webhook))]).await;
    }

    pub async fn remove_webhooks(&self, keys: Vec<String>) {
        self.write_or_keep(keys.into_iter().map(Change::DropWebhook).collect()).await;
    }

    /// If the task has ended already, the webhook is told so now.
    pub async fn add_hosted_webhook(&self, task: &Task, webhook: &Webhook) -> Result<Added, Unavailable> {
        let (put, fits) = (Change::PutWebhook(Box::new(webhook.clone())), || Self::webhook_fits(webhook).into_iter());
        let goes_on = match task.held_id() {
            Some(_) => Condition::RecordExists(Table::Holds, hold_name(&task.holder, &task.id)),
            None => Condition::Unfinished(task.holder.clone(), task.id.clone()),
        };
        let conditions = [goes_on].into_iter().chain(fits());
        let mut committed = self.backend.commit(conditions.collect(), vec![put.clone()]).await?;
        if let Err(Unmet(0)) = committed {
            if self.task(&task.holder, &task.id).await?.is_none() {
                return Err(Unavailable("the task has just passed to its agent".into()));
            }
            // The one that it replaces can only have the same to tell.
            let replaced =
                self.webhooks(&task.holder, &task.id).await?.into_iter().filter(|it| it.slot() == webhook.slot());
            let changes =
                replaced.map(|it| Change::DropWebhook(it.key)).chain([put, Change::Enqueue(webhook.key.clone(), None)]);
            let conditions = fits().chain([self.usage.fits_queue(&webhook.holder.account, 0)]);
            committed = self.backend.commit(conditions.collect(), changes.collect()).await?;
            self.queued.notify_one();
        }
        Ok(if committed.is_ok() { Added::Done } else { Added::TooMany })
    }

    /// Queues what an agent posted, and records the task that it tells of, in one write. It may be
    /// the first that the caller hears of the task, but it takes no id from another owner.
    pub async fn accept(&self, webhook: &Webhook, task: Option<Task>, body: Bytes) -> Result<Accepted, Unavailable> {
        let (Webhook { key, holder, .. }, bytes) = (webhook, body.len());
        for _ in 0..MAX_RACES {
            let mut conditions = vec![
                Condition::WebhookExists(key.clone()),
                Condition::QueueHasRoom(key.clone()),
                self.usage.fits_queue(&holder.account, bytes),
                self.usage.fits(&holder.account, bytes),
            ];
            let mut changes = Vec::new();
            if let Some(task) = &task {
                let found = self.find(vec![task.id.clone()], Vec::from_iter(task.context_key())).await?;
                if let Some(other) = found.tasks.iter().find(|other| is_rival(holder, &other.holder)) {
                    let is_new = webhook.message.is_some_and(|message| !may_repeat(task, message, other));
                    return Ok(Accepted::ForeignTask { may_be_new: is_new && webhook.task_id.is_none() });
                }
                conditions.push(holders_are(&task.id, &found.tasks));
                conditions.extend(task.context_key().map(|key| owners_are(key, &found.contexts)));
                changes = changes_for(webhook, task, found)?;
            }
            changes.push(Change::Enqueue(key.clone(), Some(body.clone())));
            return Ok(match self.backend.commit(conditions, changes).await? {
                Ok(()) => {
                    self.queued.notify_one();
                    Accepted::Queued
                }
                Err(Unmet(0)) => Accepted::Gone,
                Err(Unmet(1)) => Accepted::QueueFull,
                Err(Unmet(2 | 3)) => Accepted::OverShare,
                Err(_) => continue,
            });
        }
        Err(contended())
    }

    /// See [`super::backend::Backend::lease`].
    pub async fn lease(&self, busy: Busy, limit: usize) -> Result<Vec<Delivery>, Unavailable> {
        self.backend.lease(busy, limit).await
    }

    /// Resolves when `lease` may have more than it last had.
    pub async fn notification_queued(&self) {
        self.queued.notified().await;
    }

    /// Without a wait, the notification is done with.
    pub async fn end_attempt(&self, id: i64, retry_after: Option<Duration>) -> Result<(), Unavailable> {
        self.write(vec![Change::EndAttempt(id, retry_after)]).await
    }
}

fn changes_for(webhook: &Webhook, task: &Task, found: Found) -> Result<Vec<Change>, Unavailable> {
    let (mut changes, holder) = (Vec::new(), &webhook.holder);
    if let Some(key) =
        task.context_key().filter(|_| !found.contexts.iter().any(|it| it.holder.replica == holder.replica))
    {
        changes.push(Change::OwnContext(holder.clone(), key, webhook.message));
    }
    if webhook.task_id.is_none() {
        let bound = Webhook { task_id: Some(task.id.clone()), is_confirmed: true, ..webhook.clone() };
        changes.push(Change::PutWebhook(Box::new(bound)));
    }
    changes.push(match found.tasks.into_iter().find(|own| own.holder.is_same_client(holder)) {
        Some(own) => Change::UpdateTask(Task { holder: own.holder, ..task.clone() }),
        // Another owner's record may be about to be written.
        None if let Some(lag) = found.lag => return Err(lag),
        None => Change::PutTask(Task { messages: Vec::from_iter(webhook.message), ..task.clone() }),
    });
    Ok(changes)
}
