//! Several copies of one agent.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::serve::ListenerExt;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::*;

fn config(urls: &[&str], tasks: &str) -> String {
    private_source("agents.notes", "URLS").replace("\"URLS\"", &json!(urls).to_string())
        + &format!("tasks = \"{tasks}\"\n{TESTER}")
}

async fn start(proxy: &Proxy, context: Option<&Value>) -> Value {
    let mut call = send("hi");
    call["params"]["message"]["contextId"] = json!(context);
    proxy.call("notes", &call).await.assert_result()["task"].clone()
}

async fn get(proxy: &Proxy, task: &Value) -> Answer {
    proxy.call("notes", &rpc("GetTask", json!({ "id": task["id"] }))).await
}

#[tokio::test]
async fn follow_ups_return_to_their_replica_across_reloads_and_restarts() {
    for access in ["private", "shared"] {
        let (a, b) = (Mock::replica("a").await, Mock::replica("b").await);
        let mut proxy = Proxy::start(&config(&[&a.url, &b.url], access)).await;
        let mut tasks = Vec::new();
        for context in [None, None, Some(json!("chosen")), Some(json!("other"))] {
            tasks.push(start(&proxy, context.as_ref()).await);
        }
        assert_eq!((a.calls().len(), b.calls().len()), (2, 2), "equals take turns");
        proxy.rewrite(&config(&[&b.url, &a.url], access)).await;
        proxy.crash_and_restart().await;
        for task in tasks.iter().flat_map(|task| [task, task]) {
            assert_eq!(get(&proxy, task).await.assert_result()["metadata"], task["metadata"]);
            assert_eq!(start(&proxy, Some(&task["contextId"])).await["metadata"], task["metadata"]);
        }
        let listed = proxy.call("notes", &rpc("ListTasks", json!({}))).await.assert_result().clone();
        assert!(
            listed["totalSize"] == 12
                && listed["tasks"].as_array().unwrap().iter().all(|task| task["metadata"].is_object()),
            "{listed}"
        );
    }
}

#[tokio::test]
async fn new_work_goes_to_the_least_busy_and_a_stream_outlives_an_added_replica() {
    let (a, b) = (Mock::replica("a").await, Mock::replica("b").await);
    let proxy = Proxy::start(&config(&[&a.url], "private")).await;
    let mut events = Events::open(proxy.post("notes").bearer_auth(TOKEN).json(&send_streaming("hi"))).await;
    events.next().await.unwrap();
    proxy.rewrite(&config(&[&b.url, &a.url], "private")).await;
    for _ in 0..4 {
        assert_eq!(start(&proxy, None).await["metadata"]["at"], "b");
    }
    a.emit_update(1);
    assert_eq!(events.next().await, Some(Mock::update(1)));
    proxy.rewrite(&config(&[&b.url], "private")).await;
    events.assert_ends_with("NOT_FOUND").await;
}

#[tokio::test]
async fn a_dead_replica_is_passed_over_but_its_tasks_are_not_sent_elsewhere() {
    let (a, b) = (Mock::replica("a").await, Mock::replica("b").await);
    let dead = format!("http://127.0.0.1:{}", free_port());
    let proxy = Proxy::start(&config(&[&dead, &a.url], "private")).await;
    let mut task = Value::Null;
    for _ in 0..4 {
        task = start(&proxy, None).await;
    }
    assert_eq!(a.calls().len(), 4);
    assert_eq!(proxy.status_of("notes").await["replicas"][0], json!({ "url": dead, "in_flight": 0, "resting": true }));

    // To the proxy, that is a task whose replica has died.
    let records = rusqlite::Connection::open(proxy.files.path("legation.db")).unwrap();
    records.execute("UPDATE holders SET replica = ?1 WHERE replica = ?2", [&dead, &a.url]).unwrap();
    get(&proxy, &task).await.assert_refused(502, "REPLICA_UNREACHABLE");
    proxy.rewrite(&config(&[&b.url, &a.url], "private")).await;
    let removed = get(&proxy, &task).await;
    removed.assert_refused(502, "REPLICA_UNREACHABLE");
    assert!(a.calls().len() == 4 && b.calls().is_empty() && !removed.text.contains("127.0.0.1"));
}

