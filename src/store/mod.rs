//! What the proxy remembers across restarts, behind one interface.
//!
//! Each method is one round trip and atomic by itself, so that a shared store can implement it too.

mod sqlite;

use std::sync::Arc;

use async_trait::async_trait;
pub use sqlite::Sqlite;

use crate::a2a::State;

#[async_trait]
pub trait Store: Send + Sync {
    /// Fails while a record could not be kept, so that work is not started.
    async fn check_writable(&self) -> Result<(), Unavailable>;

    /// Returns once the record would survive a crash, or `None` if it is another's: a record
    /// never changes owner or replica. After a failure the store keeps trying.
    async fn put(&self, record: Record) -> Result<Option<Claim>, Unavailable>;

    /// `None` only if it is certain that there is no such task.
    async fn task(&self, source: Arc<str>, id: String) -> Result<Option<Task>, Unavailable>;

    async fn list(&self, query: Query) -> Result<Page, Unavailable>;

    /// Why records cannot be written at present.
    fn trouble(&self) -> Option<String>;
}

/// The text is for the operator.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

/// Ids are unique within a source: its agents may share their tasks.
pub enum Record {
    Context {
        source: Arc<str>,
        id: String,
        owner: Arc<str>,
        replica: Option<Arc<str>>,
    },
    /// Claims the task's context too.
    Task {
        source: Arc<str>,
        task: Task,
    },
}

/// What the store holds after a `put`.
#[derive(Clone)]
pub struct Claim {
    pub replica: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: String,
    pub agent: Arc<str>,
    pub owner: Arc<str>,
    pub replica: Option<Arc<str>>,
    pub context_id: Option<String>,
    /// As last seen. `UNSPECIFIED` never replaces a known state.
    pub state: State,
    /// Microseconds since 1970. An older status never replaces a newer one.
    pub status_at: i64,
}

/// One owner's tasks at one agent, newest status first.
#[derive(Clone)]
pub struct Query {
    pub agent: Arc<str>,
    pub owner: Arc<str>,
    pub context_id: Option<String>,
    pub state: Option<State>,
    pub status_from: Option<i64>,
    /// The status time and id of the last task of the page before.
    pub after: Option<(i64, String)>,
    pub limit: usize,
}

#[derive(Default)]
pub struct Page {
    pub tasks: Vec<Task>,
    /// On all pages together.
    pub total: usize,
}
