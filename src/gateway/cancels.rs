//! Cancels the unfinished tasks of whatever the operator has stopped.
//!
//! Every proxy of a fleet looks for them, and claims each in the store, so that a task gets one cancel.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use futures_util::{StreamExt, stream};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::actions::ask_about_task;
use super::client::{AgentClient, Errand};
use super::release::reject;
use super::send_error::SendError;
use crate::a2a::{Code, Error, Reply, ReplyFormat, Request, State};
use crate::config::Limits;
use crate::runtime::SharedState;
use crate::store::{Cancellation, HeldId, Stage, Stop, Task, TaskKind, Unavailable};
use crate::tasks::{Recorder, TaskOwnership};
use crate::upstream::Progress;

/// So that a task whose id arrives after the stop is found soon.
const MIN_INTERVAL: Duration = Duration::from_millis(250);
/// For tasks whose cancel could not be sent.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// At each replica, from each proxy: at most 200 a second.
const PAUSE: Duration = Duration::from_millis(5);
/// From a stop, for one that has been lifted.
const MAX_AFTERMATH: TimeDelta = TimeDelta::days(1);
const MAX_AT_ONCE: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(10);
const LIMITS: Limits = Limits {
    max_request_bytes: 0,
    max_response_bytes: 16 << 20,
    request_timeout: TIMEOUT,
    stream_idle_timeout: TIMEOUT,
};

/// By stop and replica, so that a replica that hangs holds up no other.
type Workers = HashMap<(String, Option<Arc<str>>), JoinHandle<()>>;

pub async fn cancel_forever(shared: Arc<SharedState>) {
    let (mut workers, mut known) = (Workers::new(), Vec::<Stop>::new());
    loop {
        let (stops, started) = (shared.stops.all(), Instant::now());
        workers.retain(|_, worker| !worker.is_finished());
        // A lifted stop still counts for the sends that it cut off, whose tasks may yet be named here.
        let may_get_tasks = Arc::strong_count(&shared.detached) > 1 || !workers.is_empty();
        known.retain(|it| !is_replaced(&shared, it) && !stops.contains(it));
        known.extend(stops.iter().cloned());
        // Until then its agents' cards may be missing.
        for stop in known.iter().filter(|_| shared.is_ready()) {
            // The store logs its own errors.
            drop(assign(&shared, stop, stops.contains(stop), &mut workers).await);
        }
        known.retain(|it| may_get_tasks && Utc::now() - it.at < MAX_AFTERMATH || stops.contains(it));
        // Looking takes at most a twentieth of the time, unless there is a new stop.
        let next = Instant::now() + started.elapsed() * 20;
        sleep(MIN_INTERVAL).await;
        while Instant::now() < next && shared.stops.all() == stops {
            sleep(MIN_INTERVAL).await;
        }
    }
}

/// The newer one then asks about its tasks.
fn is_replaced(shared: &SharedState, stop: &Stop) -> bool {
    shared.stops.all().iter().any(|it| it.selector == stop.selector && it != stop)
}

async fn assign(
    shared: &Arc<SharedState>,
    stop: &Stop,
    stands: bool,
    workers: &mut Workers,
) -> Result<(), Unavailable> {
    let aliases = shared.snapshot().setup.config.aliases.clone();
    let tasks = shared.store.open_tasks(&stop.selector, &aliases).await?;
    let known = if tasks.is_empty() { HashMap::new() } else { shared.store.cancellations(stop).await? };
    let is_due = |task: &Task| match known.get(&Stop::name_task(task)) {
        None => stands || task.sent_at < (stop.at + Stop::SPREAD).timestamp_millis(),
        Some(outcome) => stands && outcome.is_some_and(|it| !it.was_sent()),
    };
    let mut by_replica = HashMap::<_, Vec<_>>::new();
    tasks.into_iter().filter(is_due).for_each(|it| by_replica.entry(it.holder.replica.clone()).or_default().push(it));
    for (replica, tasks) in by_replica {
        let start = || tokio::spawn(cancel_all(shared.clone(), stop.clone(), tasks));
        workers.entry((stop.id(), replica)).or_insert_with(start);
    }
    Ok(())
}

