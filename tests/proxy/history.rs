//! `legation history` and `legation usage`, and the one name of a token.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::pairing::redeem;

on_each_backend!(
    every_send_and_refusal_is_told_once_and_counted,
    a_token_has_one_name,
    a_long_history_gives_its_newest
);

/// The eight digits of `test-token`.
const FINGERPRINT: &str = "4c5dc9b7";

async fn until_lines(proxy: &Proxy, arguments: &[&str], count: usize) -> Vec<Value> {
    eventually("it is written", async || proxy.lines(arguments).await.len() >= count).await;
    proxy.lines(arguments).await
}

fn pick(lines: &[Value], keys: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    lines.iter().map(|line| Vec::from_iter(keys.iter().map(|key| text(&line[key]))).join(" ")).collect()
}

async fn every_send_and_refusal_is_told_once_and_counted(state: &str) {
    let agent = Worker::start().await;
    let hosted = private_source("agents.hosted", &agent.url) + "lifecycle = \"proxy\"\n";
    let agents = private_source("agents.notes", &agent.url) + &source("agents.open", &agent.url) + &hosted;
    let mut proxy = Proxy::start(&(agents + TESTER + &OTHER.replace('*', "open") + state)).await;
    agent.release();
    let first = proxy.call("notes", &send("a secret plan")).await;
    let task = first.assert_result()["task"]["id"].as_str().unwrap();
    for (name, call) in [("notes", send("chat")), ("open", send_streaming("fail")), ("hosted", send("hi"))] {
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        proxy.call(name, &call).await;
    }
    proxy.call("notes", &rpc("GetTask", json!({ "id": task }))).await.assert_result();
    for token in ["other-token", "other-token", "other-token", "wrong"] {
        proxy.call_as(token, "notes", &send("hi")).await;
    }
    assert!(proxy.log_line(task).await.contains("state=completed"));

    let lines = until_lines(&proxy, &["history"], 5).await;
    let sends =
        ["notes completed", "notes answered", "open failed", "hosted completed"].map(|it| format!("send tester {it}"));
    assert_eq!(
        pick(&lines, &["event", "caller", "agent", "state"]),
        [&sends[..], &["refusal other notes null".into()]].concat()
    );
    let line = &proxy.lines(&["history", "--task", task, "--since", "1h"]).await;
    assert_eq!(pick(line, &["token", "request_id"]), [format!("{FINGERPRINT} {}", first.header("x-request-id"))]);
    assert_eq!(proxy.lines(&["history", "--agent", "open", "--caller", "tester"]).await.len(), 1);
    assert!(proxy.lines(&["history", "--since", "2999-01-01"]).await.is_empty());
    let table = proxy.files.run_beside(&["history"]).await.stdout;
    assert!(table.contains("not_granted") && !table.contains("secret") && !table.contains(TOKEN), "{table}");
    let slip = proxy.files.run_beside(&["history", "--caller", "Tester"]).await;
    assert!(slip.code == 1 && slip.stderr.contains("the nearest is `tester`"), "{}", slip.stderr);

    let page = proxy.admin("/").await.text;
    let row = r#">tester</td><td data-label="Agent">notes</td><td data-label="Sends">2</td>"#;
    assert!(page.contains("4 sent, 1 failed") && page.contains(row), "{page}");
    proxy.signal(nix::sys::signal::Signal::SIGTERM);
    proxy.exit_status().await;
    let usage = proxy.lines(&["usage"]).await;
    assert_eq!(
        pick(&usage, &["caller", "agent", "sends", "failed"]),
        ["tester hosted 1 0", "tester notes 2 0", "tester open 1 1"]
    );
    assert!(usage.iter().all(|it| it["bytes_in"].as_u64() > Some(50) && it["bytes_out"].as_u64() > Some(50)));
    let csv = proxy.files.run_beside(&["usage", "--csv", "--agent", "open"]).await.stdout;
    assert!(
        csv.starts_with("day,caller,agent,sends,failed,")
            && csv.contains(",tester,open,1,1,")
            && csv.lines().count() == 2
    );
    assert_eq!(pick(&proxy.lines(&["history", "--caller", "other"]).await, &["count"]), ["null", "2"]);
}

