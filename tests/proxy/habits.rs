//! Agents that keep to the protocol's objects, but not to its URLs or its waiting, and what the operator is told.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::harness::*;

fn task(state: &str) -> Value {
    json!({ "kind": "task", "id": "t1", "contextId": "c1", "status": { "state": state } })
}

async fn agent_at(url: &str, binding: &str) -> Mock {
    let (agent, mut card) = (Mock::empty().await, card("Notes", ""));
    card["supportedInterfaces"] = json!([{ "url": url, "protocolBinding": binding, "protocolVersion": "0.3" }]);
    card["capabilities"]["pushNotifications"] = json!(true);
    agent.serve(CARD_PATH, card);
    agent
}

async fn in_front_of(agent: &Mock, keys: &str) -> Proxy {
    Proxy::start(&(private_source("agents.notes", &agent.url) + keys + TESTER)).await
}

fn paths(agent: &Mock) -> Vec<String> {
    agent.calls().into_iter().map(|seen| seen.path).collect()
}

#[tokio::test]
async fn each_method_goes_to_its_own_url_and_names_its_context() {
    let agent = agent_at("/v1/message:stream", "JSONRPC").await;
    agent.answer(|seen| {
        let (method, params) = (seen.json["method"].as_str().unwrap(), &seen.json["params"]);
        let is_right = seen.path == format!("/v1/{}", method.replace('/', ":"));
        match is_right && (params["message"].is_object() || params["contextId"] == "c1") {
            true => success(seen, task(if method == "tasks/cancel" { "canceled" } else { "input-required" })),
            false => (StatusCode::BAD_REQUEST, Json(json!({ "detail": "wrong route" }))).into_response(),
        }
    });
    let proxy = in_front_of(&agent, "").await;
    let [get, cancel] = ["GetTask", "CancelTask"].map(|method| rpc(method, json!({ "id": "t1" })));
    for call in [send("hi"), get, send_03("message/send", "hi"), rpc("tasks/get", json!({ "id": "t1" })), cancel] {
        proxy.call("notes", &call).await.assert_result();
    }
    assert_eq!(
        paths(&agent),
        ["/v1/message:send", "/v1/tasks:get", "/v1/message:send", "/v1/tasks:get", "/v1/tasks:cancel"]
    );
}

#[tokio::test]
async fn the_stated_url_is_tried_only_if_a_router_has_refused_the_methods_own() {
    let agent = agent_at("/v1/message:stream", "JSONRPC").await;
    let proxy = in_front_of(&agent, "").await;
    let error = r#"{"jsonrpc":"2.0","id":7,"error":{"code":-32603,"message":"Not Found"}}"#;
    let answers = [(404, "Not Found", 2), (405, "", 2), (404, "Not found: customer", 1), (404, error, 1), (500, "", 1)];
    for (status, body, sends) in answers {
        agent.answer(move |seen| match seen.path.as_str() {
            "/v1/message:stream" => success(seen, task("completed")),
            _ => (StatusCode::from_u16(status).unwrap(), body).into_response(),
        });
        let before = agent.calls().len();
        let answer = proxy.call("notes", &send("hi")).await;
        assert_eq!((agent.calls().len() - before, answer.json["result"].is_object()), (sends, sends == 2), "{body}");
    }
}

#[tokio::test]
async fn a_blocking_send_waits_for_an_agent_that_does_not() {
    for keys in ["", "tasks = \"shared\"\n", "lifecycle = \"proxy\"\n"] {
        let (agent, requests) = (agent_at("/rpc", "JSONRPC").await, AtomicUsize::new(0));
        agent.answer(move |seen| match requests.fetch_add(1, Relaxed) {
            0 => success(seen, task("submitted")),
            1 => StatusCode::BAD_GATEWAY.into_response(),
            2 => success(seen, task("working")),
            _ => {
                let mut done = task("completed");
                done["artifacts"] = json!([{ "artifactId": "a", "parts": [{ "kind": "text", "text": "forty-two" }] }]);
                success(seen, done)
            }
        });
        let answer = in_front_of(&agent, keys).await.call("notes", &send("hi")).await;
        assert_eq!(answer.assert_result()["task"]["artifacts"][0]["parts"][0]["text"], "forty-two", "{keys}");
        let methods = Vec::from_iter(agent.calls().into_iter().map(|seen| seen.json["method"].clone()));
        assert_eq!(methods, ["message/send", "tasks/get", "tasks/get", "tasks/get"], "{keys}");
    }
}

#[tokio::test]
async fn a_task_that_cannot_be_followed_is_not_called_complete() {
    let agent = agent_at("/rpc", "JSONRPC").await;
    agent.answer(|seen| {
        if seen.json["method"] == "message/send" { success(seen, task("working")) } else { failure(seen, -32601) }
    });
    for (keys, state) in [("", "TASK_STATE_WORKING"), ("lifecycle = \"proxy\"\n", "TASK_STATE_FAILED")] {
        let answer = in_front_of(&agent, keys).await.call("notes", &send("hi")).await;
        assert_eq!(answer.assert_result()["task"]["status"]["state"], state);
    }
}

