//! What an agent sends with one clear meaning reaches each caller as correct A2A of the caller's version.

use serde_json::{Value, json};

use crate::harness::*;

const VERSIONS: [&str; 2] = ["1.0", "0.3"];

fn task(state: &str) -> Value {
    json!({ "kind": "task", "id": "t1", "contextId": "c1", "status": { "state": state } })
}

fn status(state: &str, is_final: bool) -> Value {
    json!({ "kind": "status-update", "taskId": "t1", "contextId": "c1", "status": { "state": state }, "final": is_final })
}

fn artifact(text: &str) -> Value {
    json!({ "artifactId": "a", "parts": [{ "kind": "text", "text": text }] })
}

fn chunk(text: &str, append: bool) -> Value {
    json!({ "kind": "artifact-update", "taskId": "t1", "contextId": "c1", "artifact": artifact(text), "append": append })
}

fn message(text: &str) -> Value {
    json!({ "kind": "message", "messageId": "m2", "role": "agent", "parts": [{ "kind": "text", "text": text }] })
}

fn with(mut object: Value, fields: Value) -> Value {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}

fn event(result: &Value) -> String {
    format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "id": 7, "result": result }))
}

fn events(results: &[Value]) -> String {
    results.iter().map(event).collect()
}

fn serve(agent: &Mock, content_type: &'static str, body: String) {
    agent.answer(move |_| ([("content-type", content_type)], body.clone()));
}

fn call(version: &str, streams: bool) -> Value {
    match (version, streams) {
        ("1.0", false) => send("hi"),
        ("1.0", true) => send_streaming("hi"),
        (_, false) => send_03("message/send", "hi"),
        (_, true) => send_03("message/stream", "hi"),
    }
}

/// The JSON-RPC responses in an answer, whether it came whole or as a stream.
fn responses(answer: &Answer) -> Vec<Value> {
    let data = answer.text.lines().filter_map(|line| line.strip_prefix("data:"));
    if answer.json.is_null() {
        data.map(|it| serde_json::from_str(it).unwrap()).collect()
    } else {
        vec![answer.json.clone()]
    }
}

/// The last state and the answer, as a strict client of this version finds them. It panics where that one would fail.
#[track_caller]
fn read_strictly(version: &str, answer: &Answer) -> (String, String) {
    let (is_v1, responses, seen) = (version == "1.0", responses(answer), &answer.text);
    let text_of = |holder: &Value, id: &str| -> String {
        assert!(holder[id].is_string(), "no {id}: {seen}");
        let role = if is_v1 { "ROLE_AGENT" } else { "agent" };
        assert!(id != "messageId" || holder["role"] == role && (holder["kind"] == "message") != is_v1, "{seen}");
        let parts = holder["parts"].as_array().unwrap().iter();
        parts.map(|part| part["text"].as_str().filter(|_| (part["kind"] == "text") != is_v1).expect(seen)).collect()
    };
    let (mut last_status, mut artifacts) = (Value::Null, Vec::<(Value, String)>::new());
    for (position, response) in responses.iter().enumerate() {
        let (result, is_last) = (response["result"].as_object().expect(seen), position + 1 == responses.len());
        assert_eq!(response["id"], 7, "{seen}");
        assert_eq!((result.len() == 1, result.contains_key("kind")), (is_v1, !is_v1), "{seen}");
        let body = if is_v1 { result.values().next().unwrap() } else { &response["result"] };
        assert_eq!(body.get("kind").is_none(), is_v1, "{seen}");
        if body.get("parts").is_some() {
            assert_eq!(responses.len(), 1, "a message is a whole reply: {seen}");
            return ("message".into(), text_of(body, "messageId"));
        }
        let is_task = body.get("id").is_some();
        assert!(if position == 0 { is_task || !is_v1 } else { !is_task }, "a task comes first, and once: {seen}");
        assert!(body[if is_task { "id" } else { "taskId" }].is_string() && body["contextId"].is_string(), "{seen}");
        if let Some(status) = body.get("status") {
            last_status = status.clone();
            assert_eq!(body["final"].as_bool(), (!is_v1 && !is_task).then_some(is_last), "{seen}");
        }
        for artifact in body["artifacts"].as_array().into_iter().flatten().chain(body.get("artifact")) {
            let (id, text) = (&artifact["artifactId"], text_of(artifact, "artifactId"));
            match (artifacts.iter_mut().find(|(known, _)| known == id), body["append"] == true) {
                (Some((_, known)), true) => *known += &text,
                (Some((_, known)), false) => *known = text,
                (None, true) => panic!("an addition to nothing: {seen}"),
                (None, false) => artifacts.push((id.clone(), text)),
            }
        }
    }
    assert!(last_status["timestamp"].as_str().is_none_or(|time| time.ends_with('Z') && !time.contains('+')), "{seen}");
    let state = last_status["state"].as_str().expect(seen);
    let state = if is_v1 { state.strip_prefix("TASK_STATE_").expect(seen).to_lowercase() } else { state.into() };
    let said = last_status.get("message").map(|message| text_of(message, "messageId"));
    let text =
        if artifacts.is_empty() { said.unwrap_or_default() } else { artifacts.into_iter().map(|it| it.1).collect() };
    (state.replace('_', "-"), text)
}

