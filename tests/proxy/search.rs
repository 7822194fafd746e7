//! Search, and the catalogs of other standards.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

const AGENTS: &str = r#"
[agents.billing]
base_url = "http://127.0.0.1:9"
published = true
exposed_skills = ["lookupInvoice"]
tags = ["Finance"]
card = { description = "Answers questions about money", skills = [{ id = "lookupInvoice", examples = ["a", "b"] }, { id = "launder", tags = ["covert"] }] }
[agents.mail]
base_url = "http://127.0.0.1:9"
published = true
card = { description = "Sends invoices, résumés and policies. サポート" }
[agents.keiri]
base_url = "http://127.0.0.1:9"
published = true
card = { description = "請求書を検索してレポートを作ります" }
[agents.vault]
base_url = "http://127.0.0.1:9"
published = true
card_access = "callers"
card = { description = "Secret invoices" }
"#;

async fn ard(proxy: &Proxy, body: Value) -> Answer {
    Answer::of(proxy.request(Method::POST, "/search").json(&body)).await
}

#[tokio::test]
async fn search_ranks_folds_and_reads_japanese() {
    let proxy = Proxy::start(&format!("{AGENTS}{TESTER}")).await;
    let cases: [(_, &[_]); _] = [
        ("q=INVOICES", &["billing", "mail"]),
        ("q=invo", &["billing", "mail"]),
        ("q=find+me+a+policy", &["mail"]),
        ("q=resume", &["mail"]),
        ("q=invoice&tag=finance", &["billing"]),
        ("tag=finance&tag=other", &[]),
        ("q=請求書の検索", &["keiri"]),
        ("q=ﾚﾎﾟｰﾄ", &["keiri"]),
        ("q=書", &["keiri"]),
        ("q=&limit=2", &["billing", "keiri"]),
        ("q=%25%00", &[]),
    ];
    for (query, expected) in cases {
        assert_eq!(proxy.get(&format!("/agents?{query}")).await.names("/agents", "name"), expected, "{query}");
    }
    proxy.get(&format!("/agents?q={}", "a".repeat(2000))).await.assert_refused(400, "BAD_REQUEST");
}

#[tokio::test]
async fn nothing_hidden_shows_in_a_result_a_score_or_a_catalog() {
    let proxy = Proxy::start(&format!("{AGENTS}{TESTER}")).await;
    for query in ["q=launder", "tag=covert", "q=secret", "q=vault"] {
        assert_eq!(proxy.get(&format!("/agents?{query}")).await.json["total"], 0, "{query}");
    }
    assert_eq!(proxy.get_as(TOKEN, "/agents?q=secret").await.names("/agents", "name"), ["vault"]);
    for path in ["/.well-known/ai-catalog.json", "/.well-known/ard.json", "/.well-known/api-catalog", "/agents?q="] {
        let (open, own) = (proxy.get(path).await.text, proxy.get_as(TOKEN, path).await.text);
        assert!(
            open.contains("/a2a/mail") && !open.contains("vault") && own.contains("vault") && !own.contains("launder")
        );
        assert_eq!(proxy.get_as("wrong", path).await.status, 401);
    }
    assert_eq!(proxy.get("/agents/urn:air:127.0.0.1:a2a:vault").await.json["errorCode"], "NOT_FOUND");
    let before = proxy.get("/agents?q=secret+invoice+money").await.text;
    proxy.rewrite(AGENTS.split("[agents.vault]").next().unwrap()).await;
    assert_eq!(proxy.get("/agents?q=secret+invoice+money").await.text, before);
}

