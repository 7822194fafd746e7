//! What SQLite and Redis each provide: a few reads, and transactions.
//!
//! Every method is atomic by itself, since several processes may share a store.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;

use super::{Context, ContextKey, Delivery, Holder, Host, MessageDigest, Pairing, Task, TaskId, Webhook};
use crate::a2a::State;
use crate::config::Rate;

/// Of a task or context. The first stays, and of the others the oldest go.
pub const MAX_MESSAGES: usize = 64;
pub const MAX_WEBHOOKS_PER_TASK: usize = 16;
pub const MAX_QUEUED_PER_WEBHOOK: usize = 1000;
pub const MAX_QUEUED_BYTES_PER_WEBHOOK: usize = 32 << 20;
pub const MAX_PAIRINGS: usize = 10_000;
pub const NOT_MIGRATED: &str = "it has the format of an earlier legation; run this one on it first";
/// How long a webhook is kept whose agent never took it.
pub const UNCONFIRMED_WEBHOOK_SECS: i64 = 86_400;
/// The longest wait before a delivery is tried again.
pub const MAX_RETRY_WAIT: Duration = Duration::from_secs(600);

#[async_trait]
pub trait Backend: Send + Sync {
    /// Waits for the store to open. Fails while it cannot be written.
    async fn ready(&self) -> Result<(), Unavailable>;

    /// Why it cannot be written at present.
    fn last_error(&self) -> Option<Unavailable>;

    /// Why a record that is missing may only be late.
    fn lag(&self) -> Option<Unavailable> {
        self.last_error()
    }

    /// Why a list may lack tasks, other than those that wait in this process.
    fn list_lag(&self) -> Option<Unavailable> {
        self.lag()
    }

    /// Every holder's tasks with these ids, and the owners of these contexts.
    async fn find(&self, ids: Vec<TaskId>, keys: Vec<ContextKey>) -> Result<Found, Unavailable>;

    async fn list(&self, query: Query) -> Result<Page, Unavailable>;

    /// Hosted tasks that have not ended.
    async fn unfinished(&self) -> Result<Vec<(Task, Host)>, Unavailable>;

    async fn body(&self, of: Body) -> Result<Option<Vec<u8>>, Unavailable>;

    async fn webhooks(&self, of: Webhooks) -> Result<Vec<Webhook>, Unavailable>;

    /// One notification of each account: the first of some webhook whose time has come. It is kept from other
    /// processes while this one lives and reports it as busy, every second or so.
    async fn lease(&self, busy: Busy, limit: usize) -> Result<Vec<Delivery>, Unavailable>;

    /// All of them and their version, unless that is `known`.
    async fn pairings(&self, known: Option<i64>) -> Result<Option<(i64, Vec<Pairing>)>, Unavailable>;

    /// Fails on a state of the format before, which only a proxy migrates.
    async fn holders(&self) -> Result<Vec<Arc<Holder>>, Unavailable>;

    /// The newest `limit` of their tasks that were sent at or after `since`, in any order.
    async fn sent(&self, holders: Vec<Arc<Holder>>, since: i64, limit: usize) -> Result<Vec<Task>, Unavailable>;

    async fn counts(&self, group: String) -> Result<Vec<(String, i64)>, Unavailable>;

    /// The next few entries after a position, each with its own.
    async fn entries(&self, log: Log, after: i64) -> Result<Vec<(i64, String)>, Unavailable>;

    /// The JSON of each.
    async fn records(&self, table: Table) -> Result<Vec<String>, Unavailable>;

    /// Makes all the changes if all the conditions hold. Returns once they would survive a crash.
    async fn commit(&self, conditions: Vec<Condition>, changes: Vec<Change>) -> Result<Result<(), Unmet>, Unavailable>;

    /// Returns once what this process has committed would also survive a failover.
    async fn replicate(&self) -> Result<(), Unavailable> {
        Ok(())
    }

    /// A file has none.
    fn bus(&self) -> Option<&dyn Bus> {
        None
    }

    /// Those that a fleet counts together. A file has none.
    fn counters(&self) -> Option<&dyn Counters> {
        None
    }
}

/// Messages between the proxies of a fleet. They are not kept: one that nobody is listening for is lost.
#[async_trait]
pub trait Bus: Send + Sync {
    /// To one listener, or to all. Returns whether anyone got it.
    async fn publish(&self, to: Option<u64>, message: &[u8]) -> Result<bool, Unavailable>;

    /// What is sent to `id` or to all, in order. It ends rather than leave one out.
    async fn subscribe(&self, id: u64) -> Result<BoxStream<'static, Bytes>, Unavailable>;
}

/// Each returns how long to wait, if it refuses.
#[async_trait]
pub trait Counters: Send + Sync {
    /// Adds `calls` to every named rate, or to none.
    async fn spend(&self, rates: &[(String, Rate)], calls: i8) -> Result<Result<(), Duration>, Unavailable>;

    async fn attempt(
        &self,
        client: &str,
        is_right: bool,
        lockout: Lockout,
    ) -> Result<Result<(), Duration>, Unavailable>;
}

