/// Runs each `async fn(state: &str)` on the file and on Redis. `state` opens the `[state]` table.
macro_rules! on_each_backend {
    ($($test:ident),* $(,)?) => {
        mod on_a_file {$(
            #[tokio::test]
            async fn $test() {
                super::$test("[state]\n").await;
            }
        )*}
        mod on_redis {$(
            #[tokio::test]
            #[ignore = "needs redis-server"]
            async fn $test() {
                super::$test(&crate::harness::RedisServer::start(&[]).table()).await;
            }
        )*}
    };
}

mod cable;
mod client;
mod clock;
mod dns;
mod grpc;
mod mock;
mod pki;
mod proxy;
mod receiver;
mod redis;
mod worker;

use std::time::{Duration, Instant};

pub use cable::Cable;
pub use client::{Answer, Events, Raw, later, rpc, send, send_03, send_streaming, with_message, with_webhook};
pub use dns::DnsServer;
pub use grpc::grpc_call;
pub use mock::{CARD_PATH, CATALOG_PATH, Mock, Seen, card, failure, raw_server, success};
pub(crate) use on_each_backend;
pub use pki::Authority;
pub use proxy::{Outcome, Proxy, TOKEN, Workspace, client_trusting, free_port};
pub use receiver::Receiver;
pub use redis::{PASSWORD, RedisServer};
pub use worker::Worker;

/// Only bounds a test that has failed; nothing is measured against it.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// A caller that may call everything.
pub const TESTER: &str = "[callers.tester]\ntokens = [\"test-token\"]\nagents = [\"*\"]\n";
pub const OTHER: &str = "[callers.other]\ntokens = [\"other-token\"]\nagents = [\"*\"]\n";
pub const ALLOW_LOOPBACK: &str = "[egress]\nallowed_private_hosts = [\"127.0.0.1\"]\n";
pub const WEBHOOKS: &str = "[webhooks]\nallowed_private_hosts = [\"127.0.0.1\"]\n";

impl RedisServer {
    /// More keys may follow it.
    pub fn table(&self) -> String {
        format!("[state]\nredis_url = \"{}\"\n", self.url())
    }
}

/// Its tasks are shared, so that a test can name one that it never started.
pub fn source(table: &str, url: &str) -> String {
    private_source(table, url) + "tasks = \"shared\"\n"
}

/// A source's table, published with all its skills. More keys may follow it.
pub fn private_source(table: &str, url: &str) -> String {
    format!("[{table}]\nbase_url = \"{url}\"\npublished = true\nexposed_skills = [\"*\"]\n")
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
