//! The only way to an agent. Every request is checked, counted, placed, timed and recorded here,
//! however many one call makes.

use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::StatusCode;
use tokio::time::{Instant, timeout_at};

use super::action::Plan;
use super::report::Reporter;
use super::send_error::SendError;
use super::translator::{Translated, Translator};
use super::{Content, ProxyError, Reason, Relay, Response, ResponseItem, lazy_timeout, quota};
use crate::a2a::{Binding, Code, Operation, ReplyFormat};
use crate::access::{Account, Bucket, Buffer, Limiter};
use crate::boxed::boxed;
use crate::catalog::Agent;
use crate::config::{Config, Limits};
use crate::runtime::{CallGuard, SharedState};
use crate::store::{Spent, Store};
use crate::tasks::Recorder;
use crate::telemetry::RequestId;
use crate::upstream::{Answer, Body, CallerHeaders, Fault, Placement, Progress, Sender, UpstreamError};

pub(super) struct AgentClient {
    pub agent: Arc<Agent>,
    pub account: Arc<Account>,
    pub config: Arc<Config>,
    limits: Limits,
    pub headers: CallerHeaders,
    pub id: RequestId,
    /// For all the requests together.
    deadline: Instant,
    origin: Origin,
}

enum Origin {
    Caller {
        shared: Arc<SharedState>,
        guard: Arc<CallGuard>,
        /// The bucket from which `reserve` took the rate for the first request.
        prepaid: Mutex<Option<Bucket>>,
        quota: Mutex<Option<Spent>>,
    },
    /// It passes stops and rates.
    Operator(Errand),
}

#[derive(Clone)]
pub(super) enum Errand {
    /// Of this replica.
    Probe(Arc<str>),
    /// Of a task of this caller, whom the agent may need to be told.
    Cancel(String),
}

impl AgentClient {
    pub fn new(
        shared: &Arc<SharedState>,
        guard: &Arc<CallGuard>,
        config: &Arc<Config>,
        headers: CallerHeaders,
        id: RequestId,
        prepaid: Option<Bucket>,
    ) -> Self {
        let (agent, account, limits) = (guard.agent.clone(), guard.identity.account.clone(), guard.limits);
        let (prepaid, quota) = (Mutex::new(prepaid), Mutex::default());
        let origin = Origin::Caller { shared: shared.clone(), guard: guard.clone(), prepaid, quota };
        Self {
            agent,
            account,
            config: config.clone(),
            limits,
            headers,
            id,
            deadline: Instant::now() + limits.request_timeout,
            origin,
        }
    }

    pub fn for_operator(
        agent: &Arc<Agent>,
        errand: Errand,
        config: &Arc<Config>,
        account: Arc<Account>,
        limits: Limits,
    ) -> Self {
        let (headers, id, origin) = (CallerHeaders::default(), RequestId::random(), Origin::Operator(errand));
        Self {
            agent: agent.clone(),
            account,
            config: config.clone(),
            limits,
            headers,
            id,
            deadline: Instant::now() + limits.request_timeout,
            origin,
        }
    }

    /// Makes one request, and gives its reply in `format`. A stream takes the recorder with it.
    pub async fn send(
        &self,
        plan: &Plan,
        format: &ReplyFormat,
        recorder: &mut Option<Box<Recorder>>,
    ) -> Result<Response, SendError> {
        let bucket = self.admit(plan.operation).await.map_err(SendError::Refused)?;
        self.count_request(plan, 1);
        let Answer { status, extensions, retry_after, is_unsent, body } =
            match self.exchange(plan, recorder.as_deref_mut()).await {
                Ok(answer) => answer,
                Err(error) => return Err(boxed(|| self.note_failure(plan, error, bucket)).await),
            };
        if is_unsent {
            self.count_request(plan, -1);
        }
        let translator = Translator::of_plan(plan, format, &self.account);
        let (content, unsettled) = match body {
            Body::Stream(frames) => {
                let (reporter, idle_timeout) = (self.reporter(plan), self.limits.stream_idle_timeout);
                let relay = Relay::new(frames, translator, plan.starts_task, idle_timeout);
                (Content::Stream(Box::new(relay.of_agent(recorder.take(), reporter))), None)
            }
            Body::Whole(frame) => {
                let (bytes, followed) = (frame.bytes(), self.followed(plan));
                let Translated { mut item, update, explanation } =
                    translator.whole(frame, status, recorder.is_some()).await;
                if let Err(SendError::Upstream(UpstreamError::Status { retry_after: wait, .. })) = &mut item {
                    *wait = retry_after;
                }
                if !matches!(item, Ok(ResponseItem::Result(_))) {
                    let reporter = self.reporter(plan);
                    item.iter_mut().for_each(|item| reporter.hide_credentials(item));
                    reporter.note(item.as_ref(), explanation.as_deref());
                }
                let goes_on = update.as_ref().filter(|it| it.state.is_some_and(|state| !state.is_settled()));
                let unsettled = goes_on.and_then(|update| update.task_id.clone());
                if let Some(mut outcome) = followed.map(|guard| guard.outcome()) {
                    outcome.reply_bytes += bytes;
                    update.iter().for_each(|update| outcome.note(update));
                }
                match (recorder, update, &item) {
                    (Some(recorder), Some(update), _) => {
                        boxed(|| recorder.observe(update)).await.inspect_err(|_| self.reporter(plan).note_withheld())?
                    }
                    (Some(recorder), _, Ok(ResponseItem::Error(error, _)))
                        if plan.operation == Operation::GetTask && error.code == Code::TASK_NOT_FOUND =>
                    {
                        boxed(|| recorder.note_lost()).await
                    }
                    _ => {}
                }
                (Content::Whole(item?), unsettled)
            }
        };
        Ok(Response { status, extensions, retry_after, content, unsettled, rest: None })
    }

