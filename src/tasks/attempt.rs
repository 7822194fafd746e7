//! Tells a repeat of a send from a new one.
//!
//! The first one's outcome is kept as the result of a hosted task, under a holder that no call can name.
//! With `Idempotency-Key` that is written before the send. Without one, it is written only once the caller has left.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use chrono::Utc;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Hosted, Run};
use crate::a2a::json::Json;
use crate::a2a::{Binding, Inbound, ReplyFormat, State};
use crate::access::{Identity, offload};
use crate::catalog::Agent;
use crate::store::{Holder, MessageDigest, RepeatBy, Store, Task, TaskId, TaskKind, Unavailable};

/// Past it, every send looks in the store, as in a fleet.
const MAX_LEFT: usize = 100_000;

type Fingerprint = [u8; 16];

/// One send, as a repeat of it would be known. Stored states depend on its digests.
pub struct Attempt {
    pub by: RepeatBy,
    /// Of the key or the `messageId`.
    name: Fingerprint,
    /// Most sends never need it, so it is worked out from `request` when one does.
    content: OnceLock<Fingerprint>,
    request: Option<Inbound>,
}

#[derive(Debug, thiserror::Error)]
pub enum AttemptError {
    #[error("this `Idempotency-Key` has been used for another message; the call was not sent")]
    Conflict,
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

pub struct Attempts {
    store: Arc<Store>,
    hosted: Hosted,
    left: Mutex<Left>,
}

/// The sends whose callers have left, so that with a state file the others cost no read.
#[derive(Default)]
struct Left {
    /// By the send's name, and its record's id and owner: until when, in seconds.
    records: BTreeMap<(Fingerprint, String, Arc<str>), i64>,
    /// Until then some are missing from it.
    overflows_until: i64,
}

impl Left {
    fn key(record: &Task) -> (Fingerprint, String, Arc<str>) {
        let name = hex::decode(&*record.id).ok().and_then(|id| id.first_chunk().copied());
        (name.unwrap_or_default(), record.id.to_string(), record.holder.owner.clone())
    }
}

impl Attempt {
    /// `None` for a send with neither a key nor a `messageId`.
    pub fn new(key: Option<&[u8]>, message_id: Option<&str>, request: &Inbound) -> Option<Self> {
        let (by, name) =
            key.map(|key| (RepeatBy::Key, key)).or(message_id.map(|id| (RepeatBy::Message, id.as_bytes())))?;
        Some(Self { by, name: fingerprint(name), content: OnceLock::new(), request: Some(request.clone()) })
    }

    /// For a route whose repeats do not become the same message.
    pub fn with_key(key: &[u8], content: &[u8]) -> Self {
        Self { by: RepeatBy::Key, name: fingerprint(key), content: fingerprint(content).into(), request: None }
    }

    /// For a call that would not otherwise keep its request as it came.
    pub fn let_request_go(&mut self) {
        self.content = self.request.take().as_ref().map(content_of).map_or(self.content.clone(), OnceLock::from);
    }

    async fn content(&self) -> Fingerprint {
        if let Some(request) = self.request.clone().filter(|_| self.content.get().is_none()) {
            _ = self.content.set(offload(request.body().len(), move || content_of(&request)).await);
        }
        self.content.get().copied().unwrap_or_default()
    }

    /// A key has one record whatever the content, and a `messageId` one for each.
    async fn record(&self, identity: &Identity, agent: &Agent) -> Task {
        let content = self.content().await;
        let id = hex::encode(self.name) + &if self.by == RepeatBy::Key { String::new() } else { hex::encode(content) };
        let holder =
            Holder::apart(&format!("{}{}", agent.name, self.by.suffix()), &identity.owner, &identity.account.name);
        let task = Task::new(holder, TaskId::new(&id).expect("64 digits make an id"), State::WORKING);
        Task { messages: MessageDigest::split(&content), kind: TaskKind::Hosted { result_bytes: 0 }, ..task }
    }
}

impl Attempts {
    pub fn new(store: Arc<Store>, hosted: Hosted) -> Self {
        Self { store, hosted, left: Mutex::default() }
    }

    /// Learns of the callers who left an earlier process.
    pub async fn load(&self) -> Result<(), Unavailable> {
        if !self.store.is_shared() {
            self.store
                .left_sends(MAX_LEFT + 1)
                .await?
                .iter()
                .filter(|it| !it.is_spent())
                .for_each(|record| self.note_left(record));
        }
        Ok(())
    }

