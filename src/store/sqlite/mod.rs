//! The embedded backend: one SQLite file, with threads that write, read and flush it.

mod activity;
mod backup;
mod batch;
mod columns;
mod file;
mod flusher;
mod gather;
mod hosts;
mod journal;
mod migration;
mod pairings;
mod queries;
mod tasks;
mod transaction;
mod webhooks;
mod writer;

use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use arc_swap::ArcSwap;
use async_trait::async_trait;
pub use backup::{Restored, back_up, restore};
use batch::Batch;
use rusqlite::Connection;
use tokio::sync::oneshot;
use tokio::time::timeout;
use writer::{Health, Job, Shared, Writer};

use super::backend::{Backend, Body, Change, Condition, Log, NOT_MIGRATED, Table, Unmet, Webhooks};
use super::clock::Clock;
use super::usage::Usage;
use super::{
    Busy, ContextKey, Delivery, Found, Holder, Host, Migration, Page, Pairing, Query, Task, TaskId, Unavailable,
    Webhook,
};
use crate::config::StateSettings;

/// Above the default `max_connections`, since each call waits for one job at a time.
const MAX_QUEUED: usize = 32_768;
/// For a disk that hangs.
const TIMEOUT: Duration = Duration::from_secs(5);

type Read = Box<dyn FnOnce(Result<&Connection, Unavailable>) + Send>;

pub struct Sqlite {
    shared: Arc<Shared>,
    writes: SyncSender<Job>,
    lookups: SyncSender<Read>,
    /// Lists and large bodies, which lookups must not wait behind.
    scans: SyncSender<Read>,
}

/// Refuses a file that is damaged or not this config's, and migrates one of the format before.
pub fn prepare(settings: &StateSettings, migration: &Migration) -> Result<(), String> {
    let prepared = file::verify(settings)
        .and_then(|format| if format == file::Format::Previous { migration::run(settings, migration) } else { Ok(()) });
    prepared.map_err(|Unavailable(why)| {
        let advice = if why.contains(';') { "" } else { "; restore it, or move it away to start afresh" };
        format!("cannot use the state file {}: {why}. It is untouched{advice}", settings.path.display())
    })
}

impl Sqlite {
    /// The file is created on first use.
    pub fn start(settings: &StateSettings, usage: &Arc<Usage>, is_proxy: bool) -> Result<Self, String> {
        let shared = Arc::new(Shared {
            settings: settings.clone(),
            health: ArcSwap::from_pointee(Health::Unopened),
            hosts: hosts::Hosts::beside(&settings.path),
            clock: Clock::new(chrono::Utc::now().timestamp_millis()),
            usage: usage.clone(),
            identity: OnceLock::new(),
            journals: journal::Journals::new(),
        });
        let ((writes, jobs), (commits, committed)) = (sync_channel(MAX_QUEUED), sync_channel(1));
        let (writer, flushed) = (Writer::new(shared.clone(), commits, is_proxy), shared.clone());
        let start = || {
            thread::Builder::new().name("store-writer".into()).spawn(move || writer.run(&jobs))?;
            thread::Builder::new().name("store-flusher".into()).spawn(move || flusher::run(&flushed, &committed))?;
            let (lookups, scans) = (start_reader("store-reader", &shared)?, start_reader("store-scanner", &shared)?);
            io::Result::Ok(Self { shared, writes, lookups, scans })
        };
        start().map_err(|error| error.to_string())
    }

    async fn write<T: Send + 'static>(
        &self,
        write: impl Fn(&mut Batch<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let (reply, outcome) = oneshot::channel();
        let mut reply = Some(reply);
        let job: Job = Box::new(move |batch| {
            let (done, reply) = (write(batch)?, reply.take());
            Ok(Box::new(move || drop(reply.map(|reply| reply.send(done)))))
        });
        self.writes.try_send(job).map_err(|_| overloaded())?;
        timeout(TIMEOUT, outcome)
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| self.last_error().unwrap_or_else(overloaded))
    }

    /// A file that is not there holds nothing, and is not made for a read.
    async fn read<T: Default + Send + 'static>(
        &self,
        reader: &SyncSender<Read>,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Unavailable> {
        match &*self.shared.health.load_full() {
            Health::Unopened if !self.shared.settings.path.exists() => return Ok(T::default()),
            Health::Unopened => self.write(|_| Ok(())).await?,
            Health::Lost(error) => return Err(error.clone()),
            Health::Writable | Health::Failing(_) => {}
        }
        let (reply, outcome) = oneshot::channel();
        let job: Read =
            Box::new(move |connection| drop(reply.send(connection.and_then(|it| Ok(in_snapshot(it, read)?)))));
        reader.try_send(job).map_err(|_| overloaded())?;
        timeout(TIMEOUT, outcome).await.ok().and_then(Result::ok).unwrap_or_else(|| Err(overloaded()))
    }
}

#[async_trait]
impl Backend for Sqlite {
    async fn ready(&self) -> Result<(), Unavailable> {
        if matches!(**self.shared.health.load(), Health::Unopened) { self.write(|_| Ok(())).await } else { Ok(()) }
    }

