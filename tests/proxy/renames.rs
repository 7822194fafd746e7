//! `aliases`: a renamed agent, peer or caller keeps what it had, and nobody else gains any of it.

use serde_json::{Value, json};

use crate::harness::*;
use crate::pairing::{new_code, redeem};
use crate::swarmclaw::execute;

on_each_backend!(
    tasks_contexts_and_webhooks_outlast_a_rename_of_both_sides,
    a_hosted_task_and_a_repeat_outlast_a_rename
);

/// `notes` and `tester` as they were called, or else with those as aliases.
fn config(agent: &Mock, is_renamed: bool, keys: &str, state: &str) -> String {
    let (source, tester) = (private_source("agents.notes", &agent.url) + keys, TESTER.replace('*', "note?"));
    let rename = |table: String, old: &str, new: &str| match is_renamed {
        true => table.replace(&format!(".{old}]"), &format!(".{new}]\naliases = [\"{old}\"]")),
        false => table,
    };
    rename(source, "notes", "memos") + &rename(tester, "tester", "ci") + OTHER + WEBHOOKS + state
}

async fn listed(proxy: &Proxy, token: &str) -> Vec<String> {
    let (mut ids, mut page_token) = (Vec::new(), Value::Null);
    while page_token != "" {
        let page =
            proxy.call_as(token, "memos", &rpc("ListTasks", json!({ "pageSize": 1, "pageToken": page_token }))).await;
        ids.extend(page.names("/result/tasks", "id"));
        page_token = page.json["result"]["nextPageToken"].clone();
    }
    ids
}

async fn tasks_contexts_and_webhooks_outlast_a_rename_of_both_sides(state: &str) {
    let (agent, receiver) = (Mock::with_tasks("1.0").await, Receiver::start().await);
    let mut proxy = Proxy::start(&config(&agent, false, "", state)).await;
    let task =
        proxy.call("notes", &with_webhook(send("input_required"), &receiver.url)).await.assert_result()["task"].clone();
    let (registering, get) = (agent.last_call(), rpc("GetTask", json!({ "id": task["id"] })));
    let in_context = with_message(send("completed"), json!({ "messageId": "m2", "contextId": task["contextId"] }));
    proxy.rewrite(&config(&agent, true, "", state)).await;

    assert_eq!(proxy.agents().await, ["memos"]);
    assert_eq!(proxy.card("notes").await.json["url"], format!("{}/a2a/memos", proxy.url));
    assert_eq!(proxy.admin("/status").await.json["warnings"], json!([]));
    assert!(proxy.notify(&registering, &json!({ "task": task })).await.status < 300);
    receiver.until(1).await;
    proxy.call("memos", &in_context).await.assert_result();
    assert_eq!(agent.last_call().header("x-legation-caller"), Some("ci"));
    proxy
        .call("memos", &with_message(send("completed"), json!({ "referenceTaskIds": [task["id"]] })))
        .await
        .assert_result();

    proxy.crash_and_restart().await;
    for name in ["notes", "memos"] {
        proxy.call(name, &get).await.assert_result();
        proxy.call_as("other-token", name, &get).await.assert_refused(200, "TASK_NOT_FOUND");
        proxy.call_as("other-token", name, &in_context).await.assert_refused(200, "CONTEXT_DENIED");
    }
    assert_eq!(proxy.get_as(TOKEN, "/api/a2a/tasks/task-0").await.status, 200);
    let mut ids = listed(&proxy, TOKEN).await;
    ids.sort();
    assert_eq!(ids, ["task-0", "task-1", "task-2"]);
    assert!(listed(&proxy, "other-token").await.is_empty());
}

async fn a_hosted_task_and_a_repeat_outlast_a_rename(state: &str) {
    let (agent, keys) = (Mock::agent().await, "lifecycle = \"proxy\"\n");
    let proxy = Proxy::start(&config(&agent, false, keys, state)).await;
    let first = proxy.call("notes", &execute("step-1", "hi")).await.assert_result().clone();
    let id = crate::hosted::start(&proxy, &agent).await;
    proxy.rewrite(&config(&agent, true, keys, state)).await;
    agent.release();
    crate::hosted::until_state(&proxy, &id, "TASK_STATE_COMPLETED").await;
    assert_eq!(proxy.call("memos", &execute("step-1", "hi")).await.assert_result(), &first);
    assert_eq!(agent.calls().len(), 2);
}

#[tokio::test]
async fn a_renamed_peer_keeps_its_urls_grants_and_open_streams() {
    let peer = Mock::gateway(&["deploy", "shell"]).await;
    let config = |table, keys| source(table, &peer.url) + keys + ALLOW_LOOPBACK + &TESTER.replace('*', "team.dep*");
    let proxy = Proxy::start(&config("peers.team", "")).await;
    let mut events = proxy.stream_as(TOKEN, "team.deploy").await;
    proxy.rewrite(&config("peers.platform", "aliases = [\"team\"]\n")).await;
    peer.emit_update(1);
    assert_eq!(events.next().await, Some(Mock::update(1)));
    for peer in ["team", "platform"] {
        proxy.call(&format!("{peer}.deploy"), &send("hi")).await.assert_result();
        proxy.call(&format!("{peer}.shell"), &send("hi")).await.assert_refused(403, "NOT_GRANTED");
    }
    assert_eq!(proxy.get_as(TOKEN, "/agents").await.names("/agents", "name"), ["platform.deploy"]);
}

#[tokio::test]
async fn a_renamed_caller_keeps_its_paired_tokens() {
    let agent = Mock::agent().await;
    let config = |table| format!("{}{table}\nagents = [\"notes\"]\n", source("agents.notes", &agent.url));
    let proxy = Proxy::start(&config("[callers.partner]")).await;
    let (token, code) = (redeem(&proxy, &new_code(&proxy), 0).await.json["token"].clone(), new_code(&proxy));
    let mut events = proxy.stream_as(token.as_str().unwrap(), "notes").await;
    proxy.rewrite(&config("[callers.acme]\naliases = [\"partner\"]")).await;
    agent.emit_update(1);
    assert_eq!(events.next().await, Some(Mock::update(1)));
    for token in [token, redeem(&proxy, &code, 0).await.json["token"].clone()] {
        proxy.call_as(token.as_str().unwrap(), "notes", &send("hi")).await.assert_result();
    }
}

#[test]
fn an_alias_that_could_mean_two_things_is_an_error() {
    let caller = |name: &str, alias: &str| format!("[callers.{name}]\nagents = []\naliases = [\"{alias}\"]\n");
    let agents =
        source("agents.a", "http://127.0.0.1:9") + "aliases = [\"b\"]\n" + &source("peers.b", "https://b.example");
    let configs = [
        (agents, ":6: agents.a.aliases: `b` is still a name"),
        (caller("a", "old") + &caller("b", "old"), ":6: callers.b.aliases: `old` is already an alias of `a`"),
        (caller("a", "anonymous"), ":3: callers.a.aliases: `anonymous` is everyone"),
        (caller("a", "Old Name"), ":3: callers.a.aliases: `Old Name` cannot have been a name"),
    ];
    for (config, told) in configs {
        let outcome = Workspace::new().write("legation.toml", config).run(&["check"]);
        assert!(
            outcome.code == 1 && outcome.stderr.contains(told) && outcome.stderr.contains("Fix"),
            "{}",
            outcome.stderr
        );
    }
}
