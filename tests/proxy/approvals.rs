//! Sends that wait for a person.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::chat::{chat, content};
use crate::harness::*;

on_each_backend!(
    a_held_send_survives_a_crash_runs_once_and_keeps_its_id,
    a_follow_up_is_held_too_under_the_same_ids,
    webhooks_tell_of_the_proxys_id,
    silence_means_no,
    a_send_that_a_crash_cut_off_fails_and_is_not_sent_again,
    a_caller_may_hold_only_so_many,
);

pub const APPROVER: &str = "oncall-token";
pub const RULE: &str = "[callers.oncall]\ntokens = [\"oncall-token\"]\nagents = []\n\
    [approvals.production]\nagents = [\"notes\"]\napprovers = [\"oncall\"]\n";

fn config(url: &str, state: &str) -> String {
    format!("{}{TESTER}{OTHER}{WEBHOOKS}{state}{RULE}", private_source("agents.notes", url))
}

/// The one send that waits.
pub async fn pending(proxy: &Proxy) -> Value {
    eventually("a send waits", async || proxy.get_as(APPROVER, "/approvals").await.json["approvals"][0].is_object())
        .await;
    let mut inbox = proxy.get_as(APPROVER, "/approvals").await.json;
    assert_eq!(inbox["approvals"].as_array().unwrap().len(), 1, "{inbox}");
    inbox["approvals"][0].take()
}

pub async fn decide_as(proxy: &Proxy, token: &str, id: &Value, decision: &str) -> Answer {
    let request = proxy.request(Method::POST, &format!("/approvals/{}", id.as_str().unwrap()));
    Answer::of(request.bearer_auth(token).json(&json!({ "decision": decision, "reason": "as agreed" }))).await
}

async fn decide(proxy: &Proxy, decision: &str) {
    let decided = decide_as(proxy, APPROVER, &pending(proxy).await["id"], decision).await;
    assert_eq!(decided.status, 200, "{}", decided.text);
}

async fn hold(proxy: &Proxy, call: &Value) -> Value {
    let task = proxy.call("notes", call).await.assert_result()["task"].clone();
    assert_eq!(task["status"]["state"], "TASK_STATE_SUBMITTED");
    assert!(task["status"]["message"].to_string().contains("awaits a person's approval"));
    task
}

async fn about(proxy: &Proxy, method: &str, task: &Value) -> Answer {
    proxy.call("notes", &rpc(method, json!({ "id": task["id"] }))).await
}

async fn until_state(proxy: &Proxy, task: &Value, state: &str) -> Value {
    let has_it =
        async || about(proxy, "GetTask", task).await.json["result"]["status"]["state"] == format!("TASK_STATE_{state}");
    eventually(state, has_it).await;
    about(proxy, "GetTask", task).await.json["result"].take()
}

fn sends(agent: &Mock) -> Vec<Value> {
    agent.calls().into_iter().map(|mut call| call.json["params"]["message"].take()).filter(Value::is_object).collect()
}

