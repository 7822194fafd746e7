//! The one thread that writes: whatever has queued up goes into one transaction.

use std::collections::HashMap;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use chrono::Utc;
use rusqlite::{Connection, TransactionBehavior};

use super::batch::Batch;
use super::file;
use super::gather::Gatherer;
use super::hosts::Hosts;
use super::journal::Journals;
use crate::config::StateSettings;
use crate::store::backend::UNCONFIRMED_WEBHOOK_SECS;
use crate::store::clock::Clock;
use crate::store::usage::Usage;
use crate::store::{Holder, Unavailable};

/// How often the file is looked at, and tried again while it fails.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const MIN_EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
const MERGE_RETRY: Duration = Duration::from_secs(10);
/// Small enough that a write never waits long behind it.
const EXPIRY_BATCH: u16 = 500;
/// Past this, all are forgotten and looked up again.
const MAX_CACHED_HOLDERS: usize = 10_000;
const LOST: &str = "it was deleted or replaced while in use; put it back, or restart to use what is there now";

/// Does its work, and returns what is to be done once that is committed.
pub type Job = Box<dyn FnMut(&mut Batch<'_>) -> rusqlite::Result<Box<dyn FnOnce()>> + Send>;

pub enum Health {
    Unopened,
    Writable,
    Failing(Unavailable),
    /// Nothing is read from it either: revocations would go to the file that is there now.
    Lost(Unavailable),
}

/// What the writer and the handle of the store both see.
pub struct Shared {
    pub settings: StateSettings,
    pub health: ArcSwap<Health>,
    pub hosts: Hosts,
    pub clock: Clock,
    pub usage: Arc<Usage>,
    pub journals: Journals,
    /// Of the file and its log, as the writer first found them.
    pub identity: OnceLock<[(u64, u64); 2]>,
}

impl Shared {
    /// For another connection. It is kept, so it must not be to a file that has taken the place of the writer's.
    pub fn open(&self, open: fn(&Path) -> Result<Connection, Unavailable>) -> Result<Connection, Unavailable> {
        let connection = open(&self.settings.path)?;
        self.check_identity(&connection).map(|()| connection)
    }

    fn check_identity(&self, connection: &Connection) -> Result<(), Unavailable> {
        let found = file::identify(&self.settings.path, connection);
        let known = found.map(|found| self.identity.get_or_init(|| found)).or(self.identity.get());
        (found.as_ref() == known).then_some(()).ok_or_else(|| Unavailable(LOST.into()))
    }
}

pub struct Writer {
    shared: Arc<Shared>,
    /// To the flusher.
    commits: SyncSender<()>,
    connection: Option<Connection>,
    /// SQLite changes it when another process commits.
    data_version: Option<i64>,
    /// A command may be run on a file of the format before, which has none.
    has_journals: bool,
    holders: HashMap<Arc<Holder>, i64>,
    next_check: Instant,
    next_merge: Instant,
    /// `None` in a command, which removes and merges nothing.
    expiry: Option<Expiry>,
}

/// Tasks have no index by age, so expiry goes through them all, a few at a time.
#[derive(Clone, Copy)]
struct Expiry {
    due: Instant,
    after_task: i64,
    time_taken: Duration,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, commits: SyncSender<()>, is_proxy: bool) -> Self {
        let now = Instant::now();
        let expiry = is_proxy.then_some(Expiry { due: now, after_task: 0, time_taken: Duration::ZERO });
        Self {
            shared,
            commits,
            connection: None,
            data_version: None,
            has_journals: false,
            holders: HashMap::new(),
            next_check: now,
            next_merge: now,
            expiry,
        }
    }

    pub fn run(mut self, jobs: &Receiver<Job>) {
        let mut gatherer = Gatherer::new(Instant::now());
        loop {
            let next_upkeep = self.upkeep();
            match jobs.recv_timeout(next_upkeep.saturating_duration_since(Instant::now())) {
                Ok(first) => {
                    self.run_jobs(gatherer.gather(first, jobs, Instant::now(), std::thread::sleep));
                    gatherer.note_commit(Instant::now());
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// A job that fails is dropped, and its sender finds the reason in the health.
    fn run_jobs(&mut self, mut jobs: Vec<Job>) {
        let mut replies = Vec::new();
        if matches!(**self.shared.health.load(), Health::Unopened | Health::Writable)
            && self
                .transact(|batch| jobs.iter_mut().try_for_each(|job| job(batch).map(|reply| replies.push(reply))))
                .is_some()
        {
            replies.into_iter().for_each(|reply| reply());
        }
    }

    /// Returns when there is more to do.
    fn upkeep(&mut self) -> Instant {
        let (now, health) = (Instant::now(), self.shared.health.load_full());
        let is_due = now >= self.next_check;
        if is_due {
            self.next_check = now + CHECK_INTERVAL;
        }
        match *health {
            Health::Unopened if self.expiry.is_none() || !self.shared.settings.path.exists() => return self.next_check,
            Health::Failing(_) | Health::Lost(_) if !is_due => return self.next_check,
            Health::Failing(_) | Health::Lost(_) => {
                // Old records go first: a full file may have room then.
                let probe = "INSERT INTO counters VALUES (0, zeroblob(16384)); DELETE FROM counters WHERE rowid = last_insert_rowid()";
                self.expire(now);
                self.transact(|batch| batch.connection.execute_batch(probe));
                return self.next_check;
            }
            Health::Writable if is_due && let Err(error) = self.connect() => self.note(Some(error)),
            Health::Unopened | Health::Writable => self.expire(now),
        }
        let Some(Expiry { due, .. }) = self.expiry else { return self.next_check };
        self.merge().map_or(due, |next| next.min(due)).min(self.next_check)
    }

    /// Takes a step of the journals' upkeep if one is due, and returns when the next is.
    fn merge(&mut self) -> Option<Instant> {
        let start = self.shared.journals.need_upkeep().then(Instant::now)?;
        if start >= self.next_merge {
            // Lookups are right without it, so its failure is not the file's.
            let step = self.connect().and_then(|()| Ok(self.commit(|it| it.journals.upkeep(it.connection))?));
            self.next_merge = step.map_or_else(
                |Unavailable(error)| {
                    tracing::warn!(error, "cannot merge the state file's journal, so it grows for now");
                    start + MERGE_RETRY
                },
                |()| next_step(start),
            );
        }
        Some(self.next_merge)
    }

    fn expire(&mut self, now: Instant) {
        let Some(Expiry { after_task, time_taken, .. }) = self.expiry.as_ref().filter(|it| it.due <= now).copied()
        else {
            return;
        };
        let time = self.shared.clock.for_expiry(Utc::now().timestamp_millis()) / 1000;
        let retention = self.shared.settings.retention.as_secs() as i64;
        let before = time - retention;
        let step = |batch: &mut Batch<'_>| {
            let has_more = batch.expire_webhooks(before, time - UNCONFIRMED_WEBHOOK_SECS, EXPIRY_BATCH)?;
            if after_task == 0 {
                batch.expire_activity(time, before)?;
            }
            Ok(batch.expire_tasks(time, retention, after_task, EXPIRY_BATCH)?.or(has_more.then_some(after_task)))
        };
        let Some(last) = self.transact(step) else { return };
        let time_taken = time_taken + now.elapsed();
        self.expiry = Some(match last {
            Some(after_task) => Expiry { due: next_step(now), after_task, time_taken },
            // So that it takes at most a hundredth of the writer's time.
            None => Expiry {
                due: now + MIN_EXPIRY_INTERVAL.max(time_taken * 100),
                after_task: 0,
                time_taken: Duration::ZERO,
            },
        });
    }

    /// `None` if it failed, which the health then says.
    fn transact<T>(&mut self, work: impl FnOnce(&mut Batch<'_>) -> rusqlite::Result<T>) -> Option<T> {
        let outcome = self.connect().and_then(|()| Ok(self.commit(work)?));
        if outcome.is_err() || self.holders.len() > MAX_CACHED_HOLDERS {
            self.holders.clear();
        }
        self.note(outcome.as_ref().err().cloned());
        outcome.ok()
    }

    fn commit<T>(&mut self, work: impl FnOnce(&mut Batch<'_>) -> rusqlite::Result<T>) -> rusqlite::Result<T> {
        let (Shared { hosts, clock, usage, journals, .. }, holders) = (&*self.shared, &mut self.holders);
        let connection = self.connection.as_mut().ok_or(rusqlite::Error::InvalidQuery)?;
        let changes = connection.total_changes();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let host = || hosts.own().map(Some).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()));
        let times = (clock.stamp(Utc::now().timestamp_millis()) / 1000, clock.steady());
        self.has_journals.then(|| journals.begin(&transaction)).transpose()?;
        let mut batch = Batch::new(&transaction, times, &host, journals, holders);
        let (outcome, accounts) = (work(&mut batch)?, batch.settle()?);
        let file_bytes = file::used_bytes(&transaction)?;
        transaction.commit()?;
        journals.note_commit();
        usage.update(accounts);
        usage.calibrate(file_bytes);
        if connection.total_changes() != changes {
            _ = self.commits.try_send(());
        }
        Ok(outcome)
    }

    /// Opens the file or makes sure that it is still the same, and learns what other processes have stored.
    fn connect(&mut self) -> Result<(), Unavailable> {
        let settings = &self.shared.settings;
        let connection = self.connection.take().map_or_else(|| file::open_for_writing(settings), Ok)?;
        let connection = self.connection.insert(connection);
        self.shared.check_identity(connection)?;
        let version = connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?;
        if self.data_version == Some(version) {
            return Ok(());
        }
        self.has_journals = self.has_journals || file::format(connection, settings)? == file::Format::Present;
        if self.has_journals {
            self.shared.journals.catch_up(connection)?;
            let mut accounts = connection.prepare_cached("SELECT name, stored FROM accounts")?;
            self.shared.usage.update(accounts.query_map([], |row| row.try_into())?.collect::<Result<Vec<_>, _>>()?);
        }
        self.data_version = Some(version);
        Ok(())
    }

    fn note(&self, error: Option<Unavailable>) {
        let path = self.shared.settings.path.to_string_lossy();
        match (&**self.shared.health.load(), &error) {
            (Health::Writable, None) => return,
            (Health::Unopened, None) | (Health::Failing(_) | Health::Lost(_), Some(_)) => {}
            (_, None) => tracing::info!(path = &*path, "the state file can be written again"),
            (_, Some(Unavailable(error))) => {
                tracing::error!(path = &*path, error, "cannot write the state file; private sends get 503")
            }
        }
        self.shared.health.store(Arc::new(match error {
            None => Health::Writable,
            Some(error) if error.0 == LOST => Health::Lost(error),
            Some(error) => Health::Failing(error),
        }));
    }
}

/// Long work pauses for as long as its last step took, so that other processes get the write lock too.
fn next_step(start: Instant) -> Instant {
    start + 2 * start.elapsed()
}
