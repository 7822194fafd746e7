//! `legation stop` and `legation resume`.

use std::collections::{BTreeMap, HashSet};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::hosted::about;

on_each_backend!(
    a_stopped_caller_is_refused_and_told_of_each_task,
    at_a_stopped_agent_owners_still_read_and_a_late_task_is_cancelled
);

async fn start(proxy: &Proxy, token: &str, agent: &str, text: &str) -> Value {
    let call = with_message(later(text), json!({ "messageId": fastrand::u64(..).to_string() }));
    proxy.call_as(token, agent, &call).await.assert_result()["task"]["id"].clone()
}

async fn a_stopped_caller_is_refused_and_told_of_each_task(state: &str) {
    let agent = Worker::start().await;
    let config = |port: &str| {
        let hosted = private_source("agents.hosted", &agent.url) + "lifecycle = \"proxy\"\n";
        let card = "card = { name = \"a\", description = \"b\" }\nendpoint = \"/rpc\"\nprotocol = \"1.0\"\n";
        let limit = "[policies.one]\nrate = \"4/day\"\n";
        let moved = private_source("agents.moved", &format!("http://{port}")) + card;
        private_source("agents.notes", &agent.url)
            + "policy = \"one\"\n"
            + limit
            + &hosted
            + &moved
            + TESTER
            + OTHER
            + state
    };
    let mut proxy = Proxy::start(&config(&agent.url[7..])).await;
    let mut expected = BTreeMap::new();
    let tasks = [("notes", "hold", "cancelled"), ("notes", "stubborn", "refused"), ("notes", "now", "ended")];
    for (name, text, outcome) in
        tasks.into_iter().chain([("hosted", "hold", "abandoned"), ("moved", "hold", "unreachable")])
    {
        expected.insert(start(&proxy, TOKEN, name, text).await.to_string(), json!(outcome));
    }
    let others = start(&proxy, "other-token", "notes", "hold").await;
    proxy.rewrite(&config(&format!("127.0.0.1:{}", free_port()))).await;

    let report = proxy.lines(&["stop", "--caller", "tester", "--reason", "a leak"]).await;
    assert_eq!(
        BTreeMap::from_iter(report.iter().map(|it| (it["task_id"].to_string(), it["outcome"].clone()))),
        expected
    );
    assert!(agent.log().cancels.iter().all(|(id, caller)| *id != others && caller == "tester"));
    assert_eq!(agent.log().cancels.len(), 3);

    proxy.crash_and_restart().await;
    proxy.change("rejected", |files| _ = files.write("conf.d/a.toml", "[nonsense")).await;
    let answer = proxy.call("hosted", &send("hi")).await;
    answer.assert_refused(403, "STOPPED");
    assert!(answer.text.contains("a leak"));
    proxy.call_as("other-token", "hosted", &send("hi")).await.assert_result();
    assert_eq!(proxy.metric("legation_stops").await, Some(1.0));
    assert!(proxy.files.run_beside(&["status"]).await.stdout.contains("caller tester is stopped"));

    // What could not be reached is cancelled once it can.
    proxy
        .change("ok", |files| {
            _ = files.write("conf.d/a.toml", "").write("legation.toml", files.config(&config(&agent.url[7..])))
        })
        .await;
    eventually("the fourth is cancelled", async || agent.log().cancels.len() == 4).await;
    assert!(proxy.files.run_beside(&["resume", "--all"]).await.stderr.contains("there are stops of caller tester"));
    assert_eq!(proxy.files.run_beside(&["resume", "--caller", "tester"]).await.code, 0);
    eventually("it is served", async || proxy.call("hosted", &send("hi")).await.status == 200).await;
    let events =
        Vec::from_iter(proxy.lines(&["history", "--caller", "tester"]).await.iter().map(|it| it["event"].clone()));
    assert!(events.contains(&json!("stop")) && events.contains(&json!("resume")), "{events:?}");
}

