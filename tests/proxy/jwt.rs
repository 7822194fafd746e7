//! Callers that an identity provider vouches for.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::Utc;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::approvals::decide_as;
use crate::harness::*;

const STAFF: &str = "[callers.staff]\nissuer = \"corp\"\nsubjects = [\"spiffe://corp/*\"]\nagents = [\"*\"]\n";

struct Key {
    id: &'static str,
    private: EncodingKey,
}

impl Key {
    fn new(id: &'static str) -> Self {
        Self {
            id,
            private: EncodingKey::from_ec_der(
                &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der(),
            ),
        }
    }

    fn public(&self) -> Value {
        let mut jwk = json!(Jwk::from_encoding_key(&self.private, Algorithm::ES256).unwrap());
        jwk["kid"] = json!(self.id);
        jwk
    }

    /// A good token, with `changes` to its claims.
    fn token(&self, provider: &Mock, changes: Value) -> String {
        let mut claims = json!({ "iss": provider.url, "aud": ["other", "legation"], "sub": "spiffe://corp/ann", "exp": Utc::now().timestamp() + 600 });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(self.id.into());
        jsonwebtoken::encode(&header, &claims, &self.private).unwrap()
    }
}

async fn provider(key: &Key) -> Mock {
    let provider = Mock::empty().await;
    let configuration = json!({ "issuer": provider.url, "jwks_uri": format!("{}/keys", provider.url) });
    provider.serve("/.well-known/openid-configuration", configuration);
    provider.serve("/keys", json!({ "keys": [{ "kty": "oct", "kid": "shared", "k": "c2VjcmV0" }, key.public()] }));
    provider
}

fn config(agent: &Mock, provider: &Mock, more: &str) -> String {
    let issuer = format!("[issuers.corp]\nissuer = \"{}\"\naudience = \"legation\"\n", provider.url);
    format!("{}{ALLOW_LOOPBACK}{issuer}{more}", private_source("agents.notes", &agent.url))
}

#[tokio::test]
async fn a_bad_token_is_401_with_its_reason_in_the_log_alone() {
    let (agent, key) = (Mock::agent().await, Key::new("k1"));
    let provider = provider(&key).await;
    let proxy = Proxy::start(&config(&agent, &provider, STAFF)).await;
    let (token, now) = (|changes| key.token(&provider, changes), Utc::now().timestamp());
    let good = token(json!({}));
    let relabelled = |header: Value, secret: &str| {
        let text = format!("{}.{}", URL_SAFE_NO_PAD.encode(header.to_string()), good.split('.').nth(1).unwrap());
        let signature = EncodingKey::from_secret(secret.as_bytes())
            .and_then(|key| jsonwebtoken::crypto::sign(text.as_bytes(), &key, Algorithm::HS256));
        format!("{text}.{}", signature.unwrap_or_default())
    };
    let cases = [
        (token(json!({ "exp": now - 1 })), "expired"),
        (token(json!({ "exp": null })), "`exp`"),
        (token(json!({ "nbf": now + 300 })), "not valid yet"),
        (token(json!({ "aud": "other" })), "another audience"),
        (token(json!({ "aud": null })), "another audience"),
        (token(json!({ "iss": "https://other.example" })), "issuer is not"),
        (token(json!({ "sub": "spiffe://other/ann" })), "no caller matches"),
        (token(json!({ "sub": "spiffe://corp/a\r\nb" })), "`sub`"),
        (token(json!({ "cnf": { "jkt": "x" } })), "`cnf`"),
        (Key::new("k1").token(&provider, json!({})), "signature"),
        (relabelled(json!({ "alg": "none" }), ""), "`none`"),
        (relabelled(json!({ "alg": "HS256", "kid": "k1" }), &key.public().to_string()), "symmetric"),
        (relabelled(json!({ "alg": "HS256", "kid": "shared" }), "secret"), "symmetric"),
        (relabelled(json!({ "alg": "RS256", "kid": "k1" }), "secret"), "no key"),
    ];
    for (token, reason) in cases {
        let answer = proxy.call_as(&token, "notes", &send("hi")).await;
        answer.assert_refused(401, "UNAUTHENTICATED");
        assert_eq!(answer.json["error"]["message"], "the token is unknown, revoked or expired");
        let line = proxy.log_line(answer.header("x-request-id")).await;
        assert!(line.contains(reason) && !line.contains(&token), "{reason}: {line}");
    }
    assert!(agent.calls().is_empty());
    proxy.call_as(&good, "notes", &send("hi")).await.assert_result();
    assert_eq!(agent.last_call().header("x-legation-subject"), Some("spiffe://corp/ann"));
}

