//! What is stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ContextKey, HeldId, MessageDigest, TaskId};
use crate::a2a::{IdMap, State, Version};

/// Who has a task, context or webhook, and where.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Hash, Serialize)]
pub struct Holder {
    pub agent: Arc<str>,
    /// Empty for a shared task.
    pub owner: Arc<str>,
    pub source: Arc<str>,
    /// That of the source's `base_url`.
    pub path: Arc<str>,
    /// The caller whose share of the store it takes.
    pub account: Arc<str>,
    /// `None` until one of several has been chosen.
    pub replica: Option<Arc<str>>,
}

impl Holder {
    /// For the proxy's own notes on an owner. `name` has a slash, which no agent's has.
    pub fn apart(name: &str, owner: &Arc<str>, account: &Arc<str>) -> Arc<Self> {
        let (name, owner, account) = (Arc::<str>::from(name), owner.clone(), account.clone());
        Arc::new(Self { agent: name.clone(), owner, source: name.clone(), path: name, account, replica: None })
    }

    /// Whether an id means the same to both. A peer's agents may share their tasks, and one agent
    /// may be in the config twice.
    pub fn shares_ids_with(&self, other: &Self) -> bool {
        self.replica == other.replica && (self.source == other.source || self.path == other.path)
    }

    /// Whether both are one owner's at one agent, on whichever replica.
    pub fn is_same_client(&self, other: &Self) -> bool {
        (&self.owner, &self.agent) == (&other.owner, &other.agent)
    }

    /// Whether its records are the proxy's own notes, which no call can name or list.
    pub fn is_apart(&self) -> bool {
        self.agent.contains('/')
    }

    /// Its owner as the log names it. A shared task has only its caller.
    pub fn caller(&self) -> &str {
        self.owner.lines().next().unwrap_or(&self.account)
    }

    /// Names a task among those of all owners.
    pub fn name_task(&self, id: &TaskId) -> String {
        format!("{}:{}:{}{}", self.source, self.owner.len(), self.owner, &**id)
    }
}

/// The same subject at another issuer is someone else. No subject holds a line break.
pub fn jwt_owner(caller_and_subject: &str, issuer: &str) -> String {
    format!("{caller_and_subject}\n{issuer}")
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub holder: Arc<Holder>,
    pub id: TaskId,
    pub context_id: Option<String>,
    /// As last seen. `UNSPECIFIED` replaces no state, and nothing replaces a terminal one that the agent gave.
    pub state: State,
    /// Microseconds since 1970. By the agent's clock or the proxy's, so it cannot order a task's states.
    pub status_at: i64,
    /// Seconds since 1970: when it was last written, which retention counts from. 0 asks the store to set it.
    pub touched_at: i64,
    /// Those that were sent to it: the first, and the latest others. A write adds to them.
    pub messages: Vec<MessageDigest>,
    pub kind: TaskKind,
    /// Milliseconds since 1970: when its first message was sent. It never changes.
    pub sent_at: i64,
    pub sender: Option<Sender>,
}

/// The request that made a task, as the log names it.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Sender {
    pub request_id: [u8; 8],
    /// Its fingerprint.
    pub token: Option<[u8; 4]>,
    /// The id by which its caller knows the task, if the send was held.
    pub held_as: Option<HeldId>,
}

impl Sender {
    pub(super) fn to_bytes(self) -> Vec<u8> {
        self.request_id
            .into_iter()
            .chain(self.token.into_iter().flatten())
            .chain(self.held_as.into_iter().flat_map(|it| it.0))
            .collect()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (request_id, rest) = bytes.split_first_chunk()?;
        let (token, held_as) = rest.split_last_chunk().map_or((rest, None), |(token, id)| (token, Some(HeldId(*id))));
        Some(Self { request_id: *request_id, token: token.try_into().ok(), held_as })
    }
}

/// How a repeat of a send is known. Its outcome is a hosted task's result, under a holder that ends in this name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepeatBy {
    /// The `Idempotency-Key` header.
    Key,
    /// The `messageId` and content of a send whose caller left.
    Message,
}

impl RepeatBy {
    /// Stands among a record's `messages`, after the digest of its content, once a repeat has had its outcome.
    pub const COLLECTED: MessageDigest = MessageDigest([0; 4]);

