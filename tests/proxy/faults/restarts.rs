//! Reloads, kills and long use.

use std::cell::RefCell;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::time::sleep;

use super::*;
use crate::fleet::fleet;

/// Each config differs from the last, and every tenth is invalid.
async fn reload(proxy: &Proxy, config: &str, number: usize) {
    let (result, rate) =
        if number % 10 == 9 { ("rejected", "often".into()) } else { ("ok", format!("{}/s", 1_000_000 + number)) };
    let config = format!("{config}[callers.c{number}]\nagents = [\"*\"]\n[policies.default]\nrate = \"{rate}\"\n");
    let edit = |files: &Workspace| {
        fs::rename(files.write("next", files.config(&config)).path("next"), files.path("legation.toml")).unwrap();
        proxy.signal(Signal::SIGHUP);
    };
    proxy.change(result, edit).await;
}

#[tokio::test]
#[ignore = "run by tests/run-faults"]
async fn reloads_fail_no_call_and_break_no_stream() {
    let (agent, count) = (Mock::agent().await, sized(50, 1000));
    let config =
        source("agents.live", &agent.url) + &private_source("agents.notes", &tireless_agent().await) + TESTER + QUIET;
    let proxy = Proxy::start(&config).await;
    let mut streams = Vec::new();
    for _ in 0..count {
        streams.push(proxy.stream_as(TOKEN, "live").await);
    }
    let reloads = async {
        for number in 0..count {
            reload(&proxy, &config, number).await;
            if number % 25 == 24 {
                agent.emit_update(number);
                for events in &mut streams {
                    assert_eq!(events.next().await, Some(Mock::update(number)));
                }
            }
        }
    };
    let calls = under_load(async |_| _ = proxy.call("notes", &send("hi")).await.assert_result(), reloads).await;
    println!("{count} reloads with {count} streams: none broken, and none of {calls} calls failed");
}

#[tokio::test]
#[ignore = "run by tests/run-faults"]
async fn a_killed_proxy_and_a_restarted_redis_lose_no_task_and_show_none() {
    let mut redis = RedisServer::start(&[]);
    let proxies: [_; 3] = fleet(&redis, &(private_source("agents.notes", &tireless_agent().await) + QUIET)).await;
    let (tokens, acknowledged) = ([TOKEN, "other-token"], RefCell::new(Vec::new()));
    let call = async |number: usize| {
        let reply = async {
            let call = with_message(send("hi"), json!({ "messageId": number.to_string() }));
            let request = proxies[number % 3].post("notes").bearer_auth(tokens[number % 2]).json(&call);
            request.send().await?.error_for_status()?.json::<Value>().await
        };
        match reply.await {
            Ok(reply) => acknowledged.borrow_mut().push((reply["result"]["task"]["id"].clone(), number % 2)),
            Err(_) => sleep(Duration::from_millis(5)).await,
        }
    };
    let more_tasks = async || {
        let wanted = acknowledged.borrow().len() + sized(100, 2000);
        eventually("tasks are started", async || acknowledged.borrow().len() > wanted).await;
    };
    let faults = async {
        more_tasks().await;
        proxies[0].signal(Signal::SIGKILL);
        more_tasks().await;
        redis.kill();
        sleep(Duration::from_secs(1)).await;
        redis.restart();
        more_tasks().await;
    };
    under_load(call, faults).await;
    for proxy in &proxies[1..] {
        // For a moment after an outage, a task that is not found may only be waiting at another proxy.
        let unknown = rpc("GetTask", json!({ "id": "unknown" }));
        eventually("it recovers", async || proxy.call("notes", &unknown).await.status == 200).await;
    }
    let acknowledged = acknowledged.into_inner();
    for (id, owner) in acknowledged.clone() {
        let get = rpc("GetTask", json!({ "id": id }));
        proxies[1].call_as(tokens[owner], "notes", &get).await.assert_result();
        proxies[2].call_as(tokens[1 - owner], "notes", &get).await.assert_refused(200, "TASK_NOT_FOUND");
    }
    println!("{} acknowledged tasks: none lost, and none shown to another caller", acknowledged.len());
}

