//! The connection to Redis, and the thread that keeps it. While it is down, calls fail at once.

use std::iter::zip;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, RedisError, Value};
use serde_json::json;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::migration::{self, Migrator};
use super::primary::{Node, Primary};
use super::script::{FORMAT, invoke, invoke_all, is_out_of_memory};
use super::wire::{Operation, Settings, damaged, read, read_counts};
use crate::config::StateSettings;
use crate::store::backend::{MAX_MESSAGES, UNCONFIRMED_WEBHOOK_SECS};
use crate::store::backlog::Backlog;
use crate::store::clock::Clock;
use crate::store::usage::Usage;
use crate::store::{Migration, Unavailable};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// After an outage, how long other proxies may need to write what they have held back.
const CATCH_UP: Duration = Duration::from_secs(3);
/// Small enough that a call never waits long behind it.
const EXPIRY_BATCH: u16 = 200;
/// Calls wait this long for a migration, and are then refused until it is done.
const MAX_MIGRATION_WAIT: Duration = Duration::from_secs(2);
/// Redis hangs up on a command that is over `proto-max-bulk-len` or `client-query-buffer-limit`. Neither can be
/// under 1 MiB, and a managed Redis may not tell them. So a command with more than this gets a connection of its own.
const MAX_SHARED_BODY_BYTES: usize = 768 << 10;
/// Above the default `max_connections`, since each call waits for one operation at a time.
const MAX_QUEUED: usize = 32_768;
/// A batch is answered as a whole, so a short one lets the proxy work while Redis runs the next.
const MAX_BATCH: usize = 32;
/// Enough that a Redis some milliseconds away is still kept busy.
const BATCHES_IN_FLIGHT: usize = 4;

type Reply = oneshot::Sender<Result<Vec<Value>, Unavailable>>;

pub struct Connection {
    /// Names this process in the records of the tasks that it hosts.
    pub host: String,
    pub usage: Arc<Usage>,
    pub primary: Arc<Primary>,
    backlog: Arc<Backlog>,
    queue: mpsc::Sender<(Operation, Reply)>,
    /// Held by a large write, so that there is only one further connection.
    large_write: Mutex<()>,
    retention: Duration,
    /// `None` in a command, which only uses the pairings.
    migration: Option<Migration>,
    /// Redis's own, which the whole fleet goes by.
    clock: OnceLock<Clock>,
    state: watch::Sender<State>,
}

#[derive(Clone)]
enum State {
    Connecting,
    Up {
        connection: MultiplexedConnection,
        /// Where the sentinels said that it is.
        node: Option<Node>,
        /// Why it takes no new record. It can still be read, and its queue delivered.
        full: Option<Unavailable>,
        /// While it is full: some proxy has tasks that it could not write.
        lacks_tasks: bool,
        recovered_at: Option<Instant>,
    },
    Migrating,
    Down(Unavailable),
}

impl Connection {
    pub fn start(
        primary: Arc<Primary>,
        settings: &StateSettings,
        usage: &Arc<Usage>,
        backlog: &Arc<Backlog>,
        migration: Option<Migration>,
    ) -> std::io::Result<Arc<Self>> {
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        let connection = Arc::new(Self {
            host: format!("{:016x}", getrandom::u64().map_err(std::io::Error::other)?),
            usage: usage.clone(),
            primary,
            backlog: backlog.clone(),
            queue,
            large_write: Mutex::default(),
            retention: settings.retention,
            migration,
            clock: OnceLock::new(),
            state: watch::Sender::new(State::Connecting),
        });
        let (runtime, own) = (tokio::runtime::Builder::new_current_thread().enable_all().build()?, connection.clone());
        let work = async move || {
            tokio::select! {
                () = own.keep() => {}
                () = own.send_queued(queued) => {}
            }
        };
        std::thread::Builder::new().name("store-redis".into()).spawn(move || runtime.block_on(work()))?;
        Ok(connection)
    }

    pub async fn run<T: FromRedisValue>(&self, operation: Operation) -> Result<Vec<T>, Unavailable> {
        let bytes = operation.bodies.iter().map(|body| body.len()).sum();
        if bytes > MAX_SHARED_BODY_BYTES {
            return Box::pin(self.run_apart(&operation, bytes)).await;
        }
        // So that it does not wait behind a batch that hangs.
        self.open().await?;
        let ((reply, outcome), overloaded) = (oneshot::channel(), || Unavailable("Redis is not keeping up".into()));
        self.queue.try_send((operation, reply)).map_err(|_| overloaded())?;
        T::from_redis_values(outcome.await.map_err(|_| overloaded())??).map_err(|_| damaged())
    }