    /// Whether [`Self::first`] has anything to look for.
    pub fn may_repeat(&self, attempt: &Attempt) -> bool {
        attempt.by == RepeatBy::Key || self.store.is_shared() || self.has_left_here(attempt)
    }

    /// Whether a send with its `messageId` may have lost its caller at this process.
    pub fn has_left_here(&self, attempt: &Attempt) -> bool {
        let left = self.left();
        let later = left.records.range((attempt.name, String::new(), Arc::default())..);
        let named = later.take_while(|((name, ..), _)| *name == attempt.name).map(|(_, until)| *until);
        let until = named.fold(left.overflows_until, i64::max);
        until > 0 && Utc::now().timestamp() < until
    }

    /// The record of the send that this one repeats, if there is one.
    pub async fn first(
        &self,
        attempt: &Attempt,
        identity: &Identity,
        agent: &Agent,
    ) -> Result<Option<Task>, AttemptError> {
        let own = attempt.record(identity, agent).await;
        let is_own = |it: &Task| {
            identity.is(&it.holder.owner)
                && identity.caller.aliases.sources.are_same(&own.holder.agent, &it.holder.agent)
        };
        let first = match self.hosted.running_record(&own) {
            Some(running) => Some(running),
            None => match self.store.find(vec![own.id.clone()], Vec::new()).await {
                Ok(found) => found.tasks.into_iter().find(is_own),
                // A fleet serves shared tasks while Redis is down.
                Err(_) if attempt.by == RepeatBy::Message && !self.has_left_here(attempt) => None,
                Err(error) => return Err(error.into()),
            },
        };
        match first {
            Some(first) if attempt.by == RepeatBy::Message => Ok(Some(first).filter(|it| !it.is_spent())),
            Some(first) if first.messages != own.messages => Err(AttemptError::Conflict),
            first => Ok(first),
        }
    }

    /// Records the send, so that a repeat waits for its outcome. `None` if another has been quicker.
    pub async fn begin(
        &self,
        attempt: &Attempt,
        identity: &Identity,
        agent: &Agent,
    ) -> Result<Option<Run>, Unavailable> {
        let record = attempt.record(identity, agent).await;
        if attempt.by == RepeatBy::Message {
            self.note_left(&record);
        }
        self.hosted.start(&record, None).await
    }

    /// Once a caller without a key has its answer, the same message is a new send again. The record
    /// stays, for repeats that are waiting beside this one.
    pub async fn note_collected(&self, first: &Task) {
        if RepeatBy::of(&first.holder.agent) == Some(RepeatBy::Message) {
            self.left().records.remove(&Left::key(first));
            self.store
                .update(Task { state: State::UNSPECIFIED, messages: vec![RepeatBy::COLLECTED], ..first.clone() })
                .await;
        }
    }

    fn note_left(&self, record: &Task) {
        let (mut left, now) = (self.left(), Utc::now().timestamp());
        // Its hour starts again when the agent answers, which is checked against the record.
        let until = now + RepeatBy::Key.retention();
        if left.records.len() >= MAX_LEFT && left.overflows_until < now {
            left.records.retain(|_, until| now < *until);
        }
        match left.records.len() < MAX_LEFT {
            true => drop(left.records.insert(Left::key(record), until)),
            false => left.overflows_until = until,
        }
    }

    fn left(&self) -> MutexGuard<'_, Left> {
        self.left.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The same in every dialect, whatever the order of its keys, its `messageId` and whether its caller waits.
fn content_of(request: &Inbound) -> Fingerprint {
    let params = request.read(&mut ReplyFormat::using(Binding::JsonRpc)).and_then(|it| it.into_model());
    let message = params.ok().and_then(|mut params| params.take("message")?.into_object("message").ok());
    let Some(mut message) = message else { return fingerprint(request.body()) };
    message.take("messageId");
    message.take("kind");
    let text = Json::Object(message).to_vec();
    let sorted = serde_json::from_slice::<Value>(&text).map(|mut message| {
        message.sort_all_objects();
        message.to_string()
    });
    fingerprint(sorted.as_ref().map_or(&text, |sorted| sorted.as_bytes()))
}

fn fingerprint(bytes: &[u8]) -> Fingerprint {
    *Sha256::digest(bytes).first_chunk().expect("a digest has 32 bytes")
}