#[tokio::test]
async fn each_subject_has_its_own_tasks_scopes_and_closest_caller() {
    let (agent, key) = (Mock::with_tasks("1.0").await, Key::new("k1"));
    let provider = provider(&key).await;
    let group = |name| {
        format!(
            "[callers.{name}]\nissuer = \"corp\"\nsubjects = [\"spiffe://*\"]\nclaims = {{ groups = \"{name}\" }}\nagents = [\"*\"]\n"
        )
    };
    let more = format!("act_scope = \"session:send\"\n{STAFF}{}{}", group("ops"), group("dev"));
    let proxy = Proxy::start(&config(&agent, &provider, &more)).await;
    let call = async |claims, body: &Value| proxy.call_as(&key.token(&provider, claims), "notes", body).await;

    call(json!({ "scope": "session:sendx" }), &later("working")).await.assert_refused(403, "SCOPE_MISSING");
    call(json!({ "scopes": ["session:send"], "groups": ["x", "ops"] }), &later("working")).await.assert_result();
    assert_eq!(agent.last_call().header("x-legation-caller"), Some("ops"));
    call(json!({ "groups": ["dev", "ops"] }), &later("working")).await.assert_refused(401, "UNAUTHENTICATED");
    let sent = call(json!({ "scope": "openid session:send" }), &later("working")).await;
    let get = rpc("GetTask", json!({ "id": sent.assert_result()["task"]["id"] }));
    call(json!({}), &get).await.assert_result();
    call(json!({ "sub": "spiffe://corp/bob" }), &get).await.assert_refused(200, "TASK_NOT_FOUND");

    let card = proxy.card("notes").await.json;
    assert_eq!(
        card["securitySchemes"]["jwt-corp"]["openIdConnectUrl"],
        format!("{}/.well-known/openid-configuration", provider.url)
    );
    assert_eq!(card["security"][1], json!({ "jwt-corp": ["session:send"] }));
}

#[tokio::test]
async fn keys_follow_a_rotation_and_unknown_ids_do_not_hammer_the_provider() {
    let (agent, old, new, unknown) = (Mock::agent().await, Key::new("k1"), Key::new("k2"), Key::new("k3"));
    let provider = provider(&old).await;
    let proxy = Proxy::start(&config(&agent, &provider, STAFF)).await;
    eventually("the keys arrive", async || proxy.admin("/status").await.json["issuers"][0]["keys"] == 1).await;
    let old_token = old.token(&provider, json!({}));
    let mut events = proxy.stream_as(&old_token, "notes").await;
    provider.serve("/keys", json!({ "keys": [new.public()] }));
    proxy.call_as(&new.token(&provider, json!({})), "notes", &send("hi")).await.assert_result();
    events.assert_ends_with("UNAUTHENTICATED").await;
    assert_eq!(proxy.call_as(&old_token, "notes", &send("hi")).await.status, 401);

    let (before, stray) = (provider.fetches().len(), unknown.token(&provider, json!({})));
    for _ in 0..50 {
        assert_eq!(proxy.call_as(&stray, "notes", &send("hi")).await.status, 401);
    }
    assert!(provider.fetches().len() <= before + 4);
}

#[tokio::test]
async fn keys_and_streams_outlast_an_outage_and_a_reload() {
    let (agent, key) = (Mock::agent().await, Key::new("k1"));
    let provider = provider(&key).await;
    let direct = format!("jwks_url = \"{}/keys\"\nrefresh_secs = 1\n{STAFF}", provider.url);
    let proxy = Proxy::start(&config(&agent, &provider, &direct)).await;
    let mut lasting = proxy.stream_as(&key.token(&provider, json!({})), "notes").await;
    provider.fail("/keys", 500);
    proxy.log_line("cannot fetch an issuer's keys").await;
    proxy.rewrite(&config(&agent, &provider, &(direct + TESTER))).await;
    proxy.call_as(&key.token(&provider, json!({})), "notes", &send("hi")).await.assert_result();
    agent.emit_update(1);
    assert_eq!(lasting.next().await, Some(Mock::update(1)));
}

