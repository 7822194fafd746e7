//! Everything that one call writes: what it claims before the agent hears of it, and what the replies show.

use std::sync::Arc;

use chrono::Utc;

use super::{OwnershipError, TaskOwnership};
use crate::a2a::{State, TaskUpdate};
use crate::store::{Claim, Claimed, ContextKey, Creation, MAX_ID_BYTES, MessageDigest, Recorded, Store};
use crate::store::{Sender, Task, TaskId, TaskKind, Unavailable, Webhook};
use crate::upstream::{Fault, MessageHold};

/// A read renews a record's retention if that was last done this long ago.
const RENEWAL_SECS: i64 = 3600;
/// Tasks and contexts that the replies to one send may bring up.
const MAX_CREATIONS: usize = 100;
const MAX_RACES: usize = 16;

pub struct Recorder {
    store: Arc<Store>,
    /// Its task is the one last seen, so that a stream's chunks cost no write.
    pub ownership: TaskOwnership,
    /// Only a send has one, and only a send makes tasks. Any other reply is believed only about
    /// the task that it was asked for.
    message: Option<MessageDigest>,
    /// On that message, until a reply is on record.
    hold: Option<MessageHold>,
    /// The one that came with the call, until the agent has taken it.
    pub webhook: Option<Webhook>,
    /// When the send came, in milliseconds, and from whom.
    pub sent: Option<(i64, Sender)>,
    /// Contexts that nobody had before this call.
    new_contexts: Vec<ContextKey>,
    /// What the replies have brought up.
    created: Vec<(Option<TaskId>, Option<ContextKey>)>,
    /// Whether a reply has been recorded, which shows that the agent took the call.
    has_reply: bool,
}

/// A reply that must not reach the caller.
#[derive(Debug, thiserror::Error)]
pub enum Withheld {
    #[error(
        "the agent answered with the task of another caller, who used this `messageId` too; \
         the call may have run, and if not, send it with an id of its own"
    )]
    Repeat,
    /// The agent has given the id to a task that is not on record yet.
    #[error("Task not found")]
    OtherTask,
    #[error("the agent's answer names more than {MAX_CREATIONS} tasks or contexts; the call may have run")]
    TooMany,
}

impl Recorder {
    pub fn new(store: &Arc<Store>, ownership: TaskOwnership, message: Option<MessageDigest>) -> Self {
        Self {
            store: store.clone(),
            ownership,
            message,
            hold: None,
            webhook: None,
            sent: None,
            new_contexts: Vec::new(),
            created: Vec::new(),
            has_reply: false,
        }
    }

    /// For a further request of the same call, which only reads a task.
    #[must_use]
    pub fn for_read(&self) -> Self {
        Self::new(&self.store, self.ownership.clone(), None)
    }

    /// Turns to the agent's own ids behind a hosted task. No caller sees those, but they show a repeat.
    pub fn record_hidden_ids(&mut self) {
        *self = Self { hold: self.hold.take(), ..Self::new(&self.store, self.ownership.apart("agent"), self.message) };
    }

    /// Keeps other owners from sending the same `messageId` before this send is on record.
    pub fn hold_message(&mut self) -> Result<(), OwnershipError> {
        if let Some(message) = self.message.filter(|_| self.ownership.is_private()) {
            let hold = self.ownership.upstream.messages.hold(message, &self.ownership.holder.owner);
            self.hold = Some(hold.ok_or(OwnershipError::MessageInFlight)?);
        }
        Ok(())
    }

    /// The replica that has to get the call, if any has to.
    pub fn home(&self) -> Option<&Arc<str>> {
        self.ownership.holder.replica.as_ref()
    }

    /// Whether the agent may have made a task that is not on record yet.
    pub fn awaits_task(&self) -> bool {
        self.message.is_some() && !self.has_reply
    }

