//! The state file: crashes, failures, and files that must not be touched.

use std::fs;
use std::sync::Mutex;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use nix::sys::signal::Signal;
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::harness::*;

async fn before(agent: &Mock, state: &str) -> Proxy {
    Proxy::start(&format!("{}{TESTER}[state]\n{state}", private_source("agents.notes", &agent.url))).await
}

async fn get(proxy: &Proxy, id: &Value) -> Answer {
    proxy.call("notes", &rpc("GetTask", json!({ "id": id }))).await
}

async fn start(proxy: &Proxy) -> Value {
    proxy.call("notes", &later("working")).await.assert_result()["task"]["id"].clone()
}

#[tokio::test]
async fn every_id_that_a_caller_has_seen_keeps_its_owner_and_replica_through_a_kill_under_load() {
    let replicas = [Mock::replica("a").await, Mock::replica("b").await];
    let urls = json!([replicas[0].url, replicas[1].url]).to_string();
    let mut proxy = Proxy::start(&(private_source("agents.notes", "").replace("\"\"", &urls) + TESTER + OTHER)).await;
    assert!(!proxy.files.path("legation.db").exists(), "it is made on first use");
    let seen = Mutex::new(Vec::new());
    let load = join_all((0..8).map(async |caller| {
        let call = if caller % 2 == 0 { later("working") } else { send_streaming("working") };
        loop {
            let mut response = proxy.post("notes").bearer_auth(TOKEN).json(&call).send().await.ok()?;
            let chunk = response.chunk().await.ok()??;
            let reply: Value = serde_json::from_slice(chunk.strip_prefix(b"data:").unwrap_or(&chunk)).ok()?;
            let mut seen = seen.lock().unwrap();
            seen.push(reply["result"]["task"]["id"].clone());
            if seen.len() == 200 {
                proxy.signal(Signal::SIGKILL);
            }
        }
    }));
    let _: Vec<Option<()>> = load.await;
    proxy.crash_and_restart().await;
    let seen = seen.into_inner().unwrap();
    assert!(seen.len() >= 200);
    for id in seen {
        get(&proxy, &id).await.assert_result();
        proxy
            .call_as("other-token", "notes", &rpc("GetTask", json!({ "id": id })))
            .await
            .assert_refused(200, "TASK_NOT_FOUND");
    }
}

#[tokio::test]
async fn records_reach_the_file_itself_before_the_log_is_full() {
    let agent = Mock::with_tasks("1.0").await;
    let proxy = before(&agent, "").await;
    let copy = proxy.files.path("without-its-log.db");
    let records = || {
        fs::copy(proxy.files.path("legation.db"), &copy).unwrap();
        Connection::open(&copy)?.query_row("SELECT count(*) FROM tasks", [], |row| row.get::<_, i64>(0))
    };
    for count in 1..=2 {
        start(&proxy).await;
        eventually("it is flushed", async || records() == Ok(count)).await;
    }
}

#[tokio::test]
async fn a_locked_store_refuses_new_sends_keeps_won_replies_and_recovers() {
    let agent = Mock::with_tasks("1.0").await;
    let proxy = before(&agent, "").await;
    let earlier = start(&proxy).await;
    let intruder = Connection::open(proxy.files.path("legation.db")).unwrap();
    intruder.execute_batch("BEGIN IMMEDIATE").unwrap();

    let won = start(&proxy).await;
    proxy.call("notes", &later("working")).await.assert_refused(503, "STATE_UNAVAILABLE");
    assert_eq!(agent.calls().len(), 2);
    get(&proxy, &earlier).await.assert_result();
    get(&proxy, &won).await.assert_refused(503, "STATE_UNAVAILABLE");
    assert_eq!(proxy.metric("legation_state_writable").await, Some(0.0));

    drop(intruder);
    eventually("the record is written", async || get(&proxy, &won).await.status == 200).await;
    get(&proxy, &won).await.assert_result();
    eventually("sends are taken again", async || proxy.call("notes", &later("working")).await.status == 200).await;
}

#[tokio::test]
async fn a_missing_folder_is_503_until_it_is_there() {
    let agent = Mock::with_tasks("1.0").await;
    let proxy = before(&agent, "path = \"later/state.db\"").await;
    proxy.call("notes", &later("working")).await.assert_refused(503, "STATE_UNAVAILABLE");
    assert!(agent.calls().is_empty());
    fs::create_dir(proxy.files.path("later")).unwrap();
    eventually("the file is made", async || proxy.call("notes", &later("working")).await.status == 200).await;
}

