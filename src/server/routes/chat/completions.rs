//! `POST /v1/chat/completions`: one send, in the context that the earlier messages stand for.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::json;
use tokio::sync::mpsc;

use super::output::{Refusal, Stream};
use crate::a2a::chat::{self, Completion, Request, Transcript};
use crate::a2a::json::Object;
use crate::a2a::{Answer, Binding, Code, Error, Operation, ReplyFormat, State};
use crate::access::offload;
use crate::catalog::Agent;
use crate::gateway::{self, Addressee, Decoded, Failure, IDEMPOTENCY_KEY, Intent, ProxyError, Reason, Reserved};
use crate::runtime::Snapshot;
use crate::server::http::exchange::{Exchange, JSON};
use crate::server::http::head::Head;
use crate::server::routes::call::{self, Received};
use crate::tasks::{Attempt, Chats, Delivery, Repeats, Sent, Turn};

/// For a turn that has no words of its own.
const HAS_FINISHED: &str = "The agent has finished.";
const WAITS: &str = "The agent waits for your answer.";

/// One request, and what is known of its conversation.
struct Chat {
    chats: Chats,
    completion: Completion,
    streams: bool,
    messages: Transcript,
    /// With the messages that it was found by.
    turn: Option<(Transcript, Turn)>,
    sent: Sent,
    is_repeat: bool,
}

pub async fn answer(exchange: &mut Exchange<'_>, snapshot: Arc<Snapshot>) {
    let (mut chat, reserved) = match prepare(exchange, &snapshot).await {
        Ok(prepared) => prepared,
        Err(error) => {
            let may_retry = error.reason != Reason::OutcomeUnknown;
            return Refusal { may_retry, ..Refusal::of_proxy(exchange, &error) }.respond(exchange).await;
        }
    };
    let (guard, heartbeat) = (reserved.guard(), snapshot.setup.config.server.heartbeat_secs.duration());
    drop(snapshot);
    let shown = chat.sent.shown.clone();
    let (mut answer, mut text, mut stream) = (Answer::new(chat::link_file, shown), String::new(), Stream::default());
    let outcome = chat.run(exchange, reserved, &mut stream, heartbeat, (&mut answer, &mut text)).await;
    let may_run = guard.outcome().may_run();
    if !may_run {
        chat.give_back_turn().await;
    }
    let ended = match outcome {
        None => {
            drop(chat.chats.note_sent(&chat.messages, &chat.sent, Delivery::CallerLeft).await);
            return guard.report(&mut exchange.record);
        }
        Some(Ok(task)) => failure(&task).map_or(Ok(task), Err),
        Some(Err(Failure::Agent(error, retry_after))) => Err(Refusal::of(error, retry_after)),
        Some(Err(Failure::Proxy(error))) => {
            Err(Refusal { may_retry: !may_run && !chat.is_repeat, ..Refusal::of_proxy(exchange, &error) })
        }
    };
    // Before the reply, since the same messages may come again at once.
    drop(chat.chats.note_sent(&chat.messages, &chat.sent, Delivery::Written).await);
    match ended {
        Ok(task) => {
            answer.add_task(&task);
            let rest = Some(answer.take()).filter(|rest| !rest.trim().is_empty() || !text.is_empty());
            let rest = rest.unwrap_or_else(|| if asks(&task) { WAITS } else { HAS_FINISHED }.into());
            chat.note_turn(&guard.agent, &task, &answer, &(text + &rest)).await;
            chat.finish(exchange, &mut stream, &rest).await;
        }
        Err(mut refusal) => {
            if refusal.error.code == Code::TASK_NOT_FOUND {
                refusal.error.message =
                    "the agent no longer has the task that asked; send the message again to start anew".into();
            }
            stream.refuse(exchange, refusal).await
        }
    }
    guard.report(&mut exchange.record);
}

async fn prepare(exchange: &mut Exchange<'_>, snapshot: &Snapshot) -> Result<(Chat, Reserved), ProxyError> {
    let (received, body) = call::receive(exchange, snapshot, Intent::UNKNOWN).await?;
    let over_rate_or = |error| received.admitted.check_rate().err().unwrap_or(error);
    let body = body.map_err(over_rate_or)?;
    // It is kept for as long as its parts are, since it is what counts in the caller's share.
    let (bytes, copy) = (body.len(), body.clone());
    let request = offload(bytes, move || Request::read(&copy)).await.map_err(|error| over_rate_or(error.into()))?;
    let mut chat = Chat {
        chats: Chats::of(&exchange.shared.store, received.admitted.identity()),
        completion: Completion::new(exchange.record.id.as_str(), &request.model),
        streams: request.streams,
        messages: request.whole.clone(),
        turn: None,
        sent: Sent { key: exchange.record.id.as_str().into(), shown: Vec::new() },
        is_repeat: false,
    };
    let is_retry = exchange.request().headers.get("x-stainless-retry-count").is_some_and(|count| count != "0");
    match chat.reserve(exchange, snapshot, received, (request, bytes), is_retry).await {
        Ok(reserved) => Ok((chat, reserved)),
        Err(error) => {
            // If its ids are what was refused, the next try goes without them.
            if !matches!(error.reason, Reason::Protocol(Code::TASK_NOT_FOUND) | Reason::ContextDenied) {
                chat.give_back_turn().await;
            }
            if !is_retry {
                chat.chats.forget_sent(&chat.messages).await;
            }
            Err(error)
        }
    }
}

