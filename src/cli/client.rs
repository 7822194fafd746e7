//! A client of a running proxy, for the commands and the MCP tools. It speaks HTTP+JSON.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use clap::Args;
use futures_util::{StreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};

use super::{Errors, direct_dialer};
use crate::a2a::json::{Json, Object, Strictness};
use crate::a2a::sse;
use crate::a2a::task_api;
use crate::a2a::{Aggregator, Answer, State, TaskUpdate};
use crate::access::random_hex;
use crate::catalog::CARD_PATH;
use crate::config::{Address, is_valid_name, read_token};
use crate::egress::Dialer;
use crate::mcp::{MAX_DISCOVERED, Message};
use crate::upstream::{Body, Frame, Frames, HttpClient, Progress, UpstreamError};

/// For a request that starts no work.
const TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_FAILED_POLLS: usize = 5;
/// Of a send whose connection was lost before its task was known.
const MAX_REPEATS: usize = 5;
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(Args)]
pub struct Connection {
    /// The proxy's URL
    #[arg(long, env = "LEGATION_URL", default_value = "http://127.0.0.1:8420", hide_env_values = true)]
    url: String,
    /// Your token; the variable keeps it out of the process list
    #[arg(long, env = "LEGATION_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

pub struct Client {
    dialer: Dialer,
    base: Address,
    headers: Vec<(&'static str, String)>,
}

pub type Task = Object<'static>;

enum Failure {
    /// Nothing was heard from the proxy, or not all.
    Connection(UpstreamError),
    /// The proxy cannot record a key now. It may still serve shared tasks.
    NoState(String),
    Other(String),
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self::Other(why)
    }
}

impl Client {
    pub fn new(Connection { url, token }: &Connection) -> Result<Self, Errors> {
        let base = url.trim().parse().map_err(|why| format!("the proxy's URL is refused: {why}"))?;
        let token = token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        let token = token.map(read_token).transpose().map_err(|why| format!("the token cannot be used: {why}"))?;
        let authorization = token.map(|token| ("Authorization", format!("Bearer {token}")));
        let headers = authorization.into_iter().chain([("Content-Type", "application/json".into())]).collect();
        Ok(Self { dialer: direct_dialer()?, base, headers })
    }

    /// The proxy's `{"agents", "total"}`.
    pub async fn discover(&self, query: &str, tags: &[String], limit: usize) -> Result<Value, String> {
        let form = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("q", query)
            .append_pair("limit", &limit.to_string())
            .extend_pairs(tags.iter().map(|tag| ("tag", tag)))
            .finish();
        let found: Value =
            serde_json::from_slice(&self.fetch(&format!("/agents?{form}"), None).await?).unwrap_or_default();
        found["agents"].is_array().then_some(found).ok_or_else(|| self.not_a_proxy())
    }

    pub async fn task(&self, agent: &str, id: &str) -> Result<Task, String> {
        self.read(&self.fetch(&task_path(agent, id)?, None).await?)
    }

    pub async fn cancel(&self, agent: &str, id: &str) -> Result<Task, String> {
        self.read(&self.fetch(&(task_path(agent, id)? + ":cancel"), Some("{}")).await?)
    }

