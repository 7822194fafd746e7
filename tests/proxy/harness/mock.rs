//! A deployment that serves what a test gives it, and remembers what it was asked.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::broadcast;

use super::eventually;

pub const CARD_PATH: &str = "/.well-known/agent-card.json";
pub const CATALOG_PATH: &str = "/.well-known/agents-card.json";

/// A 1.0 card with the skills `echo` and `shell`.
pub fn card(name: &str, url: &str) -> Value {
    let skill = |id| json!({ "id": id, "name": id, "description": format!("Does {id}"), "tags": ["test"] });
    json!({
        "name": name,
        "description": format!("The agent {name}"),
        "version": "1.0.0",
        "supportedInterfaces": [{ "url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0" }],
        "capabilities": { "streaming": true },
        "defaultInputModes": ["text"],
        "defaultOutputModes": ["text"],
        "skills": [skill("echo"), skill("shell")],
    })
}

pub fn success(seen: &Seen, result: Value) -> Response {
    axum::Json(json!({ "jsonrpc": "2.0", "id": seen.json["id"], "result": result })).into_response()
}

pub fn failure(seen: &Seen, code: i32) -> Response {
    axum::Json(json!({ "jsonrpc": "2.0", "id": seen.json["id"], "error": { "code": code, "message": "no" } }))
        .into_response()
}

#[derive(Clone)]
pub struct Seen {
    pub method: Method,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub json: Value,
}

impl Seen {
    pub async fn read(request: Request) -> Self {
        let (head, body) = request.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        let json = serde_json::from_slice(&body).unwrap_or_default();
        Self { method: head.method, path: head.uri.to_string(), headers: head.headers, body, json }
    }

    /// Discovery sends no request id.
    fn is_call(&self) -> bool {
        self.header("x-request-id").is_some()
    }

