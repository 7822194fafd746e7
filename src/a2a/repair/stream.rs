//! Gives a stream the order that A2A asks for: one message, or else a task, its updates and one last status.
//!
//! Whether a message is the whole answer, or a status the last event, shows only in what follows it.
//! So those are held until the next event or the close, which a correct agent sends at once.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use bytes::Bytes;

use super::pieces::Pieces;
use super::result::{is_from_agent, text_message};
use super::surrogates;
use crate::a2a::json::{Json, Object};
use crate::a2a::model::text::{add_part, objects};
use crate::a2a::{Dialect, Operation, ProtocolError, State, Version};

/// Past this many artifacts, `append` is left as the agent wrote it.
const MAX_TRACKED_ARTIFACTS: usize = 1024;
const MAX_REMEMBERED_ID_BYTES: usize = 1024;
const MAX_JOINED_MESSAGE_BYTES: usize = 4 << 20;
const STATUS_WAIT: Duration = Duration::from_secs(1);
const NO_ANSWER: &str = r#""The agent ended the task without an answer. Its own log may say why.""#;

#[derive(Clone, Copy)]
pub struct StreamKind {
    pub from: Dialect,
    /// The caller's.
    pub to: Version,
    pub operation: Operation,
    /// The task can have no artifact from before the stream.
    pub starts_task: bool,
}

/// In the model.
#[derive(Clone)]
pub struct Event<'a> {
    pub body: Object<'a>,
    /// The bytes that it came as, while the caller can be given those.
    pub original: Option<Bytes>,
    /// No event follows it.
    pub is_final: bool,
}

#[derive(Clone)]
pub struct StreamRepair {
    kind: StreamKind,
    /// `taskId` and `contextId`, once an event has named them.
    ids: Object<'static>,
    /// The last that the caller was told. `None` until it has heard of a task.
    state: Option<State>,
    /// A hash of the parts of that state's message.
    said: u64,
    held: Option<Box<Event<'static>>>,
    /// Hashes of their ids.
    artifacts: HashSet<u64>,
    hasher: RandomState,
    knows_all_artifacts: bool,
    unnamed_artifacts: usize,
    pieces: Option<Box<Pieces>>,
    half_character: Option<Box<str>>,
    has_ended: bool,
}

impl<'a> Event<'a> {
    fn made(key: &'static str, body: Object<'a>) -> Self {
        Self { body: Object::from([(key, Json::Object(body))]), original: None, is_final: false }
    }

    fn into_owned(self) -> Box<Event<'static>> {
        Box::new(Event { body: self.body.into_owned(), original: self.original, is_final: self.is_final })
    }

    fn take(&mut self, key: &str) -> Option<Object<'a>> {
        self.body.take(key)?.into_object(key).ok()
    }
}

impl StreamRepair {
    pub fn new(kind: StreamKind) -> Self {
        Self {
            kind,
            ids: Object::default(),
            state: None,
            said: 0,
            held: None,
            artifacts: HashSet::new(),
            hasher: RandomState::new(),
            knows_all_artifacts: kind.starts_task,
            unnamed_artifacts: 0,
            pieces: None,
            half_character: None,
            has_ended: false,
        }
    }

    /// How long to wait for the next event before [`Self::release`], if a status is held. No pause shows that a message is whole.
    pub fn patience(&self) -> Option<Duration> {
        (self.held.is_some() && !self.holds_message()).then_some(STATUS_WAIT)
    }

