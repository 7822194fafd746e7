//! Sends that wait for approval, and the mappings from the ids that the proxy gave them to the agent's own.
//!
//! Every step of a hold replaces its record only if that is as it was read. So of two proxies that
//! decide, send or end it at once, one does.

use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::backend::{Change, Condition, Table, Unmet};
use super::notes::{put_note, put_with_body};
use super::{Event, EventKind, HeldId, Holder, Reader, Sender, Store, Task, TaskId, TaskKind, Unavailable, Webhook};
use crate::a2a::{IdPair, State, Version};

pub const MAX_HOLDS_PER_CALLER: usize = 500;
const MAX_HOLDS: usize = 2000;

#[derive(Clone, Deserialize, Serialize)]
pub struct Hold {
    /// What approvers know it by. A follow-up has one of its own, so that a late yes cannot cover another message.
    pub id: HeldId,
    pub task_id: HeldId,
    /// That of its task.
    pub holder: Arc<Holder>,
    /// As the log names it.
    pub caller: Arc<str>,
    pub credential: Credential,
    pub sender: Sender,
    pub sent_at: DateTime<Utc>,
    pub expires: DateTime<Utc>,
    /// The rules that have had their yes.
    pub approved_under: Vec<String>,
    pub stage: Stage,
    /// The key of the webhook that came with it.
    pub webhook: Option<String>,
    /// Its JSON, as it is stored.
    #[serde(skip)]
    pub as_read: String,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub enum Stage {
    Waiting,
    Approved(DateTime<Utc>),
    /// For as long as the hosted task with this id runs, the process that sends it is alive.
    Sending(TaskId),
}

/// By which a caller is known again without its token.
#[derive(Clone, Deserialize, Serialize)]
pub struct Credential {
    pub owner: Arc<str>,
    pub token_hash: Option<String>,
    /// A JWT's claims, and the fingerprint of the key that signed it.
    pub jwt: Option<(serde_json::Value, String)>,
}

/// What is sent once it is approved.
#[derive(Deserialize, Serialize)]
pub struct HeldRequest {
    pub streams: bool,
    /// In the model, with the ids that the caller knows.
    pub params: Box<RawValue>,
    pub headers: Vec<(String, String)>,
    /// The caller's, which its webhook expects.
    pub version: Version,
}

/// What a task's id of the proxy's stands for. Until the agent has named a task, the proxy hosts one.
#[derive(Clone, Deserialize, Serialize)]
pub struct Mapping {
    pub task: IdPair,
    pub context: IdPair,
    /// Whether a message to it is held.
    pub is_held: bool,
    pub stand_in: Option<StandIn>,
}

/// What is shown in place of the agent's task.
#[derive(Clone, Deserialize, Serialize)]
pub struct StandIn {
    pub task: Box<RawValue>,
    /// It holds while the agent's task has its status of this time. `None` is for good.
    pub status_at: Option<i64>,
}

/// What a step writes, beside the hold itself.
pub struct HoldStep {
    pub mapping: Mapping,
    /// The proxy's own task, with its JSON. `None` removes it.
    pub task: Option<(Task, Bytes)>,
    pub event: Option<Event>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Holding {
    Done,
    /// Another message to its task is held.
    Busy,
    TooMany,
    NoRoom,
}

impl StandIn {
    pub fn json(&self) -> Bytes {
        Bytes::copy_from_slice(self.task.get().as_bytes())
    }
}

impl Credential {
    /// Its name in the config.
    pub fn caller(&self) -> &str {
        self.owner.split(' ').next().unwrap_or_default()
    }
}

impl Hold {
    /// The holder of the notes on `holder`'s held sends.
    pub fn notes_of(holder: &Holder) -> Arc<Holder> {
        Holder::apart(&format!("{}/held", holder.agent), &holder.owner, &holder.account)
    }

    /// The id of the note with its request, which is emptied once it is over.
    pub fn note_id(id: HeldId) -> TaskId {
        TaskId(format!("request-{}", String::from(id)).into())
    }