    /// Where on the proxy this call tells the agent to post notifications.
    pub fn relay_path(&self) -> String {
        let text = self.json.to_string();
        text[text.find("/hooks/").expect("it has no webhook")..].split('"').next().unwrap().into()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

type Script = Arc<dyn Fn(&Seen) -> Response + Send + Sync>;

/// By default a call gets a finished task. A streaming call, or one that says `hang`, stays open
/// and is fed by [`Mock::emit`].
#[derive(Clone)]
pub struct Mock {
    pub url: String,
    documents: Arc<Mutex<HashMap<String, (StatusCode, String)>>>,
    script: Arc<Mutex<Option<Script>>>,
    seen: Arc<Mutex<Vec<Seen>>>,
    feed: broadcast::Sender<Option<Bytes>>,
}

impl Mock {
    pub async fn empty() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self::on(format!("http://{}", listener.local_addr().unwrap()), listener)
    }

    pub fn on(url: String, listener: impl Listener<Addr: std::fmt::Debug>) -> Self {
        let feed = broadcast::Sender::new(4096);
        let mock = Self { url, documents: Arc::default(), script: Arc::default(), seen: Arc::default(), feed };
        tokio::spawn(axum::serve(listener, Router::new().fallback(handle).with_state(mock.clone())).into_future());
        mock
    }

    /// One agent at `/rpc`, whose card misstates its origin.
    pub async fn agent() -> Self {
        Self::empty().await.with_card()
    }

    pub fn with_card(self) -> Self {
        self.serve(CARD_PATH, card("Notes", "http://localhost:9/rpc"));
        self
    }

    /// One agent whose card offers only this.
    pub async fn speaking(binding: &str, version: &str) -> Self {
        let (mock, mut card) = (Self::empty().await, card("Notes", ""));
        card["supportedInterfaces"] =
            json!([{ "url": "/rpc", "protocolBinding": binding, "protocolVersion": version }]);
        mock.serve(CARD_PATH, card);
        mock
    }

    /// Starts a new task for each send, in the state that its text names, and gets tasks as
    /// completed. `version` is the one that it speaks.
    pub async fn with_tasks(version: &'static str) -> Self {
        let (mock, started) = (Self::speaking("JSONRPC", version).await, AtomicUsize::new(0));
        let contexts = Mutex::new(HashMap::new());
        let feed = mock.clone();
        mock.answer(move |seen| {
            let (params, is_v1) = (&seen.json["params"], version == "1.0");
            let message = &params["message"];
            let new_id = || format!("task-{}", started.fetch_add(1, Relaxed));
            let id = params["id"].as_str().or(message["taskId"].as_str()).map_or_else(new_id, Into::into);
            let state = message["parts"][0]["text"].as_str().unwrap_or("completed");
            let state = if is_v1 { format!("TASK_STATE_{}", state.to_uppercase()) } else { state.into() };
            let context = message["contextId"].as_str().map_or_else(|| format!("context-of-{id}"), Into::into);
            let context = contexts.lock().unwrap().entry(id.clone()).or_insert(context).clone();
            let artifacts = json!([{ "artifactId": "a", "parts": [{ "text": "done" }] }]);
            let task = json!({ "id": id, "contextId": context, "status": { "state": state }, "artifacts": artifacts });
            let result = if is_v1 && message.is_object() { json!({ "task": task }) } else { task };
            match seen.header("accept") {
                Some("text/event-stream") => {
                    feed.stream(format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "id": 7, "result": result })))
                }
                _ => success(seen, result),
            }
        });
        mock
    }

    /// A replica that knows only its own tasks, whose ids start with `name`.
    pub async fn replica(name: &'static str) -> Self {
        let (mock, started, contexts) = (Self::agent().await, AtomicUsize::new(0), Mutex::new(HashMap::new()));
        let feed = mock.clone();
        mock.answer(move |seen| {
        let params = &seen.json["params"];
        let id = params["id"].as_str().map_or_else(|| format!("{name}{}", started.fetch_add(1, Relaxed)), Into::into);
        let context = params["message"]["contextId"].as_str().map_or_else(|| format!("of-{id}"), Into::into);
        let context = contexts.lock().unwrap().entry(id.clone()).or_insert(context).clone();
        let task = json!({ "id": id, "contextId": context, "status": { "state": "TASK_STATE_COMPLETED" }, "metadata": { "at": name } });
        match seen.json["method"].as_str() {
            Some("SendMessage") => success(seen, json!({ "task": task })),
            Some("SendStreamingMessage") => feed.stream(format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "id": 7, "result": { "task": task } }))),
            _ if id.starts_with(name) => success(seen, task),
            _ => failure(seen, -32001),
        }
    });
        mock
    }

    /// Several agents in a ZeroClaw catalog.
    pub async fn gateway(aliases: &[&str]) -> Self {
        let mock = Self::empty().await;
        mock.list(aliases);
        mock
    }

    pub fn list(&self, aliases: &[&str]) {
        let base = "http://0.0.0.0:42617";
        let mut catalog = card("ZeroClaw agents", &format!("{base}{CATALOG_PATH}"));
        catalog["supportedInterfaces"][0]["protocolBinding"] = json!("catalog");
        for alias in aliases {
            let card = card(alias, &format!("{base}/a2a/{alias}"));
            catalog["supportedInterfaces"].as_array_mut().unwrap().push(card["supportedInterfaces"][0].clone());
            self.serve(&format!("/a2a/{alias}{CARD_PATH}"), card);
        }
        self.serve(CATALOG_PATH, catalog);
    }

    pub fn serve(&self, path: &str, document: impl ToString) {
        self.documents.lock().unwrap().insert(path.into(), (StatusCode::OK, document.to_string()));
    }

    pub fn fail(&self, path: &str, status: u16) {
        self.documents.lock().unwrap().insert(path.into(), (status.try_into().unwrap(), String::new()));
    }

    pub fn answer<R: IntoResponse>(&self, script: impl Fn(&Seen) -> R + Send + Sync + 'static) {
        *self.script.lock().unwrap() = Some(Arc::new(move |seen| script(seen).into_response()));
    }

    /// A stream that starts with `opening` and is then fed.
    pub fn stream(&self, opening: String) -> Response {
        let fed = stream::unfold(self.feed.subscribe(), async |mut feed| Some((feed.recv().await.ok()??, feed)));
        let events = stream::iter([Bytes::from(opening)]).chain(fed).map(Ok::<_, Infallible>);
        ([("content-type", "text/event-stream; charset=utf-8")], Body::from_stream(events)).into_response()
    }

    pub fn emit(&self, bytes: impl Into<Bytes>) {
        self.feed.send(Some(bytes.into())).expect("no call is open");
    }

    /// An event that streams, numbered so that a test can tell it from others.
    pub fn update(number: usize) -> Value {
        let update =
            json!({ "taskId": "t1", "status": { "state": "TASK_STATE_WORKING" }, "metadata": { "n": number } });
        json!({ "jsonrpc": "2.0", "id": 7, "result": { "statusUpdate": update } })
    }

    pub fn emit_update(&self, number: usize) {
        self.emit(format!("data: {}\n\n", Self::update(number)));
    }

    /// Ends every open stream, and answers every hanging call.
    pub fn release(&self) {
        self.feed.send(None).expect("no call is open");
    }

    pub fn open_calls(&self) -> usize {
        self.feed.receiver_count()
    }

    pub async fn until_open_calls(&self, count: usize) {
        eventually(&format!("{count} calls are open at the agent"), async || self.open_calls() == count).await;
    }

    pub fn calls(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().iter().filter(|seen| seen.is_call()).cloned().collect()
    }

    pub fn last_call(&self) -> Seen {
        self.calls().pop().expect("the agent got no call")
    }

    pub fn fetches(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().iter().filter(|seen| !seen.is_call()).cloned().collect()
    }

    fn document(&self, seen: &Seen) -> Response {
        let found = self.documents.lock().unwrap().get(&seen.path).cloned();
        let (status, text) = found.unwrap_or((StatusCode::NOT_FOUND, String::new()));
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        let etag = format!("\"{}\"", hasher.finish());
        if seen.header("if-none-match") == Some(&etag) {
            return StatusCode::NOT_MODIFIED.into_response();
        }
        (status, [("etag", etag), ("location", "/elsewhere".into())], text).into_response()
    }
}

