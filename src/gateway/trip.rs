//! The requests that one call takes. Usually there is one; only one can ever make the agent act.

use std::time::Duration;

use pingora_timeout::timeout;

use super::crossing::{Crossing, data_of, malformed};
use super::parse::Plan;
use super::{Content, Permit, Piece, Refusal, Relay, Response};
use crate::a2a::json::{Json, Object, Strictness};
use crate::a2a::{Asker, Code, Dialect, Operation, Request, State, sse};
use crate::access::Buffer;
use crate::runtime::Live;
use crate::tasks::Ledger;
use crate::telemetry::RequestId;
use crate::upstream::{Answer, Body, Failure, Frame, Sender};

/// How long a stream's headers wait for its first event, so that an error can be given as one.
const FIRST_EVENT_PATIENCE: Duration = Duration::from_millis(250);
const MAX_EXTENDED_CARD_BYTES: usize = 1 << 20;

pub(super) async fn travel(live: &Live, permit: &Permit, asker: &Asker, id: RequestId) -> Result<Response, Refusal> {
    let (Permit { call, bounds, config, .. }, lease) = (permit, permit.lease());
    let sender = Sender {
        link: &lease.agent.link,
        destination: &lease.placement.destination,
        headers: &call.headers,
        identity: Some(&lease.identity),
        request_id: id.as_str(),
        proxy_id: config.public_url.id(),
        bounds: Buffer::for_reply(bounds.max_response_bytes, config.server.max_buffered_bytes.get()),
    };
    let (trip, patience) = (Trip { live, permit, asker, sender }, bounds.request_timeout);
    tokio::select! {
        // First, since the token may have been revoked while the body was arriving.
        biased;
        withdrawal = lease.withdrawn(live) => Err(withdrawal.into()),
        reply = timeout(patience, trip.run()) => reply.unwrap_or_else(|_| Err(Failure::TimedOut(patience).into())),
    }
}

pub(super) struct Trip<'a> {
    pub live: &'a Live,
    pub permit: &'a Permit,
    pub asker: &'a Asker,
    pub sender: Sender<'a>,
}

