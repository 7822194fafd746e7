//! Tasks that the proxy owns, for agents that only answer a blocking send and for `executeTask`.
//!
//! One process makes a task's call. Any other on the same store follows or cancels it through its record.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use chrono::Utc;
use tokio::sync::{Notify, watch};

use super::outcome::{Outcome, render};
use crate::a2a::json::{Json, Object, Strictness};
use crate::a2a::{ProtocolError, State};
use crate::access::{Account, Memory, Overflow, offload};
use crate::store::{Ended, Holder, Host, Started, Store, Task, TaskId, TaskKind, Unavailable, Webhook};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// For a task that another process runs.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Of one result, by a store that takes other records.
const MAX_REFUSALS: usize = 8;
const NO_ROOM: &str =
    "The agent finished, but there was no room to keep its answer in this caller's share of the state.";

#[derive(Clone)]
pub struct Hosted {
    store: Arc<Store>,
    /// By name. A task stays here until its end is on record.
    running: Arc<Mutex<HashMap<String, Arc<Running>>>>,
}

struct Running {
    record: Task,
    /// Closed once the task has left the table.
    end: watch::Receiver<Option<HostedTask>>,
    is_recorded: AtomicBool,
    cancelled: Notify,
}

/// The right to make a task's call. If it is dropped before it has ended, the task counts as cut off.
pub struct Run {
    hosted: Hosted,
    running: Arc<Running>,
    end: watch::Sender<Option<HostedTask>>,
}

/// A task as a caller gets it.
#[derive(Clone)]
pub struct HostedTask {
    pub state: State,
    pub json: Bytes,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Overflow(#[from] Overflow),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl Hosted {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, running: Arc::default() }
    }

    /// Without an id or a context, it gets one of the proxy's.
    pub fn new_task(holder: &Arc<Holder>, id: Option<&str>, context_id: Option<&str>) -> Result<Task, ProtocolError> {
        let or_new = |id: Option<&str>| id.map_or_else(super::unguessable_id, |id| Ok(id.into()));
        let id = TaskId::new(&or_new(id)?).ok_or_else(|| ProtocolError::invalid_params("the task's id is too long"))?;
        let (context_id, kind) = (Some(or_new(context_id)?), TaskKind::Hosted { result_bytes: 0 });
        Ok(Task { context_id, kind, ..Task::new(holder.clone(), id, State::WORKING) })
    }

    pub fn count(&self) -> usize {
        self.table().len()
    }

    /// Its record may not have been written yet.
    pub fn running_record(&self, like: &Task) -> Option<Task> {
        self.running(like).map(|running| running.record.clone())
    }

    /// Records the task before its call is made, so that a crash cannot hide it. `None` if its id is taken.
    pub async fn start(&self, record: &Task, webhook: Option<Webhook>) -> Result<Option<Run>, Unavailable> {
        let (end, ended) = watch::channel(None);
        let running = Arc::new(Running {
            record: record.clone(),
            end: ended,
            is_recorded: false.into(),
            cancelled: Notify::new(),
        });
        if !Arc::ptr_eq(self.table().entry(name(record)).or_insert(running.clone()), &running) {
            return Ok(None);
        }
        let run = Run { hosted: self.clone(), running, end };
        let started = self.store.start_hosted(record, webhook).await?;
        run.running.is_recorded.store(true, Relaxed);
        Ok(Some(run).filter(|_| started == Started::Done))
    }

    /// The task as it is now. Its JSON counts against the account.
    pub async fn load(&self, record: &Task, account: &Arc<Account>) -> Result<HostedTask, LoadError> {
        let end = self.running(record).and_then(|running| running.end.borrow().clone());
        match (end, record.kind) {
            (Some(HostedTask { state, json }), _) => {
                Ok(HostedTask { state, json: account.take(json.len())?.attach(json.to_vec()) })
            }
            (None, TaskKind::Hosted { result_bytes }) if record.has_ended() => {
                let memory = account.take(result_bytes)?;
                Ok(HostedTask { state: record.state, json: memory.attach(self.store.result(record).await?) })
            }
            _ => Ok(HostedTask::working(record)),
        }
    }