    /// Takes the call's contexts and stores its webhook, in one write.
    pub async fn claim(&mut self) -> Result<(), OwnershipError> {
        if self.ownership.contexts.is_empty() && self.webhook.is_none() {
            return Ok(());
        }
        for _ in 0..MAX_RACES {
            let TaskOwnership { holder, contexts, owners, .. } = &self.ownership;
            self.webhook.iter_mut().for_each(|webhook| webhook.holder = holder.clone());
            let message = self.message.unwrap_or_else(|| MessageDigest::of(None));
            match self
                .store
                .claim(Claim { holder, message, contexts, seen: owners, webhook: self.webhook.as_ref() })
                .await?
            {
                Claimed::Done => {
                    self.new_contexts.extend(contexts.iter().filter(|key| self.ownership.owners_of(**key).is_empty()));
                    return Ok(());
                }
                Claimed::TooManyWebhooks => return Err(OwnershipError::TooManyWebhooks),
                Claimed::Outdated => {}
            }
            let found = self.store.find(Vec::new(), contexts.clone()).await?;
            if let Some(home) = self.ownership.check_contexts(found)?.filter(|_| self.ownership.task.is_none()) {
                self.ownership.place(&home);
            }
        }
        Err(Unavailable("too many calls name the same context at once".into()).into())
    }

    /// Ties the claims to the replica that was chosen. [`Self::home`] is another if a call beside this one was quicker.
    pub async fn place(&mut self, replica: &Arc<str>) -> Result<(), OwnershipError> {
        self.ownership.place(replica);
        self.claim().await
    }

    /// Gives back the claims of a call that was refused, and that the agent so has no memory of.
    pub async fn release(&mut self) {
        if !self.has_reply {
            self.store.release(&self.ownership.holder, &self.new_contexts, self.webhook.take().map(|it| it.key)).await;
        }
    }

    /// Records what a reply shows, before the caller sees it. If the store fails, the record waits in its backlog.
    pub async fn observe(&mut self, update: TaskUpdate) -> Result<(), Withheld> {
        let context_id =
            self.in_session(update.context_id.as_deref().filter(|id| id.len() <= MAX_ID_BYTES).map(Into::into));
        let known = self.ownership.task.as_ref();
        let is_new_context =
            |id: &&str| known.and_then(|task| task.context_id.as_deref()) != Some(id) && self.message.is_some();
        let context = context_id.as_deref().filter(is_new_context).map(ContextKey::of);
        let context = context.filter(|key| !self.ownership.contexts.contains(key));
        let task = update.task_id.as_deref().and_then(TaskId::new).map(|id| {
            let task = Task::new(self.ownership.holder.clone(), id, update.state.unwrap_or(State::UNSPECIFIED));
            Task {
                context_id,
                status_at: update.status_at.unwrap_or(task.status_at),
                messages: Vec::from_iter(self.message),
                ..self.as_sent(task)
            }
        });
        let is_known = |task: &Task| {
            known.is_some_and(|it| it.id == task.id) || self.created.iter().any(|(id, _)| id.as_ref() == Some(&task.id))
        };
        match task {
            Some(task) if self.is_other_task(&task) => return Err(Withheld::OtherTask),
            Some(task) if is_known(&task) => {
                self.create(None, context).await?;
                self.update(task, update.status_at).await;
            }
            task => self.create(task, context).await?,
        }
        (self.has_reply, self.hold) = (true, None);
        Ok(())
    }

    /// A task that this send makes. Its record is the send's history too.
    pub fn as_sent(&self, task: Task) -> Task {
        let Some((sent_at, sender)) = self.sent else { return task };
        Task { sent_at, sender: Some(sender), ..task }
    }

    /// The agent has said that it knows no such task.
    pub async fn note_lost(&mut self) {
        if let Some(known) = self.ownership.task.as_mut().filter(|task| !task.state.is_terminal()) {
            *known = Task {
                state: State::FAILED,
                status_at: Utc::now().timestamp_micros(),
                kind: TaskKind::Lost,
                ..known.clone()
            };
            self.store.update(known.clone()).await;
        }
    }