#[tokio::test]
async fn keys_come_through_the_guard() {
    let (agent, key) = (Mock::agent().await, Key::new("k1"));
    let provider = provider(&key).await;
    let proxy = Proxy::start(&config(&agent, &provider, STAFF).replace(ALLOW_LOOPBACK, "")).await;
    proxy
        .call_as(&key.token(&provider, json!({})), "notes", &send("hi"))
        .await
        .assert_refused(503, "TOKEN_UNCHECKABLE");
    assert!(provider.fetches().is_empty() && proxy.log_line("issuers.corp").await.contains("allowed_private_hosts"));
}

#[tokio::test]
async fn a_disabled_caller_and_an_emptied_key_set_admit_nobody() {
    let (agent, key) = (Mock::agent().await, Key::new("k1"));
    let provider = provider(&key).await;
    let guests = STAFF.replace("staff", "guests").replace("corp/*", "corp/guest/*") + "enabled = false\n";
    let proxy = Proxy::start(&config(&agent, &provider, &format!("refresh_secs = 1\n{STAFF}{guests}"))).await;
    let call = async |claims| proxy.call_as(&key.token(&provider, claims), "notes", &send("hi")).await.status;
    assert_eq!((call(json!({})).await, call(json!({ "sub": "spiffe://corp/guest/bob" })).await), (200, 401));
    assert!(proxy.log_line("disabled caller").await.contains("guests"));
    provider.serve("/keys", json!({ "keys": [] }));
    eventually("the key is withdrawn", async || call(json!({})).await == 401).await;
}

#[tokio::test]
async fn an_expiry_refuses_new_calls_and_ends_none() {
    let (agent, key) = (Mock::agent().await, Key::new("k1"));
    let provider = provider(&key).await;
    let hosted = private_source("agents.hosted", &agent.url) + "lifecycle = \"proxy\"\n" + STAFF;
    let proxy = Proxy::start(&config(&agent, &provider, &hosted)).await;
    proxy.call_as(&key.token(&provider, json!({})), "notes", &send("hi")).await.assert_result();
    let (brief, call) = (key.token(&provider, json!({ "exp": Utc::now().timestamp() + 3 })), send("hang"));
    let expire = async {
        agent.until_open_calls(2).await;
        eventually("it expires", async || proxy.get_as(&brief, "/agents").await.status == 401).await;
        proxy.rewrite(&config(&agent, &provider, &(hosted.clone() + TESTER))).await;
        agent.release();
    };
    let (sent, hosted, ()) =
        tokio::join!(proxy.call_as(&brief, "notes", &call), proxy.call_as(&brief, "hosted", &call), expire);
    for answer in [sent, hosted] {
        assert_eq!(answer.assert_result()["task"]["status"]["state"], "TASK_STATE_COMPLETED");
    }
}

#[tokio::test]
async fn a_subject_that_is_shut_out_or_of_another_issuer_gets_nothing_more() {
    let (agent, key, receiver) = (Mock::agent().await, Key::new("k1"), Receiver::start().await);
    let (old, new, more) = (provider(&key).await, provider(&key).await, format!("{STAFF}{WEBHOOKS}"));
    let proxy = Proxy::start(&config(&agent, &old, &more)).await;
    let sent = proxy.call_as(&key.token(&old, json!({})), "notes", &with_webhook(send("hi"), &receiver.url)).await;
    let call = agent.last_call();
    assert_eq!(proxy.notify(&call, sent.assert_result()).await.status, 200);
    receiver.until(1).await;

    let shut_out = STAFF.replace("staff", "shut").replace("corp/*", "corp/ann") + "enabled = false\n";
    proxy.rewrite(&config(&agent, &old, &(shut_out + &more))).await;
    proxy.notify(&call, sent.assert_result()).await.assert_refused(404, "NOT_FOUND");

    proxy.rewrite(&config(&agent, &new, &more)).await;
    let get = rpc("GetTask", json!({ "id": "t1" }));
    proxy.call_as(&key.token(&new, json!({})), "notes", &get).await.assert_refused(200, "TASK_NOT_FOUND");
}