    /// Sends whatever has queued up meanwhile, so that calls share their system calls,
    /// their changes of thread and Redis's wait for its disk.
    async fn send_queued(&self, mut queue: mpsc::Receiver<(Operation, Reply)>) {
        let batches = stream::poll_fn(|context| queue.poll_recv(context)).ready_chunks(MAX_BATCH);
        batches.for_each_concurrent(BATCHES_IN_FLIGHT, |batch| self.send(batch)).await;
    }

    async fn send(&self, batch: Vec<(Operation, Reply)>) {
        let (operations, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let outcomes = match self.open().await {
            Ok(mut connection) => invoke_all(&mut connection, &operations).await.map_err(|it| self.note_error(it)),
            Err(error) => Err(error),
        };
        match outcomes {
            Ok(outcomes) => zip(replies, outcomes)
                .for_each(|(reply, outcome)| _ = reply.send(outcome.map_err(|it| self.note_error(it)))),
            Err(error) => replies.into_iter().for_each(|reply| _ = reply.send(Err(error.clone()))),
        }
    }

    fn note_error(&self, error: RedisError) -> Unavailable {
        // One record that is refused says nothing about the others.
        let (is_refusal, error) = (is_out_of_memory(&error), error.into());
        if !is_refusal {
            self.note_down(&error);
        }
        error
    }

    /// Its failure is no outage. The heartbeat notices if there is one.
    async fn run_apart<T: FromRedisValue>(&self, operation: &Operation, bytes: usize) -> Result<Vec<T>, Unavailable> {
        let _turn = self.large_write.lock().await;
        self.open().await?;
        invoke(&mut self.primary.connect().await?.0, operation).await.map_err(|error| {
            if !is_out_of_memory(&error) {
                let advice =
                    "Redis did not take a large record; check `proto-max-bulk-len` and `client-query-buffer-limit`";
                tracing::warn!(bytes, error = error.to_string(), "{advice}");
            }
            error.into()
        })
    }

    pub async fn open(&self) -> Result<MultiplexedConnection, Unavailable> {
        loop {
            match &*self.state.borrow() {
                State::Up { connection, .. } => return Ok(connection.clone()),
                State::Connecting => {}
                state => state.error().map_or(Ok(()), Err)?,
            }
            drop(self.state.subscribe().wait_for(|state| !matches!(state, State::Connecting)).await);
        }
    }

    pub fn last_error(&self) -> Option<Unavailable> {
        self.state.borrow().error()
    }

    pub fn is_full_but_complete(&self) -> bool {
        matches!(&*self.state.borrow(), State::Up { full: Some(_), lacks_tasks: false, .. })
    }

    pub fn has_just_recovered(&self) -> bool {
        matches!(&*self.state.borrow(), State::Up { recovered_at: Some(at), .. } if at.elapsed() < CATCH_UP)
    }

    pub fn settings(&self) -> Settings<'_> {
        let (now, retention) = (self.clock.get().map_or(0, Clock::steady) / 1000, self.retention.as_secs());
        Settings { host: &self.host, now, retention, unconfirmed: UNCONFIRMED_WEBHOOK_SECS, messages: MAX_MESSAGES }
    }

    /// Ends once the store has been dropped.
    async fn keep(self: &Arc<Self>) {
        tokio::spawn(self.primary.clone().follow());
        while Arc::strong_count(self) > 1 {
            if let Err(error) = self.check().await {
                self.note_down(&error);
            }
            let node = if let State::Up { node, .. } = &*self.state.borrow() { node.clone() } else { None };
            match node {
                Some(node) if timeout(HEARTBEAT_INTERVAL, self.primary.moved_from(&node)).await.is_ok() => {
                    self.note_down(&Unavailable("a failover is under way".into()));
                }
                Some(_) => {}
                None => sleep(HEARTBEAT_INTERVAL).await,
            }
        }
    }

