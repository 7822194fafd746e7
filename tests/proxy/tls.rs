//! TLS toward callers, and private authorities and client certificates toward sources.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use reqwest::Version;
use reqwest::tls::TlsInfo;
use serde_json::json;

use crate::harness::*;
use crate::links::link_to;

const DAY: Duration = Duration::from_secs(86_400);

async fn before(agent: &Mock, authority: &Authority, server: &str) -> Proxy {
    let files = Workspace::new();
    files.write("proxy-ca.pem", authority.pem()).write("tls.pem", authority.issue("127.0.0.1", 2999));
    let tls = "tls = { cert_file = \"tls.pem\", key_file = \"tls.pem\" }";
    files.start(&format!("{server}\n{tls}\n{}{TESTER}", source("agents.notes", &agent.url))).await
}

/// Makes a call on a new connection, and returns the certificate that it was shown.
async fn shown(proxy: &Proxy, authority: &Authority, version: Version) -> Vec<u8> {
    let client = client_trusting(authority.pem().as_bytes()).tls_info(true);
    let client = if version == Version::HTTP_11 { client.http1_only() } else { client }.build().unwrap();
    let response =
        client.post(format!("{}/a2a/notes", proxy.url)).bearer_auth(TOKEN).json(&send("hi")).send().await.unwrap();
    assert_eq!((response.status().as_u16(), response.version()), (200, version));
    response.extensions().get::<TlsInfo>().unwrap().peer_certificate().unwrap().to_vec()
}

#[tokio::test]
async fn a_renewed_certificate_is_served_under_load_and_a_bad_one_is_not() {
    let (agent, authority) = (Mock::agent().await, Authority::new());
    let proxy = before(&agent, &authority, "").await;
    assert_eq!(proxy.card("notes").await.json["url"], format!("{}/a2a/notes", proxy.url));
    let untrusting = proxy.files.run_beside(&["send", "--url", &proxy.url, "--token", TOKEN, "notes", "hi"]).await;
    assert!(untrusting.stderr.contains("SSL_CERT_FILE"), "{}", untrusting.stderr);
    let mut events = proxy.stream_as(TOKEN, "notes").await;
    let is_done = AtomicBool::new(false);
    let load = async |version| {
        while !is_done.load(Relaxed) {
            shown(&proxy, &authority, version).await;
        }
    };
    let swaps = async {
        let first = shown(&proxy, &authority, Version::HTTP_2).await;
        proxy.change("ok", |files| _ = files.write("tls.pem", authority.issue("127.0.0.1", 2999))).await;
        let second = shown(&proxy, &authority, Version::HTTP_2).await;
        assert_ne!(first, second);
        let other = authority.issue("127.0.0.1", 2999);
        let bad = [
            (authority.pem() + &other, "not the key"),
            (other[..200].into(), "no certificate"),
            (authority.issue("127.0.0.1", 2001), "expired"),
        ];
        for (pem, cause) in bad {
            proxy.change("rejected", |files| _ = files.write("tls.pem", pem)).await;
            assert!(proxy.admin("/status").await.json["last_reload"]["errors"].to_string().contains(cause));
            assert_eq!(shown(&proxy, &authority, Version::HTTP_2).await, second);
        }
        is_done.store(true, Relaxed);
    };
    tokio::join!(load(Version::HTTP_11), load(Version::HTTP_2), swaps);
    agent.emit_update(1);
    assert_eq!(events.next().await, Some(Mock::update(1)));
    drop(events);
    agent.until_open_calls(0).await;
}

#[tokio::test]
async fn a_stalled_handshake_or_preface_is_counted_and_times_out() {
    let authority = Authority::new();
    let proxy = before(&Mock::agent().await, &authority, "header_timeout_secs = 1").await;
    Raw::open(&proxy, [22, 3, 1]).await.expect_close().await;
    let mut silent = authority.connect_for_http2(proxy.files.port).await;
    let mut unread = Vec::new();
    drop(tokio::time::timeout(PATIENCE, tokio::io::copy(&mut silent, &mut unread)).await.expect("it stayed open"));
    proxy.call("notes", &send("hi")).await.assert_result();
}

