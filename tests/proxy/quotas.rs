//! `sends` in a policy.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::harness::*;

on_each_backend!(only_what_may_have_run_counts_and_a_crash_forgets_none, a_hundred_of_a_thousand_are_admitted);

async fn only_what_may_have_run_counts_and_a_crash_forgets_none(state: &str) {
    let agent = Worker::start().await;
    let card = "card = { name = \"a\", description = \"b\" }\nendpoint = \"/rpc\"\n";
    let down = source("agents.down", &format!("http://127.0.0.1:{}", free_port())) + card;
    let small = source("agents.small", &agent.url) + "policy = \"one\"\n";
    let policies = "[policies.three]\nsends = \"3/month\"\n[policies.one]\nsends = \"1/month\"\n";
    let config = private_source("agents.notes", &agent.url) + &down + &small + TESTER + "policy = \"three\"\n";
    let mut proxy = Proxy::start(&(config + OTHER + policies + state)).await;
    for _ in 0..4 {
        proxy.call("down", &send("hi")).await.assert_refused(502, "UPSTREAM_UNREACHABLE");
    }
    proxy.call("small", &send("hi")).await.assert_result();
    let answer = proxy.call("small", &send("hi")).await;
    answer.assert_refused(429, "QUOTA_EXCEEDED");
    assert!(answer.text.contains("this agent") && answer.header("retry-after").parse::<u32>().unwrap() <= 31 * 86_400);
    let task = proxy.call("notes", &send("hi")).await.assert_result()["task"]["id"].clone();
    proxy.call("notes", &rpc("GetTask", json!({ "id": task }))).await.assert_result();

    proxy.crash_and_restart().await;
    assert_eq!(proxy.metric(r#"legation_quota_remaining{kind="caller",name="tester"}"#).await, Some(1.0));
    let keyed = || proxy.post("notes").bearer_auth(TOKEN).header("idempotency-key", "k").json(&send("hi"));
    let firsts = join_all([(); 8].map(|()| Answer::of(keyed()))).await;
    let repeat = Answer::of(keyed()).await;
    assert!(firsts.iter().all(|first| first.assert_result() == repeat.assert_result()));
    proxy.call("notes", &send_streaming("hi")).await.assert_refused(429, "QUOTA_EXCEEDED");
    proxy.call_as("other-token", "notes", &send("hi")).await.assert_result();
    let quota = &proxy.admin("/status").await.json["quotas"][1];
    assert_eq!((&quota["name"], &quota["remaining"], agent.runs()), (&json!("tester"), &json!(0), 4));
}

async fn a_hundred_of_a_thousand_are_admitted(state: &str) {
    let agent = Worker::start().await;
    let config = source("agents.notes", &agent.url) + TESTER + "[policies.default]\nsends = \"100/month\"\n" + state;
    let proxies = join_all((0..1 + usize::from(state.contains("redis"))).map(|_| Proxy::start(&config))).await;
    let call = send("hi");
    let sends = stream::iter(proxies.iter().cycle().take(1000)).map(|proxy| proxy.call("notes", &call));
    let statuses: Vec<_> = sends.buffer_unordered(250).map(|answer| answer.status).collect().await;
    let count = |status| statuses.iter().filter(|it| **it == status).count();
    assert_eq!((count(200), count(429), agent.runs()), (100, 900, 100));
}