async fn at_a_stopped_agent_owners_still_read_and_a_late_task_is_cancelled(state: &str) {
    let (agent, slow) = (Worker::start().await, Mock::agent().await);
    let proxy = Proxy::start(
        &(private_source("agents.notes", &agent.url) + &private_source("agents.slow", &slow.url) + TESTER + state),
    )
    .await;
    let mut events = Events::open(proxy.post("notes").bearer_auth(TOKEN).json(&send_streaming("hold"))).await;
    let task = events.next().await.unwrap()["result"]["task"]["id"].clone();
    let slip = proxy.files.run_beside(&["stop", "--agent", "ntoes", "--reason", "loops"]).await;
    assert!(slip.code == 1 && slip.stderr.contains("the nearest is `notes`"), "{}", slip.stderr);
    assert_eq!(proxy.lines(&["stop", "--agent", "notes", "--reason", "loops"]).await[0]["outcome"], "cancelled");
    events.assert_ends_with("STOPPED").await;
    proxy.call("notes", &send("hi")).await.assert_refused(403, "STOPPED");
    assert_eq!(about(&proxy, "GetTask", &task).await.assert_result()["status"]["state"], "TASK_STATE_CANCELED");

    let feed = slow.clone();
    slow.answer(
        move |seen| {
            if seen.json["method"] == "CancelTask" { failure(seen, -32002) } else { feed.stream(String::new()) }
        },
    );
    let mut events = Events::open(proxy.post("slow").bearer_auth(TOKEN).json(&send_streaming("hi"))).await;
    let report = proxy.lines(&["stop", "--all", "--reason", "drill"]).await;
    assert!(report.len() == 1 && report[0]["outcome"] == "waiting", "{report:?}");
    events.assert_ends_with("STOPPED").await;
    assert_eq!(proxy.files.run_beside(&["resume", "--all"]).await.code, 0);
    let late = json!({ "task": { "id": "late", "contextId": "c", "status": { "state": "TASK_STATE_WORKING" } } });
    slow.emit(format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "id": 7, "result": late })));
    eventually("it is cancelled", async || slow.calls().iter().any(|it| it.json["method"] == "CancelTask")).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn in_a_fleet_each_of_a_thousand_tasks_gets_one_cancel_and_nobody_else_notices() {
    let (redis, replicas) = (RedisServer::start(&[]), join_all([(); 3].map(|()| Worker::start())).await);
    let urls = json!(Vec::from_iter(replicas.iter().map(|it| &it.url))).to_string();
    let config = private_source("agents.notes", "").replace("\"\"", &urls) + TESTER + OTHER + &redis.table();
    let proxies = join_all([Proxy::start(&config), Proxy::start(&config)]).await;
    let starts = stream::iter(proxies.iter().cycle().take(1000)).map(|proxy| start(proxy, TOKEN, "notes", "hold"));
    let tasks: HashSet<_> = starts.buffer_unordered(16).map(|id| id.as_str().unwrap().to_owned()).collect().await;
    let bystander = async {
        for proxy in proxies.iter().cycle() {
            start(proxy, "other-token", "notes", "hold").await;
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let report = tokio::select! {
        report = proxies[0].lines(&["stop", "--caller", "tester", "--reason", "a loop"]) => report,
        () = bystander => unreachable!(),
    };
    assert!(report.len() == 1000 && report.iter().all(|it| it["outcome"] == "cancelled"));
    let cancels = Vec::from_iter(replicas.iter().flat_map(|it| it.log().cancels.clone()).map(|(id, _)| id));
    assert_eq!((cancels.len(), HashSet::from_iter(cancels)), (1000, tasks));
    assert!(replicas.iter().all(|it| it.log().cancels.len() > 100));
    proxies[1].call("notes", &send("hi")).await.assert_refused(403, "STOPPED");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_proxy_that_cannot_know_the_stops_sends_nothing() {
    let (mut redis, agent) = (RedisServer::start(&[]), Mock::agent().await);
    redis.kill();
    let proxy = Proxy::start(&(source("agents.notes", &agent.url) + TESTER + &redis.table())).await;
    proxy.call("notes", &send("hi")).await.assert_refused(503, "STATE_UNAVAILABLE");
    redis.restart();
    eventually("it is served", async || proxy.call("notes", &send("hi")).await.status == 200).await;
}

#[tokio::test]
async fn a_task_from_after_the_resume_is_left_alone_and_a_shared_one_is_told_of() {
    let agent = Worker::start().await;
    let proxy =
        Proxy::start(&(private_source("agents.notes", &agent.url) + &source("agents.open", &agent.url) + TESTER)).await;
    let (hold, stop) = (send("hold"), async {
        agent.until_runs(2).await;
        proxy.lines(&["stop", "--caller", "tester", "--reason", "a leak"]).await
    });
    let (_, report) = tokio::join!(join_all(["notes", "open"].map(|name| proxy.call(name, &hold))), stop);
    assert_eq!(Vec::from_iter(report.iter().map(|it| &it["outcome"])), ["unrecorded", "waiting"]);
    assert_eq!(proxy.files.run_beside(&["resume", "--caller", "tester"]).await.code, 0);
    start(&proxy, TOKEN, "notes", "hold").await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert!(agent.log().cancels.is_empty());
}

#[tokio::test]
async fn a_report_waits_for_a_proxy_that_is_held_up_and_says_so_if_none_answers() {
    let agent = Worker::start().await;
    let proxy = Proxy::start(&(source("agents.open", &agent.url) + TESTER)).await;
    proxy.call("open", &send("now")).await.assert_result();
    // So that it is not frozen with the state file locked.
    proxy.admin("/status").await;
    let (hold, stop) = (send("hold"), async {
        agent.until_runs(2).await;
        proxy.admin("/status").await;
        proxy.signal(Signal::SIGSTOP);
        let unanswered = proxy.files.run_beside(&["stop", "--agent", "open", "--reason", "a drill"]).await;
        let wake = async {
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
            proxy.signal(Signal::SIGCONT);
        };
        (unanswered, tokio::join!(proxy.lines(&["stop", "--all", "--reason", "a drill"]), wake).0)
    });
    let (answer, (unanswered, report)) = tokio::join!(proxy.call("open", &hold), stop);
    answer.assert_refused(403, "STOPPED");
    assert!(unanswered.code == 0 && unanswered.stderr.contains("No proxy has confirmed"), "{}", unanswered.stderr);
    assert_eq!(Vec::from_iter(report.iter().map(|it| &it["outcome"])), ["unrecorded"]);
}

#[tokio::test]
async fn a_send_whose_task_is_named_after_the_stop_has_one_line() {
    for (state, outcome) in [("WORKING", "refused"), ("COMPLETED", "ended")] {
        let (agent, other) = (Mock::agent().await, Mock::with_tasks("1.0").await);
        let config = private_source("agents.slow", &agent.url) + &private_source("agents.other", &other.url) + TESTER;
        let proxy = Proxy::start(&config).await;
        // The cancel of this task hangs, which keeps the report open.
        start(&proxy, TOKEN, "other", "working").await;
        let (feed, hanging) = (agent.clone(), other.clone());
        other.answer(move |_| hanging.stream(String::new()));
        agent.answer(move |seen| {
            if seen.json["method"] == "CancelTask" { failure(seen, -32002) } else { feed.stream(String::new()) }
        });
        let mut events = Events::open(proxy.post("slow").bearer_auth(TOKEN).json(&send_streaming("hi"))).await;
        let name_task = async {
            events.assert_ends_with("STOPPED").await;
            let task = json!({ "id": "late", "contextId": "c", "status": { "state": format!("TASK_STATE_{state}") } });
            agent.emit(format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "id": 7, "result": { "task": task } })));
            agent.until_open_calls(0).await;
            other.until_open_calls(1).await;
            proxy.admin("/status").await;
            other.release();
        };
        let (report, ()) = tokio::join!(proxy.lines(&["stop", "--all", "--reason", "a drill"]), name_task);
        let of_send = report.iter().filter(|it| it["agent"] == "slow");
        assert_eq!(Vec::from_iter(of_send.map(|it| &it["outcome"])), [outcome], "{report:?}");
    }
}
