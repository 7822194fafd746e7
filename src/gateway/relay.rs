//! An agent's stream on its way to the caller.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::events::{EventTranslator, Items};
use super::report::Reporter;
use super::send_error::SendError;
use super::translator::Translator;
use super::{IdleTimer, ProxyError, ResponseItem};
use crate::a2a::json::{Json, Object};
use crate::a2a::repair::Event;
use crate::a2a::{Code, Dialect, Operation, ProtocolError, State, sse};
use crate::access::{is_small, offload};
use crate::boxed::boxed;
use crate::config::Limits;
use crate::tasks::{Attempt, Recorder, Run};
use crate::upstream::{Frame, Frames, UpstreamError};

pub struct Relay {
    /// `None` once the stream has ended.
    frames: Option<Box<Frames>>,
    events: EventTranslator,
    pub(super) recorder: Option<Box<Recorder>>,
    reporter: Option<Reporter>,
    /// For a send without a key, which is recorded only if its caller leaves.
    pub(super) attempt: Option<Box<Attempt>>,
    /// For a send with a key, whose outcome is kept when the stream is over.
    pub(super) run: Option<Box<Run>>,
    /// The event that is the whole answer, if one is.
    pub(super) answer: Option<Box<ResponseItem>>,
    /// The stream of a send that answers a question may open with that question.
    has_only_question: bool,
    /// On record, and not yet given to the caller.
    ready: VecDeque<ResponseItem>,
    /// Why the stream ends, once the caller has had those.
    failure: Option<Box<SendError>>,
    idle_timeout: Duration,
    idleness: IdleTimer,
    starts_task: bool,
    has_had_data: bool,
    /// Whether its last event was one that a stream can end with.
    may_end: bool,
}

/// What happens next on a stream.
pub(super) enum Step {
    Frame(Frame),
    /// Nothing has followed an event that is held.
    Quiet,
    Closed(Option<UpstreamError>),
}

impl Relay {
    pub(super) fn new(frames: Box<Frames>, translator: Translator, starts_task: bool, idle_timeout: Duration) -> Self {
        Self {
            events: EventTranslator {
                wants_updates: frames.ends_by_close(),
                ..EventTranslator::new(translator, starts_task)
            },
            frames: Some(frames),
            recorder: None,
            reporter: None,
            attempt: None,
            run: None,
            answer: None,
            has_only_question: false,
            ready: VecDeque::new(),
            failure: None,
            idle_timeout,
            idleness: IdleTimer::default(),
            starts_task,
            has_had_data: false,
            may_end: false,
        }
    }

    pub(super) fn of_agent(mut self, recorder: Option<Box<Recorder>>, reporter: Reporter) -> Self {
        self.events.wants_updates |= recorder.is_some() || reporter.call.is_some();
        Self { recorder, reporter: Some(reporter), ..self }
    }

    /// `None` at the end of the stream.
    pub async fn next(&mut self) -> Result<Option<ResponseItem>, ProxyError> {
        Ok(self.next_item().await?)
    }

    pub(super) async fn next_item(&mut self) -> Result<Option<ResponseItem>, SendError> {
        while self.ready.is_empty() && self.frames.is_some() {
            let step = self.wait().await;
            self.take_in(step).await;
        }
        self.ready
            .pop_front()
            .map_or_else(|| self.failure.take().map_or(Ok(None), |it| Err(*it)), |item| Ok(Some(item)))
    }

    /// It may be cancelled without losing anything.
    pub(super) async fn wait(&mut self) -> Step {
        let Some(frames) = &mut self.frames else { return Step::Closed(None) };
        // A comment shows that the agent is alive, but is not what a held event waits for.
        let (patience, holds_message) = (self.events.repair.patience(), self.events.repair.holds_message());
        let deadline = patience.or(holds_message.then_some(self.idle_timeout)).map(|wait| Instant::now() + wait);
        loop {
            let wait = deadline.map_or(self.idle_timeout, |at| at.saturating_duration_since(Instant::now()));
            return tokio::select! {
                biased;
                frame = frames.next() => match frame {
                    Ok(Some(Frame::Event(comment))) if sse::data(&comment).is_empty() => continue,
                    Ok(Some(frame)) => Step::Frame(frame),
                    end => Step::Closed(end.err()),
                },
                () = self.idleness.after(wait) => match patience {
                    Some(_) => Step::Quiet,
                    None => Step::Closed(Some(UpstreamError::TimedOut(self.idle_timeout))),
                },
            };
        }
    }

    /// Translates what has come, and records it before the caller sees it.
    pub(super) async fn take_in(&mut self, step: Step) {
        let taken = match step {
            Step::Frame(frame) if is_small(frame.bytes()) => {
                let items = self.events.translate(frame);
                self.record(items).await
            }
            step => boxed(|| self.take_in_other(step)).await,
        };
        self.frames.take_if(|_| taken.is_err() || self.events.repair.has_ended());
        if let Err(error) = taken {
            self.reporter.iter().for_each(|reporter| reporter.note(Err(&error), None));
            self.failure = Some(Box::new(error));
        }
    }

    /// Opens a subscription whose agent sends no task.
    pub(super) async fn open_with(&mut self, task: Object<'_>) -> Result<(), SendError> {
        let body = Object::from([("task", Json::Object(task))]);
        let items = self.events.insert(Event { body, original: None, is_final: false });
        self.record(items).await
    }

