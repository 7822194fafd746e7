//! The plain task API under `/api/a2a`.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::harness::*;

async fn before(agent: &Mock, keys: &str) -> Proxy {
    let hidden = source("agents.hidden", &agent.url) + "card_access = \"callers\"\n";
    let tester = TESTER.replace('*', "notes");
    Proxy::start(&format!(
        "require_pairing = false\n{}{keys}\n{hidden}{tester}{OTHER}",
        private_source("agents.notes", &agent.url)
    ))
    .await
}

fn start(proxy: &Proxy, body: Value) -> RequestBuilder {
    proxy.request(Method::POST, "/api/a2a/sessions/notes/tasks").bearer_auth(TOKEN).json(&body)
}

#[tokio::test]
async fn cards_need_a_token_and_show_what_it_may_call() {
    let proxy = before(&Mock::agent().await, "tags = [\"prod\"]").await;
    for path in ["agents", "agent.json", "agents/notes", "sessions/notes/agent.json", "tasks/t1"] {
        proxy.get(&format!("/api/a2a/{path}")).await.assert_refused(401, "UNAUTHENTICATED");
    }
    let get = async |path: &str| proxy.get_as(TOKEN, &format!("/api/a2a/{path}")).await;
    let card = get("agents/notes").await.json;
    assert_eq!(card["apiEndpoint"], format!("{}/api/a2a/sessions/notes/tasks", proxy.url));
    assert_eq!([&card["authMethods"], &card["tags"]], [&json!(["api_key"]), &json!(["prod"])]);
    assert!(card["supportsStreaming"] == true && card["supportsAsync"] == true);
    assert_eq!(get("sessions/notes/agent.json").await.json, card);
    assert_eq!(get("agents").await.json, json!({ "agents": [card] }));
    assert_eq!(get("agent.json").await.json["sessions"], json!([card]));
    get("agents/hidden").await.assert_refused(404, "NOT_FOUND");
}

#[tokio::test]
async fn a_task_is_started_continued_polled_and_cancelled_without_its_agents_name() {
    for (version, tasks) in [("1.0", "private"), ("0.3", "private"), ("1.0", "shared")] {
        let agent = Mock::with_tasks(version).await;
        let proxy = before(&agent, &format!("tasks = \"{tasks}\"")).await;
        let task = Answer::of(start(&proxy, json!({ "message": "working", "contextId": "c" }))).await.json;
        assert_eq!([&task["contextId"], &task["status"]["state"]], ["c", "TASK_STATE_WORKING"], "{task}");
        let configuration = agent.last_call().json["params"]["configuration"].clone();
        assert!(configuration["returnImmediately"] == true || configuration["blocking"] == false);
        let reply = json!({ "message": { "parts": [{ "text": "working" }] }, "taskId": task["id"] });
        assert_eq!(Answer::of(start(&proxy, reply)).await.json["id"], task["id"]);

        let path = format!("/api/a2a/tasks/{}", task["id"].as_str().unwrap());
        assert_eq!(proxy.get_as(TOKEN, &path).await.json["status"]["state"], "TASK_STATE_COMPLETED");
        assert_eq!(proxy.get_as("other-token", &path).await.status, if tasks == "shared" { 200 } else { 404 });
        assert_eq!(Answer::of(proxy.request(Method::DELETE, &path).bearer_auth(TOKEN)).await.json["id"], task["id"]);
        assert!(agent.last_call().json["method"].as_str().unwrap().to_lowercase().contains("cancel"));
    }
}

#[tokio::test]
async fn a_task_streams_when_asked_to_and_a_bad_body_is_refused() {
    let agent = Mock::agent().await;
    let proxy = before(&agent, "").await;
    let mut events =
        Events::open(start(&proxy, json!({ "message": "hi" })).header("accept", "text/event-stream")).await;
    assert_eq!(events.next().await.unwrap()["task"]["id"], "t1");
    for body in [json!({}), json!({ "message": 5 }), json!({ "message": "hi", "taskId": ["t1"] }), json!([])] {
        assert_eq!(Answer::of(start(&proxy, body)).await.status, 400);
    }
    assert_eq!(agent.calls().len(), 1);
}