#[tokio::test]
#[ignore = "run by tests/run-faults"]
async fn a_proxy_that_is_killed_at_random_moments_loses_no_task_and_changes_no_owner() {
    let other = "[callers.other]\ntokens = [\"other-token\"]\nagents = [\"*\"]\n";
    let mut proxy =
        Proxy::start(&(private_source("agents.notes", &tireless_agent().await) + TESTER + other + QUIET)).await;
    let (tokens, acknowledged, request) = ([TOKEN, "other-token"], RefCell::new(Vec::new()), proxy.post("notes"));
    let call = async |number: usize| {
        let call = with_message(send("hi"), json!({ "messageId": number.to_string() }));
        let request = request.try_clone().unwrap().bearer_auth(tokens[number % 2]).json(&call);
        match async { request.send().await?.error_for_status()?.json::<Value>().await }.await {
            Ok(reply) => acknowledged.borrow_mut().push((reply["result"]["task"]["id"].clone(), number % 2)),
            Err(_) => sleep(Duration::from_millis(5)).await,
        }
    };
    let (kills, mut random) = (sized(10, 200), fastrand::Rng::with_seed(19));
    let faults = async {
        for _ in 0..kills {
            let wanted = acknowledged.borrow().len() + 110;
            eventually("tasks are started", async || acknowledged.borrow().len() > wanted).await;
            sleep(Duration::from_millis(random.u64(..100))).await;
            proxy.crash_and_restart().await;
        }
    };
    under_load(call, faults).await;
    let acknowledged = acknowledged.into_inner();
    let check = async |(id, owner): &(Value, usize)| {
        let get = rpc("GetTask", json!({ "id": id }));
        proxy.call_as(tokens[*owner], "notes", &get).await.assert_result();
        proxy.call_as(tokens[1 - owner], "notes", &get).await.assert_refused(200, "TASK_NOT_FOUND");
        let intrusion = with_message(send("hi"), json!({ "contextId": id }));
        let refusal = proxy.call_as(tokens[1 - owner], "notes", &intrusion).await;
        assert!(refusal.text.contains("this `contextId` cannot be used"), "{}", refusal.text);
    };
    for some in acknowledged.chunks(16) {
        join_all(some.iter().map(check)).await;
    }
    println!("{kills} kills, {} acknowledged tasks: each has its owner, and so has its context", acknowledged.len());
}

#[tokio::test]
#[ignore = "run by tests/run-faults"]
async fn memory_and_descriptors_level_off() {
    let (streaming, agent, seconds) = (Mock::agent().await, tireless_agent().await, sized(8, 600));
    let hosted = private_source("agents.hosted", &agent) + "lifecycle = \"proxy\"\n";
    let config = source("agents.live", &streaming.url) + &private_source("agents.notes", &agent) + &hosted + TESTER;
    let proxy = Proxy::start(&config).await;
    let call = async |number: usize| {
        match number % 8 {
            0 => drop(proxy.stream_as(TOKEN, "live").await),
            1 => _ = proxy.call("hosted", &send("hi")).await.assert_result(),
            2 => _ = proxy.call("notes", &send_03("message/send", "hi")).await.assert_result(),
            3 => _ = proxy.call("notes", &send(&"x".repeat(50_000))).await.assert_result(),
            4 => _ = proxy.call("notes", &rpc("ListTasks", json!({ "pageSize": 3 }))).await.assert_result(),
            5 => assert_eq!(proxy.call_as("wrong", "notes", &send("hi")).await.status, 401),
            6 => assert_eq!(proxy.get_as(TOKEN, CATALOG_PATH).await.status, 200),
            _ => _ = proxy.call("notes", &send("hi")).await.assert_result(),
        }
        sleep(Duration::from_millis(5)).await;
    };
    let mut samples = Vec::new();
    let time = async {
        for number in 0..seconds {
            tokio::join!(reload(&proxy, &config, number), sleep(Duration::from_secs(1)));
            samples.push((memory(&proxy, "VmRSS"), descriptors(&proxy)));
        }
    };
    let calls = under_load(call, time).await;
    let peak =
        |quarter: &[(usize, usize)]| quarter.iter().fold((0, 0), |peak, it| (it.0.max(peak.0), it.1.max(peak.1)));
    let peaks: Vec<_> = samples.chunks(seconds / 4).map(peak).collect();
    println!("{calls} calls in {seconds} s; the peak (MiB, descriptors) of each quarter: {peaks:?}");
    assert!(peaks[3].0 <= peaks[1].0 + 10 && peaks[3].1 <= peaks[1].1 + 20);
}