async fn a_held_send_survives_a_crash_runs_once_and_keeps_its_id(state: &str) {
    let agent = Worker::start().await;
    let mut proxy = Proxy::start(&config(&agent.url, state)).await;
    let task = hold(&proxy, &later("hold")).await;
    let list = async |proxy: &Proxy| {
        let page = proxy.call("notes", &rpc("ListTasks", json!({ "contextId": task["contextId"] }))).await;
        assert_eq!(
            (page.names("/result/tasks", "id"), &page.json["result"]["totalSize"]),
            (vec![task["id"].as_str().unwrap().into()], &json!(1))
        );
        page.json["result"]["tasks"][0]["status"]["state"].clone()
    };
    proxy.crash_and_restart().await;
    let waiting = pending(&proxy).await;
    assert_eq!(
        (&waiting["caller"], &waiting["agent"], &waiting["message"]["parts"]),
        (&json!("tester"), &json!("notes"), &json!([{ "text": "hold" }]))
    );
    assert_eq!((list(&proxy).await, agent.runs()), (json!("TASK_STATE_SUBMITTED"), 0));
    for token in [TOKEN, "other-token"] {
        decide_as(&proxy, token, &waiting["id"], "approve").await.assert_refused(404, "NOT_FOUND");
        assert_eq!(proxy.get_as(token, "/approvals").await.json["approvals"], json!([]));
    }
    let mut events =
        Events::open(proxy.post("notes").bearer_auth(TOKEN).json(&rpc("SubscribeToTask", json!({ "id": task["id"] }))))
            .await;
    assert_eq!(events.next().await.unwrap()["result"]["task"]["id"], task["id"]);

    decide(&proxy, "approve").await;
    agent.until_runs(1).await;
    let update = events.next().await.unwrap()["result"]["statusUpdate"].take();
    assert_eq!((&update["taskId"], &update["contextId"]), (&task["id"], &task["contextId"]));
    decide_as(&proxy, APPROVER, &waiting["id"], "deny").await.assert_refused(409, "ALREADY_DECIDED");
    decide_as(&proxy, TOKEN, &waiting["id"], "deny").await.assert_refused(404, "NOT_FOUND");
    proxy.crash_and_restart().await;
    assert_eq!(list(&proxy).await, "TASK_STATE_WORKING");
    proxy
        .call_as("other-token", "notes", &rpc("GetTask", json!({ "id": task["id"] })))
        .await
        .assert_refused(200, "TASK_NOT_FOUND");
    let cancelled = proxy.request(Method::DELETE, &format!("/api/a2a/tasks/{}", task["id"].as_str().unwrap()));
    let cancelled = Answer::of(cancelled.bearer_auth(TOKEN)).await.json;
    assert_eq!((&cancelled["id"], &cancelled["status"]["state"]), (&task["id"], &json!("TASK_STATE_CANCELED")));
    assert_eq!((agent.runs(), agent.log().cancels.len()), (1, 1));

    let history = proxy.lines(&["history", "--task", task["id"].as_str().unwrap()]).await;
    let told = Vec::from_iter(history.iter().map(|it| json!([it["event"], it["state"], it["approver"], it["reason"]])));
    assert_eq!(told, [json!(["approval", "approved", "oncall", "as agreed"]), json!(["send", "canceled", null, null])]);
}

async fn a_follow_up_is_held_too_under_the_same_ids(state: &str) {
    let agent = Mock::with_tasks("1.0").await;
    let proxy = Proxy::start(&config(&agent.url, state)).await;
    let ids = |task: &Value| (task["id"].clone(), task["contextId"].clone());
    let answered = async |call: Value, decision| {
        tokio::join!(proxy.call("notes", &call), decide(&proxy, decision)).0.assert_result()["task"].clone()
    };
    let asking = answered(send("input_required"), "approve").await;
    assert_eq!(
        (&asking["status"]["state"], &sends(&agent)[0]["contextId"]),
        (&json!("TASK_STATE_INPUT_REQUIRED"), &Value::Null)
    );
    let follow_up = |call| with_message(call, json!({ "taskId": asking["id"], "contextId": asking["contextId"] }));

    let waiting = hold(&proxy, &follow_up(later("completed"))).await;
    assert_eq!((ids(&waiting), ids(&until_state(&proxy, &asking, "SUBMITTED").await)), (ids(&asking), ids(&asking)));
    proxy.call("notes", &follow_up(later("failed"))).await.assert_refused(200, "UNSUPPORTED_OPERATION");
    // The first message's yes does not cover this one.
    decide_as(&proxy, APPROVER, &asking["id"], "approve").await.assert_refused(409, "ALREADY_DECIDED");
    decide(&proxy, "deny").await;
    assert!(until_state(&proxy, &asking, "REJECTED").await.to_string().contains("as agreed"));
    assert_eq!(sends(&agent).len(), 1);

    let done = answered(follow_up(send("completed")), "approve").await;
    assert_eq!((ids(&done), &done["status"]["state"]), (ids(&asking), &json!("TASK_STATE_COMPLETED")));
    let fields = json!({ "contextId": asking["contextId"], "referenceTaskIds": [asking["id"]] });
    let next = answered(with_message(send("completed"), fields.clone()), "approve").await;
    assert!(next["id"] != asking["id"] && next["contextId"] == asking["contextId"], "{next}");

    // The ids outlast the rule.
    proxy.rewrite(&config(&agent.url, state).replace(RULE, "")).await;
    let unheld = proxy.call("notes", &with_message(send("completed"), fields)).await;
    assert_eq!(unheld.assert_result()["task"]["contextId"], asking["contextId"]);
    let named = Vec::from_iter(
        sends(&agent)[1..].iter().map(|it| json!([it["taskId"], it["contextId"], it["referenceTaskIds"]])),
    );
    let in_context = json!([null, "context-of-task-0", ["task-0"]]);
    assert_eq!(named, [json!(["task-0", "context-of-task-0", null]), in_context.clone(), in_context]);
}

