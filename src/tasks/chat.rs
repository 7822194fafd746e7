//! What the proxy remembers of a chat, whose client names neither a context nor a message.

use std::sync::Arc;

use chrono::Utc;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::a2a::Shown;
use crate::a2a::chat::Transcript;
use crate::access::Identity;
use crate::store::{Holder, RepeatBy, Store, TaskId, Unavailable};

/// OpenAI's clients wait ten minutes for a reply before they try again.
const RETRY_WINDOW_SECS: i64 = 900;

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
#[derive(Deserialize, Serialize)]
struct Sent {
    /// Stands in for an `Idempotency-Key`.
    key: String,
    at: i64,
    has_left: bool,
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

    /// The key of the send that these messages repeat: one whose caller left, or any if the client says that it is retrying.
    pub async fn repeated_key(&self, messages: &Transcript, is_retry: bool) -> Result<Option<String>, Unavailable> {
        let sent: Option<Sent> = self.store.note(&self.holder, &self.id("sent", messages)).await?;
        let is_repeated = |Sent { at, has_left, .. }: &Sent| match Utc::now().timestamp() - at {
            age if *has_left => age < RepeatBy::Message.retention(),
            age => is_retry && age < RETRY_WINDOW_SECS,
        };
        Ok(sent.filter(is_repeated).map(|sent| sent.key))
    }

    pub async fn note_sent(&self, messages: &Transcript, key: &str, has_left: bool) -> Result<(), Unavailable> {
        let sent = Sent { key: key.into(), at: Utc::now().timestamp(), has_left };
        self.store.put_note(&self.holder, &self.id("sent", messages), &sent).await
    }

    /// For a new request that is refused, whose retry must not get the answer to an earlier one.
    pub async fn forget_sent(&self, messages: &Transcript) {
        if let Ok(None) = self.repeated_key(messages, false).await {
            drop(self.store.take_note::<Sent>(&self.holder, &self.id("sent", messages)).await);
        }
    }

    fn id(&self, kind: &str, messages: &Transcript) -> TaskId {
        let digest = Sha256::new_with_prefix(kind).chain_update(messages.digest()).chain_update(&*self.holder.owner);
        TaskId::new(&hex::encode(&digest.finalize()[..16])).expect("32 digits make an id")
    }
}
