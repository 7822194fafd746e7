//! Several proxies on one Redis.

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;
use crate::hosted::{about, start, until_state};
use crate::pairing::{new_code, redeem};

const HOSTED: &str = "lifecycle = \"proxy\"\n[webhooks]\nallowed_private_hosts = [\"127.0.0.1\"]\n";

pub async fn fleet<const N: usize>(redis: &RedisServer, config: &str) -> [Proxy; N] {
    let config = format!("{config}{TESTER}{OTHER}{}", redis.table());
    join_all((0..N).map(|_| Proxy::start(&config))).await.try_into().ok().unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn three_proxies_admit_exactly_a_burst_between_them() {
    let (redis, agent) = (RedisServer::start(&[]), Mock::agent().await);
    let policies = "[policies.default]\nrate = \"25/day\"\n[policies.unauthenticated]\nrate = \"4/day\"\n";
    let proxies: [_; 3] = fleet(&redis, &(source("agents.notes", &agent.url) + policies)).await;
    for (token, status, burst) in [(TOKEN, 200, 25), ("wrong", 401, 4)] {
        let call = send("hi");
        let answers = join_all(proxies.iter().cycle().take(90).map(|it| it.call_as(token, "notes", &call))).await;
        let (admitted, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|it| it.status == status);
        assert_eq!(admitted.len(), burst);
        assert!(refused.iter().all(|it| it.status == 429 && it.header("retry-after").parse::<u32>().unwrap() > 3000));
    }
    assert_eq!(agent.calls().len(), 25);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn owners_replicas_and_pairings_hold_on_every_proxy() {
    let (redis, replicas) = (RedisServer::start(&[]), [Mock::replica("a").await, Mock::replica("b").await]);
    let urls = json!([replicas[0].url, replicas[1].url]).to_string();
    let config = private_source("agents.notes", "").replace("\"\"", &urls) + "[callers.partner]\nagents = [\"*\"]\n";
    let [first, second] = fleet(&redis, &config).await;
    for _ in 0..4 {
        let task = first.call("notes", &send("hi")).await.assert_result()["task"].clone();
        assert_eq!(about(&second, "GetTask", &task["id"]).await.assert_result()["metadata"], task["metadata"]);
        let stranger = second.call_as("other-token", "notes", &rpc("GetTask", json!({ "id": task["id"] }))).await;
        stranger.assert_refused(200, "TASK_NOT_FOUND");
    }
    assert_eq!(second.call("notes", &rpc("ListTasks", json!({}))).await.assert_result()["totalSize"], 4);

    let code = new_code(&first);
    let token = redeem(&second, &code, 0).await.json["token"].as_str().unwrap().to_owned();
    assert_eq!(redeem(&first, &code, 0).await.status, 403);
    let mut events = Events::open(first.post("notes").bearer_auth(&token).json(&send_streaming("hi"))).await;
    events.next().await.unwrap();
    let list = second.files.run(&["pair", "list"]).stdout;
    assert_eq!(second.files.run(&["pair", "revoke", &list.lines().nth(1).unwrap()[..8]]).code, 0);
    events.assert_ends_with("UNAUTHENTICATED").await;
    assert!(!first.files.path("legation.db").exists());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hosted_task_is_followed_and_cancelled_on_another_proxy() {
    let (redis, agent) = (RedisServer::start(&[]), Mock::agent().await);
    let [host, other] = fleet(&redis, &(private_source("agents.notes", &agent.url) + HOSTED)).await;
    for end in ["TASK_STATE_COMPLETED", "TASK_STATE_CANCELED"] {
        let id = start(&host, &agent).await;
        let subscribe = rpc("SubscribeToTask", json!({ "id": id }));
        let mut events = Events::open(other.post("notes").bearer_auth(TOKEN).json(&subscribe)).await;
        assert_eq!(events.next().await.unwrap()["result"]["task"]["status"]["state"], "TASK_STATE_WORKING");
        match end {
            "TASK_STATE_COMPLETED" => agent.release(),
            _ => assert_eq!(about(&other, "CancelTask", &id).await.assert_result()["status"]["state"], end),
        }
        if end == "TASK_STATE_COMPLETED" {
            assert!(events.next().await.unwrap()["result"]["artifactUpdate"].is_object());
        }
        assert_eq!(events.next().await.unwrap()["result"]["statusUpdate"]["status"]["state"], end);
        agent.until_open_calls(0).await;
        until_state(&host, &id, end).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_dead_proxys_task_fails_and_its_delivery_moves_on() {
    let (redis, agent, receiver) = (RedisServer::start(&[]), Mock::agent().await, Receiver::start().await);
    let config = private_source("agents.notes", &agent.url) + HOSTED;
    let [doomed] = fleet(&redis, &config).await;
    let mut call = send("hi");
    call["params"]["configuration"] = json!({ "taskPushNotificationConfig": { "url": receiver.url } });
    receiver.set_down(true);
    let done = doomed.call("notes", &call).await.assert_result()["task"]["id"].clone();
    receiver.until_refused(1).await;
    let cut_off = start(&doomed, &agent).await;
    drop(doomed);

    receiver.set_down(false);
    let [heir, _] = fleet(&redis, &config).await;
    assert!(until_state(&heir, &cut_off, "TASK_STATE_FAILED").await.to_string().contains("outcome is unknown"));
    assert_eq!(receiver.until(1).await.iter().map(|it| &it.json["task"]["id"]).collect::<Vec<_>>(), [&done]);
    assert_eq!(agent.calls().len(), 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_redis_only_what_needs_an_owner_is_refused() {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let (mut redis, agent) = (RedisServer::start(&[]), Mock::agent().await);
        let open = source("agents.open", &agent.url) + "policy = \"few\"\n[policies.few]\nrate = \"3/day\"\n";
        let [proxy] = fleet(&redis, &(private_source("agents.notes", &agent.url) + &open)).await;
        proxy.call("open", &send("hi")).await.assert_result();
        let (call, id) = (send("hang"), json!("t1"));
        let outage = async {
            agent.until_open_calls(1).await;
            redis.signal(signal);
            about(&proxy, "GetTask", &id).await.assert_refused(503, "STATE_UNAVAILABLE");
            agent.release();
        };
        tokio::join!(proxy.call("notes", &call), outage).0.assert_result();

        proxy.call("notes", &send("hi")).await.assert_refused(503, "STATE_UNAVAILABLE");
        assert_eq!(proxy.card("notes").await.status, 200);
        for status in [200, 200, 429] {
            assert_eq!(proxy.call("open", &send("hi")).await.status, status);
        }
        assert_eq!(agent.calls().len(), 4);
        assert!(!(proxy.log() + &proxy.admin("/status").await.text).contains(PASSWORD));

        if signal == Signal::SIGSTOP {
            redis.signal(Signal::SIGCONT)
        } else {
            redis.restart()
        }
        eventually("it recovers", async || about(&proxy, "GetTask", &id).await.status == 200).await;
        about(&proxy, "GetTask", &id).await.assert_result();
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_newer_format_or_a_full_redis_is_503() {
    let (redis, agent) = (RedisServer::start(&[]), Mock::agent().await);
    let [proxy] = fleet(&redis, &private_source("agents.notes", &agent.url)).await;
    let cases = [
        ("SET legation:format 4", "version 4", "SET legation:format 3"),
        ("CONFIG SET maxmemory 1", "maxmemory", "CONFIG SET maxmemory 0"),
    ];
    for (harm, cause, cure) in cases {
        redis.command(harm);
        eventually(cause, async || proxy.admin("/status").await.json["state"].to_string().contains(cause)).await;
        proxy.call("notes", &send("hi")).await.assert_refused(503, "STATE_UNAVAILABLE");
        redis.command(cure);
        eventually("it recovers", async || proxy.call("notes", &send("hi")).await.status == 200).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_is_reached_over_mutual_tls_and_only_if_trusted() {
    let (authority, agent, port) = (Authority::new(), Mock::agent().await, free_port());
    let pki = Workspace::new();
    pki.write("ca.pem", authority.pem()).write("own.pem", authority.issue("127.0.0.1", 2999));
    pki.write("wrong.pem", Authority::new().pem());
    let [ca, own, wrong] = ["ca.pem", "own.pem", "wrong.pem"].map(|it| pki.path(it).display().to_string());
    let _redis = RedisServer::start(&[
        "--tls-port",
        &port.to_string(),
        "--tls-cert-file",
        &own,
        "--tls-key-file",
        &own,
        "--tls-ca-cert-file",
        &ca,
    ]);
    for (trusted, status) in [(&ca, 200), (&wrong, 503)] {
        let tls = format!("tls = {{ ca_file = \"{trusted}\", cert_file = \"{own}\", key_file = \"{own}\" }}");
        let state = format!("[state]\nredis_url = \"rediss://:{PASSWORD}@127.0.0.1:{port}/2\"\n{tls}");
        let proxy = Proxy::start(&(private_source("agents.notes", &agent.url) + TESTER + &state)).await;
        assert_eq!(proxy.call("notes", &send("hi")).await.status, status);
    }
}

#[test]
fn a_mistyped_redis_url_is_named_and_not_quoted() {
    for url in ["redis://:top/secret@host", "redis://me:1/secret@host", "http://:secret@host", "host:6379?secret"] {
        let files = Workspace::new();
        let outcome = files.write("legation.toml", format!("[state]\nredis_url = \"{url}\"")).run(&["check"]);
        assert!(
            outcome.code == 1 && outcome.stderr.contains("redis_url") && !outcome.stderr.contains("secret"),
            "{url}"
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_redis_is_still_read_and_its_queue_delivered() {
    let (redis, agent, receiver) = (RedisServer::start(&[]), Mock::agent().await, Receiver::start().await);
    let [proxy] = fleet(&redis, &(private_source("agents.notes", &agent.url) + HOSTED)).await;
    let mut call = send("hi");
    call["params"]["configuration"] = json!({ "taskPushNotificationConfig": { "url": receiver.url } });
    receiver.set_down(true);
    let id = proxy.call("notes", &call).await.assert_result()["task"]["id"].clone();
    redis.command("CONFIG SET maxmemory 1");
    proxy.log_line("Redis is full").await;
    receiver.set_down(false);
    assert_eq!(receiver.until(1).await[0].json["task"]["id"], id);
    about(&proxy, "GetTask", &id).await.assert_result();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_drain_waits_for_records_that_redis_has_not_taken() {
    let (mut redis, agent) = (RedisServer::start(&[]), Mock::agent().await);
    let [mut leaving, staying] = fleet(&redis, &private_source("agents.notes", &agent.url)).await;
    let outage = async {
        agent.until_open_calls(1).await;
        redis.kill();
        agent.release();
    };
    let call = send("hang");
    tokio::join!(leaving.call("notes", &call), outage).0.assert_result();
    leaving.signal(Signal::SIGTERM);
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    redis.restart();
    let mut intrusion = send("hi");
    intrusion["params"]["message"]["contextId"] = json!("c1");
    let intrude = async || staying.call_as("other-token", "notes", &intrusion).await;
    eventually("it recovers", async || intrude().await.status != 503).await;
    intrude().await.assert_refused(200, "CONTEXT_DENIED");
    about(&staying, "GetTask", &json!("t1")).await.assert_result();
    assert!(leaving.exit_status().await.success());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn wrong_pairing_codes_count_across_the_fleet() {
    let redis = RedisServer::start(&[]);
    let proxies: [_; 2] = fleet(&redis, "[callers.partner]\nagents = [\"*\"]\n").await;
    for proxy in proxies.iter().cycle().take(5) {
        assert_eq!(redeem(proxy, "wrong", 0).await.status, 403);
    }
    for proxy in &proxies {
        assert_eq!(redeem(proxy, &new_code(proxy), 0).await.status, 429);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_redis_lists_tasks_whose_state_it_cannot_update() {
    let (redis, agent) = (RedisServer::start(&[]), Mock::with_tasks("1.0").await);
    let [proxy] = fleet(&redis, &private_source("agents.notes", &agent.url)).await;
    proxy.call("notes", &later("working")).await.assert_result();
    redis.command("CONFIG SET maxmemory 1");
    eventually("it is full", async || proxy.admin("/status").await.text.contains("maxmemory")).await;
    for _ in 0..2 {
        let list = proxy.call("notes", &rpc("ListTasks", json!({}))).await;
        assert_eq!(list.assert_result()["tasks"][0]["status"]["state"], "TASK_STATE_COMPLETED");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn no_proxy_lists_tasks_while_one_holds_a_new_task_back() {
    let (redis, agent) = (RedisServer::start(&[]), Mock::agent().await);
    let [holding, other] = fleet(&redis, &private_source("agents.notes", &agent.url)).await;
    let (call, list) = (send("hang"), rpc("ListTasks", json!({})));
    let fill = async {
        agent.until_open_calls(1).await;
        redis.command("CONFIG SET maxmemory 1");
        agent.release();
    };
    tokio::join!(holding.call("notes", &call), fill).0.assert_result();
    holding.call("notes", &list).await.assert_refused(503, "STATE_UNAVAILABLE");
    eventually("the other knows", async || other.call("notes", &list).await.status == 503).await;
    redis.command("CONFIG SET maxmemory 0");
    eventually("it is listed", async || other.call("notes", &list).await.json["result"]["totalSize"] == 1).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_result_that_redis_hangs_up_on_fails_only_its_own_task() {
    for limit in ["--proto-max-bulk-len", "--client-query-buffer-limit"] {
        let (redis, agent) = (RedisServer::start(&[limit, "1mb"]), Mock::agent().await);
        agent.answer(|seen| {
            let bytes = seen.json["params"]["message"]["parts"][0]["text"].as_str().unwrap().parse().unwrap();
            let parts = json!([{ "text": "x".repeat(bytes) }]);
            success(seen, json!({ "message": { "messageId": "r", "role": "ROLE_AGENT", "parts": parts } }))
        });
        let [proxy, other] = fleet(&redis, &(private_source("agents.notes", &agent.url) + HOSTED)).await;
        for (bytes, kept_as) in [("2000000", "TASK_STATE_FAILED"), ("900000", "TASK_STATE_COMPLETED")] {
            let task = proxy.call("notes", &send(bytes)).await.assert_result()["task"].clone();
            assert_eq!(task["status"]["state"], "TASK_STATE_COMPLETED");
            until_state(&other, &task["id"], kept_as).await;
        }
        assert!(proxy.log().contains("proto-max-bulk-len") && !proxy.log().contains("cannot use Redis"));
    }
}