async fn handle(State(mock): State<Mock>, request: Request) -> Response {
    let seen = Seen::read(request).await;
    mock.seen.lock().unwrap().push(seen.clone());
    if !seen.is_call() {
        return mock.document(&seen);
    }
    if let Some(script) = mock.script.lock().unwrap().clone() {
        return script(&seen);
    }
    let task = json!({ "id": "t1", "contextId": "c1", "status": { "state": "TASK_STATE_COMPLETED" } });
    let wrapped = seen.json["params"].get("message").is_some();
    let result = if wrapped { json!({ "task": task }) } else { task };
    let mut reply = json!({ "jsonrpc": "2.0", "id": seen.json["id"], "result": result });
    if seen.header("accept") == Some("text/event-stream") {
        return mock.stream(format!("data: {reply}\r\n\r\n"));
    }
    if seen.json["params"]["message"]["parts"][0]["text"] == "hang" || seen.json["params"]["id"] == "hang" {
        drop(mock.feed.subscribe().recv().await);
    }
    if wrapped {
        reply["result"]["task"]["artifacts"] = json!([{ "artifactId": "a", "parts": [{ "text": "done" }] }]);
    }
    axum::Json(reply).into_response()
}

/// Answers the requests that it gets with `replies` in turn, byte for byte, and hangs up after a
/// reply that does not end in `}`. Returns its URL and the number of requests so far.
pub async fn raw_server(replies: Vec<Vec<u8>>) -> (String, Arc<Mutex<usize>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, count) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(0)));
    let (counter, replies) = (count.clone(), Arc::new(replies));
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let (counter, replies) = (counter.clone(), replies.clone());
            tokio::spawn(async move {
                // The proxy writes a small request in one piece.
                while socket.read(&mut [0; 8192]).await.is_ok_and(|read| read > 0) {
                    let reply = {
                        let mut count = counter.lock().unwrap();
                        *count += 1;
                        &replies[*count - 1]
                    };
                    if socket.write_all(reply).await.is_err() || !reply.ends_with(b"}") {
                        return;
                    }
                }
            });
        }
    });
    (url, count)
}