    fn last_error(&self) -> Option<Unavailable> {
        match &**self.shared.health.load() {
            Health::Failing(error) | Health::Lost(error) => Some(error.clone()),
            Health::Unopened | Health::Writable => None,
        }
    }

    async fn find(&self, ids: Vec<TaskId>, keys: Vec<ContextKey>) -> Result<Found, Unavailable> {
        let shared = self.shared.clone();
        self.read(&self.lookups, move |connection| queries::find(connection, &shared.journals, &ids, &keys)).await
    }

    async fn list(&self, query: Query) -> Result<Page, Unavailable> {
        let shared = self.shared.clone();
        self.read(&self.scans, move |connection| queries::list(connection, &shared.journals, &query)).await
    }

    async fn unfinished(&self) -> Result<Vec<(Task, Host)>, Unavailable> {
        let shared = self.shared.clone();
        self.read(&self.scans, move |connection| queries::unfinished(connection, &shared.hosts)).await
    }

    async fn body(&self, of: Body) -> Result<Option<Vec<u8>>, Unavailable> {
        let shared = self.shared.clone();
        self.read(&self.scans, move |connection| match of {
            Body::Result(holder, id) => queries::result(connection, &shared.journals, &holder, &id),
            Body::Notification(id) => webhooks::notification(connection, id),
        })
        .await
    }

    async fn webhooks(&self, of: Webhooks) -> Result<Vec<Webhook>, Unavailable> {
        self.read(&self.lookups, move |connection| webhooks::find(connection, &of)).await
    }

    async fn lease(&self, busy: Busy, limit: usize) -> Result<Vec<Delivery>, Unavailable> {
        // Read first, since usually nothing is due.
        let (shared, same) = (self.shared.clone(), busy.clone());
        let first =
            move |connection: &_| webhooks::due(connection, shared.clock.steady(), &shared.hosts, &same, limit.min(1));
        if self.read(&self.lookups, first).await?.is_empty() {
            return Ok(Vec::new());
        }
        let shared = self.shared.clone();
        self.write(move |batch| batch.lease(&shared.hosts, &busy, limit)).await
    }

    async fn pairings(&self, known: Option<i64>) -> Result<Option<(i64, Vec<Pairing>)>, Unavailable> {
        self.read(&self.lookups, move |connection| pairings::all(connection, known)).await
    }

    async fn holders(&self) -> Result<Vec<Arc<Holder>>, Unavailable> {
        let settings = self.shared.settings.clone();
        let is_old =
            move |connection: &_| Ok(matches!(file::format(connection, &settings), Ok(file::Format::Previous)));
        if self.read(&self.lookups, is_old).await? {
            return Err(Unavailable(NOT_MIGRATED.into()));
        }
        Ok(self.read(&self.scans, queries::holders).await?.into_iter().map(|(holder, _)| holder).collect())
    }

    async fn sent(&self, holders: Vec<Arc<Holder>>, since: i64, limit: usize) -> Result<Vec<Task>, Unavailable> {
        self.read(&self.scans, move |connection| queries::sent(connection, &holders, since, limit)).await
    }

    async fn counts(&self, group: String) -> Result<Vec<(String, i64)>, Unavailable> {
        self.read(&self.scans, move |connection| activity::counts(connection, &group)).await
    }

    async fn entries(&self, log: Log, after: i64) -> Result<Vec<(i64, String)>, Unavailable> {
        self.read(&self.scans, move |connection| activity::entries(connection, log, after)).await
    }

    async fn records(&self, table: Table) -> Result<Vec<String>, Unavailable> {
        self.read(&self.lookups, move |connection| activity::records(connection, table)).await
    }

    async fn commit(&self, conditions: Vec<Condition>, changes: Vec<Change>) -> Result<Result<(), Unmet>, Unavailable> {
        self.write(move |batch| batch.commit(&conditions, &changes)).await
    }
}

fn start_reader(name: &str, shared: &Arc<Shared>) -> io::Result<SyncSender<Read>> {
    let ((sender, reads), shared) = (sync_channel::<Read>(MAX_QUEUED), shared.clone());
    let open = move || {
        let connection = shared.open(file::open_for_reading)?;
        file::format(&connection, &shared.settings).map(|_| connection)
    };
    thread::Builder::new().name(name.into()).spawn(move || {
        let mut kept = None;
        for read in reads {
            let connection = kept.take().map_or_else(&open, Ok);
            read(connection.as_ref().map_err(Clone::clone));
            kept = connection.ok();
        }
    })?;
    Ok(sender)
}

/// With cached statements, since preparing these two would cost as much as a lookup.
fn in_snapshot<T>(
    connection: &Connection,
    read: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    connection.prepare_cached("BEGIN")?.execute([])?;
    let (outcome, ended) = (read(connection), connection.prepare_cached("ROLLBACK")?.execute([]));
    outcome.and_then(|found| ended.map(|_| found))
}

fn overloaded() -> Unavailable {
    Unavailable("the state file is not keeping up".into())
}