async fn cancel_all(shared: Arc<SharedState>, stop: Stop, mut tasks: Vec<Task>) {
    // So that the proxies of a fleet do not race for each in turn.
    fastrand::shuffle(&mut tasks);
    let (shared, stop) = (&shared, &stop);
    let claim = |task: Task| async move {
        let is_own = !is_replaced(shared, stop) && shared.store.claim_cancel(stop, &task).await.unwrap_or(false);
        if is_own {
            sleep(PAUSE).await;
        }
        is_own.then_some(task)
    };
    let cancel = |task: Task| async move {
        let outcome = cancel(shared, &task).await;
        shared.store.note_cancel(stop, &task, outcome).await;
        outcome
    };
    let outcomes: Vec<_> =
        stream::iter(tasks).filter_map(claim).map(cancel).buffer_unordered(MAX_AT_ONCE).boxed().collect().await;
    if outcomes.iter().any(|outcome| !outcome.was_sent()) {
        sleep(RETRY_INTERVAL).await;
    }
}

async fn cancel(shared: &SharedState, task: &Task) -> Cancellation {
    if let Some(id) = task.held_id() {
        return reject_hold(shared, id).await.unwrap_or(Cancellation::Unreachable);
    }
    if matches!(task.kind, TaskKind::Hosted { .. }) {
        let cancelled = shared.hosted.cancel(task).await;
        return cancelled
            .map_or(Cancellation::Unreachable, |it| it.map_or(Cancellation::Ended, |_| Cancellation::Abandoned));
    }
    let snapshot = shared.snapshot();
    let (setup, aliases) = (snapshot.setup.clone(), &snapshot.setup.config.aliases.clone());
    let agent = snapshot.catalog.find(&task.holder.agent).filter(|agent| agent.served.is_some());
    drop(snapshot);
    let Some(agent) = agent else { return Cancellation::NoAgent };
    let Some(ownership) = TaskOwnership::of_task(&shared.store, &agent, task, aliases).await else {
        return Cancellation::Lost;
    };
    let errand = Errand::Cancel(aliases.callers.resolve(task.holder.caller()).into());
    let client = AgentClient::for_operator(&agent, errand, &setup.config, setup.accounts.of_caller(""), LIMITS);
    let recorder = &mut Some(Box::new(Recorder::new(&shared.store, ownership, None)));
    match ask(&client, Request::cancel_task(&task.id), recorder).await {
        Ok(Ok(State::CANCELED)) => Cancellation::Cancelled,
        Ok(Ok(state)) if state.is_terminal() => Cancellation::Ended,
        Ok(Ok(_)) => Cancellation::Accepted,
        // An agent says the same of a task that has ended and of one that it will not stop.
        Ok(Err(_)) => match ask(&client, Request::get_task(&task.id), recorder).await {
            Ok(Ok(state)) if state.is_terminal() => Cancellation::Ended,
            Ok(Err(error)) if error.code == Code::TASK_NOT_FOUND => Cancellation::Lost,
            _ => Cancellation::Refused,
        },
        Err(error) if error.progress() == Progress::NotSent => Cancellation::Unreachable,
        Err(error) if error.is_refusal() => Cancellation::Refused,
        Err(_) => Cancellation::NoAnswer,
    }
}

async fn reject_hold(shared: &SharedState, id: HeldId) -> Result<Cancellation, Unavailable> {
    let Some(hold) = shared.store.holds().await?.into_iter().find(|hold| hold.task_id == id) else {
        return Ok(Cancellation::Ended);
    };
    let is_rejected = !matches!(hold.stage, Stage::Sending(_))
        && reject(shared, &hold, "rejected", "the operator has stopped it").await?;
    Ok(if is_rejected { Cancellation::Cancelled } else { Cancellation::Waiting })
}

/// Gives the state of the task that it is answered with.
async fn ask(
    client: &AgentClient,
    request: Request<'_>,
    recorder: &mut Option<Box<Recorder>>,
) -> Result<Result<State, Error>, SendError> {
    let (operation, format) = (request.operation, ReplyFormat::model(request.operation));
    let state = |task: &[u8]| Reply::new(format.dialect, operation, task).ok()?.task_update()?.state;
    let reply = ask_about_task(client, request, &format, recorder).await?;
    Ok(reply.map(|task| state(&task).unwrap_or(State::UNSPECIFIED)))
}