    /// Whether the agent has said that nothing follows. Not every agent then closes the stream.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether what is held is the agent's own last word, so that a broken close loses nothing.
    pub fn holds_end(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.is_final)
    }

    pub fn holds_message(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.body.has("message"))
    }

    pub fn has_begun(&self) -> bool {
        self.state.is_some() || self.pieces.is_some()
    }

    /// Adds to `out` what the caller is to get now.
    pub fn push<'a>(&mut self, event: Event<'a>, out: &mut Vec<Event<'a>>) -> Result<(), ProtocolError> {
        if event.body.has("message") {
            self.message(event, out)?;
        } else if let Some(task) = event.body.object("task") {
            let is_later = self.state.is_some() && self.ids.get("taskId") == task.get("id");
            if is_later || self.holds_message() { self.later_task(event, out)? } else { self.first_task(event, out) }
        } else if event.body.has("statusUpdate") {
            self.status(event, out)?;
        } else {
            self.chunk(event, out);
        }
        Ok(())
    }

    /// Gives up what is held, when the stream has closed or fallen quiet.
    pub fn release(&mut self, has_closed: bool) -> Option<Event<'static>> {
        let mut held = *self.held.take()?;
        // Its own bytes would say that more follows.
        held.original.take_if(|_| has_closed && !held.is_final && held.body.has("statusUpdate"));
        self.has_ended |= held.is_final;
        Some(Event { is_final: held.is_final || has_closed, ..held })
    }

    fn first_task<'a>(&mut self, event: Event<'a>, out: &mut Vec<Event<'a>>) {
        out.extend(self.release(false));
        if let Some(task) = event.body.object("task") {
            self.note_ids(task, "id");
            self.said = self.hash_said(task);
            objects(task, "artifacts").for_each(|artifact| _ = self.is_new(artifact));
            (self.state, self.knows_all_artifacts) = (State::of(task).or(Some(State::UNSPECIFIED)), true);
        }
        out.push(event);
    }

    /// Clients refuse a second task, so it becomes the updates that it amounts to.
    fn later_task<'a>(&mut self, mut event: Event<'a>, out: &mut Vec<Event<'a>>) -> Result<(), ProtocolError> {
        let mut task = event.take("task").unwrap_or_default();
        self.note_ids(&task, "id");
        self.open(State::WORKING, out);
        let (state, has_answered) = (State::of(&task).unwrap_or(State::UNSPECIFIED), !self.artifacts.is_empty());
        let last_said = objects(&task, "history").last().filter(|it| is_from_agent(it)).cloned();
        let is_known = self.state == Some(state) && self.said == self.hash_said(&task);
        let mut status = task.take("status").and_then(|it| it.into_object("status").ok()).unwrap_or_default();
        if has_answered && last_said.is_some() && status.object("message") == last_said.as_ref() {
            status.take("message");
        }
        for artifact in objects(&task, "artifacts") {
            if state.is_terminal() || !self.artifacts.contains(&self.hash(artifact)) {
                let update = [("artifact", Json::Object(artifact.clone())), ("lastChunk", Json::flag(true))];
                self.chunk(Event::made("artifactUpdate", Object::from(update)), out);
            }
        }
        let mut update = match self.held.take() {
            Some(mut held) => held.take("statusUpdate").unwrap_or_default(),
            // To a send, the same question is asked again.
            None if is_known && !(state.is_settled() && self.kind.operation.sends() || state.is_terminal()) => {
                return Ok(());
            }
            None => Object::default(),
        };
        if let Some(Json::Object(mut told)) = update.take("status") {
            told.take("message").into_iter().for_each(|message| status.supply("message", || message.clone()));
            status = if state.is_settled() { status } else { told };
        }
        // That is how a run that raised can look.
        let is_empty = last_said.is_some_and(|it| objects(&it, "parts").next().is_none());
        if state == State::COMPLETED && is_empty && self.artifacts.is_empty() && status.get("message").is_none() {
            status.set("state", State::FAILED.v1_name());
            status.set("message", Json::Object(text_message(Json::raw(NO_ANSWER))));
        }
        update.set("status", Json::Object(status));
        task.take("metadata").into_iter().for_each(|metadata| update.supply("metadata", || metadata.clone()));
        self.status(Event::made("statusUpdate", update), out)
    }

    fn status<'a>(&mut self, mut event: Event<'a>, out: &mut Vec<Event<'a>>) -> Result<(), ProtocolError> {
        let Some(update) = event.body.object_mut("statusUpdate") else { return Ok(()) };
        let (is_marked, state) =
            (update.take_flag("final")? == Some(true), State::of(update).unwrap_or(State::UNSPECIFIED));
        self.supply_ids(update);
        self.said = self.hash_said(update);
        self.open(if state.is_settled() { State::WORKING } else { state }, out);
        out.extend(self.held.take().map(|held| Event { body: held.body, original: None, is_final: false }));
        (self.state, event.is_final) = (Some(state), is_marked || state.is_terminal());
        let StreamKind { from, to, operation, .. } = self.kind;
        event.original.take_if(|_| to == Version::V03 && event.is_final != is_marked);
        // A subscription stays open through a question, and so does any stream of copilot-bridge.
        let may_stop = state.is_interrupted() && operation.sends() && from != Dialect::Bridge;
        if event.is_final || may_stop && to == Version::V03 {
            self.held = Some(event.into_owned());
        } else {
            out.push(event);
        }
        Ok(())
    }

    fn chunk<'a>(&mut self, mut event: Event<'a>, out: &mut Vec<Event<'a>>) {
        let Some(update) = event.body.object_mut("artifactUpdate") else { return };
        self.supply_ids(update);
        self.open(State::WORKING, out);
        let (appends, mut has_changed) = (update.flag("append") == Some(true), false);
        if let Some(artifact) = update.object_mut("artifact") {
            if artifact.get("artifactId").is_none() {
                self.unnamed_artifacts += usize::from(!appends || self.unnamed_artifacts == 0);
                artifact.set("artifactId", Json::string(&format!("artifact-{}", self.unnamed_artifacts - 1)));
            }
            has_changed = surrogates::mend(artifact, Some(&mut self.half_character));
            // Clients drop an addition to an artifact that they do not have.
            if self.is_new(artifact) && appends && self.knows_all_artifacts {
                update.set("append", Json::flag(false));
                has_changed = true;
            }
        }
        event.original.take_if(|_| has_changed);
        out.push(event);
    }

    /// Clients stop at a message. So within a task each becomes a piece of one artifact, and without one they are joined.
    fn message<'a>(&mut self, mut event: Event<'a>, out: &mut Vec<Event<'a>>) -> Result<(), ProtocolError> {
        let Some(message) = event.body.object_mut("message") else { return Ok(()) };
        // Some agents first echo the caller's message, and some call their own the user's.
        let held = self.held.as_ref().and_then(|held| held.body.object("message"));
        match (is_from_agent(message), held.map_or(self.state.is_some(), is_from_agent)) {
            (false, true) => return Ok(()),
            (true, false) if held.is_some() => (self.held, self.pieces) = (None, None),
            _ => {}
        }
        let pieces = self.pieces.get_or_insert_default();
        if !pieces.add(message) {
            return Ok(());
        }
        if self.state.is_some() {
            event.take("message").into_iter().for_each(|it| self.piece(it, out));
            return Ok(());
        }
        if self.held.is_some() && pieces.bytes > MAX_JOINED_MESSAGE_BYTES {
            return Err(ProtocolError::invalid_request("it is a run of messages that add up to more than 4 MiB"));
        }
        let has_changed = surrogates::mend(message, Some(&mut self.half_character));
        let more = self.held.is_some().then(|| message.take("parts")).flatten();
        event.original.take_if(|_| has_changed);
        let held = self.held.get_or_insert_with(|| event.into_owned());
        if let Some((Json::Array(parts), Json::Array(more))) =
            held.body.object_mut("message").and_then(|it| it.get_mut("parts")).zip(more)
        {
            more.into_iter().for_each(|part| add_part(parts, part.into_owned()));
            held.original = None;
        }
        Ok(())
    }

    fn piece<'a>(&mut self, mut message: Object<'a>, out: &mut Vec<Event<'a>>) {
        ["messageId", "role", "taskId", "contextId", "referenceTaskIds"]
            .into_iter()
            .for_each(|key| drop(message.take(key)));
        message.set("artifactId", self.pieces.get_or_insert_default().artifact_id());
        if objects(&message, "parts").next().is_some() {
            let appends = Json::flag(self.artifacts.contains(&self.hash(&message)));
            let update = Object::from([("artifact", Json::Object(message)), ("append", appends)]);
            self.chunk(Event::made("artifactUpdate", update), out);
        }
    }

    /// Before the first update. A 1.0 stream opens with its task.
    fn open<'a>(&mut self, state: State, out: &mut Vec<Event<'a>>) {
        if self.state.is_some() {
            return;
        }
        self.state = Some(state);
        if self.kind.to == Version::V1 && self.ids.has("taskId") {
            let mut task = self.ids.clone();
            task.rename("taskId", "id");
            task.set("status", Json::Object(Object::from([("state", state.v1_name())])));
            out.push(Event::made("task", task));
        }
        let message = self.held.take().and_then(|mut held| held.take("message"));
        message.into_iter().filter(is_from_agent).for_each(|message| self.piece(message, out));
    }

    fn note_ids(&mut self, holder: &Object<'_>, task_key: &str) {
        let is_small = |id: &&Json<'_>| id.leaf().is_some_and(|id| id.len() <= MAX_REMEMBERED_ID_BYTES);
        let id = |key| holder.get(key).filter(is_small).cloned().map(Json::into_owned);
        let ids = [("taskId", id(task_key)), ("contextId", id("contextId"))];
        self.ids = Object::default();
        ids.into_iter().for_each(|(key, id)| id.into_iter().for_each(|id| self.ids.set(key, id)));
    }

    fn supply_ids(&mut self, update: &mut Object<'_>) {
        if self.ids.is_empty() {
            self.note_ids(update, "taskId");
        }
        for key in ["taskId", "contextId"] {
            self.ids.get(key).into_iter().for_each(|id| update.supply(key, || id.clone()));
        }
    }

    fn is_new(&mut self, artifact: &Object<'_>) -> bool {
        self.artifacts.len() < MAX_TRACKED_ARTIFACTS && self.artifacts.insert(self.hash(artifact))
    }

    fn hash_said(&self, holder: &Object<'_>) -> u64 {
        let message = holder.object("status").and_then(|status| status.object("message"));
        self.hasher.hash_one(message.and_then(|message| message.get("parts")).map(Json::to_vec))
    }

    fn hash(&self, artifact: &Object<'_>) -> u64 {
        self.hasher.hash_one(artifact.text("artifactId"))
    }
}
