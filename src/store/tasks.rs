//! The operations on tasks and contexts.
//!
//! Each works out its changes from the records that it has seen, and makes them only if those still stand.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;

use super::backend::{Body, Change, Condition, Unmet};
use super::backlog::Entry;
use super::{Context, ContextKey, Creation, Found, Holder, Host, MessageDigest, Page, Query, Reader, Store};
use super::{RepeatBy, Task, TaskId, TaskKind, Unavailable, Webhook};
use crate::a2a::State;

/// How often an operation starts again because another was quicker.
const MAX_RACES: usize = 16;
/// The proxy's own word on how a task ended is kept even if its account is full.
const MAX_UNCOUNTED_RESULT_BYTES: usize = 2048;

/// What a call takes before the agent hears of it.
pub struct Claim<'a> {
    pub holder: &'a Arc<Holder>,
    pub message: MessageDigest,
    pub contexts: &'a [ContextKey],
    /// The owners of those, which were found not to stand in the way.
    pub seen: &'a [Context],
    pub webhook: Option<&'a Webhook>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Claimed {
    Done,
    /// The contexts' owners are no longer those that were seen.
    Outdated,
    TooManyWebhooks,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Recorded {
    /// It is written, or waits in the backlog.
    Done,
    /// The agent took the message for a repeat of another owner's, and gave that one's answer.
    Repeat,
}

#[derive(Debug, PartialEq)]
pub enum Started {
    Done,
    /// The same client has a task with this id.
    Exists,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ended {
    Done,
    /// The first end stands.
    Already,
    /// The result does not fit in its account's share.
    NoRoom,
}

impl Reader {
    pub async fn find(&self, ids: Vec<TaskId>, keys: Vec<ContextKey>) -> Result<Found, Unavailable> {
        if ids.is_empty() && keys.is_empty() {
            return Ok(Found::default());
        }
        // Asked first: a record that waits now may be there by the time of the read.
        let lag = self.lag();
        Ok(Found { lag, ..self.backend.find(ids, keys).await? })
    }

    /// The task of this very client, on whichever replica.
    pub async fn task(&self, holder: &Holder, id: &TaskId) -> Result<Option<Task>, Unavailable> {
        let found = self.backend.find(vec![id.clone()], Vec::new()).await?;
        Ok(found.tasks.into_iter().find(|task| task.holder.is_same_client(holder)))
    }

    /// Fails while tasks may be missing from it.
    pub async fn list(&self, query: Query) -> Result<Page, Unavailable> {
        self.list_lag().map_or(Ok(()), Err)?;
        self.backend.list(query).await
    }

    /// The records of the sends whose callers have left, and may yet repeat them.
    pub async fn left_sends(&self, limit: usize) -> Result<Vec<Task>, Unavailable> {
        let mut holders = self.backend.holders().await?;
        holders.retain(|holder| RepeatBy::of(&holder.agent) == Some(RepeatBy::Message));
        if holders.is_empty() { Ok(Vec::new()) } else { self.backend.sent(holders, 0, limit).await }
    }

    /// The JSON of a hosted task that has ended.
    pub async fn result(&self, task: &Task) -> Result<Vec<u8>, Unavailable> {
        let result = self.backend.body(Body::Result(task.holder.clone(), task.id.clone())).await?;
        result.ok_or_else(|| Unavailable("a hosted task's record has lost its result".into()))
    }

    /// Hosted tasks that have not ended.
    pub async fn unfinished(&self) -> Result<Vec<(Task, Host)>, Unavailable> {
        self.backend.unfinished().await
    }
}

impl Store {
    pub async fn claim(&self, claim: Claim<'_>) -> Result<Claimed, Unavailable> {
        let Claim { holder, message, contexts, seen, webhook } = claim;
        let mut conditions: Vec<_> = webhook.and_then(Self::webhook_fits).into_iter().collect();
        let limits = conditions.len();
        conditions.extend(contexts.iter().map(|key| owners_are(*key, seen)));
        // A claim that was made before the replica was chosen gives way to this one.
        let is_unplaced = |it: &&Context| it.holder.replica.is_none() && it.holder.is_same_client(holder);
        let unplaced = seen.iter().filter(is_unplaced).filter(|it| it.holder != *holder);
        let changes = (contexts.iter().map(|key| Change::OwnContext(holder.clone(), *key, Some(message))))
            .chain(unplaced.map(|it| Change::DisownContext(it.holder.clone(), it.key)))
            .chain(webhook.map(|webhook| Change::PutWebhook(Box::new(webhook.clone()))));
        Ok(match self.backend.commit(conditions, changes.collect()).await? {
            Ok(()) => Claimed::Done,
            Err(Unmet(position)) if position < limits => Claimed::TooManyWebhooks,
            Err(_) => Claimed::Outdated,
        })
    }

