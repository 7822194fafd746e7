//! Tokens, grants, scopes and browsers.

use reqwest::Method;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::harness::*;

#[tokio::test]
async fn every_form_of_token_admits_and_every_broken_one_is_revoked() {
    let agent = Mock::agent().await;
    let files = Workspace::new().env("CI_TOKEN", "from-env");
    files.write("secrets/ci", "\u{feff}from-file\r\n\r\nsecond-line\r\n#commented\r\n").write("secrets/empty", "\n");
    let hash = hex::encode_upper(Sha256::digest("hashed"));
    let callers = format!(
        r#"
        [callers.ci]
        agents = ["*"]
        tokens = [
          "literal", "sha256:{hash}", "${{CI_TOKEN}}", {{ file = "secrets/ci" }},
          {{ value = "fresh", expires = "2999-01-01T00:00:00Z" }}, {{ value = "stale", expires = 2020-01-01T00:00:00Z }},
          "${{UNSET}}", "$UNSET", {{ file = "secrets/empty" }}, {{ file = "secrets/missing" }}, "", "sha256:abc", "shared",
        ]
        [callers.other]
        agents = ["*"]
        tokens = ["shared"]
        [callers.off]
        enabled = false
        agents = ["*"]
        tokens = ["disabled"]
        "#
    );
    let proxy = files.start(&(source("agents.notes", &agent.url) + &callers)).await;
    for token in ["literal", "hashed", "from-env", "from-file", "second-line", "fresh"] {
        proxy.call_as(token, "notes", &send("hi")).await.assert_result();
    }
    let hashes = [format!("sha256:{hash}"), hash];
    for token in [
        "stale",
        "#commented",
        "${UNSET}",
        "$UNSET",
        "",
        "sha256:abc",
        "shared",
        "disabled",
        "Literal",
        &hashes[0],
        &hashes[1],
    ] {
        proxy.call_as(token, "notes", &send("hi")).await.assert_refused(401, "UNAUTHENTICATED");
    }
    let with_header =
        async |value| Answer::of(proxy.post("notes").header("authorization", value).json(&send("hi"))).await.status;
    assert_eq!(
        [with_header("bearer  literal").await, with_header("literal").await, with_header("Basic literal").await],
        [200, 401, 401]
    );
    assert_eq!(proxy.admin("/status").await.json["warnings"].as_array().unwrap().len(), 8);
}