impl Chat {
    async fn reserve(
        &mut self,
        exchange: &mut Exchange<'_>,
        snapshot: &Snapshot,
        received: Received,
        (request, bytes): (Request, usize),
        is_retry: bool,
    ) -> Result<Reserved, ProxyError> {
        received.admitted.check_rate()?;
        if let Some(earlier) = &request.earlier {
            self.turn = self.chats.take_turn(earlier).await?.map(|turn| (earlier.clone(), turn));
        }
        self.sent.shown = self.turn.as_ref().map(|(_, turn)| turn.shown.clone()).unwrap_or_default();
        match self.chats.repeats(&self.messages, is_retry).await? {
            Repeats::Nothing => {}
            Repeats::Send(sent) => (self.sent, self.is_repeat) = (sent, true),
            Repeats::Unclear => {
                let message = "this retry may repeat a request that was answered a while ago; it was not sent";
                return Err(ProxyError::new(Reason::OutcomeUnknown, message));
            }
        }
        let key =
            exchange.request().headers.get(&IDEMPOTENCY_KEY).map_or(self.sent.key.as_bytes(), |key| key.as_bytes());
        let attempt = Some(Box::new(Attempt::with_key(key, &self.messages.digest())));
        let streams = request.streams && snapshot.can_stream(&received.admitted.identity().caller.name, &request.model);
        let operation = if streams { Operation::SendStreaming } else { Operation::Send };
        let ids = self.turn.as_ref().map(|(_, turn)| (turn.context_id.clone(), turn.task_id.clone()));
        let addressee = Addressee::InBody { name: request.model.clone(), bytes };
        let inbound = offload(bytes, move || request.into_send(operation, ids)).await?;
        let decoded = Decoded { attempt, ..Decoded::new(inbound, addressee) };
        let reserved =
            call::reserve(exchange, snapshot, received, Ok(decoded), &mut ReplyFormat::using(Binding::Rest)).await?;
        match self.chats.note_sent(&self.messages, &self.sent, Delivery::Awaited).await {
            Ok(()) => Ok(reserved),
            Err(error) => Err(reserved.give_back(error.into()).await),
        }
    }

    /// `text` gathers what the stream has shown of `answer`.
    async fn run(
        &mut self,
        exchange: &mut Exchange<'_>,
        reserved: Reserved,
        stream: &mut Stream,
        heartbeat: Duration,
        (answer, text): (&mut Answer, &mut String),
    ) -> Option<Result<Object<'static>, Failure>> {
        // It holds no more than the task, which has a limit.
        let ((chunks, unwritten), shared) = (mpsc::unbounded_channel(), exchange.shared);
        let mut writing = pin!(stream.copy(exchange, unwritten, self.streams.then_some(heartbeat)));
        let watch = move |event: &Object<'_>| {
            answer.add_event(event);
            let new = answer.take();
            if !new.is_empty() {
                *text += &new;
                drop(chunks.send(self.completion.chunk(Some(&new)).into()));
            }
        };
        let outcome = gateway::run_to_task(shared, reserved, None, watch, writing.as_mut()).await?;
        writing.await.ok().map(|()| outcome)
    }

    async fn finish(&mut self, exchange: &mut Exchange<'_>, stream: &mut Stream, rest: &str) {
        if !self.streams {
            return exchange.respond(Head::new(StatusCode::OK), JSON, self.completion.whole(rest).into()).await;
        }
        let rest = if rest.is_empty() { Vec::new() } else { self.completion.chunk(Some(rest)) };
        drop(stream.write(exchange, [&rest, &self.completion.chunk(None), chat::DONE].concat().into()).await);
    }

    /// Before the client has the end of the answer, since its next message may come at once.
    async fn note_turn(&self, agent: &Agent, task: &Object<'_>, answer: &Answer, text: &str) {
        // A bare message without a context has been given its own id for one.
        let (id, context_id) = (task.text("id").unwrap_or_default(), task.text("contextId").unwrap_or_default());
        let message = task.object("status").and_then(|status| status.object("message"));
        let is_made_up =
            message.is_some_and(|it| it.text("messageId").as_ref() == Some(&context_id) && !it.has("contextId"));
        if !(context_id.is_empty() || is_made_up || agent.forgets(&context_id)) {
            let (task_id, shown) = asks(task).then(|| (id.into(), answer.shown())).unzip();
            let turn = Turn { context_id: context_id.into(), task_id, shown: shown.unwrap_or_default() };
            self.chats.put_turn(&self.messages.clone().answered(text), &turn).await;
        }
    }

    async fn give_back_turn(&mut self) {
        if let Some((earlier, turn)) = self.turn.take() {
            self.chats.put_turn(&earlier, &turn).await;
        }
    }
}

fn asks(task: &Object<'_>) -> bool {
    State::of(task).is_some_and(State::is_interrupted)
}

/// A chat has no way to say that a task goes on.
fn failure(task: &Object<'_>) -> Option<Refusal> {
    let (status, reason, message) = match (State::of(task).unwrap_or(State::UNSPECIFIED), Answer::failure(task)) {
        (State::REJECTED, Some(why)) => (403, "TASK_REJECTED", why),
        (_, Some(why)) => (502, "TASK_NOT_COMPLETED", why),
        (state, None) if state.is_settled() => return None,
        _ => {
            let id = task.text("id").unwrap_or_default();
            (504, "TASK_NOT_COMPLETED", format!("the task {id} has not ended, and may still be running"))
        }
    };
    Some(Refusal::of(Error::own(Code::for_status(status), message, reason, "legation", json!({})), None))
}
