//! The embedded store: one SQLite file, with a thread that writes and a thread that reads.

mod file;
mod queries;
mod writer;

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use pingora_timeout::timeout;
use rusqlite::Connection;
use tokio::sync::oneshot;
use writer::{Health, Write, Writer};

use super::{Claim, Page, Query, Record, Store, Task, Unavailable};
use crate::config::StateSettings;

/// Above the default `max_connections`, since each call waits for one job at a time.
const MAX_QUEUED: usize = 32_768;
/// For a disk that hangs.
const PATIENCE: Duration = Duration::from_secs(5);

type Read = Box<dyn FnOnce(Result<&Connection, Unavailable>) + Send>;

pub struct Sqlite {
    health: Arc<ArcSwap<Health>>,
    writes: SyncSender<Write>,
    reads: SyncSender<Read>,
}

impl Sqlite {
    /// The file is created on first use. One that exists must be whole, and of this version.
    pub fn start(settings: &StateSettings) -> Result<Self, String> {
        let path = settings.path.clone();
        file::verify(&path).map_err(|why| {
            format!(
                "cannot use the state file {}: {why}. It is untouched; restore it, or move it away to start afresh",
                path.display()
            )
        })?;
        let health = Arc::new(ArcSwap::from_pointee(Health::Unopened));
        let ((writes, write_queue), (reads, read_queue)) = (sync_channel(MAX_QUEUED), sync_channel::<Read>(MAX_QUEUED));
        let writer = Writer::new(settings.clone(), health.clone());
        let reader = move || {
            let mut kept = None;
            for read in read_queue {
                let connection = kept.take().map_or_else(|| file::open_for_reading(&path), Ok);
                read(connection.as_ref().map_err(Clone::clone));
                kept = connection.ok();
            }
        };
        let named = |name: &str| thread::Builder::new().name(name.into());
        let started = named("store-writer")
            .spawn(move || writer.run(&write_queue))
            .and_then(|_| named("store-reader").spawn(reader));
        started.map_err(|error| error.to_string())?;
        Ok(Self { health, writes, reads })
    }

    async fn write(&self, record: Option<Record>) -> Result<Option<Claim>, Unavailable> {
        let (reply, outcome) = oneshot::channel();
        self.writes.try_send((record, reply)).map_err(|_| overloaded())?;
        await_outcome(outcome).await
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Unavailable> {
        if matches!(**self.health.load(), Health::Unopened) {
            self.write(None).await?;
        }
        let (reply, outcome) = oneshot::channel();
        let job: Read = Box::new(move |connection| drop(reply.send(connection.and_then(|it| Ok(read(it)?)))));
        self.reads.try_send(job).map_err(|_| overloaded())?;
        await_outcome(outcome).await
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn check_writable(&self) -> Result<(), Unavailable> {
        match &*self.health.load_full() {
            Health::Unopened => self.write(None).await.map(drop),
            Health::Writable => Ok(()),
            Health::Failing(trouble) => Err(trouble.clone()),
        }
    }

    async fn put(&self, record: Record) -> Result<Option<Claim>, Unavailable> {
        self.write(Some(record)).await
    }

    async fn task(&self, source: Arc<str>, id: String) -> Result<Option<Task>, Unavailable> {
        // Asked first: a record that waits to be written now may be there by the time of the read.
        let trouble = self.trouble();
        match self.read(move |connection| queries::task(connection, &source, &id)).await? {
            None => trouble.map_or(Ok(None), |trouble| Err(Unavailable(trouble))),
            found => Ok(found),
        }
    }

    async fn list(&self, query: Query) -> Result<Page, Unavailable> {
        self.read(move |connection| queries::list(connection, &query)).await
    }

    fn trouble(&self) -> Option<String> {
        match &**self.health.load() {
            Health::Failing(trouble) => Some(trouble.to_string()),
            Health::Unopened | Health::Writable => None,
        }
    }
}

async fn await_outcome<T>(outcome: oneshot::Receiver<Result<T, Unavailable>>) -> Result<T, Unavailable> {
    timeout(PATIENCE, outcome).await.ok().and_then(Result::ok).unwrap_or_else(|| Err(overloaded()))
}

fn overloaded() -> Unavailable {
    Unavailable("the state file is not keeping up".into())
}
