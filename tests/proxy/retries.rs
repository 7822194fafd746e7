//! A repeat of a send gets the first one's outcome, and the agent acts once.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use nix::sys::signal::Signal;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::harness::*;

on_each_backend!(
    without_a_key_only_a_send_whose_caller_left_is_a_repeat,
    a_key_gives_the_first_outcome_in_any_dialect_and_after_a_crash,
    a_thousand_callers_who_hang_up_and_retry_each_run_once
);

fn request(proxy: &Proxy, call: &Value) -> RequestBuilder {
    proxy.post("notes").bearer_auth(TOKEN).json(call)
}

fn keyed(proxy: &Proxy, key: &str, call: &Value) -> RequestBuilder {
    request(proxy, call).header("idempotency-key", key)
}

/// Hangs up once the agent has the send.
async fn leave(proxy: &Proxy, agent: &Worker, call: &Value) {
    let (runs, lines) = (agent.runs(), || proxy.log().matches("operation=Send").count());
    let before = lines();
    tokio::select! {
        _ = Answer::of(request(proxy, call)) => panic!("it was answered"),
        () = agent.until_runs(runs + 1) => {}
    }
    eventually("the proxy has noticed", async || lines() > before).await;
}

async fn without_a_key_only_a_send_whose_caller_left_is_a_repeat(state: &str) {
    let ways = ["", "tasks = \"shared\"\n", "lifecycle = \"proxy\"\n", "session_header = \"X-Session\"\n"];
    let calls =
        [send("hold"), send("chat"), send_streaming("hold"), send_streaming("chat"), send_03("message/stream", "hold")];
    for (number, (keys, call)) in ways.iter().flat_map(|keys| calls.iter().map(move |call| (keys, call))).enumerate() {
        let (agent, call) =
            (Worker::start().await, with_message(call.clone(), json!({ "messageId": format!("m{number}") })));
        let limits = "[policies.default]\nmax_concurrent = 1\n";
        let proxy =
            Proxy::start(&(private_source("agents.notes", &agent.url) + keys + TESTER + OTHER + limits + state)).await;
        leave(&proxy, &agent, &call).await;
        let release = async {
            sleep(Duration::from_millis(100)).await;
            agent.release();
        };
        let (repeat, ()) = tokio::join!(Answer::of(request(&proxy, &call)), release);
        assert!(repeat.text.contains("done ") && agent.runs() == 1, "{keys} {call} {}", repeat.text);

        // It has been answered now, and scripts reuse their ids.
        eventually("it is a new send", async || {
            Answer::of(request(&proxy, &call)).await.text != repeat.text && agent.runs() > 1
        })
        .await;
    }
}

#[tokio::test]
async fn a_script_with_one_id_can_leave_again_and_its_repeats_may_come_together() {
    let agent = Worker::start().await;
    let (proxy, call) = (Proxy::start(&(source("agents.notes", &agent.url) + TESTER)).await, send("1500"));
    let mut answers = HashSet::new();
    for runs in 1..3 {
        leave(&proxy, &agent, &call).await;
        let repeats = join_all([(); 4].map(|()| proxy.call("notes", &call))).await;
        answers.extend(repeats.iter().map(|it| it.assert_result().to_string()));
        assert_eq!((answers.len(), agent.runs()), (runs, runs));
        // `leave` goes by the next line of the log.
        eventually("all are logged", async || proxy.log().matches("operation=Send").count() == 5 * runs).await;
    }
}

#[tokio::test]
async fn other_content_another_caller_and_an_attended_send_are_new_sends() {
    let agent = Worker::start().await;
    let mut proxy = Proxy::start(&(source("agents.notes", &agent.url) + TESTER + OTHER)).await;
    leave(&proxy, &agent, &send("hold")).await;
    proxy.call("notes", &send("else")).await.assert_result();
    let (hold, all_came) = (send("hold"), async {
        agent.until_runs(4).await;
        agent.release();
    });
    tokio::join!(join_all([(); 2].map(|()| proxy.call_as("other-token", "notes", &hold))), all_came);
    eventually("its outcome is kept", async || proxy.admin("/status").await.json["hosted_tasks"] == 0).await;
    proxy.crash_and_restart().await;
    assert!(proxy.call("notes", &send_03("message/send", "hold")).await.text.contains("done ") && agent.runs() == 4);
}

