//! The chat front. The official client drives it in the interoperability suite.

use axum::response::IntoResponse;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::harness::*;

on_each_backend!(a_conversation_is_its_owners_survives_a_crash_and_branches_apart, a_repeat_collects_the_first_outcome);

/// `texts` are the user's and the assistant's, in turn.
pub fn chat(proxy: &Proxy, texts: &[&str], streams: bool) -> RequestBuilder {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages =
        Value::from_iter(texts.iter().zip(roles).map(|(text, role)| json!({ "role": role, "content": text })));
    proxy
        .request(Method::POST, "/v1/chat/completions")
        .json(&json!({ "model": "notes", "messages": messages, "stream": streams }))
}

async fn ask(request: RequestBuilder) -> Answer {
    Answer::of(request.bearer_auth(TOKEN)).await
}

#[track_caller]
pub fn content(answer: &Answer) -> String {
    if let Some(text) = answer.json["choices"][0]["message"]["content"].as_str() {
        return text.into();
    }
    let events = answer.text.strip_suffix("data: [DONE]\n\n").expect(&answer.text);
    let chunks = events.lines().filter_map(|line| line.strip_prefix("data: ")?.parse::<Value>().ok());
    chunks.filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str().map(String::from)).collect()
}

async fn a_conversation_is_its_owners_survives_a_crash_and_branches_apart(state: &str) {
    let agent = Mock::agent().await;
    let mut proxy = Proxy::start(&(source("agents.notes", &agent.url) + TESTER + OTHER + state)).await;
    assert_eq!(content(&ask(chat(&proxy, &["completed"], false)).await), "done");
    proxy.crash_and_restart().await;
    let next = ["completed", " done\n", "completed"];
    for (token, is_continued) in [("other-token", false), (TOKEN, true), (TOKEN, false)] {
        Answer::of(chat(&proxy, &next, false).bearer_auth(token)).await;
        let message = agent.last_call().json["params"]["message"].take();
        assert_eq!(message["contextId"].as_str(), is_continued.then_some("c1"), "{message}");
        let history = message["parts"][0]["text"].as_str().unwrap().contains("user: completed\n\nassistant:  done");
        assert_eq!(
            (history, message["parts"].as_array().unwrap().len()),
            (!is_continued, 2 - usize::from(is_continued))
        );
    }
}

async fn a_repeat_collects_the_first_outcome(state: &str) {
    let agent = Worker::start().await;
    let mut proxy = Proxy::start(&(source("agents.notes", &agent.url) + TESTER + state)).await;
    let retry = |proxy: &Proxy, text| ask(chat(proxy, &[text], false).header("x-stainless-retry-count", "1"));

    // A reply that was lost after the proxy had written it.
    let first = content(&ask(chat(&proxy, &["quick"], true)).await);
    assert_eq!((content(&retry(&proxy, "quick").await), agent.runs()), (first.clone(), 1));
    assert_ne!(content(&ask(chat(&proxy, &["quick"], false)).await), first);

    // A proxy that died meanwhile.
    let lost = tokio::spawn(chat(&proxy, &["stubborn"], false).bearer_auth(TOKEN).send());
    agent.until_runs(3).await;
    proxy.crash_and_restart().await;
    assert!(lost.await.unwrap().is_err());
    let unknown = retry(&proxy, "stubborn").await;
    assert_eq!(
        (&unknown.json["error"]["code"], unknown.header("x-should-retry")),
        (&json!("OUTCOME_UNKNOWN"), "false")
    );

    // A client that hung up, and does not say that it tries again.
    let left = tokio::spawn(chat(&proxy, &["hold"], false).bearer_auth(TOKEN).send());
    agent.until_runs(4).await;
    left.abort();
    proxy.log_line("status=499").await;
    agent.release();
    assert!(content(&ask(chat(&proxy, &["hold"], true)).await).starts_with("done"));
    assert_eq!(agent.runs(), 4);
    ask(chat(&proxy, &["hold"], false)).await;
    assert_eq!(agent.runs(), 5);
}

#[tokio::test]
async fn the_retry_of_a_refused_request_is_sent_and_gets_no_earlier_answer() {
    let agent = Worker::start().await;
    let config = private_source("agents.notes", &agent.url) + TESTER;
    let proxy = Proxy::start(&format!("{config}[policies.default]\nrate = \"1/day\"")).await;
    let first = content(&ask(chat(&proxy, &["hi"], false)).await);
    let refused = ask(chat(&proxy, &["hi"], false)).await;
    assert_eq!((&refused.json["error"]["code"], refused.header("x-should-retry")), (&json!("RATE_LIMITED"), ""));
    proxy.rewrite(&config).await;
    assert_ne!(content(&ask(chat(&proxy, &["hi"], false).header("x-stainless-retry-count", "1")).await), first);
}

#[tokio::test]
async fn a_refused_turn_keeps_its_context() {
    let mock = Mock::with_tasks("1.0").await;
    let config = private_source("agents.notes", &mock.url) + TESTER;
    let proxy = Proxy::start(&config).await;
    ask(chat(&proxy, &["completed"], false)).await;
    for (policy, status) in [("[policies.default]\nsends = \"0/day\"", 429), ("", 200)] {
        proxy.rewrite(&format!("{config}{policy}")).await;
        assert_eq!(ask(chat(&proxy, &["completed", "done", "completed"], false)).await.status, status);
    }
    assert_eq!(mock.last_call().json["params"]["message"]["contextId"], "context-of-task-0");
}