    /// The error that has come before any other word of the agent's, if one has.
    pub(super) fn take_error(&mut self) -> Result<Option<ResponseItem>, SendError> {
        let error = self.ready.pop_back_if(|item| matches!(item, ResponseItem::Error(..)));
        self.failure.take_if(|_| !self.has_had_data).map_or(Ok(error), |failure| Err(*failure))
    }

    /// Whether the agent has sent anything but an error.
    pub(super) fn has_begun(&self) -> bool {
        self.events.repair.has_begun()
    }

    /// Whether the caller has had the end or the question, and the agent only keeps the stream open.
    pub(super) fn only_lingers(&self) -> bool {
        self.may_end && !self.has_only_question && self.ready.is_empty() && self.frames.is_some()
    }

    /// Reads on, with nobody listening, until the agent has said something of this send. Returns its error, if that is all.
    pub(super) async fn until_answered(&mut self) -> Result<Option<ResponseItem>, SendError> {
        while (!self.has_had_data || self.has_only_question) && self.frames.is_some() {
            let step = self.wait().await;
            self.take_in(step).await;
        }
        self.failure.take_if(|_| self.has_only_question).map_or_else(|| self.take_error(), |failure| Err(*failure))
    }

    /// Whether the agent may have made a task that is not on record yet.
    pub(super) fn awaits_task(&self) -> bool {
        self.frames.is_some() && self.recorder.as_ref().is_some_and(|recorder| recorder.awaits_task())
    }

    /// Reads on, with nobody listening, until the stream's task is on record.
    pub(super) async fn record_task(mut self: Box<Self>, limits: &Limits) {
        let read = async {
            while self.awaits_task()
                && matches!(self.next_item().await, Ok(Some(ResponseItem::Event(_) | ResponseItem::Result(_))))
            {
            }
        };
        drop(timeout(limits.request_timeout, read).await);
    }

    async fn take_in_other(&mut self, step: Step) -> Result<(), SendError> {
        let items = match step {
            Step::Frame(frame) => {
                let mut events = self.events.clone();
                let (items, events) = offload(frame.bytes(), move || (events.translate(frame), events)).await;
                self.events = events;
                items
            }
            Step::Quiet => self.events.release(false),
            Step::Closed(error) => return self.close(error).await,
        };
        self.record(items).await
    }

    async fn close(&mut self, error: Option<UpstreamError>) -> Result<(), SendError> {
        let ends_by_close = self.frames.take().is_some_and(|frames| frames.ends_by_close());
        let error = error.filter(|_| !self.events.repair.holds_end());
        // A message may be only the start of the answer, and would pass for all of it.
        let is_partial = error.is_some() && self.events.repair.holds_message();
        let items = if is_partial { Ok(Items::new()) } else { self.events.release(error.is_none()) };
        self.record(items).await?;
        let Translator { from, operation, .. } = self.events.translator;
        Err(match error {
            Some(error) => error.into(),
            // That is how copilot-bridge reports an unknown task, or bad params.
            None if from == Dialect::Bridge && !self.has_had_data => {
                let code = if operation == Operation::Subscribe { Code::TASK_NOT_FOUND } else { Code::INVALID_PARAMS };
                SendError::Declined(ProtocolError::new(code, "the agent closed the stream without a task"))
            }
            None if ends_by_close && !self.may_end => UpstreamError::CutOff.into(),
            None if !self.has_had_data => {
                SendError::Malformed(ProtocolError::invalid_request("it is a stream without an event"))
            }
            None => return Ok(()),
        })
    }

    async fn record(&mut self, items: Result<Items, SendError>) -> Result<(), SendError> {
        for (mut item, update) in items? {
            let (is_first, state) =
                (!std::mem::replace(&mut self.has_had_data, true), update.as_ref().and_then(|it| it.state));
            self.has_only_question = is_first && !self.starts_task && state.is_some_and(State::is_interrupted);
            let is_last = update.as_ref().is_some_and(|it| it.may_end_stream == Some(true));
            self.answer = match &item {
                _ if !is_last || state.is_some() && !is_first => None,
                ResponseItem::Result(bytes) => Some(Box::new(ResponseItem::Result(bytes.clone()))),
                ResponseItem::Event(bytes) => Some(Box::new(ResponseItem::Event(bytes.clone()))),
                ResponseItem::Error(..) => None,
            };
            self.may_end = update.as_ref().and_then(|it| it.may_end_stream).unwrap_or(self.may_end);
            if let Some(mut outcome) = self.reporter.as_ref().and_then(|it| it.call.as_ref()).map(|call| call.outcome())
            {
                outcome.reply_bytes += item.bytes().map_or(0, |bytes| bytes.len());
                update.iter().for_each(|update| outcome.note(update));
            }
            if let Some((recorder, update)) = self.recorder.as_mut().zip(update) {
                let observed = boxed(|| recorder.observe(update)).await;
                observed.inspect_err(|_| self.reporter.iter().for_each(Reporter::note_withheld))?;
            }
            if let Some(reporter) = &mut self.reporter {
                reporter.hide_credentials(&mut item);
                reporter.note(Ok(&item), None);
                reporter.forget_large_request();
            }
            self.ready.push_back(item);
        }
        Ok(())
    }
}