#[tokio::test]
async fn a_new_context_has_its_replica_before_the_first_reply() {
    let (a, b) = (Mock::agent().await, Mock::agent().await);
    let proxy = Proxy::start(&config(&[&a.url, &b.url], "private")).await;
    let mut call = send("hang");
    call["params"]["message"]["contextId"] = json!("new");
    let both_arrive = eventually("both calls arrive", async || a.calls().len() + b.calls().len() == 2);
    tokio::select! {
        _ = async { tokio::join!(proxy.call("notes", &call), proxy.call("notes", &call)) } => panic!("they hang"),
        () = both_arrive => assert!(a.calls().is_empty() || b.calls().is_empty()),
    }
}

#[tokio::test]
async fn connecting_counts_against_the_timeout_and_the_calls_in_flight() {
    // They take a connection, and never answer its TLS handshake.
    let silent = [(); 3].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let urls = silent.each_ref().map(|it| format!("https://{}", it.local_addr().unwrap()));
    let config = config(&urls.each_ref().map(|url| &**url), "private")
        .replace("tasks =", "card = { name = \"Notes\" }\ntasks =");
    let proxy = Proxy::start(&(config + "[policies.default]\nrequest_timeout_secs = 2\nmax_concurrent = 1")).await;
    let call = send("hi");
    let mut answers = <[_; 2]>::from(tokio::join!(proxy.call("notes", &call), proxy.call("notes", &call)));
    answers.sort_by_key(|answer| answer.status);
    answers[0].assert_refused(429, "TOO_MANY_CONCURRENT");
    answers[1].assert_refused(504, "UPSTREAM_TIMEOUT");
    assert!(answers[1].text.contains("the call was not sent"));
}

#[tokio::test]
async fn a_replica_that_fails_its_sends_is_rested_unless_it_is_the_last() {
    let stream = |seen: &Seen| {
        let error = json!({ "jsonrpc": "2.0", "id": seen.json["id"], "error": { "code": -32603, "message": "no" } });
        ([("content-type", "text/event-stream")], format!("data: {error}\n\n")).into_response()
    };
    let ways: [fn(&Seen) -> _; 5] = [
        |seen| (StatusCode::FAILED_DEPENDENCY, failure(seen, -32055)).into_response(),
        |_| StatusCode::SERVICE_UNAVAILABLE.into_response(),
        |_| "nonsense".into_response(),
        |seen| failure(seen, -32603),
        stream,
    ];
    for fail in ways {
        let (bad, good) = (Mock::agent().await, Mock::replica("b").await);
        bad.answer(fail);
        let proxy = Proxy::start(&config(&[&bad.url, &good.url], "private")).await;
        while bad.calls().len() < 3 {
            assert!(good.calls().len() < 10);
            proxy.call("notes", &send("hi")).await;
        }
        assert_eq!(proxy.status_of("notes").await["replicas"][0]["resting"], true);
        assert_eq!(start(&proxy, None).await["metadata"]["at"], "b");
        assert_eq!(start(&proxy, None).await["metadata"]["at"], "b");

        good.answer(fail);
        for _ in 0..8 {
            proxy.call("notes", &send("hi")).await;
        }
        assert!(bad.calls().len() > 3);
        assert_eq!(proxy.status_of("notes").await["state"], "down");
    }
}

#[tokio::test]
async fn a_source_whose_sends_all_time_out_is_down() {
    let agent = Mock::agent().await;
    let brief = "policy = \"brief\"\n[policies.brief]\nrequest_timeout_secs = 1\n";
    let proxy = Proxy::start(&(source("agents.notes", &agent.url) + brief + TESTER)).await;
    let call = send("hang");
    for answer in futures_util::future::join_all([(); 3].map(|()| proxy.call("notes", &call))).await {
        answer.assert_refused(504, "UPSTREAM_TIMEOUT");
    }
    let status = proxy.status_of("notes").await;
    assert!(status["state"] == "down" && status["last_error"] == "no reply within 1 s", "{status}");
}

