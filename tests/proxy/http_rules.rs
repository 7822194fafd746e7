//! What HTTP itself asks of a proxy, toward callers and toward agents.

use std::io::Write;
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use flate2::Compression;
use flate2::write::GzEncoder;
use reqwest::Method;
use serde_json::json;

use crate::harness::*;

async fn first_status(proxy: &Proxy, version: &str, headers: &str) -> String {
    let body = send("hi").to_string();
    let head = format!("POST /a2a/notes HTTP/{version}\r\nAuthorization: Bearer {TOKEN}\r\n{headers}");
    let mut raw = Raw::open(proxy, format!("{head}Content-Length: {}\r\n\r\n{body}", body.len())).await;
    raw.expect("\r\n").await.split(' ').nth(1).unwrap().into()
}

#[tokio::test]
async fn http_1_1_needs_one_valid_host_and_only_it_gets_an_interim_response() {
    let proxy = Proxy::before(&Mock::agent().await).await;
    for host in ["proxy", "my_proxy.example:8420", "10.0.0.1", "[::1]", "[::1]:80", ""] {
        assert_eq!(first_status(&proxy, "1.1", &format!("Host: {host}\r\n")).await, "200", "{host}");
    }
    for headers in ["", "Host: a b\r\n", "Host: a/b\r\n", "Host: a:b\r\n", "Host: a\r\nHost: b\r\n"] {
        assert_eq!(first_status(&proxy, "1.1", headers).await, "400", "{headers}");
    }
    assert_eq!(first_status(&proxy, "1.1", "Host: a\r\nExpect: 100-continue\r\n").await, "100");
    assert_eq!(first_status(&proxy, "1.0", "Expect: 100-continue\r\n").await, "200");
}

#[tokio::test]
async fn a_body_whose_end_is_in_doubt_is_refused_and_nothing_after_it_is_read() {
    let (agent, body) = (Mock::agent().await, send("hi").to_string());
    let (proxy, length) = (Proxy::before(&agent).await, body.len());
    let (chunks, next) =
        (format!("{length:x}\r\n{body}\r\n0\r\n\r\n"), Raw::head(&format!("Content-Length: {length}")) + &body);
    let doubtful = [
        (format!("Content-Length: {}\r\nTransfer-Encoding: chunked", chunks.len()), chunks.clone()),
        ("Transfer-Encoding: gzip, chunked".into(), chunks.clone()),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked".into(), chunks.clone()),
        ("Transfer-Encoding: chunked".into(), chunks.replace("\r\n", "\n")),
        (format!("Content-Length: {length}, {length}"), body.clone()),
        (format!("Content-Length: {length}\r\nContent-Length: 0"), body.clone()),
    ];
    for (headers, body) in doubtful {
        let mut raw = Raw::open(&proxy, Raw::head(&headers) + &body + &next).await;
        assert!(raw.expect("\r\n").await.starts_with("HTTP/1.1 400 "), "{headers}");
        raw.expect_close().await;
    }
    assert!(agent.calls().is_empty());

    let mut pipelined = Raw::open(&proxy, Raw::head("Transfer-Encoding: chunked") + &chunks + &next).await;
    assert!(pipelined.expect("connection: close").await.starts_with("HTTP/1.1 200 "));
    pipelined.expect_close().await;
    assert_eq!(agent.calls().len(), 1);
}

#[tokio::test]
async fn a_connection_that_is_kept_after_an_early_refusal_answers_what_comes_next() {
    let (proxy, body) = (Proxy::before(&Mock::agent().await).await, send("hi").to_string());
    let next = Raw::head(&format!("Content-Length: {}", body.len())) + &body;
    let mut raw = Raw::open(&proxy, Raw::head("Content-Length: 2").replace(TOKEN, "wrong")).await;
    assert!(raw.expect("connection: keep-alive").await.starts_with("HTTP/1.1 401 "));
    raw.write(format!("{{}}{next}")).await;
    raw.expect("HTTP/1.1 200 ").await;

    let mut raw = Raw::open(&proxy, "HEAD /healthz HTTP/1.1\r\nHost: a\r\n\r\n").await;
    raw.expect("\r\n\r\n").await;
    raw.write("\0\r\n\r\n").await;
    raw.expect("is not valid HTTP/1.1").await;
}