    /// Tells the call's replica how a send went there.
    pub fn note_send(&self, outcome: &Result<Response, SendError>) {
        let is_own_fault = |status: StatusCode| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        let has_failed = match outcome {
            Ok(Response { content: Content::Whole(ResponseItem::Error(error, _)), status, .. }) => {
                is_own_fault(*status) || is_own_fault(error.code.status(Binding::Rest))
            }
            Ok(_) => false,
            Err(SendError::Upstream(UpstreamError::Status { status, .. })) if is_own_fault(*status) => true,
            Err(SendError::Upstream(UpstreamError::TimedOut(_))) => true,
            Err(SendError::Upstream(error)) if error.fault() == Fault::Failure => true,
            Err(SendError::Malformed(error)) if !error.is_inexpressible() => true,
            Err(_) => return,
        };
        if let Some(placement) = self.guard().and_then(|guard| guard.placement.get()) {
            placement.replica().note_send(has_failed);
        }
    }

    /// For whatever the call waits for. The future is lent, since moving a large one costs every call.
    pub async fn within_deadline<T>(&self, wait: Pin<&mut impl Future<Output = T>>) -> Result<T, UpstreamError> {
        timeout_at(self.deadline, wait).await.map_err(|_| UpstreamError::TimedOut(self.limits.request_timeout))
    }

    /// For requests that follow a stream or a hold, neither of which has a deadline.
    pub fn renew_deadline(&mut self) {
        self.deadline = Instant::now() + self.limits.request_timeout;
    }

    /// Another for the same call, which has paid for nothing yet.
    pub fn further(&self) -> Self {
        let origin = match &self.origin {
            Origin::Caller { shared, guard, .. } => Origin::Caller {
                shared: shared.clone(),
                guard: guard.clone(),
                prepaid: Mutex::default(),
                quota: Mutex::default(),
            },
            Origin::Operator(errand) => Origin::Operator(errand.clone()),
        };
        let (agent, account, config) = (self.agent.clone(), self.account.clone(), self.config.clone());
        Self { agent, account, config, headers: self.headers.clone(), origin, ..*self }
    }

    /// Reserves the rate for the next request.
    pub async fn prepay(&self, operation: Operation) -> Result<(), SendError> {
        let bucket = self.admit(operation).await.map_err(SendError::Refused)?;
        if let Origin::Caller { prepaid, .. } = &self.origin {
            *prepaid.lock().unwrap_or_else(PoisonError::into_inner) = bucket;
        }
        Ok(())
    }

    pub async fn take_quota(&self) -> Result<(), ProxyError> {
        if let Origin::Caller { shared, guard, quota: taken, .. } = &self.origin
            && quota::quotas_of(guard).next().is_some()
        {
            let spent = boxed(|| quota::spend(guard, &shared.store)).await?;
            *taken.lock().unwrap_or_else(PoisonError::into_inner) = Some(spent);
        }
        Ok(())
    }

    /// Gives back the rate that no request has used, and the quota of a send that has not reached the agent.
    pub async fn refund(&self) {
        let Origin::Caller { shared, guard, quota, .. } = &self.origin else { return };
        if let Some(bucket) = self.take_prepaid() {
            Limiter::give_back_all(&self.agent.limiters, bucket, &shared.store).await;
        }
        let spent = quota.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(spent) = spent.filter(|_| guard.outcome().requests == 0) {
            boxed(|| shared.store.refund_quotas(spent)).await;
        }
    }

    /// Returns the bucket that it took the agent's rate from.
    async fn admit(&self, operation: Operation) -> Result<Option<Bucket>, ProxyError> {
        let Origin::Caller { shared, guard, .. } = &self.origin else { return Ok(None) };
        guard.check(shared)?;
        match self.take_prepaid() {
            Some(bucket) => Ok(Some(bucket)),
            None => boxed(|| take_rate(&self.agent, operation, &shared.store)).await.map(Some),
        }
    }

