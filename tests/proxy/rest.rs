//! HTTP+JSON, toward callers and toward agents.

use axum::http::StatusCode;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::harness::*;

fn request(proxy: &Proxy, line: &str, body: &Value) -> RequestBuilder {
    let (method, path) = line.split_once(' ').unwrap();
    let request = proxy.request(method.parse().unwrap(), &format!("/a2a/notes{path}")).bearer_auth(TOKEN);
    if body.is_null() { request } else { request.json(body) }
}

fn task() -> Value {
    json!({ "id": "t1", "contextId": "c1", "status": { "state": "TASK_STATE_COMPLETED" } })
}

/// A request line and body, the same call in JSON-RPC, and its result.
fn routes() -> [(&'static str, Value, Value, Value); 8] {
    let (message, ids) = (send("hi")["params"].take(), json!({ "taskId": "t1", "id": "w1" }));
    let webhook = json!({ "taskId": "t1", "url": "http://127.0.0.1/" });
    let filter = json!({ "contextId": "c 1", "pageSize": 2, "includeArtifacts": true });
    let page = json!({ "tasks": [task()], "nextPageToken": "", "pageSize": 2, "totalSize": 1 });
    let none = Value::Null;
    [
        ("POST /message:send", message, send("hi"), json!({ "task": task() })),
        (
            "GET /tasks/urn%3At%201?historyLength=0",
            none.clone(),
            rpc("GetTask", json!({ "id": "urn:t 1", "historyLength": 0 })),
            task(),
        ),
        ("GET /tasks?contextId=c+1&pageSize=2&includeArtifacts=true", none.clone(), rpc("ListTasks", filter), page),
        ("POST /tasks/t1:cancel", json!({}), rpc("CancelTask", json!({ "id": "t1" })), task()),
        (
            "POST /tasks/t1/pushNotificationConfigs",
            json!({ "url": "http://127.0.0.1/" }),
            rpc("CreateTaskPushNotificationConfig", webhook.clone()),
            webhook.clone(),
        ),
        (
            "GET /tasks/t1/pushNotificationConfigs/w1",
            none.clone(),
            rpc("GetTaskPushNotificationConfig", ids.clone()),
            webhook.clone(),
        ),
        (
            "GET /tasks/t1/pushNotificationConfigs",
            none.clone(),
            rpc("ListTaskPushNotificationConfigs", json!({ "taskId": "t1" })),
            json!({ "configs": [webhook] }),
        ),
        (
            "DELETE /tasks/t1/pushNotificationConfigs/w1",
            none.clone(),
            rpc("DeleteTaskPushNotificationConfig", ids),
            none,
        ),
    ]
}

async fn before(agent: &Mock) -> Proxy {
    Proxy::start(
        &(source("agents.notes", &agent.url)
            + TESTER
            + "[webhooks]\nrelay = false\nallowed_private_hosts = [\"127.0.0.1\"]"),
    )
    .await
}

#[tokio::test]
async fn each_route_becomes_its_method() {
    let agent = Mock::agent().await;
    let proxy = before(&agent).await;
    for (line, body, call, result) in routes() {
        let expected = if result.is_null() { json!({}) } else { result.clone() };
        agent.answer(move |seen| success(seen, result.clone()));
        let answer = Answer::of(request(&proxy, line, &body)).await;
        assert_eq!(
            (answer.status, answer.header("content-type"), &answer.json),
            (200, "application/a2a+json", &expected),
            "{line}"
        );
        let seen = agent.last_call().json;
        assert_eq!((&seen["method"], &seen["params"]), (&call["method"], &call["params"]));
    }
}

#[tokio::test]
async fn each_method_becomes_its_route() {
    let agent = Mock::speaking("HTTP+JSON", "1.0").await;
    let proxy = before(&agent).await;
    for (line, body, call, result) in routes() {
        let reply = if result.is_null() {
            (StatusCode::NO_CONTENT, String::new())
        } else {
            (StatusCode::CREATED, result.to_string())
        };
        agent.answer(move |_| reply.clone());
        assert_eq!(proxy.call("notes", &call).await.assert_result(), &result);
        let seen = agent.last_call();
        assert_eq!((format!("{} {}", seen.method, seen.path), seen.json), (line.replace(" /", " /rpc/"), body));
    }
}

#[tokio::test]
async fn a_send_to_an_agent_of_the_same_binding_passes_as_bytes_under_the_cards_tenant() {
    let (agent, mut tenanted) = (Mock::empty().await, card("Notes", ""));
    tenanted["supportedInterfaces"] = json!([{ "url": "/v1/?key=k", "protocolBinding": "http+json", "tenant": "a b" }]);
    agent.serve(CARD_PATH, tenanted);
    agent.answer(|_| format!("{:#}", json!({ "task": task() })));
    let proxy = before(&agent).await;
    let body = format!("{:#}", send("hi")["params"]);
    let answer = Answer::of(request(&proxy, "POST /message:send?tenant=other", &Value::Null).body(body.clone())).await;
    assert_eq!(answer.text, format!("{:#}", json!({ "task": task() })));
    assert_eq!(
        (agent.last_call().path.as_str(), &agent.last_call().body[..]),
        ("/v1/a%20b/message:send?key=k", body.as_bytes())
    );
}

#[tokio::test]
async fn an_id_cannot_become_another_route() {
    let agent = Mock::speaking("HTTP+JSON", "1.0").await;
    let proxy = before(&agent).await;
    for id in ["t1:cancel", "t1:SUBSCRIBE", "t1/pushNotificationConfigs", "..", "t1%2F", "t1\\x", "t1\n"] {
        proxy.call("notes", &rpc("GetTask", json!({ "id": id }))).await.assert_refused(200, "INVALID_PARAMS");
    }
    let ambiguous = [
        ("POST /tasks/t1:cancel", json!({ "id": "t2" })),
        ("POST /tasks/t1/pushNotificationConfigs", json!({ "task_id": "t2", "url": "http://127.0.0.1/" })),
        ("GET /tasks?contextId=a&context_id=b", Value::Null),
    ];
    for (line, body) in ambiguous {
        Answer::of(request(&proxy, line, &body)).await.assert_refused(400, "INVALID_REQUEST");
    }
    Answer::of(request(&proxy, "GET /tasks/t1%3Acancel", &Value::Null)).await.assert_refused(400, "INVALID_PARAMS");
    Answer::of(request(&proxy, "GET /tasks/t1:cancel", &Value::Null)).await.assert_refused(405, "METHOD_NOT_ALLOWED");
    let homeless = rpc("GetTask", json!({ "id": "t1", "metadata": { "a": 1 } }));
    proxy.call("notes", &homeless).await.assert_refused(200, "UNSUPPORTED_OPERATION");
    assert!(agent.calls().is_empty());
}

#[tokio::test]
async fn errors_keep_their_meaning_in_both_directions() {
    let (json_rpc, rest) = (Mock::agent().await, Mock::speaking("HTTP+JSON", "1.0").await);
    let proxy =
        Proxy::start(&(source("agents.notes", &json_rpc.url) + &source("agents.rest", &rest.url) + TESTER)).await;
    for (code, status, name, reason) in [
        (-32001, 404, "NOT_FOUND", "TASK_NOT_FOUND"),
        (-32002, 400, "FAILED_PRECONDITION", "TASK_NOT_CANCELABLE"),
        (-32000, 500, "INTERNAL", "INTERNAL_ERROR"),
    ] {
        json_rpc.answer(move |seen| failure(seen, code));
        let answer = Answer::of(request(&proxy, "GET /tasks/t1", &Value::Null)).await;
        let error = &answer.json["error"];
        assert_eq!(
            json!([answer.status, error["code"], error["status"], error["details"][0]["reason"]]),
            json!([status, status, name, reason])
        );
        rest.answer(move |_| (StatusCode::from_u16(status).unwrap(), answer.text.clone()));
        assert_eq!(proxy.call("rest", &rpc("tasks/get", json!({ "id": "t1" }))).await.json["error"]["code"], code);
    }
    Answer::of(proxy.request(Method::GET, "/a2a/notes/tasks")).await.assert_refused(401, "UNAUTHENTICATED");
    let denied =
        Answer::of(request(&proxy, "POST /tasks/t1/pushNotificationConfigs", &json!({ "url": "http://127.0.0.1/" })))
            .await;
    assert_eq!(
        (denied.status, denied.names("/error/details", "reason")),
        (400, vec!["INVALID_PARAMS".into(), "WEBHOOK_DENIED".into()])
    );
}

#[tokio::test]
async fn a_stream_has_bare_events_and_a_named_error() {
    let agent = Mock::agent().await;
    let proxy = before(&agent).await;
    let mut events = Events::open(request(&proxy, "POST /message:stream", &send("hi")["params"])).await;
    assert_eq!(events.next().await, Some(json!({ "task": task() })));
    let error = r#"data: {"jsonrpc":"2.0","id":1,"error":{"code":-32001,"message":"no"}}"#.to_owned() + "\n\n";
    agent.emit(error.clone());
    assert!(events.next_text().await.unwrap().starts_with("event: error\ndata: {\"error\":{\"code\":404"));
    assert_eq!(events.next().await, None);

    // An error that opens a stream is still an HTTP error.
    agent.answer(move |_| ([("content-type", "text/event-stream")], error.clone()));
    assert_eq!(Answer::of(request(&proxy, "GET /tasks/t1:subscribe", &Value::Null)).await.status, 404);
}
