//! The steps of a held send: it waits, is decided, is claimed by one proxy, and passes to its agent or ends.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use serde_json::value::RawValue;
use tokio::sync::{Notify, mpsc};

use super::outcome::render;
use super::{Hosted, HostedTask, Outcome, Run, notification, unguessable_id};
use crate::a2a::{IdPair, State};
use crate::store::{Event, HeldId, HeldRequest, Hold, HoldStep, Holding, Mapping, Stage, StandIn, Store, TaskId};
use crate::store::{Task, Unavailable, Webhook};
use crate::upstream::Frame;

const WAITING: &str = "This message awaits a person's approval. The agent has not received it.";
const APPROVED: &str = "This message has been approved, and is on its way to the agent.";
/// How long an approved send may at least wait for its agent's card or its rate.
const MIN_TIME_TO_SEND: TimeDelta = TimeDelta::seconds(60);

pub struct Holds {
    store: Arc<Store>,
    hosted: Hosted,
    /// The calls in this process that wait for each task's hold to end.
    waiters: Mutex<HashMap<HeldId, Vec<mpsc::Sender<Frame>>>>,
    changed: Notify,
}

/// The right to send a hold. If its process dies, the hold fails, and is never sent again.
pub struct Claim {
    pub hold: Hold,
    run: Run,
}

impl Holds {
    pub fn new(store: Arc<Store>, hosted: Hosted) -> Self {
        Self { store, hosted, waiters: Mutex::default(), changed: Notify::new() }
    }

    /// Also gives the task that its caller is to see.
    pub async fn add(
        &self,
        hold: &Hold,
        request: &HeldRequest,
        mapping: Mapping,
        webhook: Option<Webhook>,
    ) -> Result<(Holding, HostedTask), Unavailable> {
        let (step, task) = self.step(hold, mapping, &Outcome::Held(State::SUBMITTED, WAITING.into()), None).await?;
        Ok((self.store.hold(hold, request, step, webhook).await?, task))
    }

    /// Notes a yes. Returns whether the hold was as it had been read.
    pub async fn approve(&self, mut hold: Hold, is_last: bool, event: Event) -> Result<bool, Unavailable> {
        let (now, mut outcome) = (Utc::now(), Outcome::Held(State::SUBMITTED, WAITING.into()));
        if is_last {
            (hold.stage, hold.expires) = (Stage::Approved(now), hold.expires.max(now + MIN_TIME_TO_SEND));
            outcome = Outcome::Held(State::WORKING, APPROVED.into());
        }
        let (step, _) = self.step(&hold, self.store.mapping_of(&hold).await?, &outcome, Some(event)).await?;
        let updated = self.store.update_hold(hold, Some(step)).await?;
        self.changed.notify_one();
        Ok(updated.is_some())
    }

    /// `None` if another was quicker.
    pub async fn claim(&self, hold: Hold) -> Result<Option<Claim>, Unavailable> {
        let id = unguessable_id().map_err(|error| Unavailable(error.message))?;
        let mark = Hosted::new_task(&Hold::notes_of(&hold.holder), Some(&id), None)
            .map_err(|error| Unavailable(error.message))?;
        let Some(run) = self.hosted.start(&Task { context_id: None, ..mark.clone() }, None).await? else {
            return Ok(None);
        };
        match self.store.update_hold(Hold { stage: Stage::Sending(mark.id), ..hold }, None).await {
            Ok(Some(hold)) => Ok(Some(Claim { hold, run })),
            lost => {
                run.abandon(&Outcome::Cancelled).await;
                lost.map(|_| None)
            }
        }
    }

    /// Whether the process that claimed it is gone.
    pub async fn is_cut_off(&self, hold: &Hold, mark: &TaskId) -> Result<bool, Unavailable> {
        Ok(self.store.task(&Hold::notes_of(&hold.holder), mark).await?.is_none_or(|mark| mark.has_ended()))
    }

    /// Ends it with the proxy's own word. Gives the task, unless the hold has changed since it was read.
    pub async fn end(
        &self,
        hold: &Hold,
        context_id: Option<String>,
        outcome: &Outcome,
        event: Option<Event>,
    ) -> Result<Option<HostedTask>, Unavailable> {
        let mut mapping = self.store.mapping_of(hold).await?;
        mapping.context.agents = context_id.or(mapping.context.agents);
        let agents_id = mapping.task.agents.as_deref().and_then(TaskId::new);
        let (step, task) = self.step(hold, mapping, outcome, event).await?;
        if !self.store.end_hold(hold, step).await? {
            return Ok(None);
        }
        self.changed.notify_one();
        // The end of the proxy's own task has been announced with it.
        for id in agents_id.into_iter().flat_map(|id| [id, hold.task_id.task_id()]) {
            for webhook in self.store.webhooks(&hold.holder, &id).await.unwrap_or_default() {
                self.tell(&webhook, &task).await;
            }
        }
        Ok(Some(task))
    }