#[tokio::test]
async fn a_tokens_header_may_hold_white_space() {
    let (agent, key) = (Mock::agent().await, Key::new("k1"));
    let provider = provider(&key).await;
    let proxy = Proxy::start(&config(&agent, &provider, STAFF)).await;
    let usual = key.token(&provider, json!({}));
    for start in ["{\n  ", "{\r\n", "{\t", " {", "\n{"] {
        let header = URL_SAFE_NO_PAD.encode(format!(r#"{start}"alg":"ES256","kid":"k1"}}"#));
        let text = format!("{header}.{}", usual.split('.').nth(1).unwrap());
        let signature = jsonwebtoken::crypto::sign(text.as_bytes(), &key.private, Algorithm::ES256).unwrap();
        proxy.call_as(&format!("{text}.{signature}"), "notes", &send("hi")).await.assert_result();
    }
}

#[tokio::test]
async fn a_challenge_says_what_is_wrong_with_the_token() {
    let (agent, key) = (Mock::agent().await, Key::new("k1"));
    let provider = provider(&key).await;
    let proxy = Proxy::start(&config(&agent, &provider, &format!("act_scope = \"session:send\"\n{STAFF}"))).await;
    let (expired, narrow) = (key.token(&provider, json!({ "exp": 1 })), key.token(&provider, json!({})));
    let cases = [
        (proxy.post("notes"), "Bearer"),
        (proxy.post("notes").basic_auth("ann", Some("password")), "Bearer"),
        (proxy.post("notes").bearer_auth(&expired), r#"Bearer error="invalid_token""#),
        (proxy.post("notes").bearer_auth(narrow), r#"Bearer error="insufficient_scope", scope="session:send""#),
    ];
    for (call, challenge) in cases {
        assert_eq!(Answer::of(call.json(&send("hi"))).await.header("www-authenticate"), challenge);
    }
    assert_eq!(proxy.get_as(&expired, "/agents").await.header("www-authenticate"), r#"Bearer error="invalid_token""#);
}

#[tokio::test]
async fn the_example_admits_each_providers_access_tokens_and_no_others() {
    let (agent, key) = (Mock::agent().await, Key::new("k1"));
    let provider = provider(&key).await;
    let keys = format!("jwks_url = \"{}/keys\"\naudience =", provider.url);
    let example = include_str!("../../examples/identity-providers/legation.toml");
    let example = example.replace("http://127.0.0.1:9001", &agent.url).replace("audience =", &keys);
    let proxy = Proxy::start(&(example + ALLOW_LOOPBACK)).await;
    let cognito = json!({
        "iss": "https://cognito-idp.eu-west-1.amazonaws.com/eu-west-1_POOL",
        "aud": null, "client_id": "APP_CLIENT_ID", "token_use": "access", "cognito:groups": ["staff", "agents"],
    });
    let keycloak = json!({
        "iss": "https://id.example.com/realms/corp",
        "aud": ["legation", "account"], "realm_access": { "roles": ["offline_access", "agents"] },
    });
    let entra = json!({ "iss": "https://login.microsoftonline.com/TENANT_ID/v2.0", "aud": "API_CLIENT_ID", "roles": ["Agents.Call"] });
    let cases = [
        (&cognito, json!({}), 200),
        (&cognito, json!({ "client_id": null, "aud": "APP_CLIENT_ID", "token_use": "id" }), 401),
        (&cognito, json!({ "cognito:groups": ["staff"] }), 401),
        (&keycloak, json!({}), 200),
        (&keycloak, json!({ "aud": "account" }), 401),
        (&keycloak, json!({ "realm_access": "agents", "roles": ["agents"] }), 401),
        (&entra, json!({}), 200),
        (&entra, json!({ "roles": ["may not Agents.Call"] }), 403),
        (&entra, json!({ "roles": null, "scp": "Agents.Call" }), 403),
    ];
    for (claims, changes, status) in cases {
        let mut claims = claims.clone();
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let call = rpc("GetTask", json!({ "id": "unknown" }));
        assert_eq!(proxy.call_as(&key.token(&provider, claims), "notes", &call).await.status, status, "{changes}");
    }
}

#[tokio::test]
async fn a_claims_name_may_hold_dots_of_its_own() {
    let (agent, key) = (Mock::agent().await, Key::new("k1"));
    let provider = provider(&key).await;
    let claims = "claims = { 'https://corp.example/team' = 'ops', 'resource_access.my.app.roles' = 'call' }\n";
    let proxy = Proxy::start(&config(&agent, &provider, &format!("{STAFF}{claims}"))).await;
    for (role, status) in [("call", 200), ("view", 401)] {
        let claims =
            json!({ "https://corp.example/team": "ops", "resource_access": { "my.app": { "roles": [role] } } });
        assert_eq!(proxy.call_as(&key.token(&provider, claims), "notes", &send("hi")).await.status, status);
    }
}

#[tokio::test]
async fn an_mcp_client_is_told_where_a_token_and_a_scope_come_from() {
    let (agent, key) = (Mock::agent().await, Key::new("k1"));
    let provider = provider(&key).await;
    let public = "public_base_url = \"https://example.com/agents\"\n";
    let proxy =
        Proxy::start(&(public.to_owned() + &config(&agent, &provider, &format!("act_scope = \"run\"\n{STAFF}")))).await;
    let pointer = r#"resource_metadata="https://example.com/agents/.well-known/oauth-protected-resource/mcp""#;
    let refused = Answer::of(proxy.mcp("tools/list", json!({}))).await;
    assert_eq!((refused.status, refused.header("www-authenticate")), (401, &*format!("Bearer {pointer}")));
    for path in ["/agents/.well-known/oauth-protected-resource/mcp", "/.well-known/oauth-protected-resource/agents/mcp"]
    {
        let metadata = proxy.get(path).await.json;
        assert_eq!(metadata["resource"], "https://example.com/agents/mcp");
        assert_eq!(
            (&metadata["authorization_servers"], &metadata["scopes_supported"]),
            (&json!([provider.url]), &json!(["run"]))
        );
    }
    let send = |claims| {
        Answer::of(
            proxy
                .tool("a2a_send", json!({ "agent": "notes", "message": "hi" }))
                .bearer_auth(key.token(&provider, claims)),
        )
    };
    let refused = send(json!({})).await;
    let challenge = format!(r#"Bearer error="insufficient_scope", scope="run", {pointer}"#);
    assert_eq!((refused.status, refused.header("www-authenticate"), agent.calls().len()), (403, &*challenge, 0));
    assert_eq!(send(json!({ "scope": "run" })).await.assert_result()["structuredContent"]["state"], "completed");
}

#[tokio::test]
async fn one_subject_approves_anothers_send_which_outlives_its_token_but_not_its_key() {
    let (agent, key) = (Mock::agent().await, Key::new("k1"));
    let provider = provider(&key).await;
    let rule = "[approvals.four-eyes]\nagents = [\"notes\"]\napprovers = [\"staff\"]\n";
    let mut proxy = Proxy::start(&config(&agent, &provider, &format!("{STAFF}{rule}"))).await;
    let [ann, bob] = ["ann", "bob"].map(|name| key.token(&provider, json!({ "sub": format!("spiffe://corp/{name}") })));
    let brief = key.token(&provider, json!({ "exp": Utc::now().timestamp() + 3 }));
    let first = proxy.call_as(&brief, "notes", &later("hi")).await.assert_result()["task"]["id"].clone();
    let second = proxy.call_as(&ann, "notes", &later("hi")).await.assert_result()["task"]["id"].clone();
    proxy.crash_and_restart().await;
    eventually("it has expired", async || proxy.get_as(&brief, "/agents").await.status == 401).await;
    decide_as(&proxy, &ann, &first, "approve").await.assert_refused(404, "NOT_FOUND");
    assert_eq!(decide_as(&proxy, &bob, &first, "approve").await.status, 200);
    eventually("it is sent", async || agent.calls().len() == 1).await;
    assert_eq!(agent.last_call().header("x-legation-subject"), Some("spiffe://corp/ann"));

    provider.serve("/keys", json!({ "keys": [Key::new("k2").public()] }));
    proxy.crash_and_restart().await;
    let is_rejected = |event: &Value| event["task_id"] == second && event["state"] == "rejected";
    eventually("it is rejected", async || proxy.lines(&["history"]).await.iter().any(is_rejected)).await;
    assert_eq!(agent.calls().len(), 1);
}