    /// Sends once, and shows `watch` each step. A reply that is only a message becomes a completed task.
    pub async fn send(&self, message: &Message, mut watch: impl FnMut(&Object<'_>)) -> Result<Task, String> {
        let (path, waits) = (agent_path(&message.agent)?, message.wait != Some(Duration::ZERO));
        let card = self.fetch(&format!("{path}{CARD_PATH}"), None).await?;
        let card: Value = serde_json::from_slice(&card).unwrap_or_default();
        let streams = waits && (card["capabilities"]["streaming"] == true || self.needs_approval(&message.agent).await);
        let mut body = json!({ "message": { "messageId": format!("{:032x}", fastrand::u128(..)), "role": "ROLE_USER", "parts": [{ "text": message.text }] } });
        for (key, id) in [("taskId", &message.task_id), ("contextId", &message.context_id)] {
            id.iter().for_each(|id| body["message"][key] = json!(id));
        }
        if !waits {
            body["configuration"] = json!({ "returnImmediately": true });
        }
        let deadline = message.wait.map(|wait| Instant::now() + wait);
        let verb = if streams { "stream" } else { "send" };
        let (path, body, mut key) = (format!("{path}/message:{verb}"), body.to_string(), Some(random_hex::<16>()?));
        let (mut first_failure, mut repeats) = (None, 0..MAX_REPEATS);
        let mut task = loop {
            let followed = match self.request("POST", &path, Some(body.as_bytes()), key.as_deref()).await {
                Ok(reply) => self.follow(reply, message.task_id.is_some(), deadline, &mut watch).await,
                Err(failure) => Err(failure),
            };
            match followed {
                Ok(task) => break task,
                Err(Failure::NoState(_)) if first_failure.is_none() && key.is_some() => (key, repeats) = (None, 0..0),
                Err(Failure::Connection(failure))
                    if first_failure.is_some() || failure.progress() == Progress::MaybeSent =>
                {
                    let why = first_failure.get_or_insert_with(|| self.explain(&failure));
                    self.until_safe_to_repeat(&mut repeats).await.ok_or_else(|| why.clone())?;
                }
                Err(Failure::Connection(failure)) => return Err(self.explain(&failure)),
                Err(Failure::NoState(why) | Failure::Other(why)) => {
                    return Err(first_failure.iter().fold(why, |why, it| format!("{it}; a repeat got: {why}")));
                }
            }
        };
        let mut failed_polls = 0;
        // A stream may end early, and an agent may not wait though it is asked to.
        while !State::of(&task).is_some_and(State::is_settled) && deadline.is_none_or(|it| Instant::now() < it) {
            let id = task.text("id").unwrap_or_default().into_owned();
            tokio::time::sleep(POLL_INTERVAL).await;
            match self.task(&message.agent, &id).await {
                Ok(polled) => (task, failed_polls) = (polled, 0),
                Err(why) if failed_polls == MAX_FAILED_POLLS => {
                    return Err(format!("task {id} was started, but {why}"));
                }
                Err(_) => failed_polls += 1,
            }
            watch(&Object::from([("task", Json::Object(task.clone()))]));
        }
        // A stream may leave out the answer that the stored task has.
        if streams
            && Answer::is_missing(&task)
            && let Ok(stored) = self.task(&message.agent, &task.text("id").unwrap_or_default()).await
            && State::of(&stored) == Some(State::COMPLETED)
        {
            task = stored;
            watch(&Object::from([("task", Json::Object(task.clone()))]));
        }
        Ok(task)
    }

    /// The proxy streams a send that it holds, whatever the agent can, and so names its task at once.
    async fn needs_approval(&self, agent: &str) -> bool {
        let found = self.discover(agent, &[], MAX_DISCOVERED).await.unwrap_or_default();
        found["agents"].as_array().into_iter().flatten().any(|it| it["name"] == agent && it["needs_approval"] == true)
    }

    /// Waits for the proxy to say that it knows `Idempotency-Key`. An earlier one would run the send again.
    async fn until_safe_to_repeat(&self, tries: &mut Range<usize>) -> Option<()> {
        for _ in tries {
            tokio::time::sleep(POLL_INTERVAL).await;
            if let Ok(found) = self.discover("", &[], 0).await {
                return (found["safe_retries"] == true).then_some(());
            }
        }
        None
    }

    /// Once the task is known, a lost connection only ends the stream early.
    async fn follow(
        &self,
        body: Body,
        continues_task: bool,
        deadline: Option<Instant>,
        watch: &mut impl FnMut(&Object<'_>),
    ) -> Result<Task, Failure> {
        let mut aggregator = Aggregator::default();
        let mut frames = match body {
            Body::Whole(frame) => Frames::Made(stream::iter([frame]).boxed()),
            Body::Stream(frames) => *frames,
        };
        let mut task_id = None;
        while !aggregator.is_settled() {
            let frame = match deadline.filter(|_| task_id.is_some()) {
                Some(deadline) => timeout_at(deadline, frames.next()).await.unwrap_or(Ok(None)),
                None => frames.next().await,
            };
            let in_task = |why: String| task_id.iter().fold(why, |why, id| format!("{why} (task {id})"));
            let event =
                match frame.or_else(|failure| task_id.as_ref().map(|_| None).ok_or(Failure::Connection(failure)))? {
                    Some(Frame::Event(event)) if sse::data(&event).is_empty() => continue,
                    Some(Frame::Event(event)) => {
                        let mut event = self.read(&sse::data(&event)).map_err(in_task)?;
                        // When a message continues a task, the stream may open with the task still waiting for input.
                        let opening = event.object_mut("task").filter(|_| continues_task && task_id.is_none());
                        if let Some(task) = opening.filter(|task| State::of(task).is_some_and(State::is_interrupted)) {
                            task.set("status", Json::Object(Object::from([("state", State::WORKING.v1_name())])));
                        }
                        event
                    }
                    Some(Frame::Message(whole)) => self.read(&whole)?,
                    _ => break,
                };
            watch(&event);
            task_id = task_id.or(TaskUpdate::of(&event).task_id);
            aggregator.add(event).map_err(|error| error.message)?;
        }
        let task = self.read(&task_api::bare_task(Json::Object(aggregator.finish()).to_vec().into()))?;
        Ok(task
            .has("id")
            .then_some(task)
            .ok_or_else(|| "the reply ended without a task; the call may have run".to_owned())?)
    }

    /// With a body it is a POST.
    pub async fn fetch(&self, path: &str, body: Option<&str>) -> Result<Bytes, String> {
        let (method, body) = (if body.is_some() { "POST" } else { "GET" }, body.map(str::as_bytes));
        match timeout(TIMEOUT, self.request(method, path, body, None)).await {
            Ok(Ok(Body::Whole(Frame::Message(bytes)))) => Ok(bytes),
            Ok(Ok(_)) => Err(self.not_a_proxy()),
            Ok(Err(Failure::Connection(failure))) => Err(self.explain(&failure)),
            Ok(Err(Failure::NoState(why) | Failure::Other(why))) => Err(why),
            Err(_) => Err(self.explain(&UpstreamError::TimedOut(TIMEOUT))),
        }
    }

    async fn request(&self, method: &str, path: &str, body: Option<&[u8]>, key: Option<&str>) -> Result<Body, Failure> {
        let headers =
            Vec::from_iter(self.headers.iter().cloned().chain(key.map(|key| ("Idempotency-Key", key.into()))));
        let address = self.base.join(path).ok_or_else(|| self.not_a_proxy())?;
        let request = HttpClient {
            method,
            headers: &headers,
            body,
            max_reply_bytes: MAX_REPLY_BYTES,
            ..HttpClient::get(&self.dialer, &address)
        };
        let (status, body) = request.call().await.map_err(Failure::Connection)?;
        if status.is_success() {
            return Ok(body);
        }
        let bytes = if let Body::Whole(Frame::Message(bytes)) = &body { &bytes[..] } else { &[] };
        let reply: Value = serde_json::from_slice(bytes).unwrap_or_default();
        let lacks_state = status == 503 && reply["error"]["details"][0]["reason"] == "STATE_UNAVAILABLE";
        let message = error_in(&parse(bytes).unwrap_or_default());
        let hint = match status.as_u16() {
            401 => "; give a token in LEGATION_TOKEN or --token",
            404 if path.ends_with("card.json") => "; a search or `legation discover` lists their names",
            _ => "",
        };
        let why = message.map_or_else(|| format!("{} answered {status}", self.base), |message| message + hint);
        Err(if lacks_state { Failure::NoState(why) } else { Failure::Other(why) })
    }

    fn read(&self, json: &[u8]) -> Result<Object<'static>, String> {
        let object = parse(json).ok_or_else(|| self.not_a_proxy())?;
        error_in(&object).map_or(Ok(object), Err)
    }

    fn explain(&self, failure: &UpstreamError) -> String {
        match failure {
            UpstreamError::Dial(error) if error.is_about_certificate() => {
                format!("{error}; check the host in LEGATION_URL, or name the proxy's authority in SSL_CERT_FILE")
            }
            UpstreamError::Dial(error) => format!("{error}; is the proxy running, and LEGATION_URL right?"),
            failure => format!("{}: {failure}; the call may have run", self.base),
        }
    }

    fn not_a_proxy(&self) -> String {
        format!("{} does not answer as a legation does", self.base)
    }
}

fn parse(json: &[u8]) -> Option<Object<'static>> {
    Json::parse(json, Strictness::Structure).and_then(|it| it.into_object("the reply")).ok().map(Object::into_owned)
}

fn error_in(reply: &Object<'_>) -> Option<String> {
    let error: Value = serde_json::from_slice(&reply.get("error").filter(|_| !reply.has("id"))?.to_vec()).ok()?;
    Some(error["message"].as_str().unwrap_or("an error without a message").into())
}

/// Only a name passes, so that no argument can lead the token elsewhere.
fn agent_path(name: &str) -> Result<String, String> {
    let (source, alias) = name.split_once('.').unwrap_or((name, ""));
    let is_name = is_valid_name(source) && alias.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
    is_name
        .then(|| format!("/a2a/{name}"))
        .ok_or_else(|| "an agent is given by its name in the catalog, such as `team.deploy`".into())
}

fn task_path(agent: &str, id: &str) -> Result<String, String> {
    Ok(format!("{}/tasks/{}", agent_path(agent)?, utf8_percent_encode(id, NON_ALPHANUMERIC)))
}