async fn a_key_gives_the_first_outcome_in_any_dialect_and_after_a_crash(state: &str) {
    let agent = Worker::start().await;
    let mut proxy = Proxy::start(&(private_source("agents.notes", &agent.url) + TESTER + OTHER + state)).await;
    let firsts = join_all([(); 8].map(|()| Answer::of(keyed(&proxy, "a", &send("20"))))).await;
    let id = firsts[0].assert_result()["task"]["id"].as_str().unwrap().to_owned();
    assert!(firsts.iter().all(|it| it.text.contains(&format!("done {id}"))));
    let streamed = Answer::of(keyed(&proxy, "b", &send_streaming("20"))).await;
    tokio::select! {
        _ = Answer::of(keyed(&proxy, "c", &send("hold"))) => panic!("it was answered"),
        () = agent.until_runs(3) => {}
    }

    proxy.crash_and_restart().await;
    let rest =
        proxy.request(reqwest::Method::POST, "/a2a/notes/message:send").bearer_auth(TOKEN).json(&send("20")["params"]);
    let others = [
        send_03("message/send", "20"),
        send_03("message/stream", "20"),
        with_message(later("20"), json!({ "messageId": "2" })),
    ];
    for repeat in others.iter().map(|call| keyed(&proxy, "a", call)).chain([rest.header("idempotency-key", "a")]) {
        let text = Answer::of(repeat).await.text;
        assert!(text.contains(&format!("done {id}")), "{text}");
    }
    let again = Answer::of(keyed(&proxy, "b", &send("20"))).await;
    assert!(
        streamed.text.contains(again.assert_result()["task"]["artifacts"][0]["parts"][0]["text"].as_str().unwrap())
    );
    Answer::of(keyed(&proxy, "a", &send("21"))).await.assert_refused(200, "IDEMPOTENCY_CONFLICT");
    Answer::of(keyed(&proxy, "c", &send("hold"))).await.assert_refused(502, "OUTCOME_UNKNOWN");
    Answer::of(keyed(&proxy, "", &send("20"))).await.assert_refused(400, "BAD_REQUEST");
    assert_eq!(agent.runs(), 3);
    let theirs =
        Answer::of(proxy.post("notes").bearer_auth("other-token").header("idempotency-key", "a").json(&send("20")))
            .await;
    assert!(theirs.assert_result()["task"]["id"] != id && agent.runs() == 4);
    assert_eq!(proxy.call("notes", &rpc("ListTasks", json!({}))).await.assert_result()["totalSize"], 2);
}

#[tokio::test]
async fn a_key_is_free_again_only_if_its_send_did_not_reach_the_agent() {
    let agent = Mock::agent().await;
    let config = |url: &str| {
        source("agents.notes", url) + "card = { name = \"a\", description = \"b\" }\nendpoint = \"/rpc\"\n" + TESTER
    };
    let proxy = Proxy::start(&config(&format!("http://127.0.0.1:{}", free_port()))).await;
    Answer::of(keyed(&proxy, "a", &send("hi"))).await.assert_refused(502, "UPSTREAM_UNREACHABLE");
    proxy.rewrite(&config(&agent.url)).await;
    agent.answer(|_| "nonsense");
    for _ in 0..2 {
        let answer = Answer::of(keyed(&proxy, "a", &send("hi"))).await;
        assert!(
            answer.status == 502 && answer.text.contains("UPSTREAM_INVALID") && agent.calls().len() == 1,
            "{}",
            answer.text
        );
    }
}