#[tokio::test]
async fn grants_decide_calls_and_listings() {
    let (agent, peer) = (Mock::agent().await, Mock::gateway(&["deploy", "triage"]).await);
    let caller = |name, agents| format!("[callers.{name}]\ntokens = [\"{name}\"]\nagents = {agents}\n");
    let config = [
        source("agents.notes", &agent.url),
        source("peers.team", &peer.url) + "[peers.team.agents.deploy]\ncard_access = \"callers\"\n",
        caller("peer", r#"["team"]"#),
        caller("glob", r#"["*age", "notes"]"#),
        caller("none", "[]"),
        ALLOW_LOOPBACK.into(),
    ];
    let proxy = Proxy::start(&config.concat()).await;
    assert_eq!(proxy.agents().await, ["notes", "team.triage"]);
    proxy.card("team.deploy").await.assert_refused(404, "NOT_FOUND");
    proxy.get_as("wrong", CATALOG_PATH).await.assert_refused(401, "UNAUTHENTICATED");
    let names = ["notes", "team.deploy", "team.triage"];
    for (token, statuses) in [("peer", [403, 200, 200]), ("glob", [200, 404, 200]), ("none", [403, 404, 403])] {
        let (listing, catalog) = (proxy.get_as(token, "/agents").await, proxy.get_as(token, CATALOG_PATH).await);
        assert!(catalog.header("cache-control").starts_with("private") && catalog.header("vary") == "Authorization");
        for (name, status) in names.into_iter().zip(statuses) {
            assert_eq!(proxy.call_as(token, name, &send("hi")).await.status, status, "{token} {name}");
            assert_eq!([&listing, &catalog].map(|it| it.text.contains(name)), [status == 200; 2], "{token} {name}");
            assert_eq!(proxy.get_as(token, &format!("/a2a/{name}{CARD_PATH}")).await.status == 404, status == 404);
        }
    }
}

#[tokio::test]
async fn each_operation_needs_its_scope() {
    let agent = Mock::agent().await;
    let caller =
        |scope| format!("[callers.{scope}]\ntokens = [\"{scope}\"]\nagents = [\"*\"]\nscopes = [\"{scope}\"]\n");
    let proxy = Proxy::start(&(source("agents.notes", &agent.url) + &caller("read") + &caller("act"))).await;
    let mut params = send("hi")["params"].take();
    (params["id"], params["taskId"], params["url"]) = (json!("t1"), json!("t1"), json!("http://127.0.0.1/"));
    let reads = "GetTask ListTasks SubscribeToTask GetTaskPushNotificationConfig ListTaskPushNotificationConfigs \
        GetExtendedAgentCard tasks/get tasks/list tasks/resubscribe tasks/pushNotificationConfig/get \
        tasks/pushNotificationConfig/list agent/getAuthenticatedExtendedCard";
    let acts = "SendMessage SendStreamingMessage CancelTask CreateTaskPushNotificationConfig DeleteTaskPushNotificationConfig \
        message/send message/stream tasks/cancel tasks/pushNotificationConfig/set tasks/pushNotificationConfig/delete";
    for (token, methods) in [("act", reads), ("read", acts)] {
        for method in methods.split_whitespace() {
            proxy.call_as(token, "notes", &rpc(method, params.clone())).await.assert_refused(403, "SCOPE_MISSING");
        }
    }
    assert!(agent.calls().is_empty());
    proxy.call_as("act", "notes", &send("hi")).await.assert_result();
    proxy.call_as("read", "notes", &rpc("GetTask", json!({ "id": "t1" }))).await.assert_result();
}

#[tokio::test]
async fn without_pairing_a_call_with_no_token_is_anonymous() {
    let agent = Mock::agent().await;
    let open = format!(
        "require_pairing = false\n{}{}",
        source("agents.notes", &agent.url),
        source("agents.shell", &agent.url)
    );
    let proxy = Proxy::start(&open).await;
    let anonymous = async |name, body| Answer::of(proxy.post(name).json(&body)).await;
    anonymous("shell", send("hi")).await.assert_result();
    assert_eq!(agent.last_call().header("x-legation-caller"), Some("anonymous"));
    anonymous("notes", rpc("ListTasks", json!({}))).await.assert_refused(403, "SCOPE_MISSING");
    proxy.call_as("wrong", "notes", &send("hi")).await.assert_refused(401, "UNAUTHENTICATED");
    let from_a_page = proxy.post("shell").header("origin", "https://page.example").json(&send("hi"));
    Answer::of(from_a_page).await.assert_refused(403, "FOREIGN_ORIGIN");

    proxy.rewrite(&(open + "[callers.anonymous]\nagents = [\"notes\"]")).await;
    anonymous("notes", send("hi")).await.assert_result();
    anonymous("shell", send("hi")).await.assert_refused(403, "NOT_GRANTED");
    assert!(
        proxy.card("notes").await.json.get("security").is_none()
            && proxy.card("shell").await.json.get("security").is_some()
    );
}

#[tokio::test]
async fn only_listed_origins_get_cors_headers() {
    let proxy = Proxy::start("cors_origins = [\"https://App.example/\"]").await;
    for (origin, allowed) in [("https://app.example", "https://app.example"), ("https://other.example", "")] {
        let preflight = proxy.request(Method::OPTIONS, "/a2a/notes").header("access-control-request-method", "POST");
        let preflight =
            Answer::of(preflight.header("origin", origin).header("access-control-request-headers", "authorization"))
                .await;
        assert_eq!((preflight.status, preflight.header("access-control-allow-origin")), (204, allowed));
        assert_eq!(preflight.header("access-control-allow-headers"), "authorization");
        let refused = Answer::of(proxy.post("notes").header("origin", origin)).await;
        assert_eq!(
            (refused.status, refused.header("access-control-allow-origin"), refused.header("vary")),
            (401, allowed, "Origin")
        );
    }
}
