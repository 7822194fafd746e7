//! A fleet whose Redis is watched by three real sentinels, and fails over under load.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;
use crate::hosted::about;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Killed,
    Frozen,
    /// The operator asks for it, and the old primary goes on taking writes.
    Planned,
}

async fn fail_over(fault: Fault) {
    let settings = ["--masterauth", PASSWORD, "--repl-diskless-sync-delay", "0"];
    let mut primary = RedisServer::start(&settings);
    let replica =
        RedisServer::start(&[&settings[..], &["--replicaof", "127.0.0.1", &primary.port.to_string()]].concat());
    eventually("the replica follows", async || primary.command("INFO replication").contains("state=online")).await;
    let sentinels = [(); 3].map(|()| RedisServer::sentinel(&primary, fault == Fault::Killed));
    let know_all = |it: &RedisServer| it.command("INFO sentinel").contains("slaves=1,sentinels=3");
    eventually("the sentinels meet", async || sentinels.iter().all(know_all)).await;

    // The first is not there.
    let ports = [free_port()].into_iter().chain(sentinels.iter().map(|it| it.port));
    let hosts = Vec::from_iter(ports.map(|port| format!("127.0.0.1:{port}"))).join(",");
    let (agent, state) = (
        Mock::with_tasks("1.0").await,
        format!("[state]\nredis_url = \"redis+sentinel://:{PASSWORD}@{hosts}/main/2\"\n"),
    );
    let config = private_source("agents.notes", &agent.url) + TESTER + OTHER + &state;
    let proxies = join_all([Proxy::start(&config), Proxy::start(&config)]).await;

    let (answered, is_done) = (RefCell::new(Vec::new()), Cell::new(false));
    let load = async |proxy: &Proxy| {
        while !is_done.get() {
            let answer = proxy
                .call("notes", &with_message(send("completed"), json!({ "messageId": fastrand::u64(..).to_string() })))
                .await;
            match answer.status {
                200 => answered.borrow_mut().push((Instant::now(), answer.assert_result()["task"]["id"].clone())),
                _ => answer.assert_refused(503, "STATE_UNAVAILABLE"),
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let more_are_answered = async || {
        let wanted = answered.borrow().len() + 50;
        eventually("sends are answered", async || answered.borrow().len() > wanted).await;
    };
    let failover = async {
        more_are_answered().await;
        primary.command("WAIT 1 5000");
        let safe = answered.borrow().len();
        match fault {
            Fault::Killed => primary.kill(),
            Fault::Frozen => primary.signal(Signal::SIGSTOP),
            Fault::Planned => {
                eventually("it begins", async || {
                    sentinels[2].command("SENTINEL FAILOVER main").lines().nth(1) == Some("+OK")
                })
                .await
            }
        }
        let have_moved = async || proxies.iter().all(|proxy| proxy.log().contains("Redis can be written again"));
        eventually("both proxies use the new primary", have_moved).await;
        let moved = answered.borrow().len();
        more_are_answered().await;
        is_done.set(true);
        safe..moved
    };
    let (at_risk, _) = tokio::join!(failover, join_all(proxies.iter().cycle().take(4).map(load)));
    assert!(replica.command("ROLE").contains("master"));

    let (answered, calls) = (answered.take(), agent.calls());
    let messages =
        HashSet::<_>::from_iter(calls.iter().map(|it| it.json["params"]["message"]["messageId"].to_string()));
    assert_eq!(
        (calls.len(), messages.len()),
        (answered.len(), answered.len()),
        "a send ran twice, or was refused and ran"
    );
    let list = rpc("ListTasks", json!({ "pageSize": 1 }));
    eventually("the fleet has caught up", async || {
        join_all(proxies.iter().map(|it| it.call("notes", &list))).await.iter().all(|it| it.status == 200)
    })
    .await;
    let mut lost = 0;
    for ((position, (_, id)), proxy) in answered.iter().enumerate().zip(proxies.iter().cycle()) {
        let is_lost = about(proxy, "GetTask", id).await.json.get("result").is_none();
        assert!(
            !is_lost || (at_risk.start - 4..at_risk.end).contains(&position),
            "{id} is lost; {at_risk:?} were at risk"
        );
        lost += usize::from(is_lost);
        proxy
            .call_as("other-token", "notes", &rpc("GetTask", json!({ "id": id })))
            .await
            .assert_refused(200, "TASK_NOT_FOUND");
    }
    let pause = answered.windows(2).map(|pair| pair[1].0 - pair[0].0).max().unwrap();
    println!("{fault:?}: {lost} of {} tasks lost, and no send answered for {pause:.1?}", answered.len());
    assert!(proxies.iter().all(|proxy| !proxy.log().contains(PASSWORD)));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_primary_that_is_killed_is_replaced() {
    fail_over(Fault::Killed).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_primary_that_is_frozen_is_replaced() {
    fail_over(Fault::Frozen).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_planned_failover_is_followed() {
    fail_over(Fault::Planned).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_service_that_the_sentinels_do_not_know_is_named_as_the_cause() {
    let (primary, agent) = (RedisServer::start(&[]), Mock::agent().await);
    let sentinel = RedisServer::sentinel(&primary, false);
    let state = format!("[state]\nredis_url = \"redis+sentinel://:{PASSWORD}@127.0.0.1:{}/mian\"\n", sentinel.port);
    let proxy = Proxy::start(&(private_source("agents.notes", &agent.url) + TESTER + &state)).await;
    proxy.call("notes", &send("hi")).await.assert_refused(503, "STATE_UNAVAILABLE");
    let status = proxy.admin("/status").await.text;
    assert!(status.contains("No such master") && !status.contains(PASSWORD), "{status}");
}
