//! An agent whose tasks take time, and that counts what it is asked to do.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Seen, card, eventually, failure, success};

/// A task works until [`Self::release`] if its text is `hold`, for so many milliseconds if that is a number, and else
/// ends at once. With `stubborn` it also refuses a cancel, and with `chat` the answer is a message.
#[derive(Clone)]
pub struct Worker {
    pub url: String,
    log: Arc<Mutex<Log>>,
    released: watch::Sender<bool>,
}

#[derive(Default)]
pub struct Log {
    /// The `messageId` of each send.
    pub runs: Vec<String>,
    /// The task of each cancel, with the caller that the proxy named.
    pub cancels: Vec<(String, String)>,
    /// By id: its text and state.
    tasks: HashMap<String, (String, &'static str)>,
}

impl Worker {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let worker = Self { url, log: Arc::default(), released: watch::Sender::new(false) };
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(handle).with_state(worker.clone())).into_future(),
        );
        worker
    }

    pub fn log(&self) -> std::sync::MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    pub fn runs(&self) -> usize {
        self.log().runs.len()
    }

    pub async fn until_runs(&self, count: usize) {
        eventually("the agent has the send", async || self.runs() >= count).await;
    }

    pub fn release(&self) {
        self.released.send_replace(true);
    }

    fn task(&self, id: &str) -> Option<Value> {
        let state = self.log().tasks.get(id)?.1;
        let answer = json!([{ "artifactId": "a", "parts": [{ "text": format!("done {id}") }] }]);
        let artifacts = if state == "COMPLETED" { answer } else { json!([]) };
        let status = json!({ "state": format!("TASK_STATE_{state}") });
        Some(json!({ "id": id, "contextId": format!("of-{id}"), "status": status, "artifacts": artifacts }))
    }

    fn end(&self, id: &str, state: &'static str) {
        self.log().tasks.get_mut(id).filter(|task| task.1 == "WORKING").into_iter().for_each(|task| task.1 = state);
    }

    async fn work(self, id: String, text: String) -> Value {
        match text.parse() {
            Ok(millis) => tokio::time::sleep(Duration::from_millis(millis)).await,
            _ if ["hold", "stubborn", "chat"].contains(&&*text) => {
                drop(self.released.subscribe().wait_for(|it| *it).await)
            }
            _ => {}
        }
        self.end(&id, if text == "fail" { "FAILED" } else { "COMPLETED" });
        let message = json!({ "messageId": id, "role": "ROLE_AGENT", "parts": [{ "text": format!("done {id}") }] });
        if text == "chat" { json!({ "message": message }) } else { json!({ "task": self.task(&id) }) }
    }
}

async fn handle(State(worker): State<Worker>, request: Request) -> Response {
    let seen = Seen::read(request).await;
    let (params, Some(method)) = (&seen.json["params"], seen.json["method"].as_str()) else {
        return Json(card("Worker", "/rpc")).into_response();
    };
    if let Some(id) = params["id"].as_str() {
        if method == "CancelTask" {
            worker.log().cancels.push((id.into(), seen.header("x-legation-caller").unwrap_or_default().into()));
            if worker.log().tasks.get(id).is_some_and(|(text, state)| text == "stubborn" || *state != "WORKING") {
                return failure(&seen, -32002);
            }
            worker.end(id, "CANCELED");
        }
        return worker.task(id).map_or_else(|| failure(&seen, -32001), |task| success(&seen, task));
    }
    let (id, text) = (format!("{:032x}", fastrand::u128(..)), params["message"]["parts"][0]["text"].as_str().unwrap());
    worker.log().runs.push(params["message"]["messageId"].as_str().unwrap().into());
    worker.log().tasks.insert(id.clone(), (text.into(), "WORKING"));
    let (opening, work) = (json!({ "task": worker.task(&id) }), tokio::spawn(worker.clone().work(id, text.into())));
    if method == "SendStreamingMessage" {
        let (opening, id) = (stream::iter((text != "chat").then_some(opening)), seen.json["id"].clone());
        let event = move |result| {
            Ok::<_, Infallible>(format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "id": id, "result": result })))
        };
        let events = opening.chain(stream::once(async { work.await.unwrap() })).map(event);
        return ([("content-type", "text/event-stream")], axum::body::Body::from_stream(events)).into_response();
    }
    success(&seen, if params["configuration"]["returnImmediately"] == true { opening } else { work.await.unwrap() })
}