async fn a_thousand_callers_who_hang_up_and_retry_each_run_once(state: &str) {
    let agent = Worker::start().await;
    let config = private_source("agents.notes", &agent.url) + TESTER + state;
    let proxies = join_all((0..1 + usize::from(state.contains("redis"))).map(|_| Proxy::start(&config))).await;
    let mut random = fastrand::Rng::with_seed(15);
    let plans =
        Vec::from_iter((0..1000).map(|number| (number, random.bool(), Duration::from_millis(random.u64(..60)))));
    let call = |number: usize, streams| {
        with_message(
            if streams { send_streaming("hold") } else { send("hold") },
            json!({ "messageId": number.to_string() }),
        )
    };
    let (proxies, at) = (&proxies, |number: usize| &proxies[number % proxies.len()]);
    let hang_up = async |&(number, streams, patience): &(usize, bool, Duration)| {
        assert!(timeout(patience, Answer::of(request(at(number), &call(number, streams)))).await.is_err());
    };
    stream::iter(&plans).for_each_concurrent(8, hang_up).await;
    let is_idle = async |proxy: &Proxy| proxy.metric("legation_open_connections").await == Some(0.0);
    drop(
        timeout(
            Duration::from_secs(2),
            eventually("all have left", async || !join_all(proxies.iter().map(is_idle)).await.contains(&false)),
        )
        .await,
    );
    agent.release();
    let retry = async |&(number, streams, _): &(usize, bool, Duration)| {
        let answer = Answer::of(request(at(number + 1), &call(number, streams))).await;
        assert!(answer.text.contains("done "), "{}", answer.text);
    };
    stream::iter(&plans).for_each_concurrent(50, retry).await;
    let runs = agent.log().runs.clone();
    assert_eq!((runs.len(), HashSet::<_>::from_iter(&runs).len()), (1000, 1000));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn with_keys_none_of_a_thousand_runs_twice_though_a_proxy_is_killed() {
    let (agent, redis) = (Worker::start().await, RedisServer::start(&[]));
    let config = private_source("agents.notes", &agent.url) + TESTER + &redis.table();
    let [doomed, survivor] = [Proxy::start(&config).await, Proxy::start(&config).await];
    let attempt = async |number: usize| {
        let (key, patience) = (number.to_string(), Duration::from_millis(number as u64 * 7 % 90));
        let call = with_message(
            if number.is_multiple_of(3) { send_streaming("40") } else { send("40") },
            json!({ "messageId": key }),
        );
        if number == 700 {
            doomed.signal(Signal::SIGKILL);
        }
        drop(timeout(patience, keyed(&doomed, &key, &call).send()).await);
        let text = Answer::of(keyed(&survivor, &key, &call)).await.text;
        assert!(text.contains("done ") || text.contains("OUTCOME_UNKNOWN"), "{text}");
        text.contains("done ")
    };
    let done = stream::iter(0..1000)
        .map(attempt)
        .buffer_unordered(40)
        .filter(|is_done| std::future::ready(*is_done))
        .count()
        .await;
    let runs = agent.log().runs.clone();
    assert!(
        runs.len() == HashSet::<_>::from_iter(&runs).len() && (960..=runs.len()).contains(&done),
        "{done} {}",
        runs.len()
    );
}

#[tokio::test]
async fn the_send_command_survives_a_dropped_connection() {
    let agent = Worker::start().await;
    let proxy = Proxy::start(&(private_source("agents.notes", &agent.url) + TESTER)).await;
    // It drops the reply to the first send that passes.
    let (relay, port) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), proxy.files.port);
    let (url, watched) = (format!("http://{}", relay.local_addr().unwrap()), agent.clone());
    tokio::spawn(async move {
        let has_dropped = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
        while let Ok((client, _)) = relay.accept().await {
            let ((mut from, mut to), (agent, has_dropped)) =
                (client.into_split(), (watched.clone(), has_dropped.clone()));
            let (mut replies, mut requests) = TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split();
            let back = async move {
                let mut bytes = vec![0; 1 << 16];
                while let Ok(count @ 1..) = replies.read(&mut bytes).await {
                    if agent.runs() == 1 && !has_dropped.swap(true, std::sync::atomic::Ordering::Relaxed) {
                        return;
                    }
                    drop(to.write_all(&bytes[..count]).await);
                }
            };
            tokio::spawn(async move {
                tokio::select! { () = back => {}, _ = tokio::io::copy(&mut from, &mut requests) => {} }
            });
        }
    });
    let outcome = proxy.files.run_beside(&["send", "--url", &url, "--token", TOKEN, "notes", "50"]).await;
    assert!(outcome.code == 0 && outcome.stdout.starts_with("done ") && agent.runs() == 1, "{}", outcome.stderr);
    assert_eq!(proxy.log().matches("operation=SendStreamingMessage").count(), 2);
}

#[tokio::test]
async fn shared_tasks_are_served_and_sent_to_without_a_state() {
    let agent = Worker::start().await;
    let proxy =
        Proxy::start(&(source("agents.notes", &agent.url) + TESTER + "[state]\npath = \"none/state.db\"\n")).await;
    for runs in 1..3 {
        let outcome = proxy.files.run_beside(&["send", "--url", &proxy.url, "--token", TOKEN, "notes", "hi"]).await;
        assert!(outcome.code == 0 && agent.runs() == runs, "{}", outcome.stderr);
    }
    Answer::of(keyed(&proxy, "a", &send("hi"))).await.assert_refused(503, "STATE_UNAVAILABLE");
}

#[tokio::test]
async fn a_repeat_of_a_stream_gets_neither_the_question_before_it_nor_a_made_up_task() {
    let agent = Mock::agent().await;
    let proxy = Proxy::before(&agent).await;
    let task =
        |state: &str| json!({ "id": "t", "contextId": "c", "status": { "state": format!("TASK_STATE_{state}") } });
    let event = |result: Value| format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "id": 7, "result": result }));
    let feed = agent.clone();
    agent.answer(move |seen| match seen.json["method"].as_str() {
        Some("GetTask") => failure(seen, -32001),
        _ => feed.stream(event(json!({ "task": task("INPUT_REQUIRED") }))),
    });
    let answer = with_message(send_streaming("yes"), json!({ "taskId": "t" }));
    let message = json!({ "message": { "messageId": "r", "taskId": "t", "role": "ROLE_AGENT", "parts": [{ "text": "did it" }] } });
    let update = json!({ "statusUpdate": { "taskId": "t", "contextId": "c", "status": task("COMPLETED")["status"] } });
    Events::open(keyed(&proxy, "a", &answer)).await.next().await.unwrap();
    let go_on = async {
        sleep(Duration::from_millis(200)).await;
        agent.emit(event(update));
    };
    let (repeat, ()) = tokio::join!(Answer::of(keyed(&proxy, "a", &answer)), go_on);
    assert!(repeat.text.contains("OUTCOME_UNKNOWN"), "{}", repeat.text);

    agent.answer(move |_| ([("content-type", "text/event-stream")], event(message.clone())));
    for _ in 0..2 {
        assert!(Answer::of(keyed(&proxy, "b", &send_streaming("hi"))).await.text.contains("did it"));
    }
    assert_eq!(agent.calls().iter().filter(|it| it.json["method"] != "GetTask").count(), 2);
}