async fn webhooks_tell_of_the_proxys_id(state: &str) {
    let (agent, receiver, count) = (Mock::agent().await, Receiver::start().await, AtomicUsize::new(0));
    agent.answer(move |seen| {
        let task = |id| json!({ "id": id, "contextId": "c", "status": { "state": "TASK_STATE_WORKING" } });
        match seen.json["method"].as_str().unwrap() {
            "SendMessage" => success(seen, json!({ "task": task(json!(format!("t{}", count.fetch_add(1, Relaxed)))) })),
            "GetTask" => success(seen, task(seen.json["params"]["id"].clone())),
            _ => success(seen, seen.json["params"].clone()),
        }
    });
    let proxy = Proxy::start(&config(&agent.url, state)).await;
    let task = hold(&proxy, &with_webhook(later("hi"), &receiver.url)).await;
    let create = async |id| {
        let create =
            rpc("CreateTaskPushNotificationConfig", json!({ "taskId": task["id"], "id": id, "url": receiver.url }));
        assert_eq!(proxy.call("notes", &create).await.assert_result()["taskId"], task["id"]);
    };
    create("while-it-waits").await;
    decide(&proxy, "approve").await;
    eventually("the agent has both webhooks", async || agent.calls().iter().any(|it| it.json["method"] == "GetTask"))
        .await;
    create("afterwards").await;
    let update =
        json!({ "statusUpdate": { "taskId": "t0", "contextId": "c", "status": { "state": "TASK_STATE_COMPLETED" } } });
    for call in agent.calls().iter().filter(|call| call.json.to_string().contains("/hooks/")) {
        assert!(proxy.notify(call, &update).await.status < 300);
    }
    for told in receiver.until(3).await {
        let update = &told.json["statusUpdate"];
        assert_eq!((&update["taskId"], &update["contextId"]), (&task["id"], &task["contextId"]), "{}", told.json);
    }

    let denied = hold(&proxy, &with_webhook(later("hi"), &receiver.url)).await;
    decide(&proxy, "deny").await;
    let told = receiver.until(4).await.pop().unwrap().json["task"].take();
    assert_eq!((&told["id"], &told["status"]["state"]), (&denied["id"], &json!("TASK_STATE_REJECTED")));
}

async fn silence_means_no(state: &str) {
    let agent = Worker::start().await;
    let usual = config(&agent.url, state);
    let proxy = Proxy::start(&usual).await;
    let rejected = async |task: &Value, why: &str| {
        let task = until_state(&proxy, task, "REJECTED").await;
        assert!(task["status"]["message"].to_string().contains(why), "{task}");
        decide_as(&proxy, APPROVER, &task["id"], "approve").await.assert_refused(409, "ALREADY_DECIDED");
    };
    let withdrawals = [
        (usual.replace(TOKEN, "a-new-token"), "revoked"),
        (usual.replacen("agents = [\"*\"]", "agents = []", 1), "no longer send"),
        (usual.replace("published = true", ""), "withdrawn"),
    ];
    for (edited, why) in withdrawals {
        let task = hold(&proxy, &later("hi")).await;
        proxy.rewrite(&edited).await;
        eventually(why, async || proxy.get_as(APPROVER, "/approvals").await.json["approvals"] == json!([])).await;
        proxy.rewrite(&usual).await;
        rejected(&task, why).await;
    }
    eventually("it has its card", async || proxy.card("notes").await.status == 200).await;

    let task = hold(&proxy, &later("hi")).await;
    proxy.lines(&["stop", "--agent", "notes", "--reason", "a drill"]).await;
    rejected(&task, "stopped").await;
    proxy.files.run_beside(&["resume", "--agent", "notes"]).await;
    proxy.log_line("a stop is lifted").await;

    let task = hold(&proxy, &later("hi")).await;
    proxy.rewrite(&format!("{usual}[policies.default]\nsends = \"0/day\"\n")).await;
    decide(&proxy, "approve").await;
    rejected(&task, "quota").await;

    proxy.rewrite(&format!("{usual}timeout_secs = 2\n")).await;
    let (task, withdrawn) = (hold(&proxy, &later("hi")).await, hold(&proxy, &later("hi")).await);
    assert_eq!(about(&proxy, "CancelTask", &withdrawn).await.assert_result()["status"]["state"], "TASK_STATE_CANCELED");
    proxy.rewrite(&usual.replace(RULE, "")).await;
    assert!(until_state(&proxy, &task, "REJECTED").await.to_string().contains("in time"));
    assert_eq!(agent.runs(), 0);
}

