//! Tasks that the proxy owns, for agents that only answer a blocking send.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use chrono::Utc;
use tokio::sync::{Notify, watch};

use super::outcome::{Outcome, render};
use crate::a2a::json::{Json, Object, Strictness};
use crate::a2a::{State, notification};
use crate::store::{Record, Store, Task, Unavailable, Webhook};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Hosted {
    store: Arc<dyn Store>,
    /// By id. A task stays here until its end is on record.
    running: Mutex<HashMap<String, Arc<Running>>>,
}

pub struct Running {
    source: Arc<str>,
    record: Task,
    /// The task as it is now.
    current: watch::Sender<Object<'static>>,
    pub cancelled: Notify,
}

impl Running {
    pub fn now(&self) -> Object<'static> {
        self.current.borrow().clone()
    }

    pub async fn ended(&self) -> Object<'static> {
        drop(self.current.subscribe().wait_for(|task| State::of(task).is_some_and(State::is_terminal)).await);
        self.now()
    }
}

impl Hosted {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, running: Mutex::default() }
    }

    pub fn count(&self) -> usize {
        self.table().len()
    }

    pub fn running(&self, id: &str) -> Option<Arc<Running>> {
        self.table().get(id).cloned()
    }

    /// [`Self::finish`] must follow.
    pub fn begin(&self, source: Arc<str>, record: Task) -> Arc<Running> {
        let current = watch::Sender::new(render(&record, Outcome::Working));
        let running = Arc::new(Running { source, record, current, cancelled: Notify::new() });
        self.table().insert(running.record.id.clone(), running.clone());
        running
    }

    /// Before the call is made, so that a crash cannot hide it.
    pub async fn record_start(&self, running: &Running) -> Result<(), Unavailable> {
        let body = Some(Json::Object(running.now()).to_text());
        self.store
            .put(Record::Task { source: running.source.clone(), task: running.record.clone(), body })
            .await
            .map(drop)
    }

    pub async fn finish(&self, running: &Running, outcome: Outcome) {
        let (record, task) = self.conclude(running.record.clone(), outcome);
        while self.record_end(&running.source, &record, &task).await.is_err() {
            // Until it is on record, the result is only here.
            running.current.send_replace(task.clone());
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        running.current.send_replace(task);
        self.table().remove(&running.record.id);
    }

    /// The task of a hosted record.
    pub async fn load(&self, source: &Arc<str>, record: &Task) -> Result<Object<'static>, Unavailable> {
        if let Some(running) = self.running(&record.id) {
            return Ok(running.now());
        }
        let body = self.store.body(source.clone(), record.id.clone()).await?.unwrap_or_default();
        let task = Json::parse(body.as_bytes(), Strictness::Structure)
            .and_then(|it| it.into_object("task"))
            .unwrap_or_default();
        if State::of(&task).is_some_and(State::is_terminal) {
            return Ok(task.into_owned());
        }
        // Unfinished, and not running here: the process that ran it is gone.
        let (record, task) = self.conclude(record.clone(), Outcome::CutOff);
        self.record_end(source, &record, &task).await.map(|()| task)
    }

    /// Fails the tasks that the last process left running, so that their webhooks hear of it.
    pub async fn recover(&self) -> Result<(), Unavailable> {
        for (source, record) in self.store.unfinished().await? {
            self.load(&source, &record).await?;
        }
        Ok(())
    }

    fn conclude(&self, mut record: Task, outcome: Outcome) -> (Task, Object<'static>) {
        record.status_at = Utc::now().timestamp_micros().max(record.status_at);
        let mut task = render(&record, outcome);
        if Json::Object(task.clone()).to_vec().len() > self.store.max_body_bytes() {
            task = render(&record, Outcome::Failed("The agent finished, but its answer is too large to keep.".into()));
        }
        record.state = State::of(&task).unwrap_or(State::FAILED);
        (record, task)
    }

    /// In one step, so that a crash cannot leave the task ended and its webhooks untold.
    async fn record_end(&self, source: &Arc<str>, record: &Task, task: &Object<'static>) -> Result<(), Unavailable> {
        let webhooks = self.store.webhooks(source.clone(), record.id.clone()).await?;
        let notification = |webhook: Webhook| {
            let body = notification::write(Object::from([("task", Json::Object(task.clone()))]), webhook.version);
            Some((webhook.key, body.ok()?))
        };
        let (body, notifications) =
            (Json::Object(task.clone()).to_text(), webhooks.into_iter().filter_map(notification).collect());
        self.store
            .put(Record::End { source: source.clone(), task: record.clone(), body, notifications })
            .await
            .map(drop)
    }

    fn table(&self) -> MutexGuard<'_, HashMap<String, Arc<Running>>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
