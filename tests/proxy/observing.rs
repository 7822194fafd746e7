//! Metrics, the status page and the log.

use opentelemetry_proto::tonic::trace::v1::{Span, TracesData};
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn metrics_count_calls_under_bounded_labels() {
    let agent = Mock::agent().await;
    let dead = source("peers.dead", &format!("http://127.0.0.1:{}", free_port()));
    let proxy = Proxy::start(&(source("agents.notes", &agent.url) + &dead + TESTER + ALLOW_LOOPBACK)).await;
    proxy.call("notes", &send("hi")).await.assert_result();
    proxy.call("notes", &rpc("made-up", json!({}))).await;
    proxy.call("made-up", &send("hi")).await;
    proxy.call("dead.made-up", &send("hi")).await.assert_refused(503, "NO_CARD");
    let expected = [
        (r#"legation_requests_total{agent="notes",operation="SendMessage",status="200"}"#, 1.0),
        (r#"legation_requests_total{agent="_none",operation="none",status="404"}"#, 1.0),
        (r#"legation_request_duration_seconds_count{agent="notes",operation="SendMessage"}"#, 1.0),
        (r#"legation_refusals_total{reason="method_not_found"}"#, 1.0),
        (r#"legation_source_up{source="notes"}"#, 1.0),
        (r#"legation_source_up{source="dead"}"#, 0.0),
        (r#"legation_source_agents{source="notes"}"#, 1.0),
    ];
    for (series, value) in expected {
        assert_eq!(proxy.metric(series).await, Some(value), "{series}");
    }
    assert!(!proxy.admin("/metrics").await.text.contains("made-up"));
    let status = proxy.status_of("notes").await;
    assert!(status["card_age_secs"].is_u64() && status["last_error"].is_null(), "{status}");
    assert_eq!((&status["state"], &status["agents"][0]["skills"]), (&json!("up"), &json!(["echo", "shell"])));
}

#[tokio::test]
async fn the_access_log_names_the_call_and_no_secret_or_text() {
    let agent = Mock::agent().await;
    let secrets =
        "token = \"s3cret-token\"\nheaders = { X-Key = \"s3cret-header\" }\nendpoint = \"/rpc?key=s3cret-query\"\n";
    let proxy =
        Proxy::start(&(source("agents.notes", &agent.url) + secrets + TESTER + "[log]\nformat = \"json\"")).await;
    proxy.call_as("s3cret-guess", "notes", &send("s3cret-text")).await;
    let answer = proxy.call("notes", &send("s3cret-text")).await;
    let record: Value = serde_json::from_str(&proxy.log_line(answer.header("x-request-id")).await).unwrap();
    let fields = ["caller", "agent", "operation", "status", "client"].map(|field| record[field].clone());
    assert_eq!(json!(fields), json!(["tester", "notes", "SendMessage", 200, "127.0.0.1"]));
    assert_eq!(record["token"].as_str().unwrap().len(), 8);
    for output in [proxy.log(), proxy.admin("/status").await.text, proxy.admin("/metrics").await.text] {
        assert!(!output.contains("s3cret") && !output.contains(TOKEN), "{output}");
    }
    assert!(proxy.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
}

#[tokio::test]
async fn a_peers_text_cannot_forge_a_log_line() {
    let peer = Mock::empty().await;
    peer.serve("/agents", json!({ "agents": [{ "name": "\n\u{1b}\u{202e}", "agentCardUrl": "/x" }] }));
    let proxy = Proxy::start(&(source("peers.team", &peer.url) + ALLOW_LOOPBACK)).await;
    assert!(proxy.log_line("is withheld").await.contains(r"team.\n\u{1b}\u{202e}"));
}

#[tokio::test]
async fn a_call_is_a_span_between_its_callers_and_its_agents() {
    let (agent, collector) = (Mock::agent().await, Receiver::start().await);
    let traces =
        format!("[traces]\notlp_endpoint = \"{}\"\nheaders = {{ X-Key = \"k\" }}\nsample_percent = 0\n", collector.url);
    let proxy = Proxy::start(&(source("agents.notes", &agent.url) + TESTER + &traces)).await;
    proxy.call("notes", &send("not sampled")).await.assert_result();
    assert!(agent.last_call().header("traceparent").unwrap().ends_with("-00"));
    let (trace, parent) = ("ab".repeat(16), "cd".repeat(8));
    let call = proxy.post("notes").bearer_auth(TOKEN).header("traceparent", format!("00-{trace}-{parent}-01"));
    Answer::of(call.json(&send("private words"))).await.assert_result();

    let export = collector.until(1).await.remove(0);
    assert!(export.path.starts_with("/hook/v1/traces") && export.header("x-key") == Some("k"));
    let data: TracesData = prost::Message::decode(export.body).unwrap();
    let [span] = &data.resource_spans[0].scope_spans[0].spans[..] else { panic!("{data:?}") };
    assert_eq!((&*span.name, hex::encode(&span.parent_span_id)), ("SendMessage notes", parent));
    assert_eq!(
        agent.last_call().header("traceparent").unwrap(),
        format!("00-{trace}-{}-01", hex::encode(&span.span_id))
    );
    let task = span.attributes.iter().find(|it| it.key == "a2a.task_id").unwrap();
    assert!(format!("{task:?}").contains("\"t1\"") && !format!("{span:?}").contains("private words"));
}

#[tokio::test]
async fn the_example_alerts_name_only_metrics_that_exist() {
    let (agent, quota) = (Mock::agent().await, "[policies.default]\nsends = \"1/day\"\n");
    let proxy = Proxy::start(&(source("agents.notes", &agent.url) + TESTER + quota)).await;
    proxy.call_as("wrong", "notes", &send("hi")).await;
    let (metrics, alerts) = (proxy.admin("/metrics").await.text, include_str!("../../examples/prometheus/alerts.yaml"));
    for name in regex::Regex::new(r"legation_\w+").unwrap().find_iter(alerts) {
        assert!(metrics.contains(&format!("# TYPE {} ", name.as_str())), "{name:?}");
    }
}

async fn traced(agent: &Mock, collector: &str) -> Proxy {
    let traces = format!("[traces]\notlp_endpoint = \"{collector}\"\n");
    Proxy::start(&(source("agents.notes", &agent.url) + TESTER + &traces)).await
}

fn spans(exports: Vec<Seen>) -> Vec<Span> {
    let data = exports.into_iter().map(|it| <TracesData as prost::Message>::decode(it.body).unwrap());
    data.flat_map(|it| it.resource_spans).flat_map(|it| it.scope_spans).flat_map(|it| it.spans).collect()
}

#[tokio::test]
async fn flags_and_tracestate_go_only_with_their_own_trace() {
    let agent = Mock::agent().await;
    let proxy = traced(&agent, &Receiver::start().await.url).await;
    let parent = |flags| format!("00-{}-{}-{flags}", "ab".repeat(16), "cd".repeat(8));
    let cases = [
        (vec![parent("03")], "-03", Some("v=1")),
        (vec![parent("fe")], "-02", Some("v=1")),
        (vec![parent("03"), parent("02")], "-01", None),
        (vec!["damaged".into()], "-01", None),
        (vec![], "-01", None),
    ];
    for (parents, flags, state) in cases {
        let call = proxy.post("notes").bearer_auth(TOKEN).header("tracestate", "v=1").json(&send("hi"));
        Answer::of(parents.iter().fold(call, |call, it| call.header("traceparent", it))).await.assert_result();
        let seen = agent.last_call();
        assert!(seen.header("traceparent").unwrap().ends_with(flags), "{parents:?}");
        assert_eq!(seen.header("tracestate"), state);
    }
}

#[tokio::test]
async fn a_span_is_an_error_if_the_call_failed_after_a_200() {
    let (agent, collector) = (Mock::agent().await, Receiver::start().await);
    let proxy = traced(&agent, &collector.url).await;
    let mut events = proxy.stream_as(TOKEN, "notes").await;
    agent.emit("data: {\n\n");
    events.assert_ends_with("UPSTREAM_INVALID").await;
    for code in [-32603, -32001] {
        agent.answer(move |seen| failure(seen, code));
        assert_eq!(proxy.call("notes", &send("hi")).await.status, 200);
    }
    eventually("the spans arrive", async || spans(collector.taken()).len() == 3).await;
    let mut spans = spans(collector.taken());
    spans.sort_by_key(|span| span.start_time_unix_nano);
    assert_eq!(spans.iter().map(|span| span.status.is_some()).collect::<Vec<_>>(), [true, true, false]);
    assert!(format!("{:?}", spans[1]).contains("agent_error"));
}

#[tokio::test]
async fn spans_are_sent_again_only_after_a_failure_that_may_pass() {
    for (status, names) in [(503, &["SendMessage notes", "GetTask notes"][..]), (400, &["GetTask notes"])] {
        let (agent, collector) = (Mock::agent().await, Mock::empty().await);
        collector.fail("/v1/traces", status);
        let proxy = traced(&agent, &collector.url).await;
        proxy.call("notes", &send("hi")).await.assert_result();
        proxy.log_line("cannot export traces").await;
        collector.serve("/v1/traces", "");
        proxy.call("notes", &rpc("GetTask", json!({ "id": "t1" }))).await.assert_result();
        let later = || spans(collector.fetches().split_off(1)).into_iter().map(|it| it.name).collect::<Vec<_>>();
        eventually("the last span arrives", async || later().contains(&"GetTask notes".into())).await;
        let mut arrived = later();
        arrived.dedup();
        assert_eq!(arrived, names);
    }
}