    /// Ends it, since the agent has named its task. `result` is that task, if the reply was its end.
    pub async fn pass_to_agent(
        &self,
        hold: &Hold,
        (task_id, context_id): (&str, Option<&str>),
        result: Option<&RawValue>,
    ) -> Result<bool, Unavailable> {
        let Mapping { task, context, .. } = self.store.mapping_of(hold).await?;
        // A send-only agent could not be asked for it again.
        let result = result.filter(|_| self.store.check_room(&hold.holder.account).is_ok());
        let mapping = Mapping {
            task: IdPair { agents: Some(task_id.into()), ..task },
            context: IdPair { agents: context_id.map(Into::into).or(context.agents), ..context },
            is_held: false,
            stand_in: result.map(|task| StandIn { task: task.to_owned(), status_at: None }),
        };
        let has_ended = self.store.end_hold(hold, HoldStep { mapping, task: None, event: None }).await?;
        self.changed.notify_one();
        Ok(has_ended)
    }

    /// Queues a notification of the proxy's own.
    pub async fn tell(&self, webhook: &Webhook, task: &HostedTask) {
        if let Ok(body) = notification::of_task(webhook, task.object()) {
            // The store logs its own errors.
            drop(self.store.accept(webhook, None, body.into()).await);
        }
    }

    /// Gives the agent's events if this process sends the hold, and closes once that is over. The hold must be stored already.
    pub fn wait(&self, task_id: HeldId) -> mpsc::Receiver<Frame> {
        let (frames, receiver) = mpsc::channel(1);
        let mut waiters = self.waiters();
        let waiters = waiters.entry(task_id).or_default();
        waiters.retain(|waiter| !waiter.is_closed());
        waiters.push(frames);
        receiver
    }

    pub fn has_waiter(&self, task_id: HeldId) -> bool {
        self.waiters().get(&task_id).is_some_and(|all| all.iter().any(|waiter| !waiter.is_closed()))
    }

    pub fn take_waiters(&self, task_id: HeldId) -> Vec<mpsc::Sender<Frame>> {
        self.waiters().remove(&task_id).unwrap_or_default()
    }

    /// Every hold. The calls that wait for any other are let go.
    pub async fn all(&self) -> Result<Vec<Hold>, Unavailable> {
        let mut awaited: HashMap<_, _> = self.waiters().iter().map(|(id, all)| (*id, all.clone())).collect();
        let holds = self.store.holds().await?;
        holds.iter().for_each(|hold| drop(awaited.remove(&hold.task_id)));
        // One that has come since the read may be waiting for a later hold.
        self.waiters().retain(|id, all| {
            all.retain(|waiter| awaited.get(id).is_none_or(|ended| !ended.iter().any(|it| it.same_channel(waiter))));
            !all.is_empty()
        });
        Ok(holds)
    }

    /// Resolves when this process has changed one, or after `timeout`.
    pub async fn changed(&self, timeout: Duration) {
        drop(tokio::time::timeout(timeout, self.changed.notified()).await);
    }

    /// What is to be written when `outcome` is the proxy's word on the task.
    async fn step(
        &self,
        hold: &Hold,
        mapping: Mapping,
        outcome: &Outcome,
        event: Option<Event>,
    ) -> Result<(HoldStep, HostedTask), Unavailable> {
        let record = hold.task(&mapping, State::WORKING);
        let (state, json) = render(&record, outcome);
        let (task, is_held) = (HostedTask { state, json: json.into() }, !state.is_terminal());
        let status_at = match mapping.task.agents.as_deref().and_then(TaskId::new) {
            Some(id) => Some(self.store.task(&hold.holder, &id).await?.map_or(0, |task| task.status_at)),
            None => None,
        };
        let own = status_at.is_none().then(|| (Task { state, ..record }, task.json.clone()));
        let stand_in = serde_json::from_slice(&task.json).ok().filter(|_| is_held || own.is_none());
        let mapping = Mapping { is_held, stand_in: stand_in.map(|task| StandIn { task, status_at }), ..mapping };
        Ok((HoldStep { mapping, task: own, event }, task))
    }

    fn waiters(&self) -> MutexGuard<'_, HashMap<HeldId, Vec<mpsc::Sender<Frame>>>> {
        self.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Claim {
    /// For a hold that has ended, or has been given back.
    pub async fn let_go(self) {
        self.run.abandon(&Outcome::Cancelled).await;
    }
}