    async fn check(&self) -> Result<(), Unavailable> {
        let before = self.state.borrow().clone();
        let (mut connection, node) = match &before {
            State::Up { connection, node, .. } => (connection.clone(), node.clone()),
            _ => self.primary.connect().await?,
        };
        let Some(migration) = &self.migration else {
            self.state.send_replace(State::Up { connection, node, full: None, lacks_tasks: false, recovered_at: None });
            return Ok(());
        };
        let time = self.heartbeat(&mut connection, migration).await?;
        let now = self.clock.get_or_init(|| Clock::new(time)).for_expiry(time) / 1000;
        let expire = Operation::new(
            "expire",
            json!({ "now": now, "retention": self.retention.as_secs(), "limit": EXPIRY_BATCH }),
        );
        let busy_until = Instant::now() + HEARTBEAT_INTERVAL;
        while !invoke::<String>(&mut connection, &expire).await?.is_empty() && Instant::now() < busy_until {}
        self.read_settings(&mut connection, matches!(before, State::Connecting)).await;
        let full = match invoke::<String>(&mut connection, &Operation::new("check_room", ())).await {
            Err(error) if !is_out_of_memory(&error) => return Err(error.into()),
            outcome => outcome.err().map(Unavailable::from),
        };
        let holding_back = || Operation::new("holding_back", self.backlog.has_new_task());
        let lacks_tasks = full.is_some() && !invoke::<String>(&mut connection, &holding_back()).await?.is_empty();
        let recovered_at = match (&before, self.last_error(), &full) {
            (State::Connecting, ..) => None,
            (_, Some(_), None) => {
                tracing::info!("Redis can be written again");
                Some(Instant::now())
            }
            (State::Up { recovered_at, .. }, None, None) => *recovered_at,
            _ => None,
        };
        if full.is_some() && !matches!(before, State::Up { full: Some(_), .. }) {
            tracing::error!("Redis is full; private sends get 503");
        }
        self.state.send_replace(State::Up { connection, node, full, lacks_tasks, recovered_at });
        Ok(())
    }

    /// Returns Redis's time.
    async fn heartbeat(
        &self,
        connection: &mut MultiplexedConnection,
        migration: &Migration,
    ) -> Result<i64, Unavailable> {
        let heartbeat = Operation::new("heartbeat", json!({ "host": self.host, "format": FORMAT }));
        loop {
            match &invoke::<String>(connection, &heartbeat).await?[..] {
                [_, time, accounts @ ..] => {
                    self.usage.update(read_counts(accounts));
                    return read(time);
                }
                [format] if migration::MARKS.contains(&format.as_str()) => self.migrate(connection, migration).await?,
                format => {
                    let format = format.concat();
                    return Err(Unavailable(format!(
                        "the format in Redis is version {format:.16}, and this legation reads version {FORMAT}"
                    )));
                }
            }
        }
    }

    async fn migrate(&self, connection: &MultiplexedConnection, migration: &Migration) -> Result<(), Unavailable> {
        // No process has this host, so a task that was running counts as cut off.
        let settings = Settings { host: "", ..self.settings() };
        let migrator = Migrator { connection: connection.clone(), migration, settings };
        migrator.begin().await?;
        let mut run = std::pin::pin!(migrator.run());
        if let Ok(outcome) = timeout(MAX_MIGRATION_WAIT, &mut run).await {
            return outcome;
        }
        self.state.send_replace(State::Migrating);
        run.await
    }

    /// A managed Redis may hide these, and is then left to its operator.
    async fn read_settings(&self, connection: &mut MultiplexedConnection, warns: bool) {
        let section = if warns { "default" } else { "memory" };
        let info: String = redis::cmd("INFO").arg(section).query_async(connection).await.unwrap_or_default();
        let setting = |name| info.lines().find_map(|line| line.strip_prefix(name));
        let [limit, own] =
            ["maxmemory:", "used_memory_startup:"].map(|name| setting(name).and_then(|it| it.parse::<usize>().ok()));
        let limit = limit.filter(|limit| *limit > 0).map(|limit| limit.saturating_sub(own.unwrap_or(0)));
        self.usage.set_backend_limit(limit.unwrap_or(usize::MAX));
        if warns && setting("maxmemory_policy:").is_some_and(|policy| policy != "noeviction") {
            tracing::warn!("Redis may evict the records of tasks; set `maxmemory-policy noeviction`");
        }
        if warns && setting("aof_enabled:") == Some("0") {
            tracing::warn!("a restart of Redis would lose tasks and revocations; set `appendonly yes`");
        }
    }

    fn note_down(&self, error: &Unavailable) {
        if !matches!(self.state.send_replace(State::Down(error.clone())), State::Down(_)) {
            tracing::error!(error = error.0, "cannot use Redis; calls that need a task's owner get 503");
        }
    }
}

impl State {
    fn error(&self) -> Option<Unavailable> {
        match self {
            Self::Down(error) | Self::Up { full: Some(error), .. } => Some(error.clone()),
            Self::Migrating => Some(Unavailable("Redis is being migrated to a new format".into())),
            Self::Connecting | Self::Up { .. } => None,
        }
    }
}