#[tokio::test]
async fn a_file_that_is_moved_or_replaced_is_noticed_and_may_be_put_back() {
    let agent = Mock::with_tasks("1.0").await;
    let proxy = before(&agent, "").await;
    let (id, [path, away]) = (start(&proxy).await, ["legation.db", "away.db"].map(|name| proxy.files.path(name)));
    // Replaced first, while some of the proxy's connections to it are still to be made.
    for is_replaced in [true, false] {
        fs::rename(&path, &away).unwrap();
        if is_replaced {
            fs::copy(&away, &path).unwrap();
            proxy.call("notes", &rpc("ListTasks", json!({}))).await;
        }
        let last_error = async || proxy.admin("/status").await.json["state"]["last_error"].to_string();
        eventually("it is noticed", async || last_error().await.contains("deleted or replaced")).await;
        proxy.call("notes", &later("working")).await.assert_refused(503, "STATE_UNAVAILABLE");
        get(&proxy, &id).await.assert_refused(503, "STATE_UNAVAILABLE");
        fs::rename(&away, &path).unwrap();
        eventually("it recovers", async || get(&proxy, &id).await.status == 200).await;
        assert_eq!(proxy.call("notes", &rpc("ListTasks", json!({}))).await.assert_result()["totalSize"], 1);
    }
}

#[tokio::test]
async fn the_default_file_is_its_configs_alone() {
    let proxy = before(&Mock::with_tasks("1.0").await, "").await;
    start(&proxy).await;
    let staging = format!("[server]\nlisten = \"127.0.0.1:{}\"\n{TESTER}", free_port());
    proxy.files.write("staging.toml", &staging);
    for command in [&["run"][..], &["pair", "new", "tester"]] {
        let Outcome { code, stderr, .. } = proxy.files.run(&[command, &["-c", "staging.toml"]].concat());
        assert!(code == 1 && stderr.contains("belongs to the config legation.toml; set `state.path`"), "{stderr}");
    }
    proxy.files.write("staging.toml", staging + "[state]\npath = \"legation.db\"");
    assert_eq!(proxy.files.run(&["pair", "new", "tester", "-c", "staging.toml"]).code, 0);
}

#[tokio::test]
async fn a_task_with_its_context_takes_at_most_200_bytes() {
    const TASKS: usize = 4000;
    let agent = Mock::agent().await;
    agent.answer(|seen| {
        let uuid = || format!("{:08x}-0000-4000-8000-{:012x}", fastrand::u32(..), fastrand::u64(..1 << 48));
        let task = json!({ "id": uuid(), "contextId": uuid(), "status": { "state": "TASK_STATE_COMPLETED" } });
        success(seen, json!({ "task": task }))
    });
    let proxy = before(&agent, "[log]\naccess = false").await;
    start(&proxy).await;
    let state = Connection::open(proxy.files.path("legation.db")).unwrap();
    let number = |sql| state.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap() as usize;
    let size = || number("PRAGMA page_count") * number("PRAGMA page_size");
    let empty = size();
    stream::iter(0..TASKS).for_each_concurrent(32, async |_| drop(start(&proxy).await)).await;
    let (taken, charged) = (size() - empty, number("SELECT stored FROM accounts WHERE name = 'tester'"));
    assert!(taken <= charged && charged <= (TASKS + 2) * 200, "{taken} bytes, charged as {charged}");
}

#[tokio::test]
async fn a_merge_that_is_long_or_does_not_fit_holds_up_no_other_write() {
    let agent = Mock::with_tasks("1.0").await;
    for (rows, room) in [(20_000, 100_000), (600_000, 1 << 30)] {
        let mut proxy = before(&agent, "").await;
        let first = start(&proxy).await;
        proxy.signal(Signal::SIGKILL);
        let state = Connection::open(proxy.files.path("legation.db")).unwrap();
        let sql = "WITH RECURSIVE numbers(n) AS (SELECT 100 UNION ALL SELECT n + 1 FROM numbers LIMIT ?)
                   INSERT INTO contexts SELECT n, random(), 1, true, x'' FROM numbers";
        state.execute(sql, [rows]).unwrap();
        let pages: i64 = state.pragma_query_value(None, "page_count", |row| row.get(0)).unwrap();
        drop(state);
        let config = format!("{}{TESTER}{OTHER}", private_source("agents.notes", &agent.url));
        let config = format!("{config}[state]\nmax_bytes = {}", pages * 2048 + room);
        proxy.files.write("legation.toml", proxy.files.config(&config));
        proxy.crash_and_restart().await;
        if room < 1 << 20 {
            proxy.log_line("cannot merge").await;
        }
        let stop = proxy.files.run_beside(&["stop", "--caller", "other", "--reason", "a test"]).await;
        assert_eq!(stop.code, 0, "{}", stop.stderr);
        for id in [first, start(&proxy).await] {
            get(&proxy, &id).await.assert_result();
        }
        assert!(!proxy.log().contains("cannot write"), "{}", proxy.log());
    }
}

