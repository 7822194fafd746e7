//! What the proxy remembers of a chat, whose client names neither a context nor a message.

use std::sync::Arc;

use chrono::Utc;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::a2a::Shown;
use crate::a2a::chat::Transcript;
use crate::access::Identity;
use crate::store::{Holder, RepeatBy, Store, TaskId, Unavailable};

/// OpenAI's clients wait ten minutes for a reply before they try again.
const RETRY_WINDOW_SECS: i64 = 900;
/// After a broken connection, they try again within this time.
const PROMPT_RETRY_SECS: i64 = 10;

/// One owner's.
pub struct Chats {
    store: Arc<Store>,
    holder: Arc<Holder>,
}

/// Where a conversation stands after an answer.
#[derive(Deserialize, Serialize)]
pub struct Turn {
    pub context_id: String,
    /// If the answer was a question.
    pub task_id: Option<String>,
    pub shown: Vec<Shown>,
}

/// The last send of some messages.
#[derive(Clone, Deserialize, Serialize)]
pub struct Sent {
    /// Stands in for an `Idempotency-Key`.
    pub key: String,
    /// What its turn had shown before.
    pub shown: Vec<Shown>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Delivery {
    Awaited,
    CallerLeft,
    Written,
}

pub enum Repeats {
    Nothing,
    Send(Sent),
    /// Either its answer was lost, or this is a new request whose first try never arrived.
    Unclear,
}

impl Chats {
    pub fn of(store: &Arc<Store>, identity: &Identity) -> Self {
        Self { store: store.clone(), holder: Holder::apart("/chat", &identity.owner, &identity.account.name) }
    }

    /// A turn is continued once. A chat that branches, or another that began with the same words,
    /// must not find the first one's later messages in its context.
    pub async fn take_turn(&self, earlier: &Transcript) -> Result<Option<Turn>, Unavailable> {
        self.store.take_note(&self.holder, &self.id("turn", earlier)).await
    }

    /// Without it, the next message only brings its history along.
    pub async fn put_turn(&self, earlier: &Transcript, turn: &Turn) {
        drop(self.store.put_note(&self.holder, &self.id("turn", earlier), turn).await);
    }

    /// They repeat a send whose caller left, and any other if the client says that it is retrying.
    pub async fn repeats(&self, messages: &Transcript, is_retry: bool) -> Result<Repeats, Unavailable> {
        let note: Option<(Sent, Delivery, i64)> = self.store.note(&self.holder, &self.id("sent", messages)).await?;
        let Some((sent, delivery, at)) = note else { return Ok(Repeats::Nothing) };
        Ok(match (delivery, Utc::now().timestamp() - at) {
            (Delivery::CallerLeft, age) if age < RepeatBy::Message.retention() => Repeats::Send(sent),
            (Delivery::Written, PROMPT_RETRY_SECS..RETRY_WINDOW_SECS) if is_retry => Repeats::Unclear,
            (_, ..RETRY_WINDOW_SECS) if is_retry => Repeats::Send(sent),
            _ => Repeats::Nothing,
        })
    }

    pub async fn note_sent(&self, messages: &Transcript, sent: &Sent, delivery: Delivery) -> Result<(), Unavailable> {
        self.store.put_note(&self.holder, &self.id("sent", messages), &(sent, delivery, Utc::now().timestamp())).await
    }

    /// For a new request that is refused, whose retry must not get the answer to an earlier one.
    pub async fn forget_sent(&self, messages: &Transcript) {
        if let Ok(Repeats::Nothing) = self.repeats(messages, false).await {
            drop(self.store.take_note::<IgnoredAny>(&self.holder, &self.id("sent", messages)).await);
        }
    }

    fn id(&self, kind: &str, messages: &Transcript) -> TaskId {
        let digest = Sha256::new_with_prefix(kind).chain_update(messages.digest()).chain_update(&*self.holder.owner);
        TaskId::new(&hex::encode(&digest.finalize()[..16])).expect("32 digits make an id")
    }
}