#[tokio::test]
async fn a_header_that_connection_names_stops_at_the_proxy() {
    let agent = Mock::agent().await;
    agent.answer(|seen| ([("connection", "A2A-Extensions"), ("a2a-extensions", "urn:x")], success(seen, json!({}))));
    let proxy = Proxy::before(&agent).await;
    let options = "Connection: keep-alive , Baggage\r\nConnection: x-a2a-extensions\r\n";
    let headers = format!("Host: a\r\n{options}baggage: k=v\r\nX-A2A-Extensions: urn:x\r\ntracestate: v=1\r\n");
    first_status(&proxy, "1.1", &headers).await;
    let seen = agent.last_call();
    assert_eq!(["baggage", "a2a-extensions", "tracestate"].map(|it| seen.header(it)), [None, None, Some("v=1")]);
    assert_eq!(proxy.call("notes", &send("hi")).await.header("a2a-extensions"), "");
}

#[tokio::test]
async fn a_path_may_be_appended_to_a_url_with_a_final_slash() {
    let proxy = Proxy::before(&Mock::agent().await).await;
    for path in
        [format!("/a2a/notes/{CARD_PATH}"), "/agents/notes//.well-known/agent.json".into(), format!("/{CATALOG_PATH}")]
    {
        assert_eq!(proxy.get(&path).await.status, 200, "{path}");
    }
    let call = proxy.request(Method::POST, "/a2a/notes//message:send").bearer_auth(TOKEN);
    assert_eq!(Answer::of(call.json(&send("hi")["params"])).await.json["task"]["id"], "t1");
    assert_eq!(proxy.get(&format!("/a2a/notes//{CARD_PATH}")).await.status, 404);
}

#[tokio::test]
async fn a_retry_after_that_is_a_date_counts_by_the_agents_clock() {
    let agent = Mock::agent().await;
    let proxy = Proxy::before(&agent).await;
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
    let cases = [
        ("Sun, 09 Sep 2001 01:48:40 GMT", "120"),
        ("Sunday, 09-Sep-01 01:48:40 GMT", "120"),
        ("Sun Sep  9 01:48:40 2001", "120"),
        ("Sun, 09 Sep 2001 01:00:00 GMT", "1"),
        ("soon", "1"),
    ];
    for (date, seconds) in cases {
        agent.answer(move |_| {
            (StatusCode::TOO_MANY_REQUESTS, [("retry-after", date.into()), ("date", httpdate::fmt_http_date(now))])
        });
        let answer = proxy.call("notes", &send("hi")).await;
        assert_eq!((answer.status, answer.header("retry-after")), (429, seconds), "{date}");
    }
}

#[tokio::test]
async fn every_member_of_a_gzip_reply_is_read() {
    let agent = Mock::agent().await;
    let proxy = Proxy::before(&agent).await;
    let member = |bytes: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let task = json!({ "id": "t1", "contextId": "c1", "status": { "state": "TASK_STATE_COMPLETED" } });
    let reply = json!({ "jsonrpc": "2.0", "id": 7, "result": { "task": task } }).to_string();
    let whole: Vec<u8> = reply.as_bytes().chunks(30).chain([&[][..]]).flat_map(member).collect();
    let (padded, cut) = ([&whole[..], &[0; 8]].concat(), whole[..whole.len() - 3].to_vec());
    for (body, status) in [(whole, 200), (padded, 200), (cut, 502)] {
        agent.answer(move |_| ([("content-encoding", "gzip"), ("content-type", "application/json")], body.clone()));
        let answer = proxy.call("notes", &send("hi")).await;
        assert!(answer.status == status && (status != 200 || answer.text == reply), "{}", answer.text);
    }
}