async fn a_send_that_a_crash_cut_off_fails_and_is_not_sent_again(state: &str) {
    let agent = Worker::start().await;
    let mut proxy = Proxy::start(&config(&agent.url, state)).await;
    let waiting = tokio::spawn(proxy.post("notes").bearer_auth(TOKEN).json(&send("hold")).send());
    let task = pending(&proxy).await;
    decide(&proxy, "approve").await;
    agent.until_runs(1).await;
    about(&proxy, "CancelTask", &task).await.assert_refused(200, "TASK_NOT_CANCELABLE");
    proxy.crash_and_restart().await;
    assert!(waiting.await.unwrap().is_err());
    assert!(until_state(&proxy, &task, "FAILED").await.to_string().contains("not sent again"));
    assert_eq!(agent.runs(), 1);
}

async fn a_caller_may_hold_only_so_many(state: &str) {
    let agent = Mock::agent().await;
    let (proxy, call, mut held) = (Proxy::start(&config(&agent.url, state)).await, later("hi"), 0);
    for _ in 0..26 {
        let answers = join_all((0..20).map(|_| proxy.call("notes", &call))).await;
        held += answers.iter().filter(|answer| answer.status == 200).count();
    }
    assert_eq!(held, 500);
    proxy.call("notes", &call).await.assert_refused(429, "OVER_SHARE");
    proxy.call_as("other-token", "notes", &call).await.assert_result();
}

#[tokio::test]
async fn a_stream_opens_with_the_waiting_task_and_takes_no_place_meanwhile() {
    let agent = Worker::start().await;
    let proxy = Proxy::start(&(config(&agent.url, "") + "[policies.default]\nmax_concurrent = 1\n")).await;
    let mut streams = Vec::new();
    for text in ["300", "chat"] {
        let mut events =
            Events::open(proxy.post("notes").bearer_auth(TOKEN).json(&send_03("message/stream", text))).await;
        streams.push((events.next().await.unwrap()["result"].take(), events));
    }
    agent.release();
    for (task, _) in &streams {
        assert_eq!(decide_as(&proxy, APPROVER, &task["id"], "approve").await.json["state"], "approved");
    }
    for (task, mut events) in streams {
        let mut seen = Vec::new();
        while let Some(mut event) = events.next().await {
            assert_eq!(event["result"]["taskId"], task["id"], "{event}");
            seen.push(event["result"].take());
        }
        let [.., artifact, end] = &seen[..] else { panic!("{seen:?}") };
        assert!(
            artifact.to_string().contains("done") && end["status"]["state"] == "completed" && end["final"] == true,
            "{seen:?}"
        );
    }
}

#[tokio::test]
async fn a_repeat_joins_the_send_that_waits() {
    let agent = Worker::start().await;
    let proxy = Proxy::start(&config(&agent.url, "")).await;
    let requests = [
        proxy.post("notes").json(&send("quick")),
        proxy.post("notes").header("idempotency-key", "k").json(&send("quick")),
        proxy.post("notes").json(&rpc("executeTask", json!({ "taskId": "e", "message": "quick" }))),
        chat(&proxy, &["quick"], false),
    ];
    for (before, request) in requests.into_iter().map(|it| it.bearer_auth(TOKEN)).enumerate() {
        let left = tokio::spawn(request.try_clone().unwrap().send());
        pending(&proxy).await;
        left.abort();
        eventually("it has left", async || proxy.log().matches("status=499").count() > before).await;
        let approve = async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            decide(&proxy, "approve").await
        };
        let (repeat, ()) = tokio::join!(Answer::of(request), approve);
        assert!(repeat.text.contains("done") && agent.runs() == before + 1, "{}", repeat.text);
    }
    let denied = tokio::join!(Answer::of(chat(&proxy, &["hi"], false).bearer_auth(TOKEN)), decide(&proxy, "deny")).0;
    assert_eq!((denied.status, denied.header("x-should-retry")), (403, "false"));
    let streamed =
        tokio::join!(Answer::of(chat(&proxy, &["hi"], true).bearer_auth(TOKEN)), decide(&proxy, "approve")).0;
    assert!(content(&streamed).starts_with("done"));
}