#[tokio::test]
async fn the_ard_registry_pages_filters_and_refuses() {
    let proxy = Proxy::start(AGENTS).await;
    let manifest = proxy.get("/.well-known/ai-catalog.json").await;
    assert_eq!(manifest.header("content-type"), "application/ai-catalog+json");
    assert_eq!(proxy.get("/agents/urn%3Aair%3A127.0.0.1%3Aa2a%3Abilling").await.json, manifest.json["entries"][0]);
    let linkset = proxy.get("/.well-known/api-catalog").await;
    assert!(
        linkset.header("content-type").starts_with("application/linkset+json")
            && linkset.header("link").contains("rel=\"api-catalog\"")
    );

    let first = ard(&proxy, json!({ "query": { "text": "invoice" }, "pageSize": 1 })).await;
    let second = ard(&proxy, json!({ "query": { "text": "invoice" }, "pageToken": first.json["pageToken"] })).await;
    assert_eq!([&first, &second].map(|it| it.names("/results", "displayName")), [["billing"], ["mail"]]);
    assert!(second.json.get("pageToken").is_none() && first.json["results"][0]["score"] == 80);
    for (filter, count) in
        [(json!({ "tags": ["x", "Finance"], "publisher": "127.0.0.1" }), 1), (json!({ "type": "other" }), 0)]
    {
        assert_eq!(
            ard(&proxy, json!({ "query": { "text": "invoice", "filter": filter } }))
                .await
                .names("/results", "url")
                .len(),
            count
        );
    }
    for body in [json!({}), json!({ "query": { "text": " " } }), json!({ "query": { "text": "a" }, "pageToken": "x" })]
    {
        let answer = ard(&proxy, body).await;
        assert!(answer.status == 400 && answer.json["errorCode"] == "INVALID_ARGUMENT");
    }
    assert_eq!(Answer::of(proxy.request(Method::POST, "/explore")).await.status, 501);
}

#[tokio::test]
async fn the_agents_of_an_ai_catalog_or_ard_manifest_can_be_called() {
    for path in ["/.well-known/ai-catalog.json", "/.well-known/ard.json"] {
        let site = Mock::empty().await;
        let entry = |name: &str, key: &str, value: Value| json!({ "identifier": format!("urn:air:x.example:a2a:{name}"), "type": "application/a2a-agent-card+json", key: value });
        let version = |number: &str| {
            let mut entry = entry("Billing", "url", json!(format!("https://x.example/v{number}.json")));
            entry["version"] = json!(number);
            entry
        };
        let nested = json!({ "type": "application/ai-catalog+json", "data": { "entries": [entry("inline", "data", card("Inline", "/in"))] } });
        let elsewhere =
            ["one", "two"].map(|name| entry(name, "url", json!(format!("https://{name}.example/v1.10.json.x"))));
        let root = entry("root", "url", json!(format!("https://other.example{CARD_PATH}")));
        let twins =
            ["twin1", "twin2"].map(|name| entry(name, "data", card(name, &format!("https://{name}.example/same"))));
        site.serve(CARD_PATH, card("Another agent", "/own"));
        let tool = json!({ "identifier": "urn:air:x.example:mcp:tool", "type": "application/mcp-server-card+json", "url": "/t" });
        site.serve(
            path,
            json!({ "entries": [version("1.10"), version("1.9"), nested, tool, elsewhere[0], elsewhere[1], root, twins[0], twins[1]] }));
        site.serve("/v1.10.json", card("Billing", "https://x.example/rpc"));
        let proxy = Proxy::start(&(source("peers.x", &site.url) + ALLOW_LOOPBACK + TESTER)).await;
        assert_eq!(proxy.agents().await, ["x.billing", "x.inline"]);
        for (agent, path) in [("x.billing", "/rpc"), ("x.inline", "/in")] {
            proxy.call(agent, &send("hi")).await.assert_result();
            assert_eq!(site.last_call().path, path);
        }
        assert!(
            proxy.status_of("x").await["withheld"][0].to_string().contains("one.example; add that to `extra_origins`")
        );
    }
}

#[tokio::test]
async fn a_manifest_without_agents_does_not_hide_a_plain_card() {
    let site = Mock::agent().await;
    site.serve("/.well-known/ai-catalog.json", json!({ "entries": [] }));
    assert_eq!(Proxy::start(&(source("peers.x", &site.url) + ALLOW_LOOPBACK)).await.agents().await, ["x"]);
}

#[tokio::test]
async fn the_page_is_for_browsers_and_can_be_turned_off() {
    let proxy = Proxy::start("[catalog]\nname = \"<b>Ours\"").await;
    let browse = async || Answer::of(proxy.request(Method::GET, "/").header("accept", "text/html")).await;
    let page = browse().await;
    assert!(
        page.text.contains("&lt;b&gt;Ours") && page.header("content-security-policy").starts_with("default-src 'none'")
    );
    proxy.rewrite("[catalog]\npage = false").await;
    assert_eq!(browse().await.status, 404);
}