    /// The task that the proxy shows for it.
    pub fn task(&self, mapping: &Mapping, state: State) -> Task {
        let context_id = Some(mapping.context.agents.as_ref().unwrap_or(&mapping.context.shown).clone());
        let (kind, sent_at) = (TaskKind::Hosted { result_bytes: 0 }, self.sent_at.timestamp_millis());
        Task {
            context_id,
            kind,
            sent_at,
            sender: Some(self.sender),
            ..Task::new(self.holder.clone(), self.task_id.task_id(), state)
        }
    }

    pub fn event(&self, state: &str, reason: Option<&str>) -> Event {
        Event {
            caller: Some(self.caller.clone()),
            token: self.sender.token.map(|token| hex::encode(token).into()),
            agent: Some(self.holder.agent.clone()),
            task_id: Some(self.task_id.into()),
            state: Some(state.into()),
            reason: reason.map(Into::into),
            request_id: Some(hex::encode(self.sender.request_id)),
            ..Event::now(EventKind::Approval)
        }
    }

    fn name(&self) -> String {
        hold_name(&self.holder, &self.task_id.task_id())
    }

    fn stands(&self) -> Condition {
        Condition::RecordIs(Table::Holds, self.name(), Some(self.as_read.clone()))
    }
}

pub(super) fn hold_name(holder: &Holder, task_id: &TaskId) -> String {
    format!("{} {}", holder.account, &**task_id)
}

impl Reader {
    /// Oldest first.
    pub async fn holds(&self) -> Result<Vec<Hold>, Unavailable> {
        let read = |as_read: String| serde_json::from_str(&as_read).map(|hold| Hold { as_read, ..hold });
        let holds: Result<Vec<_>, _> = self.backend.records(Table::Holds).await?.into_iter().map(read).collect();
        let mut holds = holds.map_err(|_| Unavailable("the record of a held send is damaged".into()))?;
        holds.sort_by_key(|hold| hold.sent_at);
        Ok(holds)
    }

    /// `None` once it is over.
    pub async fn held_request(&self, hold: &Hold) -> Result<Option<HeldRequest>, Unavailable> {
        let note: Option<Result<HeldRequest, EndedHold>> =
            self.note(&Hold::notes_of(&hold.holder), &Hold::note_id(hold.id)).await?;
        Ok(note.and_then(Result::ok))
    }

    /// The agent, caller and credential of a hold that is over.
    pub async fn ended_hold(&self, id: HeldId) -> Result<Option<EndedHold>, Unavailable> {
        let Some(Task { holder, id, .. }) =
            self.find(vec![Hold::note_id(id)], Vec::new()).await?.tasks.into_iter().find(|it| it.holder.is_apart())
        else {
            return Ok(None);
        };
        let note: Option<Result<HeldRequest, EndedHold>> = self.note(&holder, &id).await?;
        Ok(note.and_then(Result::err))
    }

    pub async fn mapping_of(&self, hold: &Hold) -> Result<Mapping, Unavailable> {
        let mapping = self.note(&Hold::notes_of(&hold.holder), &hold.task_id.task_id()).await?;
        mapping.ok_or_else(|| Unavailable("a held send has lost its task".into()))
    }