#[tokio::test]
async fn every_front_gives_the_same_answer_once_even_if_the_stream_ends_before_it() {
    let agent = Mock::agent().await;
    agent.answer(|seen| {
        let text = |text| json!([{ "text": text }]);
        let artifacts = json!([{ "artifactId": "a", "parts": text("one") }, { "artifactId": "b", "parts": [{ "data": { "n": 2 } }] }]);
        let status = json!({ "state": "TASK_STATE_COMPLETED", "message": { "messageId": "m", "role": "ROLE_AGENT", "parts": text("three") } });
        let started = json!({ "task": { "id": "t1", "contextId": "c1", "status": { "state": "TASK_STATE_SUBMITTED" }, "artifacts": [artifacts[0]] } });
        match seen.json["method"].as_str().unwrap() {
            "GetTask" => success(seen, json!({ "id": "t1", "contextId": "c1", "status": status, "artifacts": artifacts })),
            "SendMessage" => success(seen, started),
            _ => {
                let event = format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "id": seen.json["id"], "result": started }));
                ([("content-type", "text/event-stream")], event).into_response()
            }
        }
    });
    let proxy = Proxy::before(&agent).await;
    let tool = ask(proxy.tool("a2a_send", json!({ "agent": "notes", "message": "hi" }))).await;
    let executed = proxy.call("notes", &rpc("executeTask", json!({ "message": "hi" }))).await;
    let printed = proxy.files.run_beside(&["send", "notes", "hi", "--url", &proxy.url, "--token", TOKEN]).await.stdout;
    let answers = [
        content(&ask(chat(&proxy, &["hi"], false)).await),
        content(&ask(chat(&proxy, &["hi"], true)).await),
        tool.assert_result()["structuredContent"]["text"].as_str().unwrap().into(),
        executed.assert_result()["result"].as_str().unwrap().into(),
        printed.trim_end().into(),
    ];
    assert_eq!(answers, ["one\n{\"n\":2}\nthree"; 5]);
}

#[tokio::test]
async fn an_agent_that_remembers_nothing_gets_the_history_and_streams_all_the_same() {
    for (lifecycle, context) in [("proxy", "c1"), ("agent", "a2a_notes_1")] {
        let (agent, mut card) = (Mock::empty().await, card("Notes", "/rpc"));
        card["capabilities"] = json!({});
        agent.serve(CARD_PATH, card);
        agent.answer(move |seen| {
            let artifacts = json!([{ "artifactId": "a", "parts": [{ "text": "done" }] }]);
            success(seen, json!({ "task": { "id": "t1", "contextId": context, "status": { "state": "TASK_STATE_COMPLETED" }, "artifacts": artifacts } }))
        });
        let proxy = Proxy::start(&format!(
            "{}lifecycle = \"{lifecycle}\"\n{TESTER}",
            private_source("agents.notes", &agent.url)
        ))
        .await;
        for texts in [&["hi"][..], &["hi", "done", "more"]] {
            assert_eq!(content(&ask(chat(&proxy, texts, true)).await), "done");
        }
        let call = agent.last_call().json;
        assert_eq!((&call["method"], &call["params"]["message"]["contextId"]), (&json!("SendMessage"), &Value::Null));
        assert!(call.to_string().contains("assistant: done"), "{call}");
    }
}

#[tokio::test]
async fn a_bad_request_names_its_cause_and_reaches_no_agent() {
    let agent = Mock::agent().await;
    let proxy = Proxy::before(&agent).await;
    let message = |role, content| json!({ "model": "notes", "messages": [{ "role": role, "content": content }] });
    let cases = [
        (json!({ "messages": [] }), "missing field `model`"),
        (json!({ "model": "notes", "messages": [] }), "must be the user's"),
        (message("assistant", json!("hi")), "must be the user's"),
        (message("user", json!(null)), "has no content"),
        (message("user", json!([{ "type": "file", "file": { "file_id": "f" } }])), "with `file_data`"),
    ];
    for (body, cause) in cases {
        let refused = ask(proxy.request(Method::POST, "/v1/chat/completions").json(&body)).await;
        assert!(
            refused.status == 400 && refused.json["error"]["message"].as_str().unwrap().contains(cause),
            "{}",
            refused.text
        );
    }
    assert!(agent.calls().is_empty());
}

#[tokio::test]
async fn the_models_are_the_callers_own() {
    let agent = Mock::agent().await;
    let agents = source("agents.notes", &agent.url) + &source("agents.shell", &agent.url);
    let proxy = Proxy::start(&(agents + &TESTER.replace('*', "notes"))).await;
    assert_eq!(proxy.get_as(TOKEN, "/v1/models").await.names("/data", "id"), ["notes"]);
    assert_eq!(
        (proxy.get_as(TOKEN, "/v1/models/shell").await.status, proxy.get("/v1/models").await.status),
        (404, 401)
    );
}