/// Whatever version the agent claims and the caller speaks.
async fn assert_reads_as(replies: &[(&str, &'static str, String)], streams: &[bool], state: &str, text: &str) {
    for claimed in VERSIONS {
        let agent = Mock::speaking("JSONRPC", claimed).await;
        let proxy = Proxy::before(&agent).await;
        for (name, content_type, body) in replies {
            serve(&agent, content_type, body.clone());
            for (version, streams) in
                VERSIONS.into_iter().flat_map(|it| streams.iter().map(move |streams| (it, *streams)))
            {
                let before = agent.calls().len();
                let read = read_strictly(version, &proxy.call("notes", &call(version, streams)).await);
                assert_eq!(
                    read,
                    (state.into(), text.into()),
                    "{name}, from {claimed} to {version}, streaming: {streams}"
                );
                assert_eq!(agent.calls().len(), before + 1, "{name}");
            }
        }
    }
}

#[tokio::test]
async fn a_whole_reply_is_mended() {
    let answered = |status: Value| with(task(""), json!({ "status": status, "artifacts": [artifact("the answer")] }));
    let done = answered(json!({ "state": "completed" }));
    let bare_message = json!({ "role": "assistant", "parts": [{ "type": "text", "text": "the answer" }] });
    let asked = with(message("hi"), json!({ "role": "user" }));
    let stock = json!({ "state": "completed", "message": message("Task completed successfully") });
    let results = [
        ("0.3 throughout", done.clone()),
        ("0.3 in a 1.0 wrapper", json!({ "task": done })),
        (
            "no kind",
            with(done.clone(), json!({ "kind": null, "artifacts": [{ "parts": [{ "text": "the answer" }] }] })),
        ),
        ("a Java enum", answered(json!({ "state": "COMPLETED" }))),
        ("a Python enum", answered(json!({ "state": "TaskState.completed" }))),
        ("a status that is its state", answered(json!("completed"))),
        ("no zone", answered(json!({ "state": "completed", "timestamp": "2026-02-03T04:05:06.123456" }))),
        ("two zones", answered(json!({ "state": "completed", "timestamp": "2026-02-03T04:05:06+00:00Z" }))),
        ("a synonym", answered(json!({ "state": "done" }))),
        ("no time at all", answered(json!({ "state": "completed", "timestamp": "just now" }))),
        (
            "snake case",
            with(done.clone(), json!({ "artifacts": [{ "artifact_id": "a", "parts": [{ "text": "the answer" }] }] })),
        ),
        ("a numeric id", with(done, json!({ "id": 12 }))),
        ("in the history alone", with(task("completed"), json!({ "history": [message("the answer")] }))),
        (
            "in pieces there",
            with(task("completed"), json!({ "history": [message("old"), asked, message("the "), message("answer")] })),
        ),
        ("behind a stock status", with(task(""), json!({ "status": stock, "history": [message("the answer")] }))),
        ("a bare message", with(task(""), json!({ "status": { "state": "completed", "message": bare_message } }))),
    ];
    let whole = |id: Value, result| json!({ "jsonrpc": "2.0", "id": id, "result": result }).to_string();
    let mut replies = Vec::from_iter(results.iter().map(|(name, it)| (*name, "application/json", whole(json!(7), it))));
    replies.push(("another id", "application/json", whole(json!("7"), &results[0].1)));
    replies.push(("no envelope", "application/json", results[0].1.to_string()));
    replies.push(("a byte order mark", "application/json", format!("\u{feff}{}", whole(json!(7), &results[0].1))));
    replies.push(("labelled as a stream", "text/event-stream", whole(json!(7), &results[0].1)));
    assert_reads_as(&replies, &[false], "completed", "the answer").await;
}

#[tokio::test]
async fn a_stream_is_mended_and_adds_up_for_a_caller_that_did_not_ask_for_one() {
    let (begun, end) = (task("working"), status("completed", true));
    let between = |middle: &str| event(&begun) + middle + &event(&end);
    let answer = event(&chunk("the answer", false));
    let pieces = [message("the "), with(message("answer"), json!({ "messageId": "m3" }))];
    let repeated = with(task("completed"), json!({ "history": [message("the answer")] }));
    let hybrid = [
        json!({ "task": task("TASK_STATE_SUBMITTED") }),
        chunk("the answer", false),
        status("TASK_STATE_COMPLETED", true),
    ];
    let nameless = json!({ "artifact": { "parts": [{ "text": "the answer" }] } });
    let bodies = [
        ("both versions at once", events(&hybrid)),
        ("a first chunk that appends", between(&events(&[chunk("the ", true), chunk("answer", true)]))),
        ("an update without ids", between(&event(&nameless))),
        ("messages within a task", between(&events(&pieces))),
        (
            "no task until the end",
            event(&status("working", false)) + &events(&pieces) + &events(&[end.clone(), repeated]),
        ),
        (
            "whole tasks",
            events(&[begun.clone(), with(task("completed"), json!({ "artifacts": [artifact("the answer")] }))]),
        ),
        ("a ping", between(&format!("event: ping\ndata: {{}}\n\ndata: keep-alive\n\n{answer}"))),
        ("a ping in JSON", between(&format!("data: {}\n\n{answer}", json!({ "type": "ping", "at": 1767000000 })))),
        ("pieces, then the whole", between(&(events(&pieces) + &event(&message("the answer"))))),
        ("a trailer", between(&answer) + "event: end\ndata: end\n\n"),
        ("a closing word", between(&answer) + "data: [DONE]\n\n"),
        ("no final mark", event(&begun) + &answer + &event(&status("completed", false))),
    ];
    let mut replies = Vec::from_iter(bodies.map(|(name, body)| (name, "text/event-stream", body)));
    replies.push(("labelled as text", "text/plain", between(&answer)));
    replies.push(("labelled as JSON", "application/json", between(&answer)));
    assert_reads_as(&replies, &[true, false], "completed", "the answer").await;
}

#[tokio::test]
async fn what_follows_the_final_status_still_arrives() {
    let late = with(task("completed"), json!({ "artifacts": [artifact("the chart")] }));
    let body = events(&[status("working", false), status("completed", true), late]);
    assert_reads_as(&[("the task", "text/event-stream", body)], &[true], "completed", "the chart").await;
}

#[tokio::test]
async fn messages_without_a_task_are_one_answer() {
    let (pieces, echo) =
        (events(&[message("the "), message("answer")]), with(message("hi"), json!({ "role": "user" })));
    let bodies = [
        ("two", pieces.clone()),
        ("an echo", event(&echo) + &pieces),
        ("a repeat", pieces + &event(&message("the answer"))),
    ];
    let replies = bodies.map(|(name, body)| (name, "text/event-stream", body));
    assert_reads_as(&replies, &[true, false], "message", "the answer").await;
}

#[tokio::test]
async fn messages_that_are_cut_off_are_no_answer() {
    let agent = Mock::speaking("JSONRPC", "0.3").await;
    let proxy = Proxy::before(&agent).await;
    serve(&agent, "text/event-stream", event(&message("the ")) + "data: {\"jsonrpc");
    for streams in [true, false] {
        let got = responses(&proxy.call("notes", &call("1.0", streams)).await);
        assert_eq!((got.len(), &got[0]["error"]["data"][0]["reason"]), (1, &json!("UPSTREAM_INVALID")));
    }
}

#[tokio::test]
async fn messages_that_stall_or_never_end_are_no_answer() {
    let agent = Mock::speaking("JSONRPC", "0.3").await;
    let keys = "policy = \"brief\"\n[policies.brief]\nstream_idle_timeout_secs = 1\n";
    let (proxy, large) =
        (Proxy::start(&(source("agents.notes", &agent.url) + keys + TESTER)).await, "a".repeat(3 << 20));
    for (opening, reason) in [
        (event(&message("the ")), "UPSTREAM_TIMEOUT"),
        (events(&[message(&large), message(&large)]), "UPSTREAM_INVALID"),
    ] {
        let feed = agent.clone();
        agent.answer(move |_| feed.stream(opening.clone()));
        for streams in [true, false] {
            let got = responses(&proxy.call("notes", &call("1.0", streams)).await);
            assert_eq!((got.len(), &got[0]["error"]["data"][0]["reason"]), (1, &json!(reason)));
        }
    }
}

#[tokio::test]
async fn an_error_loses_its_stack_trace_and_keeps_the_rest() {
    let agent = Mock::speaking("JSONRPC", "0.3").await;
    let proxy = Proxy::before(&agent).await;
    let (python, node) =
        ("Traceback (most recent call last):\n  File \"/srv/a.py\"", "it threw\n    at f (/srv/a.js:1:1)");
    let causes = json!([{ "stack_trace": ["/srv/lib.py"] }, { "details": python }, { "stack": "prod-eu" }]);
    let data = json!({ "stack": "at /srv/app.js:1", "retry": 5, "cause": causes });
    let error = json!({ "code": -32603, "message": node, "data": data, "stack": node });
    let reply = json!({ "jsonrpc": "2.0", "id": 7, "error": error });
    for (content_type, body) in
        [("application/json", reply.to_string()), ("text/event-stream", format!("data: {reply}\n\n"))]
    {
        serve(&agent, content_type, body);
        for (version, streams) in [("1.0", false), ("1.0", true), ("0.3", false), ("0.3", true)] {
            let text = proxy.call("notes", &call(version, streams)).await.text;
            let is_kept = [r#""retry":5"#, "prod-eu", "it threw"].iter().all(|it| text.contains(it));
            assert!(is_kept && !text.contains("/srv/"), "{text}");
        }
    }
}

#[tokio::test]
async fn an_error_after_the_task_has_begun_repeats_no_send() {
    let agent = Mock::speaking("JSONRPC", "0.3").await;
    let proxy = Proxy::before(&agent).await;
    let error = json!({ "jsonrpc": "2.0", "id": 7, "error": { "code": -32601, "message": "no such tool" } });
    for (sends, first) in (1..).zip([task("working"), message("the ")]) {
        serve(&agent, "text/event-stream", format!("{}data: {error}\n\n", event(&first)));
        assert_eq!(proxy.call("notes", &send("hi")).await.json["error"]["code"], -32603);
        assert_eq!(agent.calls().len(), sends);
    }
}

#[tokio::test]
async fn a_reply_to_a_question_is_not_answered_with_that_question() {
    let agent = Mock::speaking("JSONRPC", "0.3").await;
    let (proxy, reply) = (Proxy::before(&agent).await, with_message(send("yes"), json!({ "taskId": "t1" })));
    let done = events(&[chunk("the answer", false), status("completed", true)]);
    for (rest, state) in [(done, "completed"), (String::new(), "input-required")] {
        serve(&agent, "text/event-stream", event(&task("input-required")) + &rest);
        assert_eq!(read_strictly("1.0", &proxy.call("notes", &reply).await).0, state);
    }
}

#[tokio::test]
async fn a_task_that_is_sent_again_is_an_update_only_if_it_says_something_new() {
    let agent = Mock::speaking("JSONRPC", "0.3").await;
    let saying = |text| with(task(""), json!({ "status": { "state": "working", "message": message(text) } }));
    serve(&agent, "text/event-stream", events(&[saying("one"), saying("one"), saying("two"), task("completed")]));
    let got = responses(&Proxy::before(&agent).await.call("notes", &call("0.3", true)).await);
    let said = Vec::from_iter(got.iter().map(|it| it["result"]["status"]["message"]["parts"][0]["text"].as_str()));
    assert_eq!(said, [Some("one"), Some("two"), None]);
}

#[tokio::test]
async fn a_character_that_is_cut_between_two_chunks_arrives_whole() {
    let body =
        events(&[task("working"), chunk("good HIGH", false), chunk("LOW morning", true), status("completed", true)]);
    let body = body.replace("HIGH", r"\ud83d").replace("LOW", r"\ude00").replace("morning", r"mor\ud83d.");
    assert_reads_as(&[("an emoji", "text/event-stream", body)], &[true, false], "completed", "good 😀 mor\u{fffd}.")
        .await;
}

#[tokio::test]
async fn a_run_that_completes_with_an_empty_answer_has_failed() {
    let empty = with(task("completed"), json!({ "history": [with(message(""), json!({ "parts": [] }))] }));
    let body = events(&[status("working", false), status("completed", true), empty]);
    let told = "The agent ended the task without an answer. Its own log may say why.";
    assert_reads_as(&[("it raised", "text/event-stream", body)], &[true], "failed", told).await;
}

#[tokio::test]
async fn only_the_last_event_is_final_and_a_stream_that_is_left_open_after_it_ends() {
    let agent = Mock::agent().await;
    let (proxy, feed) = (Proxy::before(&agent).await, agent.clone());
    let states = ["auth-required", "working", "completed"].map(|state| event(&status(state, false)));
    agent.answer(move |_| feed.stream(event(&task("working")) + &states.concat()));
    for version in VERSIONS {
        assert_eq!(read_strictly(version, &proxy.call("notes", &call(version, true)).await).0, "completed");
    }
}

#[tokio::test]
async fn a_reply_that_needs_no_repair_keeps_its_bytes() {
    let agent = Mock::speaking("JSONRPC", "0.3").await;
    let proxy = Proxy::before(&agent).await;
    let spaced = |text: String| text.replace("\":", "\" : ");
    let stream = spaced(events(&[task("working"), chunk("a", false), chunk("b", true), status("completed", true)]));
    serve(&agent, "text/event-stream", stream.clone());
    assert_eq!(proxy.call("notes", &call("0.3", true)).await.text, stream);
    let whole = spaced(json!({ "jsonrpc": "2.0", "id": 7, "result": task("completed") }).to_string());
    serve(&agent, "application/json", whole.clone());
    assert_eq!(proxy.call("notes", &call("0.3", false)).await.text, whole);
}

#[tokio::test]
async fn the_ids_of_a_mended_reply_belong_to_its_caller() {
    let agent = Mock::agent().await;
    let proxy = Proxy::start(&(private_source("agents.notes", &agent.url) + TESTER + OTHER)).await;
    let in_context = with(message("done"), json!({ "contextId": "c3" }));
    let replies = [
        ("12", "c1", events(&[json!({ "id": 12, "context_id": "c1", "status": "COMPLETED" })])),
        ("t3", "c3", events(&[json!({ "id": "t3", "status": { "state": "completed", "message": in_context } })])),
        ("t2", "c2", events(&[json!({ "task_id": "t2", "context_id": "c2", "status": { "state": "completed" } })])),
    ];
    for (id, context, body) in replies {
        serve(&agent, "text/event-stream", body);
        read_strictly("1.0", &proxy.call("notes", &call("1.0", true)).await);
        agent.answer(move |seen| success(seen, with(task("completed"), json!({ "id": id, "contextId": context }))));
        let get = rpc("GetTask", json!({ "id": id }));
        proxy.call_as("other-token", "notes", &get).await.assert_refused(200, "TASK_NOT_FOUND");
        let into_context = with_message(send("hi"), json!({ "messageId": "m9", "contextId": context }));
        proxy.call_as("other-token", "notes", &into_context).await.assert_refused(200, "CONTEXT_DENIED");
        assert_eq!(proxy.call("notes", &get).await.assert_result()["id"], id);
    }
}

#[tokio::test]
async fn an_agents_error_arrives_however_it_is_framed() {
    let agent = Mock::speaking("JSONRPC", "0.3").await;
    let proxy = Proxy::before(&agent).await;
    let error =
        |id: Value| json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32603, "message": "quota spent" } });
    let framings = [
        (200, "application/json", error(Value::Null).to_string()),
        (500, "application/json", error(json!(7)).to_string()),
        (200, "text/plain", format!("data: {}\n\n", error(json!(7)))),
        (200, "text/event-stream", error(json!(7)).to_string()),
        (500, "text/event-stream", format!("data: {}\n\n", error(json!(7)))),
        (200, "text/event-stream", "event: error\ndata: quota spent\n\n".into()),
        (200, "application/json", json!({ "error": "quota spent" }).to_string()),
        (500, "application/json", json!({ "detail": "quota spent" }).to_string()),
        (200, "application/json", json!({ "detail": "quota spent" }).to_string()),
        (500, "text/plain", "quota spent\n".into()),
        (200, "text/event-stream", format!("data: {}\n\n", json!({ "type": "error", "message": "quota spent" }))),
        (500, "application/problem+json", json!({ "title": "quota spent", "status": 500 }).to_string()),
    ];
    for (status, content_type, body) in framings {
        let (status, sent) = (axum::http::StatusCode::from_u16(status).unwrap(), body.clone());
        agent.answer(move |_| (status, [("content-type", content_type)], sent.clone()));
        for (version, streams) in [("1.0", false), ("1.0", true), ("0.3", false), ("0.3", true)] {
            let got = responses(&proxy.call("notes", &call(version, streams)).await);
            let told =
                Vec::from_iter(got.iter().map(|it| json!([it["id"], it["error"]["code"], it["error"]["message"]])));
            assert_eq!(told, [json!([7, -32603, "quota spent"])], "{status} {content_type} {body} to {version}");
        }
    }
}

#[tokio::test]
async fn a_stream_without_an_event_is_an_error() {
    let agent = Mock::speaking("JSONRPC", "0.3").await;
    let proxy = Proxy::before(&agent).await;
    for body in ["", ": hello\n\n", "event: ping\ndata: {}\n\n"] {
        serve(&agent, "text/event-stream", body.into());
        for version in VERSIONS {
            let got = responses(&proxy.call("notes", &call(version, true)).await);
            assert_eq!((got.len(), &got[0]["error"]["data"][0]["reason"]), (1, &json!("UPSTREAM_INVALID")));
        }
    }
}

#[tokio::test]
async fn a_request_gets_the_kinds_that_its_client_left_out() {
    let agent = Mock::with_tasks("0.3").await;
    let proxy = Proxy::before(&agent).await;
    let message = json!({ "messageId": "m1", "role": "user", "parts": [{ "text": "completed" }, { "data": {} }] });
    proxy.call("notes/v1/message:send", &rpc("message/send", json!({ "message": message }))).await.assert_result();
    let got = &agent.last_call().json["params"]["message"];
    assert_eq!([&got["kind"], &got["parts"][0]["kind"], &got["parts"][1]["kind"]], ["message", "text", "data"]);
}