#[tokio::test]
async fn a_source_has_its_own_authority_and_client_certificate() {
    let (servers, clients, stranger) = (Authority::new(), Authority::new(), Authority::new());
    let agent = servers.agent("127.0.0.1", Some(&clients)).await;
    let files = Workspace::new();
    files
        .write("ca.pem", servers.pem())
        .write("other.pem", stranger.pem())
        .write("me.pem", clients.issue("proxy", 2999));
    let me = "cert_file = \"me.pem\", key_file = \"me.pem\"";
    let with = |name: &str, tls: &str| {
        source(&format!("agents.{name}"), &agent.url) + &format!("card = {{}}\nprotocol = \"1.0\"\ntls = {{ {tls} }}\n")
    };
    let sources = [
        with("good", &format!("ca_file = \"ca.pem\", {me}")),
        with("wary", &format!("ca_file = \"other.pem\", {me}")),
        with("nameless", "ca_file = \"ca.pem\""),
    ];
    let proxy = files.start(&(sources.concat() + TESTER)).await;
    // A pooled connection of the first must not serve the others.
    for _ in 0..3 {
        proxy.call("good", &send("hi")).await.assert_result();
        proxy.call("wary", &send("hi")).await.assert_refused(502, "UPSTREAM_UNREACHABLE");
        assert_eq!(proxy.call("nameless", &send("hi")).await.status, 502);
    }
    assert_eq!(agent.calls().len(), 3);

    let mut events = proxy.stream_as(TOKEN, "good").await;
    proxy.change("ok", |files| _ = files.write("me.pem", clients.issue("proxy", 2999))).await;
    agent.emit_update(1);
    assert_eq!(events.next().await, Some(Mock::update(1)));
    proxy.change("ok", |files| _ = files.write("ca.pem", stranger.pem())).await;
    events.assert_ends_with("NOT_FOUND").await;
    proxy.call("good", &send("hi")).await.assert_refused(502, "UPSTREAM_UNREACHABLE");
    proxy
        .change("ok", |files| _ = files.write("ca.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"))
        .await;
    assert_eq!(proxy.status_of("good").await["state"], json!("disabled"));
}

#[tokio::test]
async fn a_failed_renewal_does_not_block_a_revocation() {
    let proxy = before(&Mock::agent().await, &Authority::new(), "").await;
    proxy.change("rejected", |files| _ = files.write("tls.pem", "")).await;
    let config = std::fs::read_to_string(proxy.files.path("legation.toml")).unwrap();
    proxy.change("rejected", |files| _ = files.write("legation.toml", config.replace(TESTER, ""))).await;
    assert_eq!(proxy.call("notes", &send("hi")).await.status, 401);
}

/// With its key, and marked as an authority's, as `openssl req -x509` makes it.
fn self_signed(names: &[&str], common_name: &str, expires: SystemTime) -> String {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new(Vec::from_iter(names.iter().map(ToString::to_string))).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.is_ca, params.not_after) = (IsCa::Ca(BasicConstraints::Unconstrained), expires.into());
    params.self_signed(&key).unwrap().pem() + &key.serialize_pem()
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_if_it_is_named_in_date_and_for_this_host() {
    let (past, future) = (SystemTime::now() - DAY, SystemTime::now() + DAY);
    let cases = [
        (self_signed(&["127.0.0.1"], "a", future), true, ""),
        (self_signed(&[], "127.0.0.1", future), true, ""),
        (self_signed(&["127.0.0.1"], "a", future), false, "invalid peer certificate"),
        (self_signed(&["other.test"], "127.0.0.1", future), true, "not valid for name"),
        (self_signed(&["127.0.0.1"], "a", past), true, "Expired"),
    ];
    for (shown, is_named, refusal) in cases {
        let (agent, files) = (Authority::agent_with("127.0.0.1", &shown, None).await, Workspace::new());
        files.write("trusted.pem", if is_named { shown } else { self_signed(&["127.0.0.1"], "a", future) });
        let proxy =
            files.start(&(source("agents.notes", &agent.url) + "tls.ca_file = \"trusted.pem\"\n" + TESTER)).await;
        let (status, source) = (proxy.call("notes", &send("hi")).await.status, proxy.status_of("notes").await);
        assert!(
            (status == 200) == refusal.is_empty() && source["last_error"].to_string().contains(refusal),
            "{source}"
        );
    }
}

#[tokio::test]
async fn a_client_certificate_is_reported_when_its_end_nears_and_when_it_has_passed() {
    let keys = "tls = { cert_file = \"client.pem\", key_file = \"client.pem\" }\n";
    let (agent, files) = (Authority::new().agent("127.0.0.1", None).await, Workspace::new());
    let write = |files: &Workspace, expires| _ = files.write("client.pem", self_signed(&[], "legation", expires));
    write(&files, SystemTime::now() + 15 * DAY);
    let proxy = files.start(&(source("agents.notes", &agent.url) + keys)).await;
    assert_eq!(proxy.admin("/status").await.json["warnings"], json!([]));

    // No reload follows, so only the passing of time can bring the warning.
    proxy.change("ok", |files| write(files, SystemTime::now() + 14 * DAY + Duration::from_secs(3))).await;
    proxy.log_line("agents.notes.tls.cert_file: the client certificate expires at").await;
    proxy.change("ok", |files| write(files, SystemTime::now() - DAY)).await;
    assert!(proxy.admin("/status").await.json["warnings"][0].to_string().contains("has expired"));
    let outcome = proxy.files.run(&["check", "--strict"]);
    assert!(outcome.code == 1 && outcome.stderr.contains("has expired"), "{}", outcome.stderr);

    let link = link_to(&agent.url).replace("ping_secs = 1\n", keys);
    proxy.files.write("legation.toml", proxy.files.config(&(source("agents.notes", &agent.url) + &link)));
    let warnings = proxy.files.run(&["check"]).stderr;
    assert!(warnings.contains("links.hub.tls.cert_file: the client certificate has expired"), "{warnings}");
}