#[tokio::test]
async fn no_record_is_dropped_however_many_changes_wait() {
    let agent = Mock::agent().await;
    let proxy = before(&agent, "").await;
    let mut events = proxy.stream_as(TOKEN, "notes").await;
    let intruder = Connection::open(proxy.files.path("legation.db")).unwrap();
    intruder.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut update = Mock::update(0);
    update["result"]["statusUpdate"]["taskId"] = json!("t2");
    for state in ["SUBMITTED", "WORKING"].iter().cycle().take(2000).chain(&["COMPLETED"]) {
        update["result"]["statusUpdate"]["status"]["state"] = json!(format!("TASK_STATE_{state}"));
        agent.emit(format!("data: {update}\n\n"));
        assert_eq!(events.next().await.as_ref(), Some(&update));
    }
    intruder.execute_batch("ROLLBACK").unwrap();
    let state = || intruder.query_row("SELECT state FROM tasks WHERE id = 't2'", [], |row| row.get::<_, u8>(0));
    eventually("its last state is written", async || state() == Ok(3)).await;
}

#[tokio::test]
async fn old_records_are_removed() {
    let agent = Mock::with_tasks("1.0").await;
    let mut proxy = before(&agent, "task_retention_days = 2").await;
    let (old, recent) = (start(&proxy).await, start(&proxy).await);
    let age = "UPDATE tasks SET touched_at = touched_at - 86400 * iif(id = ?1, 3, 1)";
    Connection::open(proxy.files.path("legation.db")).unwrap().execute(age, [old.as_str()]).unwrap();
    proxy.crash_and_restart().await;
    get(&proxy, &old).await.assert_refused(200, "TASK_NOT_FOUND");
    get(&proxy, &recent).await.assert_result();
    assert_eq!(proxy.call("notes", &rpc("ListTasks", json!({}))).await.assert_result()["totalSize"], 1);
}

#[tokio::test]
async fn a_newer_foreign_or_damaged_file_is_refused_and_left_alone() {
    let mut proxy = before(&Mock::with_tasks("1.0").await, "").await;
    start(&proxy).await;
    proxy.signal(Signal::SIGTERM);
    proxy.exit_status().await;
    let path = proxy.files.path("legation.db");
    let edited = |sql| {
        Connection::open(&path).unwrap().execute_batch(sql).unwrap();
        fs::read(&path).unwrap()
    };
    let mut damaged = edited("PRAGMA wal_checkpoint(TRUNCATE)");
    damaged[8192..].fill(7);
    let cases = [
        (damaged, "damaged|malformed"),
        (edited("PRAGMA user_version = 1"), "format is version 1"),
        (edited("PRAGMA user_version = 4"), "format is version 4"),
        (edited("PRAGMA application_id = 1"), "another program"),
        (b"not a database, but somebody's notes".repeat(9), "not a database"),
    ];
    for (bytes, causes) in cases {
        let outcome = proxy.files.write("legation.db", &bytes).run(&["run"]);
        assert!(
            outcome.code == 1 && causes.split('|').any(|cause| outcome.stderr.contains(cause)),
            "{}",
            outcome.stderr
        );
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[tokio::test]
async fn records_move_from_the_log_to_the_file_under_steady_writes_and_after_the_last() {
    let proxy = before(&Mock::with_tasks("1.0").await, "").await;
    let without_log = || {
        let folder = tempfile::tempdir().unwrap();
        fs::copy(proxy.files.path("legation.db"), folder.path().join("copy")).unwrap();
        let copy = Connection::open(folder.path().join("copy")).unwrap();
        // A copy may be torn, or from before the tables.
        copy.query_row("SELECT count(*) FROM tasks", [], |row| row.get(0)).unwrap_or(0)
    };
    let mut sent = 0;
    while sent == 0 || without_log() == 0 {
        assert!(sent < 3000, "the writer is left to empty a full log");
        start(&proxy).await;
        sent += 1;
    }
    start(&proxy).await;
    eventually("the file alone has every task", async || without_log() == sent + 1).await;
}