#[tokio::test]
async fn a_caller_that_asks_not_to_wait_causes_no_polls() {
    let agent = agent_at("/rpc", "JSONRPC").await;
    agent.answer(|seen| success(seen, task("working")));
    in_front_of(&agent, "").await.call("notes", &later("hi")).await.assert_result();
    assert_eq!(agent.calls().len(), 1);
}

#[tokio::test]
async fn an_agent_may_speak_0_3_over_http_json() {
    let agent = agent_at("/engine", "HTTP+JSON").await;
    let parts =
        json!([{ "text": "the answer" }, { "data": { "data": { "n": 1 } } }, { "file": { "fileWithUri": "urn:f" } }]);
    let said = json!({ "messageId": "m2", "role": "ROLE_AGENT", "content": parts });
    let stored =
        json!({ "id": "t1", "contextId": "c1", "status": { "state": "TASK_STATE_INPUT_REQUIRED", "message": said } });
    agent.answer(move |seen| match seen.path.rsplit(':').next().unwrap() {
        "send" => Json(json!({ "task": stored })).into_response(),
        "stream" => ([("content-type", "text/event-stream")], format!("data: {}\n\n", json!({ "task": stored })))
            .into_response(),
        "cancel" => Json(json!({ "id": "t1", "status": { "state": "TASK_STATE_CANCELLED" } })).into_response(),
        _ => Json(stored.clone()).into_response(),
    });
    let proxy = in_front_of(&agent, "").await;

    let sent = proxy.call("notes", &send("hi")).await;
    let wanted = json!([{ "text": "the answer" }, { "data": { "n": 1 } }, { "url": "urn:f" }]);
    assert_eq!(sent.assert_result()["task"]["status"]["message"]["parts"], wanted);
    let message = json!({ "messageId": "m1", "role": "ROLE_USER", "content": [{ "text": "hi" }] });
    assert_eq!(agent.last_call().json, json!({ "message": message, "configuration": { "blocking": true } }));

    let mut events = Events::open(proxy.post("notes").bearer_auth(TOKEN).json(&send_03("message/stream", "hi"))).await;
    assert_eq!(events.next().await.unwrap()["result"]["status"]["state"], "input-required");
    assert_eq!(proxy.call("notes", &rpc("GetTask", json!({ "id": "t1" }))).await.assert_result()["contextId"], "c1");
    let cancelled = proxy.call("notes", &rpc("CancelTask", json!({ "id": "t1" }))).await;
    assert_eq!(cancelled.assert_result()["status"]["state"], "TASK_STATE_CANCELED");
    let routes = ["message:send", "message:stream", "tasks/t1", "tasks/t1:cancel"];
    assert_eq!(paths(&agent), routes.map(|route| format!("/engine/v1/{route}")));
}

#[tokio::test]
async fn the_operator_learns_what_the_agent_said_or_got_wrong_but_no_credential() {
    let agent = Mock::agent().await;
    let proxy = in_front_of(&agent, "token = \"upstream-secret\"\n").await;
    let replies = [
        (400, json!({ "detail": "assistant_id is required" }), "assistant_id is required"),
        (
            422,
            json!({ "detail": [{ "loc": ["body", "thread"], "msg": "missing", "input": "upstream-secret" }] }),
            "`thread`: missing",
        ),
        (400, json!({ "detail": "upstream-secret is odd" }), "[hidden] is odd"),
        (
            200,
            json!({ "jsonrpc": "2.0", "id": 7, "error": { "code": -32000, "message": "bad key", "data": ["upstream-secret"] } }),
            "bad key",
        ),
        (401, json!({ "error": "upstream-secret has expired" }), "[hidden] has expired"),
        (200, json!({ "jsonrpc": "2.0", "id": 7, "result": { "output": "hi" } }), "it holds `output`"),
    ];
    for (status, body, told) in replies {
        agent.answer(move |_| (StatusCode::from_u16(status).unwrap(), Json(body.clone())));
        let answer = proxy.call("notes", &send("hi")).await;
        assert!(answer.json["error"].is_object() && !answer.text.contains("upstream-secret"), "{}", answer.text);
        proxy.log_line(told).await;
        let shown = proxy.status_of("notes").await.to_string();
        assert!(shown.contains(told), "{shown}");
        let probed = proxy.files.run_beside(&["check", "--probe"]).await;
        let printed = probed.stdout + &probed.stderr;
        assert!(printed.contains(told) && !printed.contains("upstream-secret"), "{printed}");
    }
    assert!(!proxy.log().contains("upstream-secret"));
}