#[tokio::test]
async fn a_callers_own_mistakes_rest_no_replica() {
    let (a, b) = (Mock::agent().await, Mock::agent().await);
    [&a, &b].iter().for_each(|replica| replica.answer(|seen| failure(seen, -32602)));
    let proxy = Proxy::start(&config(&[&a.url, &b.url], "private")).await;
    for _ in 0..8 {
        proxy.call("notes", &send("hi")).await;
    }
    let status = proxy.status_of("notes").await;
    assert!(status["state"] == "up" && status["replicas"][0]["resting"] == false, "{status}");
}

#[tokio::test]
async fn weights_split_new_work_whatever_the_load_and_zero_drains() {
    let (old, new) = (Mock::replica("a").await, Mock::replica("b").await);
    let weighted = |[first, second]: [u32; 2]| {
        let list =
            format!("[{{ url = '{}', weight = {first} }}, {{ url = '{}', weight = {second} }}]", old.url, new.url);
        private_source("agents.notes", "URLS").replace("\"URLS\"", &list) + TESTER
    };
    let proxy = Proxy::start(&weighted([9, 1])).await;
    let _busy = Events::open(proxy.post("notes").bearer_auth(TOKEN).json(&send_streaming("hi"))).await;
    let mut tasks = Vec::new();
    for _ in 0..39 {
        tasks.push(start(&proxy, None).await);
    }
    assert_eq!((old.calls().len(), new.calls().len()), (36, 4));

    proxy.rewrite(&weighted([0, 1])).await;
    for task in &tasks {
        assert_eq!(start(&proxy, None).await["metadata"]["at"], "b");
        assert_eq!(start(&proxy, Some(&task["contextId"])).await["metadata"], task["metadata"]);
    }
}

#[test]
fn a_mistake_about_replicas_is_named() {
    let mistakes = [
        ("[{ url = 'http://a', weight = 0 }]", "give one a weight above 0"),
        ("[{ url = 'http://a', weight = -1 }]", "0 to 1000000"),
        ("[{ url = 'http://a', wieght = 1 }]", "`weight`"),
        ("'http://127.0.0.1'\nreplicas = 'dns'", "with a host name"),
        ("['http://a', 'http://b']\nreplicas = 'dns'", "one `base_url`"),
    ];
    for (base_url, told) in mistakes {
        let outcome =
            Workspace::new().write("legation.toml", format!("[agents.a]\nbase_url = {base_url}\n")).run(&["check"]);
        assert!(
            outcome.code == 1 && outcome.stderr.contains(told) && outcome.stderr.contains("legation.toml:"),
            "{}",
            outcome.stderr
        );
    }
}