/// The text is for the operator.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

pub enum Condition {
    /// Exactly these have a task with this id.
    TaskHolders(TaskId, Vec<Arc<Holder>>),
    /// Exactly these own this context.
    ContextOwners(ContextKey, Vec<Arc<Holder>>),
    /// A hosted task that is still running.
    Unfinished(Arc<Holder>, TaskId),
    /// With these bytes more, the account has at most `eighths` of what the others leave of the pool.
    Share {
        account: Arc<str>,
        pool: Pool,
        bytes: usize,
        capacity: usize,
        eighths: usize,
    },
    WebhookExists(String),
    /// A task, by name, has room for a webhook in this slot.
    WebhookFits {
        task: String,
        slot: Option<String>,
    },
    /// The queue of the webhook with this key is within its limits.
    QueueHasRoom(String),
    PairingFits,
    /// It is there, and redeemed or not as given. An expired code is not there.
    PairingExists {
        id: String,
        is_redeemed: Option<bool>,
    },
    Below(Count, i64),
    /// The record with this name has exactly this JSON, or else there is none.
    RecordIs(Table, String, Option<String>),
    RecordExists(Table, String),
    /// Of the records whose names start so.
    FewerRecords(Table, String, usize),
}

/// A few named records of JSON, which every process reads whole.
#[derive(Clone, Copy)]
pub enum Table {
    Stops,
    Holds,
}

impl Table {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stops => "stops",
            Self::Holds => "holds",
        }
    }
}

/// A number, which is 0 until it is written.
#[derive(Clone)]
pub struct Count {
    /// Those of one group are read together.
    pub group: String,
    pub name: String,
    /// In seconds, from its last write.
    pub retention: i64,
}

/// Each has a size of its own, so that one cannot push out another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Log {
    Sends,
    Refusals,
    Operations,
}

/// The position of the first condition that does not hold.
#[derive(Debug)]
pub struct Unmet(pub usize);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pool {
    Stored,
    /// The part of it that waiting notifications take.
    Queued,
}

#[derive(Clone)]
pub enum Change {
    /// Adds it, or else updates it. A hosted task that is added as working is this process's to run.
    PutTask(Task),
    /// Only if it is there. That also renews its webhooks.
    UpdateTask(Task),
    DropTask(Arc<Holder>, TaskId),
    PutResult(Arc<Holder>, TaskId, Bytes),
    /// Makes the holder an owner, and adds the message.
    OwnContext(Arc<Holder>, ContextKey, Option<MessageDigest>),
    DisownContext(Arc<Holder>, ContextKey),
    /// Disowns it, unless a second message has been sent in it.
    ReleaseContext(Arc<Holder>, ContextKey),
    /// A confirmed one replaces any other in its slot, and takes over that one's queue.
    PutWebhook(Box<Webhook>),
    /// With its queue.
    DropWebhook(String),
    /// Joins the queue of the webhook with this key. Without a body it stands for the task's result.
    Enqueue(String, Option<Bytes>),
    /// The same without a body, for each webhook of a task, by name.
    Announce(String),
    /// A delivery is to be tried again after this long, or else is done with.
    EndAttempt(i64, Option<Duration>),
    PutPairing(Pairing),
    DropPairing(String),
    Add(Count, i64),
    /// To this value, unless it is higher.
    Raise(Count, i64),
    /// The oldest entries go once the log has more than `max_bytes`, or they are past the retention.
    Append {
        log: Log,
        entry: String,
        max_bytes: usize,
    },
    /// By its name. Without JSON it is removed.
    SetRecord(Table, String, Option<String>),
}

#[derive(Clone, Default)]
pub struct Found {
    pub tasks: Vec<Task>,
    pub contexts: Vec<Context>,
    /// Why there may be more, which have not been written yet.
    pub lag: Option<Unavailable>,
}

pub enum Body {
    Result(Arc<Holder>, TaskId),
    Notification(i64),
}

pub enum Webhooks {
    WithKey(String),
    /// The confirmed ones of a task, by name, oldest first.
    OfTask(String),
}

/// What `lease` is to leave out.
#[derive(Clone, Default)]
pub struct Busy {
    pub deliveries: Vec<i64>,
    pub accounts: Vec<Arc<str>>,
}

/// One owner's tasks at one agent, newest status first.
#[derive(Clone)]
pub struct Query {
    /// The agent and the owner, under each of their names.
    pub clients: Vec<(Arc<str>, Arc<str>)>,
    pub context: Option<ContextKey>,
    pub state: Option<State>,
    pub status_from: Option<i64>,
    /// The status time and id of the last task of the page before.
    pub after: Option<(i64, TaskId)>,
    pub limit: usize,
    pub wants_total: bool,
}

#[derive(Default)]
pub struct Page {
    pub tasks: Vec<Task>,
    /// On all pages together, if it was asked for.
    pub total: usize,
}

/// So many wrong attempts, each within `duration` of the one before, lock a client out for as long.
#[derive(Clone, Copy)]
pub struct Lockout {
    pub max_wrong: u8,
    pub duration: Duration,
}
