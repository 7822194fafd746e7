//! The demo's deployments. Like many real ones, their cards misstate their address.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

const CARD: &str = "/.well-known/agent-card.json";

/// A catalog of two agents, which answer only a blocking send and want their own token.
pub fn zeroclaw_style() -> Router {
    let url = |path: &str| format!("http://0.0.0.0:42617{path}");
    let mut catalog = card("ZeroClaw agents", "A catalog", "catalog");
    catalog["supportedInterfaces"] = json!([
        interface(&url("/.well-known/agents-card.json"), "catalog"),
        interface(&url("/a2a/count"), "JSONRPC"),
        interface(&url("/a2a/shout"), "JSONRPC"),
    ]);
    let agent_card = async move |Path(alias): Path<String>| {
        let mut card = card(&alias, if alias == "shout" { "Repeats you, louder" } else { "Counts your words" }, &alias);
        card["supportedInterfaces"] = json!([interface(&url(&format!("/a2a/{alias}")), "JSONRPC")]);
        Json(card)
    };
    let call = async |Path(alias): Path<String>, headers: HeaderMap, Json(call): Json<Value>| {
        if headers.get("authorization").is_none_or(|token| token != "Bearer team-secret") {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let text = text(&call);
        let answer =
            if alias == "shout" { text.to_uppercase() } else { format!("{} words", text.split_whitespace().count()) };
        reply(&call, "SendMessage", json!({ "task": finished_task(&answer) }))
    };
    Router::new()
        .route("/.well-known/agents-card.json", get(Json(catalog)))
        .route(&format!("/a2a/{{alias}}{CARD}"), get(agent_card))
        .route("/a2a/{alias}", post(call))
}

/// A 1.0 agent that streams a line at a time.
pub fn streaming() -> Router {
    let mut card = card("Poet", "Recites a verse about your text", "recite");
    card["supportedInterfaces"] = json!([interface("http://localhost:9999/rpc", "JSONRPC")]);
    card["capabilities"]["streaming"] = json!(true);
    let call = async |Json(call): Json<Value>| {
        let lines =
            [format!("You said \"{}\",", text(&call)), "and a line at a time".into(), "it came back in rhyme.".into()];
        if call["method"] != "SendStreamingMessage" {
            return reply(&call, "SendMessage", json!({ "task": finished_task(&lines.join("\n")) }));
        }
        let id = new_id();
        let mut events =
            vec![json!({ "task": { "id": id, "contextId": id, "status": { "state": "TASK_STATE_WORKING" } } })];
        for (number, line) in lines.iter().enumerate() {
            let artifact = json!({ "artifactId": "verse", "parts": [{ "text": format!("{line}\n") }] });
            events.push(json!({ "artifactUpdate": { "taskId": id, "contextId": id, "artifact": artifact, "append": number > 0 } }));
        }
        events.push(
            json!({ "statusUpdate": { "taskId": id, "contextId": id, "status": { "state": "TASK_STATE_COMPLETED" } } }),
        );
        let events =
            events.into_iter().map(move |result| json!({ "jsonrpc": "2.0", "id": call["id"], "result": result }));
        let paced = stream::iter(events).then(async |event| {
            tokio::time::sleep(Duration::from_millis(400)).await;
            Ok::<_, Infallible>(Event::default().data(event.to_string()))
        });
        Sse::new(paced).into_response()
    };
    Router::new().route(CARD, get(Json(card))).route("/rpc", post(call))
}

pub fn version_03() -> Router {
    let mut card = card("Legacy", "Reverses your text, in A2A 0.3", "reverse");
    (card["url"], card["protocolVersion"]) = (json!("http://legacy-container:8080/"), json!("0.3.0"));
    let call = async |Json(call): Json<Value>| {
        let parts = json!([{ "kind": "text", "text": text(&call).chars().rev().collect::<String>() }]);
        reply(
            &call,
            "message/send",
            json!({ "kind": "message", "messageId": new_id(), "role": "agent", "parts": parts }),
        )
    };
    Router::new().route(CARD, get(Json(card))).route("/", post(call))
}

/// Stands for an agent that does something risky.
pub fn deployer() -> Router {
    confirming(card("Deploy", "Pretends to deploy what you name", "deploy"), "version 2.1 to production", "Deployed")
}

/// Stands for an agent on someone's laptop.
pub fn note_taker() -> Router {
    confirming(card("Notes", "Takes a note, on a laptop that nothing can dial", "note"), "buy milk", "Noted")
}

fn confirming(mut card: Value, example: &str, verb: &'static str) -> Router {
    card["supportedInterfaces"] = json!([interface("/rpc", "JSONRPC")]);
    card["skills"][0]["examples"] = json!([example]);
    let call = async move |Json(call): Json<Value>| {
        reply(&call, "SendMessage", json!({ "task": finished_task(&format!("{verb} {}.", text(&call))) }))
    };
    Router::new().route(CARD, get(Json(card))).route("/rpc", post(call))
}

fn card(name: &str, description: &str, skill: &str) -> Value {
    json!({
        "name": name,
        "description": description,
        "version": "1.0.0",
        "capabilities": {},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{ "id": skill, "name": skill, "description": description, "tags": ["demo"] }],
    })
}

fn interface(url: &str, binding: &str) -> Value {
    json!({ "url": url, "protocolBinding": binding, "protocolVersion": "1.0" })
}

fn text(call: &Value) -> &str {
    call["params"]["message"]["parts"][0]["text"].as_str().unwrap_or_default()
}

fn new_id() -> String {
    format!("{:08x}", fastrand::u32(..))
}

fn finished_task(answer: &str) -> Value {
    let artifacts = json!([{ "artifactId": "answer", "parts": [{ "text": answer }] }]);
    json!({ "id": new_id(), "contextId": new_id(), "status": { "state": "TASK_STATE_COMPLETED" }, "artifacts": artifacts })
}

/// `result` if the call is `method`, the only one that the agent knows.
fn reply(call: &Value, method: &str, result: Value) -> Response {
    let unknown = json!({ "code": -32601, "message": format!("this agent knows only {method}") });
    let (key, value) = if call["method"] == method { ("result", result) } else { ("error", unknown) };
    Json(json!({ "jsonrpc": "2.0", "id": call["id"], key: value })).into_response()
}