#[tokio::test]
async fn each_address_of_a_name_can_be_a_replica_that_keeps_its_tasks() {
    let (port, dns) = (free_port(), DnsServer::start(&["127.0.0.1", "127.0.0.2"]).await);
    let mut pods = Vec::new();
    for host in 1..=3 {
        let pod = Mock::on(String::new(), TcpListener::bind((format!("127.0.0.{host}"), port)).await.unwrap());
        let sends = std::sync::Mutex::new(0..);
        pod.answer(move |seen| {
            let new_id = || json!(format!("{host}-{}", sends.lock().unwrap().next().unwrap()));
            let id = seen.json["params"].get("id").cloned().unwrap_or_else(new_id);
            success(seen, json!({ "id": id, "status": { "state": "completed" }, "metadata": { "at": host } }))
        });
        // The first has no card, which must not withdraw the agent.
        pods.push(if host == 1 { pod } else { pod.with_card() });
    }
    let source = private_source("agents.notes", &format!("http://pods.example:{port}"));
    let config = format!("{source}replicas = 'dns'\n[egress]\ndns_servers = ['{}']\n{TESTER}", dns.address);
    let mut proxy = Proxy::start(&config).await;
    let tasks = [start(&proxy, None).await, start(&proxy, None).await];
    assert_eq!(tasks.each_ref().map(|task| &task["metadata"]["at"]), [1, 2]);
    assert_eq!(pods[1].last_call().header("host"), Some(&*format!("pods.example:{port}")));

    dns.answer(&["127.0.0.3", "127.0.0.2"]);
    proxy.crash_and_restart().await;
    get(&proxy, &tasks[0]).await.assert_refused(502, "REPLICA_UNREACHABLE");
    for _ in 0..2 {
        assert_eq!(get(&proxy, &tasks[1]).await.assert_result()["metadata"]["at"], 2);
        start(&proxy, None).await;
    }
    assert_eq!(pods[2].calls().len(), 1);
    assert_eq!(proxy.files.run_beside(&["check", "--probe"]).await.code, 0);
    assert_eq!(pods[2].calls().len(), 2);
}

#[tokio::test]
async fn a_known_address_serves_while_dns_is_silent_but_not_once_the_name_is_gone() {
    let (agent, dns) = (Mock::agent().await, DnsServer::start(&["127.0.0.1"]).await);
    let config = source("agents.notes", &agent.url.replace("127.0.0.1", "agent.example"));
    let proxy = Proxy::start(&format!("{config}[egress]\ndns_servers = ['{}']\n{TESTER}", dns.address)).await;
    dns.fall_silent();
    proxy.call("notes", &send("hi")).await.assert_result();
    dns.answer(&[]);
    eventually("the name is gone", async || proxy.call("notes", &send("hi")).await.status == 502).await;
}

#[tokio::test]
async fn a_card_that_arrives_does_not_hide_calls_that_fail() {
    let agent = Mock::agent().await;
    agent.answer(|_| StatusCode::UNAUTHORIZED);
    let config = |token| {
        format!("{}token = '{token}'\n[catalog]\nrefresh_secs = 1\n{TESTER}", source("agents.notes", &agent.url))
    };
    let proxy = Proxy::start(&config("wrong")).await;
    proxy.call("notes", &send("hi")).await.assert_refused(502, "UPSTREAM_REFUSED");
    let fetched = agent.fetches().len();
    eventually("the card has been refreshed", async || agent.fetches().len() > fetched + 1).await;
    assert_eq!(proxy.status_of("notes").await["state"], "down");
    proxy.rewrite(&config("right")).await;
    eventually("the new token starts afresh", async || proxy.status_of("notes").await["state"] == "up").await;
}

#[tokio::test]
async fn a_connection_is_not_reused_past_the_limit_that_its_server_announced() {
    for (announced, connections) in [("max=100, timeout=0", 2), ("timeout=60", 1)] {
        let (listener, accepted) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicUsize::new(0)));
        let (url, counter) = (format!("http://{}", listener.local_addr().unwrap()), accepted.clone());
        let agent = Mock::on(url, listener.tap_io(move |_| _ = counter.fetch_add(1, Relaxed)));
        agent.answer(move |seen| ([("keep-alive", announced)], failure(seen, -32001)));
        let proxy =
            Proxy::start(&format!("{}card = {{}}\nprotocol = '1.0'\n{TESTER}", source("agents.notes", &agent.url)))
                .await;
        // On one connection, so that both calls use one thread's pool.
        let body = rpc("GetTask", json!({ "id": "t1" })).to_string();
        let call = Raw::head(&format!("Content-Length: {}", body.len())) + &body;
        let mut raw = Raw::open(&proxy, &call).await;
        raw.expect("-32001").await;
        raw.write(&call).await;
        raw.expect("-32001").await;
        assert_eq!(accepted.load(Relaxed), connections, "{announced}");
    }
}
