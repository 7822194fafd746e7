//! What the proxy remembers for a caller apart from its tasks. A note is stored as a hosted task
//! that has ended, so it takes its account's share and expires as tasks do.

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::backend::{Body, Change};
use super::tasks::holders_are;
use super::{Holder, Reader, Store, Task, TaskId, TaskKind, Unavailable};
use crate::a2a::State;

impl Reader {
    pub async fn note<T: DeserializeOwned>(&self, holder: &Arc<Holder>, id: &TaskId) -> Result<Option<T>, Unavailable> {
        let json = self.backend.body(Body::Result(holder.clone(), id.clone())).await?;
        json.map(|json| serde_json::from_slice(&json).map_err(|_| Unavailable("a note is damaged".into()))).transpose()
    }
}

impl Store {
    pub async fn put_note(&self, holder: &Arc<Holder>, id: &TaskId, note: &impl Serialize) -> Result<(), Unavailable> {
        self.write(put_note(holder, id, note).into()).await
    }

    /// Removes it. Of several who try at once, one gets it.
    pub async fn take_note<T: DeserializeOwned>(
        &self,
        holder: &Arc<Holder>,
        id: &TaskId,
    ) -> Result<Option<T>, Unavailable> {
        let seen = self.backend.find(vec![id.clone()], Vec::new()).await?.tasks;
        if !seen.iter().any(|it| it.holder == *holder) {
            return Ok(None);
        }
        let (note, remove) = (self.note(holder, id).await?, Change::DropTask(holder.clone(), id.clone()));
        Ok(self.backend.commit(vec![holders_are(id, &seen)], vec![remove]).await?.ok().and(note))
    }
}

pub(super) fn put_note(holder: &Arc<Holder>, id: &TaskId, note: &impl Serialize) -> [Change; 3] {
    let task =
        Task { kind: TaskKind::Hosted { result_bytes: 0 }, ..Task::new(holder.clone(), id.clone(), State::COMPLETED) };
    put_with_body(task, serde_json::to_vec(note).unwrap_or_default().into())
}

/// In place of any that is there.
pub(super) fn put_with_body(task: Task, body: Bytes) -> [Change; 3] {
    let (holder, id) = (task.holder.clone(), task.id.clone());
    [Change::DropTask(holder.clone(), id.clone()), Change::PutTask(task), Change::PutResult(holder, id, body)]
}