    /// Waits for its end, and waits out a store that is down or an account that is full. `None` if the task is gone.
    pub async fn ended(&self, record: &Task, account: &Arc<Account>) -> Option<HostedTask> {
        loop {
            if let Some(mut end) = self.running(record).map(|running| running.end.clone()) {
                let ended = end.wait_for(Option::is_some).await.ok().and_then(|ended| ended.clone());
                if let Some((HostedTask { state, json }, Ok(memory))) =
                    ended.map(|it| (it.clone(), account.take(it.json.len())))
                {
                    return Some(HostedTask { state, json: memory.attach(json.to_vec()) });
                }
            }
            if let Ok(stored) = self.store.task(&record.holder, &record.id).await
                && let Some(stored) = Some(stored?).filter(Task::has_ended)
                && let Ok(task) = self.load(&stored, account).await
            {
                return Some(task);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns the task if this is what ended it.
    pub async fn cancel(&self, record: &Task) -> Result<Option<HostedTask>, Unavailable> {
        let Some(running) = self.running(record) else { return self.end(record, Outcome::Cancelled).await };
        running.cancelled.notify_one();
        let ended = running.end.clone().wait_for(Option::is_some).await.ok().and_then(|ended| ended.clone());
        Ok(ended.filter(|task| task.state == State::CANCELED))
    }

    /// Fails the tasks that no process runs, and stops waiting for those that another has ended.
    pub async fn reconcile(&self) -> Result<(), Unavailable> {
        let own: Vec<_> = self.table().values().filter(|it| it.is_recorded.load(Relaxed)).cloned().collect();
        let unfinished = self.store.unfinished().await?;
        let names: HashSet<_> = unfinished.iter().map(|(record, _)| name(record)).collect();
        for running in own.iter().filter(|it| !names.contains(&name(&it.record))) {
            if self.store.task(&running.record.holder, &running.record.id).await?.is_some_and(|it| it.has_ended()) {
                running.cancelled.notify_one();
            }
        }
        for (record, _) in
            unfinished.iter().filter(|(record, host)| *host != Host::Other && self.running(record).is_none())
        {
            self.end(record, Outcome::CutOff).await?;
        }
        Ok(())
    }

    /// `None` if it had ended already.
    async fn end(&self, record: &Task, outcome: Outcome) -> Result<Option<HostedTask>, Unavailable> {
        let (record, task) = conclude(record.clone(), &outcome, Memory::default());
        Ok((self.store.end_hosted(&record, task.json.clone()).await? == Ended::Done).then_some(task))
    }

    fn running(&self, record: &Task) -> Option<Arc<Running>> {
        self.table().get(&name(record)).cloned()
    }

    fn table(&self) -> MutexGuard<'_, HashMap<String, Arc<Running>>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Run {
    pub async fn cancelled(&self) {
        self.running.cancelled.notified().await;
    }

    /// Returns the task as it has ended. If the store fails, the end waits in memory and is written later.
    pub async fn finish(self, outcome: Outcome, account: &Arc<Account>) -> HostedTask {
        let (record, memory) = (self.running.record.clone(), account.memory());
        let bytes = if let Outcome::Answered(result) = &outcome { result.len() } else { 0 };
        let (record, mut task) = offload(bytes, move || conclude(record, &outcome, memory)).await;
        let recorded = self.record_end(&record, &task).await;
        // The first end stands.
        if let Ok(Ended::Already) = recorded
            && let Ok(Some(first)) = self.hosted.store.task(&record.holder, &record.id).await
            && let Ok(first) = self.hosted.load(&first, account).await
        {
            task = first;
        }
        self.end.send_replace(Some(task.clone()));
        if recorded.is_err() {
            tokio::spawn(self.keep_recording(record, task.clone()));
        }
        task
    }

    /// For a task whose call was not sent. Its id may be used again.
    pub async fn abandon(self, outcome: &Outcome) -> HostedTask {
        let (_, task) = conclude(self.running.record.clone(), outcome, Memory::default());
        if self.hosted.store.abandon_hosted(&self.running.record).await.is_err() {
            tokio::spawn(async move {
                while self.hosted.store.abandon_hosted(&self.running.record).await.is_err() {
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
            });
        }
        task
    }

    async fn record_end(&self, record: &Task, task: &HostedTask) -> Result<Ended, Unavailable> {
        let ended = self.hosted.store.end_hosted(record, task.json.clone()).await?;
        if ended == Ended::NoRoom {
            tracing::warn!(
                caller = &*record.holder.account,
                "a hosted task's result does not fit in its caller's share of the state"
            );
            self.hosted.end(record, Outcome::Failed(NO_ROOM.into())).await?;
        }
        Ok(ended)
    }

    async fn keep_recording(self, mut record: Task, mut task: HostedTask) {
        let mut refusals = 0;
        loop {
            tokio::time::sleep(RETRY_INTERVAL).await;
            let was_writable = self.hosted.store.last_error().is_none();
            if self.record_end(&record, &task).await.is_ok() {
                return;
            }
            refusals += usize::from(was_writable);
            if refusals == MAX_REFUSALS {
                (record, task) = conclude(record, &Outcome::Failed(NO_ROOM.into()), Memory::default());
            }
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.hosted.table().remove(&name(&self.running.record));
    }
}

impl HostedTask {
    pub fn working(record: &Task) -> Self {
        let (state, json) = render(record, &Outcome::Working);
        Self { state, json: json.into() }
    }

    pub fn object(&self) -> Object<'_> {
        Json::parse(&self.json, Strictness::Structure).and_then(|it| it.into_object("task")).unwrap_or_default()
    }
}

fn name(record: &Task) -> String {
    record.holder.name_task(&record.id)
}

fn conclude(mut record: Task, outcome: &Outcome, mut memory: Memory) -> (Task, HostedTask) {
    record.status_at = Utc::now().timestamp_micros().max(record.status_at);
    let (state, json) = render(&record, outcome);
    memory.force(json.capacity());
    (Task { state, ..record }, HostedTask { state, json: memory.attach(json) })
}
