//! `session_header`: every call of one conversation has one value, which no other has.

use serde_json::json;

use crate::harness::*;

const KEYS: &str = "session_header = \"X-Session\"\n";

fn session(agent: &Mock) -> String {
    agent.last_call().header("x-session").unwrap().into()
}

#[tokio::test]
async fn a_conversation_keeps_its_session_in_every_call_and_across_a_restart() {
    for (version, tasks) in [("1.0", "private"), ("0.3", "private"), ("1.0", "shared")] {
        let agent = Mock::with_tasks(version).await;
        let source = private_source("agents.notes", &agent.url);
        let mut proxy = Proxy::start(&format!("{source}{KEYS}tasks = \"{tasks}\"\n{TESTER}{OTHER}")).await;
        let task = proxy.call("notes", &send_03("message/send", "completed")).await.assert_result().clone();
        let first = session(&agent);
        assert!((33..=256).contains(&first.len()) && task["contextId"].as_str().unwrap().len() == 36, "{task}");

        proxy.crash_and_restart().await;
        let calls = [
            rpc("GetTask", json!({ "id": task["id"] })),
            rpc("CancelTask", json!({ "id": task["id"] })),
            with_message(send("completed"), json!({ "taskId": task["id"] })),
            with_message(send("completed"), json!({ "contextId": task["contextId"] })),
            rpc("ListTasks", json!({})),
        ];
        for call in calls {
            let before = agent.calls().len();
            Answer::of(proxy.post("notes").bearer_auth(TOKEN).header("x-session", "mine").json(&call))
                .await
                .assert_result();
            assert!(agent.calls().len() > before && session(&agent) == first, "{call}");
        }
        for token in [TOKEN, "other-token"] {
            proxy.call_as(token, "notes", &send("completed")).await.assert_result();
            assert_ne!(session(&agent), first);
        }
        let mut for_cards = Vec::from_iter(agent.fetches().iter().map(|it| it.header("x-session").unwrap().to_owned()));
        for_cards.dedup();
        assert!(for_cards.len() == 1 && for_cards[0].len() >= 33, "{for_cards:?}");
    }
}

#[tokio::test]
async fn a_hosted_conversation_has_a_session_though_its_agent_gets_no_context() {
    let agent = Mock::with_tasks("1.0").await;
    let proxy =
        Proxy::start(&(private_source("agents.notes", &agent.url) + KEYS + "lifecycle = \"proxy\"\n" + TESTER)).await;
    let context = proxy.call("notes", &send("completed")).await.assert_result()["task"]["contextId"].clone();
    let first = session(&agent);
    proxy.call("notes", &with_message(send("completed"), json!({ "contextId": context }))).await.assert_result();
    assert_eq!((session(&agent), agent.last_call().json["params"]["message"].get("contextId")), (first.clone(), None));
    proxy.call("notes", &send("completed")).await.assert_result();
    assert_ne!(session(&agent), first);
}

#[tokio::test]
async fn a_task_without_a_context_keeps_its_session_and_one_in_another_context_is_reported() {
    let agent = Mock::agent().await;
    let proxy = Proxy::start(&(private_source("agents.notes", &agent.url) + KEYS + TESTER)).await;
    let task = |id| json!({ "id": id, "status": { "state": "TASK_STATE_INPUT_REQUIRED" } });
    agent.answer(move |seen| success(seen, json!({ "task": task("t1") })));
    proxy.call("notes", &send("hi")).await.assert_result();
    let first = session(&agent);
    proxy.call("notes", &with_message(send("more"), json!({ "taskId": "t1" }))).await.assert_result();
    assert_eq!(session(&agent), first);

    let mut other = task("t2");
    other["contextId"] = json!("its-own");
    agent.answer(move |seen| success(seen, json!({ "task": other })));
    proxy.call("notes", &send("hi")).await.assert_result();
    assert!(proxy.status_of("notes").await["last_error"].to_string().contains("another session"));
}
