//! The proxy under injected faults. `tests/run-faults` runs these one at a time, and shows their figures.

mod exhaustion;
mod floods;
mod links;
mod peers;
mod restarts;

use std::cell::Cell;
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::Router;
use axum::routing::get;
use futures_util::future::join_all;
use serde_json::json;
use tokio::net::TcpListener;

use crate::harness::*;

const QUIET: &str = "[log]\naccess = false\n";

/// The size of the short form, or of the whole run.
fn sized(short: usize, full: usize) -> usize {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    if std::env::var_os("FULL_SIZE").is_some() { full } else { short }
}

/// In MiB: `VmRSS` now, or its peak `VmHWM`.
fn memory(proxy: &Proxy, field: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", proxy.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() / 1024
}

fn descriptors(proxy: &Proxy) -> usize {
    fs::read_dir(format!("/proc/{}/fd", proxy.pid())).unwrap().count()
}

/// An agent that remembers nothing, so that it can take any load. Returns its URL.
async fn tireless_agent() -> String {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let answer = async |request| {
        let seen = Seen::read(request).await;
        let id = seen.json["params"]["id"]
            .as_str()
            .map_or_else(|| format!("t{}", STARTED.fetch_add(1, Relaxed)), Into::into);
        let task = json!({ "id": id, "contextId": id, "status": { "state": "TASK_STATE_COMPLETED" } });
        success(&seen, if seen.json["method"] == "GetTask" { task } else { json!({ "task": task }) })
    };
    let cards = get(async || card("Notes", "/rpc").to_string());
    let router = Router::new().route(CARD_PATH, cards).route("/rpc", axum::routing::post(answer));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// Repeats `call` on four connections while `fault` runs, and returns how often.
async fn under_load(call: impl AsyncFn(usize), fault: impl Future<Output = ()>) -> usize {
    let (is_over, calls) = (Cell::new(false), Cell::new(0));
    let load = join_all((0..4).map(async |_| {
        while !is_over.get() {
            call(calls.replace(calls.get() + 1)).await;
        }
    }));
    tokio::join!(load, async {
        fault.await;
        is_over.set(true);
    });
    calls.get()
}