async fn a_token_has_one_name(state: &str) {
    let agent = Mock::agent().await;
    let config = |keys| source("agents.notes", &agent.url) + "[callers.partner]\nagents = [\"*\"]\n" + keys + state;
    let proxy = Proxy::start(&config(TESTER)).await;
    let offer = proxy.files.run_beside(&["pair", "new", "partner"]).await;
    assert!(offer.stderr.contains(&format!("legation pair with {} --code {}", proxy.url, offer.stdout.trim())));
    let token = redeem(&proxy, offer.stdout.trim(), 0).await.json["token"].as_str().unwrap().to_owned();
    let listed = proxy.lines(&["pair", "list"]).await.remove(0);
    let name = listed["id"].as_str().unwrap();
    assert_eq!(listed["last_used"], Value::Null);
    proxy.call_as(&token, "notes", &send("hi")).await.assert_result();
    assert!(proxy.log_line("operation=SendMessage").await.contains(&format!("token={name}")));
    let tokens = proxy.admin("/status").await.json["tokens"].as_array().unwrap().clone();
    assert_eq!(pick(&tokens, &["caller", "token"]), [format!("partner {name}"), format!("tester {FINGERPRINT}")]);
    assert!(tokens[0]["last_used"].is_string() && tokens[1]["last_used"].is_null());
    assert!(proxy.lines(&["pair", "list"]).await[0]["last_used"].is_string());

    proxy.rewrite(&config(&format!("enabled = false\n{}", TESTER.replace(TOKEN, "s3cret")))).await;
    let line = proxy.log_line("config reloaded").await;
    let changes =
        format!("callers.partner.enabled added, callers.tester.tokens changed, token {FINGERPRINT} of tester removed");
    assert!(line.contains(&changes) && !line.contains("s3cret"), "{line}");
    proxy.call_as(&token, "notes", &send("hi")).await.assert_refused(401, "UNAUTHENTICATED");
    assert!(proxy.log_line("disabled caller").await.contains("partner"));

    assert_eq!(proxy.files.run_beside(&["pair", "revoke", name]).await.code, 0);
    let lines = until_lines(&proxy, &["history", "--caller", "partner"], 4).await;
    assert_eq!(
        pick(&lines, &["event", "token"]),
        ["pair", "send", "refusal", "pair"].map(|event| format!("{event} {name}"))
    );
}

async fn a_long_history_gives_its_newest(state: &str) {
    let agent = Worker::start().await;
    let proxy = Proxy::start(&(private_source("agents.notes", &agent.url) + TESTER + OTHER + state)).await;
    let mut tasks = Vec::new();
    for number in 0..600 {
        let answer = proxy.call_as(if number % 10 == 0 { "other-token" } else { TOKEN }, "notes", &send("hi")).await;
        tasks.push(answer.assert_result()["task"]["id"].as_str().unwrap().to_owned());
    }
    let mut newest = pick(&proxy.lines(&["history", "--limit", "560"]).await, &["task_id"]);
    newest.sort();
    newest.dedup();
    // Two sends may share a millisecond.
    assert!(newest.len() == 560 && tasks[45..].iter().all(|id| newest.contains(id)));
}

#[tokio::test]
async fn the_history_keeps_to_its_share_of_a_small_state() {
    let agent = Worker::start().await;
    let proxy = Proxy::start(&(source("agents.notes", &agent.url) + TESTER + "[state]\nmax_bytes = 1048576\n")).await;
    for number in 0..300 {
        proxy.call("notes", &send("hi")).await.assert_result();
        if number % 20 == 19 {
            proxy.admin("/status").await;
        }
    }
    let kept = proxy.lines(&["history"]).await.len();
    assert!((150..280).contains(&kept), "{kept}");
    assert_eq!(proxy.lines(&["usage"]).await.iter().filter_map(|it| it["sends"].as_u64()).sum::<u64>(), 300);
}

#[tokio::test]
async fn a_proxy_that_is_stopped_waits_for_the_history_that_it_is_writing() {
    let agent = Worker::start().await;
    let mut proxy = Proxy::start(&(source("agents.notes", &agent.url) + TESTER)).await;
    proxy.call("notes", &send("hi")).await.assert_result();
    proxy.admin("/status").await;
    let intruder = rusqlite::Connection::open(proxy.files.path("legation.db")).unwrap();
    intruder.execute_batch("BEGIN IMMEDIATE").unwrap();
    proxy.call("notes", &send("hi")).await.assert_result();
    // By then its write has begun, and waits for the lock.
    tokio::time::sleep(Duration::from_millis(300)).await;
    proxy.signal(Signal::SIGTERM);
    tokio::time::sleep(Duration::from_millis(300)).await;
    drop(intruder);
    assert!(proxy.exit_status().await.success());
    let sends = proxy.lines(&["history"]).await.len();
    // On a busy machine the lock may have been held for longer than the proxy waits. Then it has to say so.
    assert!(sends == 2 || proxy.log().contains("may be lost"), "{sends}");
}
