//! `egress.proxy`, against a real tinyproxy.

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use axum::Json;
use serde_json::json;

use crate::harness::*;

struct Tinyproxy {
    files: Workspace,
    child: Child,
}

impl Tinyproxy {
    async fn start() -> Self {
        let files = Workspace::new();
        let (port, log) = (files.port, files.path("log"));
        files.write(
            "conf",
            format!("Port {port}\nListen 127.0.0.1\nBasicAuth corp open-sesame\nLogLevel Connect\nLogFile {log:?}\n"),
        );
        let child = Command::new("tinyproxy").args(["-d", "-c"]).arg(files.path("conf")).stdout(Stdio::null()).spawn();
        let tinyproxy = Self { files, child: child.expect("install tinyproxy") };
        eventually("tinyproxy listens", async || TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        tinyproxy
    }

    /// More keys of `[egress]` may follow it.
    fn table(&self, password: &str) -> String {
        format!("{ALLOW_LOOPBACK}proxy = \"http://corp:{password}@127.0.0.1:{}\"\n", self.files.port)
    }

    fn has_tunnelled_to(&self, url: &str) -> bool {
        let port = url::Url::parse(url).unwrap().port().unwrap();
        std::fs::read_to_string(self.files.path("log")).unwrap().contains(&format!("CONNECT 127.0.0.1:{port} "))
    }
}

impl Drop for Tinyproxy {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

#[tokio::test]
#[ignore = "needs tinyproxy"]
async fn peers_providers_and_webhooks_go_through_it_by_address_and_local_agents_do_not() {
    let (outbound, authority, dns) =
        (Tinyproxy::start().await, Authority::new(), DnsServer::start(&["127.0.0.1"]).await);
    let (secure, plain, near) = (authority.agent("far.test", None).await, Mock::agent().await, Mock::agent().await);
    let (local, receiver, issuer) = (Mock::with_tasks("1.0").await, Receiver::start().await, Mock::empty().await);
    let provider = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let token_url = format!("http://{}/token", provider.local_addr().unwrap());
    let tokens = axum::Router::new().fallback(async || Json(json!({ "access_token": "issued" })));
    tokio::spawn(axum::serve(provider, tokens).into_future());
    let config = [
        source("peers.secure", &secure.url) + "tls.ca_file = \"ca.pem\"\n",
        source("peers.plain", &plain.url),
        source("peers.near", &near.url.replace("127.0.0.1", "a.corp.test")),
        source("agents.local", &local.url),
        format!("oauth = {{ token_url = \"{token_url}\", client_id = \"a\", client_secret = \"b\" }}\n"),
        format!("[issuers.corp]\nissuer = \"{}\"\naudience = \"a\"\n", issuer.url),
        outbound.table("open%2Dsesame")
            + &format!("no_proxy = [\"*.corp.test\"]\ndns_servers = [\"{}\"]\n", dns.address),
    ];
    let files = Workspace::new();
    files.write("ca.pem", authority.pem());
    let proxy = files.start(&(config.concat() + WEBHOOKS + TESTER)).await;

    for name in ["secure", "plain", "near"] {
        proxy.call(name, &send("hi")).await.assert_result();
    }
    let mut events = proxy.stream_as(TOKEN, "secure").await;
    secure.emit_update(1);
    assert_eq!(events.next().await, Some(Mock::update(1)));
    let task = proxy.call("local", &with_webhook(send("completed"), &receiver.url)).await.assert_result().clone();
    proxy.notify(&local.last_call(), &task).await;
    receiver.until(1).await;

    let urls = [&secure.url, &plain.url, &token_url, &issuer.url, &receiver.url, &near.url, &local.url];
    assert_eq!(urls.map(|url| outbound.has_tunnelled_to(url)), [true, true, true, true, true, false, false]);
    assert_eq!(plain.last_call().header("proxy-authorization"), None);
}

#[tokio::test]
#[ignore = "needs tinyproxy"]
async fn the_guard_still_decides_and_nothing_goes_around_a_proxy_that_fails() {
    let (outbound, peer) = (Tinyproxy::start().await, Mock::agent().await);
    let config = |egress: String| source("peers.team", &peer.url) + TESTER + &egress;
    let proxy = Proxy::start(&config(outbound.table("open-sesame").replace(ALLOW_LOOPBACK, "[egress]\n"))).await;
    assert!(proxy.status_of("team").await["last_error"].to_string().contains("not a public address"));
    assert!(!outbound.has_tunnelled_to(&peer.url));

    proxy.rewrite(&config(outbound.table("open-sesame"))).await;
    eventually("the peer is found", async || proxy.call("team", &send("hi")).await.status == 200).await;
    let failures = [
        (outbound.table("wrong-sesame"), "to CONNECT 127.0.0.1"),
        (outbound.table("open/sesame"), "`egress.proxy` cannot be used"),
        (format!("{ALLOW_LOOPBACK}proxy = {{ file = \"missing\" }}\n"), "`egress.proxy` cannot be used"),
    ];
    for (egress, told) in failures {
        proxy.rewrite(&config(egress)).await;
        let answer = proxy.call("team", &send("hi")).await;
        answer.assert_refused(502, "UPSTREAM_UNREACHABLE");
        assert!(answer.text.contains("was not sent"));
        let status = proxy.admin("/status").await.text;
        assert!(status.contains(told) && !(status.clone() + &proxy.log()).contains("sesame"), "{status}");
    }
    assert_eq!(peer.calls().len(), 1);
}

#[tokio::test]
#[ignore = "needs tinyproxy"]
async fn add_looks_at_a_peer_through_it_and_passes_over_a_former_name() {
    let (outbound, peer, files) = (Tinyproxy::start().await, Mock::gateway(&["ops"]).await, Workspace::new());
    let renamed = source("agents.notes", "http://127.0.0.1:9") + "aliases = [\"zeroclaw\"]\n";
    let add = ["add", "-c", "a.toml", &peer.url];
    let outcome = files.write("a.toml", renamed.clone() + &outbound.table("wrong")).run_beside(&add).await;
    assert!(outcome.code == 1 && peer.fetches().is_empty(), "{}", outcome.stderr);
    let outcome = files.write("a.toml", renamed + &outbound.table("open-sesame")).run_beside(&add).await;
    assert!(outcome.code == 0 && outbound.has_tunnelled_to(&peer.url), "{}", outcome.stderr);
}