    /// Gives back what a refused call had claimed.
    pub async fn release(&self, holder: &Arc<Holder>, contexts: &[ContextKey], webhook: Option<String>) {
        let contexts = contexts.iter().map(|key| Change::ReleaseContext(holder.clone(), *key));
        self.write_or_keep(contexts.chain(webhook.map(Change::DropWebhook)).collect()).await;
    }

    /// At one replica, an id belongs to the owner whose send last created it: some agents count
    /// their ids, and start again when they restart.
    pub async fn record(&self, creation: Creation) -> Recorded {
        if self.last_error().is_none()
            && let Ok(recorded) = self.create(&creation).await
        {
            return recorded;
        }
        // A store that takes no writes may still be read.
        if self.find_created(&creation).await.is_ok_and(|found| is_repeat(&creation, &found)) {
            return Recorded::Repeat;
        }
        self.backlog.push(Entry::Creation(creation));
        Recorded::Done
    }

    /// Writes what is new about a task that is on record, and renews its retention.
    pub async fn update(&self, task: Task) {
        if self.last_error().is_some() || self.write(vec![Change::UpdateTask(task.clone())]).await.is_err() {
            self.backlog.push_update(task);
        }
    }

    /// A record that is still in use does not expire.
    pub async fn renew(&self, task: &Task) {
        self.update(Task { state: State::UNSPECIFIED, messages: Vec::new(), ..task.clone() }).await;
    }

    pub async fn start_hosted(&self, task: &Task, webhook: Option<Webhook>) -> Result<Started, Unavailable> {
        let context = task.context_key().map(|key| Change::OwnContext(task.holder.clone(), key, None));
        let webhook = webhook.map(|webhook| Change::PutWebhook(Box::new(webhook)));
        let changes: Vec<_> = context.into_iter().chain([Change::PutTask(task.clone())]).chain(webhook).collect();
        let mut seen = Vec::<Task>::new();
        for _ in 0..MAX_RACES {
            let spent = seen.iter().filter(|it| it.is_spent() && it.holder.is_same_client(&task.holder));
            let changes = spent.map(|it| Change::DropTask(it.holder.clone(), it.id.clone())).chain(changes.clone());
            if self.backend.commit(vec![holders_are(&task.id, &seen)], changes.collect()).await?.is_ok() {
                return Ok(Started::Done);
            }
            seen = self.backend.find(vec![task.id.clone()], Vec::new()).await?.tasks;
            if seen.iter().any(|other| other.holder.is_same_client(&task.holder) && !other.is_spent()) {
                return Ok(Started::Exists);
            }
        }
        Err(contended())
    }

    /// One write, so that a crash cannot leave the task ended and its webhooks untold.
    pub async fn end_hosted(&self, task: &Task, result: Bytes) -> Result<Ended, Unavailable> {
        let (holder, id) = (&task.holder, &task.id);
        let mut conditions = vec![Condition::Unfinished(holder.clone(), id.clone())];
        if result.len() > MAX_UNCOUNTED_RESULT_BYTES {
            conditions.push(self.usage.fits(&holder.account, result.len()));
        }
        let changes = vec![
            Change::UpdateTask(task.clone()),
            Change::PutResult(holder.clone(), id.clone(), result),
            Change::Announce(holder.name_task(id)),
        ];
        let committed = self.backend.commit(conditions, changes).await?;
        self.queued.notify_one();
        Ok(match committed {
            Ok(()) => Ended::Done,
            Err(Unmet(0)) => Ended::Already,
            Err(_) => Ended::NoRoom,
        })
    }

    /// Removes a running hosted task as if it had never started.
    pub async fn abandon_hosted(&self, Task { holder, id, .. }: &Task) -> Result<(), Unavailable> {
        let conditions = vec![Condition::Unfinished(holder.clone(), id.clone())];
        self.backend.commit(conditions, vec![Change::DropTask(holder.clone(), id.clone())]).await.map(drop)
    }

    /// Writes what waits in the backlog, as far as the store takes it. Only one task may call this.
    pub async fn flush_backlog(&self) {
        let write = async |entry| match entry {
            Entry::Creation(creation) => self.create(&creation).await.is_ok(),
            Entry::Changes(changes) => self.write(changes).await.is_ok(),
        };
        while self.backend.last_error().is_none() {
            let written = join_all(self.backlog.peek().into_iter().map(write)).await;
            self.backlog.remove(written.iter().take_while(|is_written| **is_written).count());
            if written.is_empty() || written.contains(&false) {
                return;
            }
        }
    }

