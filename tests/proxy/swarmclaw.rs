//! SwarmClaw as a caller, and as a registry.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::*;
use crate::links::link_to;

pub fn execute(task_id: &str, message: &str) -> Value {
    rpc("executeTask", json!({ "taskId": task_id, "taskName": "A step", "message": message }))
}

#[tokio::test]
async fn execute_task_waits_for_the_end_and_anything_short_of_success_is_an_error() {
    for (version, lifecycle) in [("1.0", "agent"), ("0.3", "agent"), ("1.0", "proxy")] {
        let agent = Mock::with_tasks(version).await;
        let proxy = Proxy::start(&format!(
            "{}lifecycle = \"{lifecycle}\"\n{TESTER}",
            private_source("agents.notes", &agent.url)
        ))
        .await;
        for state in ["completed", "working"] {
            let answer = proxy.call("notes", &execute(state, state)).await;
            assert_eq!(answer.assert_result(), &json!({ "taskId": state, "status": "completed", "result": "done" }));
        }
        for state in ["failed", if version == "1.0" { "input_required" } else { "input-required" }] {
            assert_eq!(proxy.call("notes", &execute(state, state)).await.json["error"]["code"], -32603);
        }
        proxy.call("notes", &rpc("executeTask", json!({ "message": 1 }))).await.assert_refused(200, "INVALID_PARAMS");
    }
}

#[tokio::test]
async fn a_repeated_task_id_runs_once_through_a_hang_up_a_race_and_a_restart() {
    let agent = Mock::agent().await;
    let mut proxy = Proxy::start(&(source("agents.notes", &agent.url) + TESTER + OTHER)).await;
    let call = execute("t", "hang");
    let leaving =
        Raw::open(&proxy, Raw::head(&format!("Content-Length: {}", call.to_string().len())) + &call.to_string()).await;
    agent.until_open_calls(1).await;
    drop(leaving);
    let release = async {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        agent.release();
    };
    let (answers, ()) = tokio::join!(join_all((0..8).map(|_| proxy.call("notes", &call))), release);
    answers.iter().for_each(|answer| _ = answer.assert_result());
    proxy.crash_and_restart().await;
    proxy.call("notes", &call).await.assert_result();
    assert_eq!(agent.calls().len(), 1);

    let fresh = execute("u", "hi");
    join_all((0..8).map(|_| proxy.call("notes", &fresh))).await.iter().for_each(|answer| _ = answer.assert_result());
    proxy.call_as("other-token", "notes", &fresh).await.assert_result();
    assert_eq!(agent.calls().len(), 3);
}

#[tokio::test]
async fn only_an_attempt_that_was_not_sent_is_made_again() {
    let address = format!("127.0.0.1:{}", free_port());
    let proxy = Proxy::start(
        &(source("agents.notes", &format!("http://{address}")) + "card = {}\nprotocol = \"1.0\"\n" + TESTER),
    )
    .await;
    assert!(proxy.call("notes", &execute("t", "hi")).await.text.contains("was not sent"));
    let agent = Mock::on(String::new(), TcpListener::bind(address).await.unwrap());
    agent.answer(|_| StatusCode::BAD_GATEWAY);
    for _ in 0..2 {
        assert!(proxy.call("notes", &execute("t", "hi")).await.text.contains("may have run"));
    }
    assert_eq!(agent.calls().len(), 1);
}

#[tokio::test]
async fn an_attempt_without_the_proxys_own_credential_was_not_sent_either() {
    let agent = Mock::agent().await;
    let oauth =
        format!("oauth = {{ token_url = \"{}/token\", client_id = \"c\", client_secret = \"s\" }}\n", agent.url);
    let proxy =
        Proxy::start(&(source("agents.notes", &agent.url) + "card = {}\nprotocol = \"1.0\"\n" + &oauth + TESTER)).await;
    let call = execute("t", "hi");
    assert!(proxy.call("notes", &call).await.text.contains("was not sent"));
    agent.serve("/token", json!({ "access_token": "t", "token_type": "bearer" }));
    eventually("it is sent", async || proxy.call("notes", &call).await.json["result"].is_object()).await;
    assert_eq!(agent.calls().len(), 1);
}