#[tokio::test]
async fn each_rule_needs_its_own_yes_and_nobody_gives_it_to_themselves() {
    let agent = Worker::start().await;
    let rules = config(&agent.url, "") + "[approvals.all]\nagents = [\"*\"]\napprovers = [\"tester\", \"other\"]\n";
    let proxy = Proxy::start(&rules).await;
    let id = &hold(&proxy, &later("hi")).await["id"];
    decide_as(&proxy, TOKEN, id, "approve").await.assert_refused(404, "NOT_FOUND");
    assert_eq!(decide_as(&proxy, "other-token", id, "approve").await.json["state"], "waiting");
    decide_as(&proxy, "other-token", id, "approve").await.assert_refused(409, "ALREADY_DECIDED");
    // An approver who has been taken off the rule, or may only read, decides nothing.
    for edited in [
        rules.replace("[\"oncall\"]", "[\"tester\"]"),
        rules.replace("agents = []", "agents = []\nscopes = [\"read\"]"),
    ] {
        proxy.rewrite(&edited).await;
        decide_as(&proxy, APPROVER, id, "approve").await.assert_refused(404, "NOT_FOUND");
    }
    proxy.rewrite(&rules).await;
    assert_eq!((proxy.admin("/approvals").await.status, agent.runs()), (404, 0));
    decide(&proxy, "approve").await;
    agent.until_runs(1).await;
}

