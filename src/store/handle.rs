//! The store as the rest of the proxy holds it, and its health.

use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::{Mutex, Notify};

use super::Unavailable;
use super::activity::Activity;
use super::backend::{Backend, Change};
use super::backlog::Backlog;
use super::usage::Usage;

/// Has only the operations that change nothing.
pub struct Reader {
    pub(super) backend: Box<dyn Backend>,
    pub(super) backlog: Arc<Backlog>,
    pub(super) usage: Arc<Usage>,
}

pub struct Store {
    reader: Reader,
    /// This process has queued a notification.
    pub(super) queued: Notify,
    pub activity: Activity,
    /// Held while the activity is being written.
    pub(super) flushing: Mutex<()>,
}

/// Why no work may start that would need a record.
#[derive(Debug, thiserror::Error)]
pub enum NoRoom {
    #[error("this caller's records take its whole share of `state.max_bytes`")]
    OverShare,
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl Store {
    pub(super) fn new(backend: Box<dyn Backend>, backlog: Arc<Backlog>, usage: Arc<Usage>) -> Self {
        Self {
            reader: Reader { backend, backlog, usage },
            queued: Notify::new(),
            activity: Activity::default(),
            flushing: Mutex::default(),
        }
    }

    pub(super) async fn write(&self, changes: Vec<Change>) -> Result<(), Unavailable> {
        self.backend.commit(Vec::new(), changes).await.map(drop)
    }
}

impl Deref for Store {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl Reader {
    /// Fails unless a record would be written at once.
    pub async fn check_writable(&self) -> Result<(), Unavailable> {
        self.backend.ready().await?;
        self.last_error().map_or(Ok(()), Err)
    }

    /// Fails unless a record of this account has a place, if only in the backlog.
    pub fn check_room(&self, account: &str) -> Result<(), NoRoom> {
        if let Some(error) = self.backlog_error().filter(|_| !self.backlog.has_room()) {
            return Err(error.into());
        }
        if self.usage.has_room(account) { Ok(()) } else { Err(NoRoom::OverShare) }
    }

    /// `None` unless this is one of a fleet.
    pub fn bus(&self) -> Option<&dyn super::Bus> {
        self.backend.bus()
    }

    /// For a write that must not be undone by a failover.
    pub async fn replicate(&self) -> Result<(), Unavailable> {
        self.backend.replicate().await
    }

    /// How many records wait in memory for the store to recover.
    pub fn unwritten(&self) -> usize {
        self.backlog.count()
    }

    /// Why records cannot be written at present.
    pub fn last_error(&self) -> Option<Unavailable> {
        self.backend.last_error().or_else(|| self.backlog_error())
    }

    /// Why a record that is missing may only be late.
    pub(super) fn lag(&self) -> Option<Unavailable> {
        self.backend.lag().or_else(|| self.backlog_error())
    }

    /// Why a list may lack tasks. A change of state that waits leaves its task listed.
    pub(super) fn list_lag(&self) -> Option<Unavailable> {
        self.backend.list_lag().or_else(|| self.backlog_error().filter(|_| self.backlog.has_new_task()))
    }

    fn backlog_error(&self) -> Option<Unavailable> {
        (self.backlog.count() > 0).then(|| Unavailable("records are waiting to be written".into()))
    }
}