    /// Whoever owns it.
    pub(super) async fn agents_task_id(&self, id: &TaskId) -> Result<Option<TaskId>, Unavailable> {
        let found = self.find(Vec::from_iter(HeldId::parse(id).map(HeldId::task_id)), Vec::new()).await?.tasks;
        let Some(note) = found.iter().find(|it| it.holder.agent.ends_with("/held")) else { return Ok(None) };
        Ok(self.note::<Mapping>(&note.holder, id).await?.and_then(|mapping| TaskId::new(&mapping.task.agents?)))
    }
}

/// What is left of a hold, so that a late approver is told that it is over and nobody else is.
#[derive(Deserialize, Serialize)]
pub struct EndedHold {
    pub agent: Arc<str>,
    pub credential: Credential,
}

impl Store {
    pub async fn hold(
        &self,
        hold: &Hold,
        request: &HeldRequest,
        step: HoldStep,
        webhook: Option<Webhook>,
    ) -> Result<Holding, Unavailable> {
        let (notes, account) = (Hold::notes_of(&hold.holder), &hold.holder.account);
        let conditions = vec![
            Condition::RecordIs(Table::Holds, hold.name(), None),
            Condition::FewerRecords(Table::Holds, format!("{account} "), MAX_HOLDS_PER_CALLER),
            Condition::FewerRecords(Table::Holds, String::new(), MAX_HOLDS),
            self.usage.fits(account, request.params.get().len()),
        ];
        let mut changes = Vec::from(put_note(&notes, &Hold::note_id(hold.id), &Ok::<_, ()>(request)));
        let context = &step.mapping.context;
        if context.shown == hold.id.context_id() {
            changes.extend(put_note(&notes, &TaskId(context.shown.as_str().into()), context));
        }
        changes.extend(webhook.map(|webhook| Change::PutWebhook(Box::new(webhook))));
        changes.push(Change::SetRecord(Table::Holds, hold.name(), serde_json::to_string(hold).ok()));
        changes.extend(self.changes_of(hold, step));
        Ok(match self.backend.commit(conditions, changes).await? {
            Ok(()) => Holding::Done,
            Err(Unmet(0)) => Holding::Busy,
            Err(Unmet(1 | 2)) => Holding::TooMany,
            Err(_) => Holding::NoRoom,
        })
    }

    /// Gives it as it is now stored, unless another has changed it since it was read.
    pub async fn update_hold(&self, hold: Hold, step: Option<HoldStep>) -> Result<Option<Hold>, Unavailable> {
        let as_read = serde_json::to_string(&hold).unwrap_or_default();
        let mut changes = vec![Change::SetRecord(Table::Holds, hold.name(), Some(as_read.clone()))];
        changes.extend(step.into_iter().flat_map(|step| self.changes_of(&hold, step)));
        Ok(self.backend.commit(vec![hold.stands()], changes).await?.ok().map(|()| Hold { as_read, ..hold }))
    }

    /// Returns whether it was as it had been read. If the proxy's own task ends with it, its webhooks are told.
    pub async fn end_hold(&self, hold: &Hold, step: HoldStep) -> Result<bool, Unavailable> {
        let (notes, context) = (Hold::notes_of(&hold.holder), &step.mapping.context);
        let ended = EndedHold { agent: hold.holder.agent.clone(), credential: hold.credential.clone() };
        let mut changes = Vec::from(put_note(&notes, &Hold::note_id(hold.id), &Err::<(), _>(ended)));
        changes.push(Change::SetRecord(Table::Holds, hold.name(), None));
        if context.shown.starts_with(HeldId::PREFIX) && context.agents.as_ref().is_some_and(|it| *it != context.shown) {
            changes.extend(put_note(&notes, &TaskId(context.shown.as_str().into()), context));
        }
        let announcement = step.task.as_ref().map(|(task, _)| Change::Announce(task.holder.name_task(&task.id)));
        changes.extend(self.changes_of(hold, step).into_iter().chain(announcement));
        let committed = self.backend.commit(vec![hold.stands()], changes).await?;
        self.queued.notify_one();
        Ok(committed.is_ok())
    }

    fn changes_of(&self, hold: &Hold, HoldStep { mapping, task, event }: HoldStep) -> Vec<Change> {
        let mut changes = Vec::from(put_note(&Hold::notes_of(&hold.holder), &hold.task_id.task_id(), &mapping));
        match task {
            Some((task, json)) => changes.extend(put_with_body(task, json)),
            None => changes.push(Change::DropTask(hold.holder.clone(), hold.task_id.task_id())),
        }
        changes.extend(event.map(|event| self.append(event.log(), event.to_line())));
        changes
    }
}