    pub fn suffix(self) -> &'static str {
        if self == Self::Key { "/by-key" } else { "/by-message" }
    }

    /// In seconds, and in place of `task_retention_days`.
    pub fn retention(self) -> i64 {
        if self == Self::Key { 86_400 } else { 3600 }
    }

    /// `agent` is a holder's.
    pub fn of(agent: &str) -> Option<Self> {
        [Self::Key, Self::Message].into_iter().find(|it| agent.ends_with(it.suffix()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskKind {
    /// The agent has it.
    Remote,
    /// The agent had it, and has since said that it knows no such task.
    Lost,
    /// The proxy has it. Once it has ended, its JSON is stored.
    Hosted { result_bytes: usize },
}

impl Task {
    pub fn new(holder: Arc<Holder>, id: TaskId, state: State) -> Self {
        let (status_at, kind) = (chrono::Utc::now().timestamp_micros(), TaskKind::Remote);
        let (sent_at, messages) = (status_at / 1000, Vec::new());
        Self { holder, id, context_id: None, state, status_at, touched_at: 0, messages, kind, sent_at, sender: None }
    }

    pub fn context_key(&self) -> Option<ContextKey> {
        self.context_id.as_deref().map(ContextKey::of)
    }

    /// Whether it is the record of a send without a key that can no longer be repeated.
    pub fn is_spent(&self) -> bool {
        let is_old = self.touched_at + RepeatBy::Message.retention() <= chrono::Utc::now().timestamp();
        RepeatBy::of(&self.holder.agent) == Some(RepeatBy::Message)
            && self.has_ended()
            && (is_old || self.messages.contains(&RepeatBy::COLLECTED))
    }

    /// `Some` if it is the proxy's own task for a held send, and not the agent's that followed.
    pub fn held_id(&self) -> Option<HeldId> {
        self.sender?.held_as.filter(|id| id.task_id() == self.id)
    }

    pub fn has_ended(&self) -> bool {
        self.state.is_terminal() && self.kind != TaskKind::Lost
    }
}

impl TaskKind {
    pub(super) fn number(self) -> u8 {
        match self {
            Self::Remote => 0,
            Self::Lost => 1,
            Self::Hosted { .. } => 2,
        }
    }

    pub(super) fn numbered(number: u8, result_bytes: usize) -> Self {
        match number {
            0 => Self::Remote,
            1 => Self::Lost,
            _ => Self::Hosted { result_bytes },
        }
    }
}

/// It never expires, since the agent may remember the conversation for ever.
#[derive(Clone, Debug, PartialEq)]
pub struct Context {
    pub holder: Arc<Holder>,
    pub key: ContextKey,
    /// As for a task.
    pub messages: Vec<MessageDigest>,
}

/// It holds the caller's credentials, so it has no `Debug`.
#[derive(Clone, Deserialize, Serialize)]
pub struct Webhook {
    /// The secret part of the URL that the agent posts to.
    pub key: String,
    /// That of its task.
    pub holder: Arc<Holder>,
    /// Who registered it, which for a shared task is not the holder's owner.
    pub caller: Arc<str>,
    /// Those of the JWT that it was registered with.
    pub claims: Option<serde_json::Value>,
    /// `None` until the agent has named the task of the send that it came with.
    pub task_id: Option<TaskId>,
    /// Of that send.
    pub message: Option<MessageDigest>,
    pub config_id: Option<String>,
    /// Whether the agent has taken it. Until then it replaces no other.
    pub is_confirmed: bool,
    /// JSON: the caller's `url`, `token` and `authentication`.
    pub settings: String,
    /// The one that it was registered in, and so expects.
    pub version: Version,
    /// If its caller knows the task by an id of the proxy's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ids: Option<Arc<IdMap>>,
}

impl Webhook {
    pub(super) fn task_name(&self) -> Option<String> {
        self.task_id.as_ref().filter(|_| self.is_confirmed).map(|id| self.holder.name_task(id))
    }

    /// It replaces another of its task that has the same.
    pub(super) fn slot(&self) -> Option<String> {
        self.config_id.as_ref().map(|id| format!("{}:{}{id}", self.caller.len(), self.caller))
    }
}

/// A notification whose turn has come.
pub struct Delivery {
    pub id: i64,
    pub webhook: Webhook,
    pub attempts: u32,
    /// `None` if it tells of a hosted task's end, whose result is its body.
    pub body_bytes: Option<usize>,
}

/// The process that runs a hosted task, or makes a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    This,
    Other,
    Gone,
}

/// A pairing code, or the token that it was traded for. Only hashes are kept.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Pairing {
    /// Public: the operator revokes by it.
    pub id: String,
    /// A caller, or `link:` and the peer whose link it opens.
    pub caller: String,
    /// Of the code, and once that is redeemed of the token.
    pub hash: String,
    pub is_redeemed: bool,
    /// In seconds: when the code expires, or when it was redeemed.
    pub at: i64,
    /// What the other side calls itself.
    pub device: Option<String>,
    /// In seconds: since when its caller has been missing from the config.
    pub absent_since: Option<i64>,
}