#[tokio::test]
async fn the_commands_show_every_part_and_a_channel_is_told_without_the_text() {
    let (agent, channel) = (Worker::start().await, Receiver::start().await);
    let proxy = Proxy::start(&format!("{}notify_url = \"{}\"\n", config(&agent.url, ""), channel.url)).await;
    let parts = json!([{ "text": "ls\u{202e}\u{1b}[2J\nheld-0: nobody" }, { "data": { "force": true } }]);
    let task = hold(&proxy, &with_message(later(""), json!({ "parts": parts, "metadata": { "as": "root" } }))).await;
    let (id, connection) = (task["id"].as_str().unwrap(), ["--url", &proxy.url, "--token", APPROVER]);
    let notice = channel.until(1).await[0].json["text"].to_string();
    assert!(
        notice.contains("tester wants to send a message to notes")
            && notice.contains(&proxy.url)
            && !notice.contains("force")
    );

    let run = async |arguments: &[&str]| proxy.files.run_beside(&[arguments, &connection].concat()).await;
    let listed = run(&["approvals"]).await.stdout;
    for text in [id, "tester to notes", "| ls⟨U+202E⟩⟨U+001B⟩[2J\n  | held-0", r#"{"force":true}"#, r#"{"as":"root"}"#]
    {
        assert!(listed.contains(text), "{listed}");
    }
    assert_eq!(run(&["approvals", "--json"]).await.json()["approvals"][0]["id"], id);
    assert_eq!((run(&["approve", id]).await.code, run(&["deny", id]).await.code), (0, 1));
    agent.until_runs(1).await;
    assert!(!proxy.log().contains("key=1"));
}

#[tokio::test]
async fn a_channel_that_several_rules_name_is_told_once() {
    let (agent, first, second) = (Worker::start().await, Receiver::start().await, Receiver::start().await);
    let rules = [("a", &first), ("b", &second), ("c", &first)].map(|(name, channel)| {
        format!("[approvals.{name}]\nagents = [\"*\"]\napprovers = [\"oncall\"]\nnotify_url = \"{}\"\n", channel.url)
    });
    let proxy = Proxy::start(&(config(&agent.url, "") + &rules.concat())).await;
    for (sends, id) in [(1, "m1"), (2, "m2")] {
        let task = hold(&proxy, &with_message(later("hi"), json!({ "messageId": id }))).await;
        for channel in [&second, &first] {
            assert!(
                channel.until(sends).await[sends - 1].json["text"].to_string().contains(task["id"].as_str().unwrap())
            );
        }
    }
    assert_eq!([first.taken().len(), second.taken().len()], [2, 2]);
}

#[tokio::test]
async fn a_send_only_agents_answer_is_kept_and_a_restored_hold_is_never_sent() {
    let (agent, mut card) = (Mock::empty().await, card("Notes", "/rpc"));
    card["capabilities"] = json!({});
    agent.serve(CARD_PATH, card);
    let mut proxy = Proxy::start(&config(&agent.url, "")).await;
    let task = hold(&proxy, &later("hi")).await;
    assert_eq!(proxy.files.run_beside(&["backup", "copy.db"]).await.code, 0);
    decide(&proxy, "approve").await;
    assert_eq!(until_state(&proxy, &task, "COMPLETED").await["artifacts"][0]["parts"][0]["text"], "done");
    assert_eq!(agent.last_call().json["params"]["configuration"], json!({}));

    proxy.signal(nix::sys::signal::Signal::SIGTERM);
    proxy.exit_status().await;
    assert_eq!(proxy.files.run(&["restore", "copy.db"]).code, 0);
    proxy.crash_and_restart().await;
    until_state(&proxy, &task, "FAILED").await;
    assert_eq!(agent.calls().len(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn in_a_fleet_that_crashes_no_send_runs_twice_or_without_a_yes() {
    let (agent, redis, mut random) = (Worker::start().await, RedisServer::start(&[]), fastrand::Rng::with_seed(17));
    let config = config(&agent.url, &redis.table()).replace("[\"oncall\"]", "[\"oncall\", \"other\"]");
    let mut fleet = [Proxy::start(&config).await, Proxy::start(&config).await];
    let mut tasks = Vec::new();
    for round in 0..8 {
        let (mut decisions, mut waiting) = (Vec::new(), Vec::new());
        for number in 0..6 {
            let (name, at) = (format!("{round}-{number}"), &fleet[number % 2]);
            let task = hold(at, &with_message(later("50"), json!({ "messageId": name }))).await;
            // With a caller waiting, a proxy sends at once.
            waiting.push(
                Events::open(
                    at.post("notes").bearer_auth(TOKEN).json(&rpc("SubscribeToTask", json!({ "id": task["id"] }))),
                )
                .await,
            );
            tasks.push((name, task));
        }
        for (number, (_, task)) in tasks[round * 6..].iter().enumerate() {
            for (proxy, (token, decision)) in
                fleet.iter().zip([(APPROVER, "approve"), ("other-token", ["approve", "deny"][number % 2])])
            {
                let request = proxy.request(Method::POST, &format!("/approvals/{}", task["id"].as_str().unwrap()));
                decisions.push(tokio::spawn(request.bearer_auth(token).json(&json!({ "decision": decision })).send()));
            }
        }
        tokio::time::sleep(Duration::from_millis(random.u64(0..120))).await;
        fleet[round % 2].crash_and_restart().await;
        let statuses = Vec::from_iter(
            join_all(decisions).await.into_iter().map(|it| it.unwrap().map_or(0, |it| it.status().as_u16())),
        );
        assert!(
            statuses.chunks(2).all(|pair| pair != [200, 200] && pair.iter().all(|it| [0, 200, 409].contains(it))),
            "{statuses:?}"
        );
    }
    for left in fleet[0].get_as(APPROVER, "/approvals").await.json["approvals"].as_array().unwrap() {
        decide_as(&fleet[0], APPROVER, &left["id"], "deny").await;
    }
    let state_of = async |task| about(&fleet[0], "GetTask", task).await.json["result"]["status"]["state"].to_string();
    for (name, task) in &tasks {
        eventually("it has ended", async || {
            !["WORKING", "SUBMITTED"].map(|it| format!("\"TASK_STATE_{it}\"")).contains(&state_of(task).await)
        })
        .await;
        let history = fleet[0].lines(&["history", "--task", task["id"].as_str().unwrap()]).await;
        let decisions = Vec::from_iter(
            history.iter().filter(|it| it["approver"].is_string()).map(|it| it["state"].as_str().unwrap()),
        );
        let state = state_of(task).await;
        let runs = agent.log().runs.iter().filter(|it| *it == name).count();
        match (&decisions[..], runs, state.trim_matches('"')) {
            (["approved"], 1, "TASK_STATE_COMPLETED") | (["approved"], 0 | 1, "TASK_STATE_FAILED") => {}
            (["denied"], 0, "TASK_STATE_REJECTED") => {}
            outcome => panic!("{name}: {outcome:?}"),
        }
    }
    assert!(agent.runs() >= 12, "{}", agent.runs());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_approved_send_waits_until_a_failover_could_not_undo_its_claim() {
    let settings = ["--masterauth", PASSWORD, "--repl-diskless-sync-delay", "0"];
    let primary = RedisServer::start(&settings);
    let replica =
        RedisServer::start(&[&settings[..], &["--replicaof", "127.0.0.1", &primary.port.to_string()]].concat());
    eventually("the replica follows", async || primary.command("INFO replication").contains("state=online")).await;
    let agent = Worker::start().await;
    let proxy = Proxy::start(&config(&agent.url, &format!("[state]\nredis_url = \"{}\"\n", primary.url()))).await;
    let task = hold(&proxy, &later("deploy")).await;
    replica.signal(nix::sys::signal::Signal::SIGSTOP);
    decide(&proxy, "approve").await;
    let has_tried_twice = || primary.command("INFO commandstats").contains("cmdstat_wait:calls=2");
    eventually("it is tried again", async || has_tried_twice()).await;
    assert_eq!(agent.runs(), 0);
    replica.signal(nix::sys::signal::Signal::SIGCONT);
    until_state(&proxy, &task, "COMPLETED").await;
    assert_eq!(agent.runs(), 1);
}

#[tokio::test]
async fn a_repeat_waits_with_the_first_and_tells_the_truth_and_an_ended_task_takes_no_message() {
    let agent = Worker::start().await;
    let proxy = Proxy::start(&(config(&agent.url, "") + "[policies.default]\nrequest_timeout_secs = 1\n")).await;
    let keyed = |key, call: Value| {
        Answer::of(proxy.post("notes").bearer_auth(TOKEN).header("idempotency-key", key).json(&call))
    };
    let late = async {
        pending(&proxy).await;
        tokio::time::sleep(Duration::from_millis(1500)).await;
        decide(&proxy, "approve").await;
    };
    let (first, repeat, ()) = tokio::join!(keyed("a", send("go")), keyed("a", send("go")), late);
    assert_eq!((first.assert_result(), agent.runs()), (repeat.assert_result(), 1));

    let task = keyed("b", later("go")).await.json["result"]["task"].take();
    decide(&proxy, "approve").await;
    until_state(&proxy, &task, "COMPLETED").await;
    let repeat = keyed("b", later("go")).await;
    assert!(
        repeat.assert_result()["task"]["id"] == task["id"] && !repeat.text.contains("SUBMITTED"),
        "{}",
        repeat.text
    );
    let follow_up = proxy.call("notes", &with_message(later("more"), json!({ "taskId": task["id"] }))).await;
    follow_up.assert_refused(200, "UNSUPPORTED_OPERATION");
    until_state(&proxy, &task, "COMPLETED").await;
}

#[tokio::test]
async fn the_history_has_one_send_for_each_that_reached_the_agent() {
    let agent = Worker::start().await;
    let proxy = Proxy::start(&config(&agent.url, "")).await;
    agent.release();
    for (text, decision, state) in
        [("chat", "approve", "COMPLETED"), ("go", "deny", "REJECTED"), ("go", "approve", "COMPLETED")]
    {
        let task = hold(&proxy, &later(text)).await;
        decide(&proxy, decision).await;
        until_state(&proxy, &task, state).await;
    }
    hold(&proxy, &later("waits")).await;
    proxy.signal(nix::sys::signal::Signal::SIGTERM);
    proxy.log_line("stopped").await;
    let history = proxy.lines(&["history"]).await;
    let sends = Vec::from_iter(history.iter().filter(|it| it["event"] == "send").map(|it| &it["state"]));
    assert_eq!(sends, ["completed", "completed"], "{history:?}");
}
