//! Starting, stopping and slow clients.

use std::cell::Cell;
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::net::{TcpListener, TcpStream};

use crate::harness::*;

#[tokio::test]
async fn a_port_in_use_is_an_error() {
    let files = Workspace::new();
    let _taken = TcpListener::bind(("127.0.0.1", files.port)).await.unwrap();
    let outcome = files.write("legation.toml", files.config("")).run(&["run"]);
    assert!(
        outcome.code == 1 && outcome.stderr.contains(&format!("cannot listen on 127.0.0.1:{}", files.port)),
        "{}",
        outcome.stderr
    );
}

#[tokio::test]
async fn sigterm_lets_open_work_finish_and_exits_once_idle() {
    let agent = Mock::agent().await;
    let config = format!("drain_secs = 600\nheader_timeout_secs = 600\n{}{TESTER}", source("agents.notes", &agent.url));
    let mut proxy = Proxy::start(&config).await;
    let _idle = Raw::open(&proxy, "").await;
    let mut events = proxy.stream_as(TOKEN, "notes").await;
    proxy.signal(Signal::SIGTERM);
    eventually("the port is closed", async || TcpStream::connect(("127.0.0.1", proxy.files.port)).await.is_err()).await;
    agent.emit_update(1);
    assert_eq!(events.next().await, Some(Mock::update(1)));
    agent.release();
    assert_eq!(events.next().await, None);
    assert!(proxy.exit_status().await.success());
    assert!(proxy.log().contains("operation=SendStreamingMessage"), "the log was flushed");
}

#[tokio::test]
async fn a_stream_that_outlasts_the_drain_is_told() {
    for (signal, drain_secs) in [(Signal::SIGTERM, 1), (Signal::SIGINT, 600)] {
        let agent = Mock::agent().await;
        let mut proxy =
            Proxy::start(&format!("drain_secs = {drain_secs}\n{}{TESTER}", source("agents.notes", &agent.url))).await;
        let mut events = proxy.stream_as(TOKEN, "notes").await;
        proxy.signal(signal);
        events.assert_ends_with("SHUTTING_DOWN").await;
        assert!(proxy.exit_status().await.success());
    }
}

#[tokio::test]
async fn slow_clients_are_dropped() {
    let agent = Mock::agent().await;
    let proxy = Proxy::start(&format!(
        "header_timeout_secs = 1\nbody_timeout_secs = 1\n{}{TESTER}",
        source("agents.notes", &agent.url)
    ))
    .await;
    let mut silent = Raw::open(&proxy, "").await;
    let mut idle = Raw::open(&proxy, "GET /healthz HTTP/1.1\r\nHost: proxy\r\n\r\n").await;
    let mut slow_body = Raw::open(&proxy, Raw::head("Content-Length: 99") + "{").await;
    let mut dripping = Raw::open(&proxy, "GET /healthz HTTP/1.1\r\nX-Slow: ").await;
    eventually("the dripping client is cut off", async || {
        tokio::time::sleep(Duration::from_millis(50)).await;
        !dripping.write("a").await
    })
    .await;
    slow_body.expect("SLOW_REQUEST").await;
    for connection in [&mut silent, &mut idle, &mut slow_body] {
        connection.expect_close().await;
    }
}

#[tokio::test]
async fn an_upgrade_refuses_no_connection_and_open_work_ends_in_the_old_process() {
    let (agent, hosted) = (Mock::agent().await, Mock::agent().await);
    let hosting = private_source("agents.notes", &hosted.url) + "lifecycle = \"proxy\"\n";
    let mut proxy = Proxy::start(&format!("{}{hosting}{TESTER}", source("agents.live", &agent.url))).await;
    let mut events = proxy.stream_as(TOKEN, "live").await;
    let task = crate::hosted::start(&proxy, &hosted).await;

    let (client, url) = (client_trusting(&[]).pool_max_idle_per_host(0).build().unwrap(), proxy.url.clone());
    let (is_done, served) = (Cell::new(false), Cell::new(0));
    let load = async {
        while !is_done.get() {
            Answer::of(client.post(format!("{url}/a2a/live")).bearer_auth(TOKEN).json(&send("hi")))
                .await
                .assert_result();
            served.set(served.get() + 1);
        }
    };
    let upgrade = async {
        let (mut old, before) = (proxy.upgrade().await, served.get());
        eventually("the new process serves", async || served.get() > before + 200).await;
        // Long enough for the new process to have looked for orphans.
        tokio::time::sleep(Duration::from_secs(1)).await;
        agent.emit_update(1);
        assert_eq!(events.next().await, Some(Mock::update(1)));
        agent.release();
        hosted.release();
        assert_eq!(events.next().await, None);
        eventually("the old process exits", async || old.try_wait().unwrap().is_some()).await;
        assert!(old.wait().unwrap().success());
        crate::hosted::until_state(&proxy, &task, "TASK_STATE_COMPLETED").await;
        is_done.set(true);
    };
    tokio::join!(load, upgrade);
}

#[tokio::test]
async fn a_failed_upgrade_leaves_the_old_process_serving() {
    let agent = Mock::agent().await;
    let mut proxy = Proxy::before(&agent).await;
    let taken = format!("grpc_listen = \"{}\"\n", agent.url.trim_start_matches("http://"));
    proxy.rewrite(&(taken + &source("agents.notes", &agent.url) + TESTER)).await;
    assert_eq!(proxy.fail_to_upgrade().await.wait().unwrap().code(), Some(1));
    proxy.call("notes", &send("hi")).await.assert_result();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_call_leaves_no_timer_thread_ticking() {
    let agent = Mock::with_tasks("1.0").await;
    let proxy = Proxy::start(&(private_source("agents.notes", &agent.url) + TESTER)).await;
    proxy.call("notes", &later("working")).await.assert_result();
    let threads = std::fs::read_dir(format!("/proc/{}/task", proxy.pid())).unwrap();
    let names = String::from_iter(threads.flat_map(|it| std::fs::read_to_string(it?.path().join("comm"))));
    assert!(names.contains("store-writer") && !names.contains("Timer thread"), "{names}");
}