impl Trip<'_> {
    /// The rare steps are boxed, so that their state is not part of every call.
    pub async fn run(&self) -> Result<Response, Refusal> {
        let Permit { call, plan, ledger, .. } = self.permit;
        if let (Operation::ListTasks, Some(ledger)) = (call.operation, ledger) {
            return Box::pin(self.list(ledger)).await.map(Response::whole);
        }
        if let Some((webhook, ledger)) =
            call.kept.as_ref().and_then(|kept| kept.webhook.as_ref()).zip(self.agents_ledger())
        {
            // Without its task, so that it replaces nothing unless the agent takes it.
            Box::pin(ledger.register(webhook.clone(), None)).await?;
        }
        if plan.endpoint.dialect == Dialect::Bridge
            && let Some(task_id) = call.subjects.task_id.as_deref().filter(|_| call.operation.sends())
        {
            return Box::pin(self.answer_bridge(task_id)).await;
        }
        let mut reply = self.attempt(plan).await?;
        if call.operation.sends() && error_code(&reply).is_some_and(Code::is_wrong_version) {
            reply = Box::pin(self.try_other_version(reply)).await?;
        }
        if call.execution.is_some() { Box::pin(self.await_end(reply)).await } else { Ok(reply) }
    }

    pub(super) async fn attempt(&self, plan: &Plan) -> Result<Response, Refusal> {
        let answer = self.sender.send(&plan.endpoint, plan.operation, &plan.outbound).await;
        let answer = answer.inspect_err(|failure| self.sender.link.note_failure(failure))?;
        let (status, retry_after) = (answer.status, answer.retry_after);
        let crossing = self.crossing(plan);
        let mut ledger = self.agents_ledger().cloned().map(Box::new);
        let is_checked = match (&answer.body, &mut ledger) {
            (Body::Whole(Frame::Message(bytes)), Some(ledger)) => Box::pin(crossing.record(bytes, ledger)).await,
            _ => false,
        };
        let content = match answer.body {
            Body::Stream(frames) => {
                let relay = Relay::new(frames, crossing, ledger, self.permit.bounds.stream_idle_timeout);
                Box::pin(self.open(Box::new(relay))).await?
            }
            Body::Whole(Frame::Message(bytes))
                if plan.operation.manages_webhooks()
                    && status.is_success()
                    && let Some(ledger) = &ledger =>
            {
                Content::Whole(Box::pin(self.webhook_result(&bytes, crossing, ledger)).await?)
            }
            Body::Whole(frame) => {
                match data_of(frame)?.map_or_else(Ok, |bytes| self.whole(bytes, crossing, is_checked)) {
                    error @ Ok(Piece::Error(..)) => Content::Whole(error?),
                    _ if !status.is_success() => return Err(Failure::Status { status, retry_after }.into()),
                    result => Content::Whole(result?),
                }
            }
        };
        Ok(Response { status, extensions: answer.extensions, retry_after, content })
    }

    fn whole(&self, bytes: bytes::Bytes, crossing: Crossing, is_checked: bool) -> Result<Piece, Refusal> {
        let translated = match crossing.operation {
            Operation::GetExtendedCard => crossing.read(&bytes, |card| self.extended_card(card, crossing)),
            _ if crossing.from == self.asker.dialect => {
                return if is_checked { Ok(Piece::Result(bytes)) } else { crossing.pass(bytes) };
            }
            _ => crossing.read(&bytes, |result| crossing.write(result, self.asker, true)),
        };
        translated?.or_else(Ok)
    }

    /// The records of the agent's own tasks. Those of a hosted agent mean nothing to anyone.
    fn agents_ledger(&self) -> Option<&Ledger> {
        self.permit.ledger.as_deref().filter(|_| !self.sender.link.source.is_hosted)
    }

    /// Clients replace their card with this one, so it must not send them past the proxy.
    fn extended_card(&self, card: Object<'_>, crossing: Crossing) -> Result<Piece, Refusal> {
        let text = Some(Json::Object(card).to_vec()).filter(|text| text.len() <= MAX_EXTENDED_CARD_BYTES);
        let card = text.and_then(|text| serde_json::from_slice(&text).ok()).ok_or("larger than 1 MiB");
        let served = card.and_then(|card| self.permit.lease().agent.present_extended(card, &self.permit.config));
        let served = served.map_err(Failure::Garbled)?.to_string();
        let served = Json::parse(served.as_bytes(), Strictness::Outermost).and_then(|it| it.into_object("card"));
        crossing.write(served.map_err(malformed)?, self.asker, false)
    }

    /// Reads as far into a stream as it takes to know how to answer.
    async fn open(&self, mut relay: Box<Relay>) -> Result<Content, Refusal> {
        let Permit { call, plan, bounds, .. } = self.permit;
        if !self.asker.operation.is_some_and(Operation::streams) {
            return Ok(Content::Whole(relay.fold(self.asker, bounds.max_response_bytes).await?));
        }
        let mut opening = None;
        // In 1.0 a subscription opens with the task. A 0.3 agent sends only what happens next.
        if let (Operation::Subscribe, Some(task_id)) = (call.operation, &call.subjects.task_id)
            && self.asker.dialect.is_like_model()
            && !plan.endpoint.dialect.is_like_model()
        {
            let task = match self.get_task(&self.sender, task_id).await? {
                Ok(task) => task,
                Err(error) => return Ok(Content::Whole(error)),
            };
            let has_ended = State::of(&task).is_some_and(State::is_terminal);
            opening = Some(relay.open_with(task, self.asker)?);
            // Otherwise the agent may yet refuse the subscription.
            if !has_ended {
                relay.ahead.extend(opening);
                return Ok(Content::Stream(relay));
            }
        }
        let first = async {
            loop {
                match relay.next(self.asker).await? {
                    Some(Piece::Event(comment)) if sse::data(&comment).is_empty() => {}
                    first => return Ok::<_, Refusal>(first),
                }
            }
        };
        match timeout(FIRST_EVENT_PATIENCE, first).await.unwrap_or(Ok(None))? {
            Some(error @ Piece::Error(..)) => return Ok(Content::Whole(error)),
            first => relay.ahead.extend(opening.into_iter().chain(first)),
        }
        Ok(Content::Stream(relay))
    }

    /// Cards misstate their version. The first answer proved that the send did not run.
    async fn try_other_version(&self, first: Response) -> Result<Response, Refusal> {
        let (Permit { call, plan, .. }, lease) = (self.permit, self.permit.lease());
        let other = lease.agent.served.as_ref().and_then(|served| served.endpoints.instead_of(&plan.endpoint));
        let Some(endpoint) = other.cloned() else { return Ok(first) };
        let request = call.inbound.read(&mut Asker::using(self.asker.dialect.binding()))?;
        let outbound = request.write(endpoint.dialect, endpoint.tenant.as_deref(), &self.asker.id)?;
        let version = endpoint.dialect.version();
        let second = self.attempt(&Plan { endpoint, operation: plan.operation, outbound }).await?;
        match error_code(&second) {
            // Only a result or one of A2A's own errors shows that the call was understood.
            None | Some(Code(-32_008..=-32_001)) => self.sender.link.learn_version(&lease.agent.name, version),
            // The agent lacks the operation, not the version.
            Some(Code::METHOD_NOT_FOUND | Code::VERSION_NOT_SUPPORTED | Code::INVALID_REQUEST)
                if error_code(&first) == Some(Code::METHOD_NOT_FOUND) =>
            {
                return Ok(first);
            }
            Some(_) => {}
        }
        Ok(second)
    }

    pub async fn get_task(
        &self,
        sender: &Sender<'_>,
        task_id: &str,
    ) -> Result<Result<Object<'static>, Piece>, Refusal> {
        let endpoint = &self.permit.plan.endpoint;
        let outbound =
            Request::get_task(task_id).write(endpoint.dialect, endpoint.tenant.as_deref(), &self.asker.id)?;
        let Answer { status, retry_after, body, .. } = sender.send(endpoint, Operation::GetTask, &outbound).await?;
        let Body::Whole(frame) = body else { return Err(Failure::Garbled("a stream that was not asked for").into()) };
        let crossing = Crossing { from: endpoint.dialect, operation: Operation::GetTask, drops_history: false };
        match data_of(frame)?
            .map_or_else(|error| Ok(Err(error)), |bytes| crossing.read(&bytes, |task| Ok(task.into_owned())))
        {
            Err(_) if !status.is_success() => Err(Failure::Status { status, retry_after }.into()),
            outcome => outcome,
        }
    }

    fn crossing(&self, plan: &Plan) -> Crossing {
        let from = plan.endpoint.dialect;
        let drops_history = self.permit.call.subjects.wants_no_history && !from.is_like_model();
        Crossing { from, operation: plan.operation, drops_history }
    }
}

fn error_code(reply: &Response) -> Option<Code> {
    match &reply.content {
        Content::Whole(Piece::Error(error, _)) => Some(error.code),
        _ => None,
    }
}