    /// For changes that follow what an agent has done, and so must not be lost.
    pub(super) async fn write_or_keep(&self, changes: Vec<Change>) {
        if !changes.is_empty() && (self.last_error().is_some() || self.write(changes.clone()).await.is_err()) {
            self.backlog.push(Entry::Changes(changes));
        }
    }

    pub(super) fn webhook_fits(webhook: &Webhook) -> Option<Condition> {
        let task = webhook.holder.name_task(webhook.task_id.as_ref()?);
        Some(Condition::WebhookFits { task, slot: webhook.slot() })
    }

    async fn create(&self, creation: &Creation) -> Result<Recorded, Unavailable> {
        // Nearly always the ids are new, and the first try holds.
        let mut found = Found::default();
        for _ in 0..MAX_RACES {
            if is_repeat(creation, &found) {
                return Ok(Recorded::Repeat);
            }
            let task = creation.task.iter().map(|task| holders_are(&task.id, &found.tasks));
            let conditions = task.chain(creation.context.map(|key| owners_are(key, &found.contexts))).collect();
            if self.backend.commit(conditions, changes_for(creation, &found)).await?.is_ok() {
                return Ok(Recorded::Done);
            }
            found = self.find_created(creation).await?;
        }
        Err(contended())
    }

    async fn find_created(&self, Creation { task, context, .. }: &Creation) -> Result<Found, Unavailable> {
        self.backend.find(task.iter().map(|task| task.id.clone()).collect(), Vec::from_iter(*context)).await
    }
}

/// Whether `other` is another owner's, where ids mean the same as for `holder`.
pub(super) fn is_rival(holder: &Holder, other: &Holder) -> bool {
    other.owner != holder.owner && other.shares_ids_with(holder)
}

pub(super) fn holders_are(id: &TaskId, seen: &[Task]) -> Condition {
    Condition::TaskHolders(id.clone(), seen.iter().map(|task| task.holder.clone()).collect())
}

pub(super) fn owners_are(key: ContextKey, seen: &[Context]) -> Condition {
    Condition::ContextOwners(key, seen.iter().filter(|it| it.key == key).map(|it| it.holder.clone()).collect())
}

pub(super) fn contended() -> Unavailable {
    Unavailable("too many calls name the same id at once".into())
}

/// A2A lets an agent answer a repeated `messageId` with what it answered the first time.
fn is_repeat(Creation { holder, message, task, .. }: &Creation, found: &Found) -> bool {
    let Some(task) = task else {
        return found.contexts.iter().any(|other| is_rival(holder, &other.holder) && other.messages.contains(message));
    };
    found.tasks.iter().any(|it| is_rival(holder, &it.holder) && may_repeat(task, *message, it))
}

/// A record of format 2 has no messages, so there only the id can tell.
pub(super) fn may_repeat(task: &Task, message: MessageDigest, other: &Task) -> bool {
    let got_it = if other.messages.is_empty() { !task.id.may_be_counted() } else { other.messages.contains(&message) };
    got_it && may_share_context(task, other)
}

fn may_share_context(task: &Task, other: &Task) -> bool {
    task.context_id.as_ref().zip(other.context_id.as_ref()).is_none_or(|(one, other)| one == other)
}

fn changes_for(creation: &Creation, found: &Found) -> Vec<Change> {
    let (Creation { holder, message, task, webhook, .. }, mut changes) = (creation, Vec::new());
    let mut rivals = found.contexts.iter().filter(|other| is_rival(holder, &other.holder)).peekable();
    if let Some(key) = creation.context.filter(|_| !creation.named_other_context || rivals.peek().is_none()) {
        changes.extend(rivals.map(|other| Change::DisownContext(other.holder.clone(), key)));
        changes.push(Change::OwnContext(holder.clone(), key, Some(*message)));
    }
    if let Some(task) = task {
        // A notification may have come before the reply, or the agent may go on with a task that the send did not name.
        let is_same_task = |it: &Task| {
            let goes_on = !it.has_ended() && it.kind == TaskKind::Remote;
            it.holder == *holder && may_share_context(task, it) && (goes_on || it.messages.contains(message))
        };
        let is_displaced =
            |it: &&Task| is_rival(holder, &it.holder) || it.holder.is_same_client(holder) && !is_same_task(it);
        changes.extend(
            found.tasks.iter().filter(is_displaced).map(|it| Change::DropTask(it.holder.clone(), it.id.clone())),
        );
        changes.push(Change::PutTask(task.clone()));
    }
    changes.extend(webhook.clone().map(Change::PutWebhook));
    changes
}
