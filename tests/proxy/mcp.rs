//! `POST /mcp`. Its tools are in the table of promises, and the official client drives them in the interoperability suite.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_foreign_origin_is_refused_even_with_a_token() {
    let proxy = Proxy::start(&format!("cors_origins = [\"https://app.example\"]\n{TESTER}")).await;
    let list =
        |origin: &str| Answer::of(proxy.mcp("tools/list", json!({})).bearer_auth(TOKEN).header("origin", origin));
    for origin in ["https://other.example", "null"] {
        list(origin).await.assert_refused(403, "FOREIGN_ORIGIN");
    }
    for origin in ["https://app.example", &proxy.url] {
        assert_eq!(list(origin).await.names("/result/tools", "name").len(), 4);
    }
    assert_eq!(proxy.get("/mcp").await.status, 405);
    assert_eq!(proxy.get("/.well-known/oauth-protected-resource/mcp").await.status, 404);
}

#[tokio::test]
async fn only_a_call_spends_the_rate_however_long_its_task_takes() {
    let agent = Worker::start().await;
    let proxy =
        Proxy::start(&(private_source("agents.notes", &agent.url) + TESTER + "[policies.default]\nrate = \"1/day\""))
            .await;
    let send = || Answer::of(proxy.tool("a2a_send", json!({ "agent": "notes", "message": "300" })).bearer_auth(TOKEN));
    for is_spent in [false, true] {
        Answer::of(proxy.mcp("tools/list", json!({})).bearer_auth(TOKEN)).await.assert_result();
        let found = Answer::of(proxy.tool("a2a_discover", json!({})).bearer_auth(TOKEN)).await;
        assert_eq!(found.names("/result/structuredContent/agents", "name"), ["notes"]);
        let sent = send().await;
        assert_eq!(sent.assert_result()["isError"], is_spent, "{}", sent.text);
        assert!(sent.text.contains(if is_spent { "try again in 86" } else { "done" }), "{}", sent.text);
    }
}

#[tokio::test]
async fn a_send_that_is_not_waited_for_gives_its_task_to_poll() {
    let agent = Worker::start().await;
    let proxy = Proxy::start(&(private_source("agents.notes", &agent.url) + TESTER)).await;
    for wait_secs in [0.0, 0.2] {
        let send = proxy.tool("a2a_send", json!({ "agent": "notes", "message": "hold", "wait_secs": wait_secs }));
        let sent = Answer::of(send.bearer_auth(TOKEN)).await;
        let report = &sent.assert_result()["structuredContent"];
        assert_eq!(report["state"], "working");
        let cancel = proxy.tool("a2a_cancel", json!({ "agent": "notes", "task_id": report["task_id"] }));
        assert_eq!(
            Answer::of(cancel.bearer_auth(TOKEN)).await.assert_result()["structuredContent"]["state"],
            "canceled"
        );
    }
}