    /// A task that its owner still reads does not expire.
    pub async fn renew(&self) {
        if let Some(known) = self.ownership.task.as_ref().filter(|task| is_stale(task)) {
            self.store.renew(known).await;
        }
    }

    /// The context to record for a reply that names `told`. Later calls find their session by it.
    fn in_session(&self, told: Option<String>) -> Option<String> {
        let Some(named) = self.ownership.session_context.as_deref() else { return told };
        if !self.has_reply && told.as_deref().is_some_and(|told| ContextKey::of(told) != ContextKey::of(named)) {
            let error = "it replaced a send's `contextId`, so calls about that task go to another session";
            tracing::warn!(agent = &*self.ownership.holder.agent, error, "an agent does not suit `session_header`");
            self.ownership.upstream.set_last_error(error.into(), Fault::Refusal);
        }
        told.or_else(|| Some(named.into()))
    }

    /// Whether a read has brought a task with the recorded id, in another context.
    fn is_other_task(&self, task: &Task) -> bool {
        let is_read = self.message.is_none() && self.ownership.is_private() && task.id.may_be_counted();
        let known = self.ownership.task.as_ref().filter(|known| is_read && known.id == task.id);
        known.and_then(|known| known.context_key().zip(task.context_key())).is_some_and(|(known, told)| known != told)
    }

    async fn create(&mut self, task: Option<Task>, context: Option<ContextKey>) -> Result<(), Withheld> {
        let context = context.filter(|key| self.created.iter().all(|(_, created)| *created != Some(*key)));
        let Some(message) = self.message.filter(|_| task.is_some() || context.is_some()) else { return Ok(()) };
        if self.created.len() == MAX_CREATIONS {
            return Err(Withheld::TooMany);
        }
        let webhook =
            task.as_ref().zip(self.webhook.as_ref()).map(|(task, webhook)| Box::new(confirmed(webhook, &task.id)));
        let (holder, named_other_context) = (self.ownership.holder.clone(), !self.ownership.contexts.is_empty());
        let creation = Creation { holder, message, task: task.clone(), context, named_other_context, webhook };
        if self.store.record(creation).await == Recorded::Repeat {
            return Err(Withheld::Repeat);
        }
        self.created.push((task.as_ref().map(|task| task.id.clone()), context));
        if let Some(task) = task {
            (self.ownership.task, self.webhook) = (Some(Task { touched_at: Utc::now().timestamp(), ..task }), None);
        }
        Ok(())
    }

    async fn update(&mut self, mut task: Task, stated_at: Option<i64>) {
        if let Some(webhook) = self.webhook.take_if(|_| self.message.is_some()) {
            self.store.confirm_webhook(confirmed(&webhook, &task.id)).await;
        }
        let Some(known) = self.ownership.task.as_mut().filter(|known| known.id == task.id) else {
            return self.store.update(task).await;
        };
        let asks_again =
            task.state.is_interrupted() && stated_at.map_or(self.message.is_some(), |at| at > known.status_at);
        let is_same_state = task.state == known.state && !asks_again && known.kind != TaskKind::Lost;
        if is_same_state || known.has_ended() {
            task.state = State::UNSPECIFIED;
        }
        let has_news = task.state != State::UNSPECIFIED
            || task.context_id.is_some() && known.context_id.is_none()
            || task.messages.iter().any(|message| !known.messages.contains(message));
        if has_news || is_stale(known) {
            if task.state != State::UNSPECIFIED {
                (known.state, known.status_at, known.kind) = (task.state, task.status_at, task.kind);
            }
            known.context_id = known.context_id.take().or(task.context_id);
            (known.messages, known.touched_at) = (task.messages, Utc::now().timestamp());
            self.store.update(known.clone()).await;
        }
    }
}

pub(super) fn is_stale(task: &Task) -> bool {
    Utc::now().timestamp() - task.touched_at >= RENEWAL_SECS
}

fn confirmed(webhook: &Webhook, task_id: &TaskId) -> Webhook {
    Webhook { task_id: Some(task_id.clone()), is_confirmed: true, ..webhook.clone() }
}