#[tokio::test]
async fn the_operator_is_not_shown_the_message_that_an_agent_quotes() {
    let (agent, text) = (Mock::agent().await, "the merger closes on Friday");
    let proxy = in_front_of(&agent, "").await;
    let error =
        json!({ "jsonrpc": "2.0", "id": 7, "error": { "code": -32602, "message": format!("cannot do '{text}'") } });
    let replies = [
        (200, "application/json", error.to_string()),
        (200, "text/event-stream", format!("data: {}\n\ndata: {error}\n\n", Mock::update(1))),
        (502, "text/plain", format!("cannot do '{text}'")),
    ];
    for (told, (status, content_type, body)) in (1..).zip(replies) {
        agent.answer(move |_| (StatusCode::from_u16(status).unwrap(), [("content-type", content_type)], body.clone()));
        proxy.call("notes", &send_streaming(text)).await;
        eventually("it is logged", async || proxy.log().matches("cannot do '[message]'").count() == told).await;
        assert!(!(proxy.log() + &proxy.status_of("notes").await.to_string()).contains("merger"));
    }
}

#[tokio::test]
async fn a_file_over_0_3_http_json_may_be_in_base64_once_or_twice() {
    let agent = agent_at("/engine", "HTTP+JSON").await;
    let proxy = in_front_of(&agent, "tasks = \"shared\"\n").await;
    // The file says "done", which is base64 itself.
    for bytes in ["ZG9uZQ==", "Wkc5dVpRPT0="] {
        let parts = json!([{ "file": { "fileWithBytes": bytes, "mimeType": "text/plain" } }]);
        agent
            .answer(move |_| Json(json!({ "message": { "messageId": "m2", "role": "ROLE_AGENT", "content": parts } })));
        assert_eq!(proxy.call("notes", &send("hi")).await.assert_result()["message"]["parts"][0]["raw"], "ZG9uZQ==");
    }
}

#[tokio::test]
async fn a_card_may_name_the_agents_url_at_the_proxy() {
    let agent = agent_at("https://gw.example/edge/a2a/notes/", "JSONRPC").await;
    let config =
        format!("public_base_url = \"https://gw.example/edge\"\n{}{TESTER}", source("agents.notes", &agent.url));
    let proxy = Proxy::start(&config).await;
    for served_at in ["/", "/a2a/notes/"] {
        agent.answer(move |seen| {
            (seen.path == served_at).then(|| success(seen, task("completed"))).ok_or(StatusCode::NOT_FOUND)
        });
        proxy.call("notes", &send("hi")).await.assert_result();
    }
    assert_eq!(paths(&agent), ["/", "/", "/a2a/notes/"]);
}

#[tokio::test]
async fn a_catalog_may_misstate_its_path_prefix() {
    for claimed in ["", "/zc", "/elsewhere"] {
        let gateway = Mock::empty().await;
        let own = card("scribe", &format!("{}{claimed}/a2a/scribe", gateway.url));
        let mut catalog = card("agents", &format!("{}{claimed}{CATALOG_PATH}", gateway.url));
        catalog["supportedInterfaces"][0]["protocolBinding"] = json!("catalog");
        catalog["supportedInterfaces"].as_array_mut().unwrap().push(own["supportedInterfaces"][0].clone());
        gateway.serve(&format!("/zc{CATALOG_PATH}"), catalog);
        gateway.serve(&format!("/zc/a2a/scribe{CARD_PATH}"), own);
        let proxy = Proxy::start(&(source("peers.z", &format!("{}/zc", gateway.url)) + ALLOW_LOOPBACK + TESTER)).await;
        proxy.call("z.scribe", &send("hi")).await.assert_result();
        assert_eq!(paths(&gateway), ["/zc/a2a/scribe"], "{claimed}");
    }
}

#[tokio::test]
async fn a_card_of_0_3_over_http_json_may_include_the_v1_of_its_routes() {
    let agent = agent_at("/engine/v1", "HTTP+JSON").await;
    let reply = Json(json!({ "task": { "id": "t1", "status": { "state": "TASK_STATE_COMPLETED" } } }));
    agent.answer(move |seen| {
        (seen.path == "/engine/v1/message:send").then(|| reply.clone()).ok_or(StatusCode::NOT_FOUND)
    });
    in_front_of(&agent, "").await.call("notes", &send("hi")).await.assert_result();
}

#[tokio::test]
async fn a_task_without_an_answer_is_no_success_for_execute_task() {
    let agent = agent_at("/rpc", "JSONRPC").await;
    agent.answer(|seen| success(seen, task("completed")));
    let answer = in_front_of(&agent, "").await.call("notes", &rpc("executeTask", json!({ "message": "hi" }))).await;
    assert_eq!(answer.json["error"]["message"], "the agent completed the task without an answer");
}