/// As strict as the real one about its key and its routes.
async fn swarmclaw(records: Arc<Mutex<BTreeMap<String, Value>>>, refused: Arc<Mutex<usize>>) -> String {
    let handle = async move |request| {
        let (seen, mut records) = (Seen::read(request).await, records.lock().unwrap());
        let status = match (seen.method.as_str(), seen.path.strip_prefix("/api/external-agents").unwrap()) {
            _ if seen.header("x-access-key") != Some("key") => {
                *refused.lock().unwrap() += 1;
                StatusCode::UNAUTHORIZED
            }
            ("GET", "") => StatusCode::OK,
            ("POST", "/register") if seen.json["sourceType"] == "a2a" => {
                records.insert(seen.json["id"].as_str().unwrap().into(), seen.json.clone());
                StatusCode::OK
            }
            ("DELETE", id) if records.remove(&id[1..]).is_some() => StatusCode::OK,
            ("POST", path)
                if let Some(record) = path.strip_suffix("/heartbeat").and_then(|id| records.get_mut(&id[1..])) =>
            {
                record["hasBeaten"] = json!(true);
                StatusCode::OK
            }
            _ => StatusCode::NOT_FOUND,
        };
        (status, axum::Json(Value::from_iter(records.values().cloned())))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
    url
}

#[tokio::test]
async fn published_agents_are_registered_and_withdrawn_ones_removed() {
    let records = Arc::new(Mutex::new(BTreeMap::from([("own".to_owned(), json!({ "id": "own", "name": "theirs" }))])));
    let (refused, agent) = (Arc::default(), Mock::agent().await);
    let url = swarmclaw(records.clone(), Arc::clone(&refused)).await;
    let link = link_to(&agent.url).replace("\"notes\"", "\"a\"");
    let config = |key: &str, names: &[&str]| {
        let agents: String = names.iter().map(|name| source(&format!("agents.{name}"), &agent.url)).collect();
        // A link gives each process an id of its own, which the records must not follow.
        format!("{agents}{link}[swarmclaw]\ngateway_url = \"{url}\"\naccess_key = \"{key}\"\n")
    };
    let until_listed = async |names: &[&str]| {
        eventually("the list follows", async || records.lock().unwrap().values().map(|it| &it["name"]).eq(names)).await;
    };
    let mut proxy = Proxy::start(&config("wrong", &["a", "b", "c"])).await;
    assert!(proxy.log_line("SwarmClaw").await.contains("access_key"));
    proxy.rewrite(&config("key", &["a", "b", "c"])).await;
    until_listed(&["a", "b", "c", "theirs"]).await;
    assert_eq!(records.lock().unwrap().values().next().unwrap()["endpoint"], format!("{}/a2a/a", proxy.url));
    proxy.rewrite(&config("key", &["a", "b"])).await;
    until_listed(&["a", "b", "theirs"]).await;

    proxy.signal(nix::sys::signal::Signal::SIGKILL);
    proxy.files.write("legation.toml", proxy.files.config(&config("key", &["a"])));
    proxy.crash_and_restart().await;
    until_listed(&["a", "theirs"]).await;
    assert_eq!(*refused.lock().unwrap(), 1);
    let has_beaten = || records.lock().unwrap().values().any(|it| it["hasBeaten"] == true);
    tokio::time::sleep(PATIENCE * 3 / 4).await;
    eventually("a heartbeat comes", async || has_beaten()).await;
}

#[tokio::test]
async fn a_failed_poll_does_not_lose_the_result() {
    let (agent, polls) = (Mock::agent().await, Mutex::new(0..));
    agent.answer(move |seen| match polls.lock().unwrap().next() {
        Some(0) => success(seen, json!({ "task": { "id": "t", "status": { "state": "TASK_STATE_WORKING" } } })),
        Some(1) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        _ => success(seen, json!({ "id": "t", "status": { "state": "TASK_STATE_COMPLETED", "message": "done" } })),
    });
    Proxy::before(&agent).await.call("notes", &execute("t", "hi")).await.assert_result();
}