    async fn exchange(&self, plan: &Plan, recorder: Option<&mut Recorder>) -> Result<Answer, SendError> {
        let session = recorder.as_ref().and_then(|recorder| recorder.ownership.session());
        let (mut other, too_slow) = (None, || UpstreamError::ConnectTimedOut(self.limits.request_timeout));
        let placement = lazy_timeout(|| self.time_left(), pin!(self.place(plan, recorder, &mut other)))
            .await
            .map_err(|_| too_slow())??;
        if self.deadline <= Instant::now() {
            return Err(too_slow().into());
        }
        let sender = Sender {
            upstream: &self.agent.upstream,
            destination: &placement.destination,
            headers: &self.headers,
            caller: match &self.origin {
                Origin::Caller { guard, .. } => Some(&guard.identity.name),
                Origin::Operator(Errand::Cancel(caller)) => Some(caller),
                Origin::Operator(Errand::Probe(_)) => None,
            },
            session: session.as_deref(),
            request_id: self.id.as_bytes(),
            proxy_id: self.config.public_url.id(),
            buffer: Buffer::for_reply(self.limits.max_response_bytes, self.account.memory()),
        };
        let answer = timeout_at(self.deadline, pin!(sender.send(&plan.endpoint, plan.operation, &plan.outbound))).await;
        Ok(answer.map_err(|_| UpstreamError::TimedOut(self.limits.request_timeout))??)
    }

    /// A call stays at its first replica. `other` keeps the placement of a request that has to go elsewhere.
    async fn place<'a>(
        &'a self,
        plan: &Plan,
        recorder: Option<&mut Recorder>,
        other: &'a mut Option<Placement>,
    ) -> Result<&'a Placement, SendError> {
        let (upstream, first) = (&self.agent.upstream, self.guard().map(|guard| &guard.placement));
        let home = if let Origin::Operator(Errand::Probe(replica)) = &self.origin {
            Some(replica)
        } else {
            recorder.as_ref().and_then(|it| it.home())
        };
        if let Some(first) =
            first.and_then(|first| first.get()).filter(|first| home.is_none_or(|home| *home == first.replica().name))
        {
            return Ok(first);
        }
        let mut placement = upstream.replicas.place(&upstream.dialer, &plan.endpoint, home.map(|it| &**it)).await?;
        if let Some(recorder) = recorder.filter(|recorder| recorder.home().is_none()) {
            boxed(|| recorder.place(&placement.replica().name))
                .await
                .map_err(|error| SendError::Refused(error.into()))?;
            if let Some(home) = recorder.home().filter(|home| **home != placement.replica().name) {
                placement = boxed(|| upstream.replicas.place(&upstream.dialer, &plan.endpoint, Some(home))).await?;
            }
        }
        let (Origin::Caller { shared, guard, .. }, None) = (&self.origin, first.and_then(|first| first.get())) else {
            return Ok(other.insert(placement));
        };
        *other = guard.placement.set(placement).err();
        // The guard may have changed since the call began, and now there is an address for it to judge.
        guard.check(shared).map_err(|revocation| SendError::Refused(revocation.into()))?;
        Ok(other.as_ref().or(guard.placement.get()).expect("one of them has just been set"))
    }

    async fn note_failure(&self, plan: &Plan, error: SendError, bucket: Option<Bucket>) -> SendError {
        self.reporter(plan).note(Err(&error), None);
        if error.progress() == Progress::NotSent {
            self.count_request(plan, -1);
        }
        if let (Origin::Caller { shared, .. }, Some(bucket), Progress::NotSent) =
            (&self.origin, bucket, error.progress())
        {
            Limiter::give_back_all(&self.agent.limiters, bucket, &shared.store).await;
        }
        error
    }

    fn reporter(&self, plan: &Plan) -> Reporter {
        let request = Some(plan.outbound.body.clone().unwrap_or_default());
        Reporter { agent: self.agent.clone(), request_id: self.id, request, call: self.followed(plan).cloned() }
    }

    /// The call, if this request's reply tells what has become of it.
    fn followed(&self, plan: &Plan) -> Option<&Arc<CallGuard>> {
        let Origin::Caller { guard, .. } = &self.origin else { return None };
        let is_about_task =
            |it: Operation| it.sends() || it.streams() || matches!(it, Operation::GetTask | Operation::CancelTask);
        Some(guard).filter(|guard| is_about_task(guard.operation) && is_about_task(plan.operation))
    }

    fn count_request(&self, plan: &Plan, sign: i8) {
        if let Some(guard) = self.guard().filter(|_| plan.operation.sends()) {
            guard.count_request(sign, plan.outbound.body.as_ref().map_or(0, |body| body.len()));
        }
    }

    fn take_prepaid(&self) -> Option<Bucket> {
        let Origin::Caller { prepaid, .. } = &self.origin else { return None };
        prepaid.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    fn guard(&self) -> Option<&CallGuard> {
        if let Origin::Caller { guard, .. } = &self.origin { Some(guard) } else { None }
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

/// Spends one request of the agent's rates. A cancel has headroom.
pub(super) async fn take_rate(agent: &Agent, operation: Operation, store: &Store) -> Result<Bucket, ProxyError> {
    let take = async |bucket| Limiter::take_all(&agent.limiters, bucket, store).await.map(|()| bucket);
    let taken = match take(Bucket::Calls).await {
        Err(_) if operation == Operation::CancelTask => boxed(|| take(Bucket::Headroom)).await,
        taken => taken,
    };
    taken.map_err(|wait| ProxyError::new(Reason::RateLimited, "this agent is over its rate limit").retry_after(wait))
}
