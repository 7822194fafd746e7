//! Private-host denial and TLS. Every address here is on loopback.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_private_peer_is_not_dialled_until_it_is_allowed() {
    let peer = Mock::agent().await;
    let port = peer.url.rsplit(':').next().unwrap();
    let spellings = ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"];
    let peers: String = (0..)
        .zip(spellings)
        .map(|(n, host)| source(&format!("peers.p{n}"), &format!("http://{host}:{port}")))
        .collect();
    let proxy = Proxy::start(&(peers.clone() + TESTER + "[webhooks]\nallowed_private_hosts = [\"127.0.0.1\"]")).await;
    assert!(peer.fetches().is_empty() && proxy.agents().await.is_empty());
    let error = proxy.status_of("p0").await["last_error"].as_str().unwrap().to_owned();
    assert!(error.ends_with("Fix: add `allowed_private_hosts = [\"127.0.0.1\"]` to `egress`"), "{error}");

    proxy.rewrite(&(peers + TESTER + "[egress]\nallow_private_hosts = true")).await;
    eventually("every spelling is reached", async || proxy.agents().await.len() == spellings.len()).await;
}

#[tokio::test]
async fn a_name_that_rebinds_is_denied_even_with_a_pooled_connection() {
    let (peer, dns) = (Mock::agent().await, DnsServer::start(&["127.0.0.1"]).await);
    let egress = format!("{ALLOW_LOOPBACK}dns_servers = [\"{}\"]\n", dns.address);
    let proxy =
        Proxy::start(&(source("peers.team", &peer.url.replace("127.0.0.1", "team.test")) + TESTER + &egress)).await;
    proxy.call("team", &send("hi")).await.assert_result();
    assert!(peer.last_call().header("host").unwrap().starts_with("team.test:"));
    for answers in [&["127.0.0.2"][..], &["127.0.0.1", "127.0.0.2"]] {
        dns.answer(answers);
        let answer = proxy.call("team", &send("hi")).await;
        answer.assert_refused(502, "EGRESS_DENIED");
        assert!(proxy.log_line(answer.header("x-request-id")).await.contains("127.0.0.2 is not a public address"));
    }
    assert_eq!(peer.calls().len(), 1);
}

#[tokio::test]
async fn the_egress_switch_stops_peers_and_spares_local_agents() {
    let (agent, peer) = (Mock::agent().await, Mock::agent().await);
    let config = source("agents.notes", &agent.url) + &source("peers.team", &peer.url) + TESTER + ALLOW_LOOPBACK;
    let proxy = Proxy::start(&config).await;
    proxy.call("team", &send("hi")).await.assert_result();
    proxy.rewrite(&(config + "enabled = false")).await;
    proxy.call("team", &send("hi")).await.assert_refused(502, "EGRESS_DENIED");
    proxy.call("notes", &send("hi")).await.assert_result();
    eventually("discovery is denied too", async || {
        proxy.status_of("team").await["last_error"].to_string().contains("Fix")
    })
    .await;
    assert_eq!((peer.calls().len(), peer.fetches().len()), (1, 4));
}

#[tokio::test]
async fn a_webhook_url_is_judged_wherever_it_stands() {
    let (agent, dns) = (Mock::agent().await, DnsServer::start(&["127.0.0.2"]).await);
    let lists = format!(
        "[egress]\nallow_private_hosts = true\ndns_servers = [\"{}\"]\n[webhooks]\nallowed_private_hosts = [\"hooks.test\"]",
        dns.address
    );
    let proxy = Proxy::start(&(source("agents.notes", &agent.url) + TESTER + &lists)).await;
    let calls = |url: &str| {
        let hook = json!({ "url": url });
        let sending = |method, key: &str| {
            rpc(method, json!({ "message": send("hi")["params"]["message"], "configuration": { key: hook } }))
        };
        [
            sending("SendMessage", "taskPushNotificationConfig"),
            sending("SendMessage", "task_push_notification_config"),
            sending("SendMessage", "pushNotificationConfig"),
            sending("SendMessage", "push_notification"),
            sending("message/send", "push_notification_config"),
            sending("message/stream", "pushNotificationConfig"),
            rpc("CreateTaskPushNotificationConfig", json!({ "taskId": "t1", "url": url })),
            rpc(
                "CreateTaskPushNotificationConfig",
                json!({ "taskId": "t1", "url": "http://hooks.test/", "config": hook }),
            ),
            rpc("tasks/pushNotificationConfig/set", json!({ "task_id": "t1", "pushNotificationConfig": hook })),
        ]
    };
    for url in [
        "http://127.0.0.1/",
        "http://other.test/",
        "http://[::1]/",
        "http://hooks.test@127.0.0.1/",
        "gopher://hooks.test",
    ] {
        for call in calls(url) {
            let answer = proxy.call("notes", &call).await;
            answer.assert_refused(200, "WEBHOOK_DENIED");
            assert!(answer.json["error"]["code"] == -32602 && !answer.text.contains("127.0.0.2"));
        }
    }
    assert!(agent.calls().is_empty());
    proxy.call("notes", &calls("https://hooks.test/done")[0]).await.assert_result();
}

#[tokio::test]
async fn https_needs_a_trusted_certificate_for_the_name() {
    let authority = Authority::new();
    let peer = authority.agent("team.test", None).await;
    let dns = DnsServer::start(&["127.0.0.1"]).await;
    let peers = source("peers.team", &peer.url) + &source("peers.misnamed", &peer.url.replace("team", "other"));
    let config = format!("{peers}{TESTER}{ALLOW_LOOPBACK}dns_servers = [\"{}\"]", dns.address);

    let files = Workspace::new().env("SSL_CERT_FILE", "ca.pem");
    files.write("ca.pem", authority.pem());
    let trusting = files.start(&config).await;
    trusting.call("team", &send("hi")).await.assert_result();
    let wary = Proxy::start(&config).await;
    for (proxy, name) in [(&trusting, "misnamed"), (&wary, "team")] {
        let status = proxy.status_of(name).await;
        assert!(
            status["last_error"].as_str().unwrap().contains("certificate") && status["agents"] == json!([]),
            "{status}"
        );
    }
}
