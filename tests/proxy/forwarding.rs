//! What reaches the agent, and what comes back.

use std::io::Write;

use reqwest::Method;
use serde_json::json;
use tokio::net::UnixListener;

use crate::harness::*;

const RESULT: &str = r#"{"jsonrpc":"2.0","id":7,"result":{"id":"t1","status":{"state":"completed"}}}"#;

fn http_reply(head: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

/// A proxy before a server that has no card.
async fn before_raw(url: &str, more: &str) -> Proxy {
    Proxy::start(&format!(
        "{}card = {{ supportedInterfaces = [{{ url = \"/\" }}] }}\n{more}{TESTER}",
        source("agents.notes", url)
    ))
    .await
}

#[tokio::test]
async fn a_call_and_its_reply_pass_byte_for_byte() {
    let agent = Mock::agent().await;
    let reply = r#"{ "jsonrpc": "2.0", "id": 7, "result": {"task": {"id": "t1", "status": {}}, "n": 12345678901234567890123} }"#;
    agent.answer(move |_| reply);
    let proxy = Proxy::before(&agent).await;
    let body = format!("{:#}", send("héllo"));
    for path in ["/a2a/notes", "/a2a/notes/", "/agents/notes"] {
        let answer = Answer::of(proxy.request(Method::POST, path).bearer_auth(TOKEN).body(body.clone())).await;
        assert_eq!(
            (answer.status, answer.text.as_str(), answer.header("content-type")),
            (200, reply, "application/json")
        );
        let seen = agent.last_call();
        assert_eq!((seen.path.as_str(), &seen.body[..]), ("/rpc", body.as_bytes()));
    }
}

#[tokio::test]
async fn headers_cross_by_allowlist() {
    let agent = Mock::agent().await;
    agent
        .answer(|_| ([("set-cookie", "a=b"), ("location", "http://inside"), ("x-a2a-extensions", "urn:used")], RESULT));
    let keys = "token = \"upstream\"\nheaders = { X-Api-Key = \"${KEY}\" }\nforward_headers = [\"X-Team\"]\n";
    let proxy = Workspace::new().env("KEY", "k1").start(&(source("agents.notes", &agent.url) + keys + TESTER)).await;
    let sent = [
        ("cookie", "secret"),
        ("x-legation-caller", "admin"),
        ("x-api-key", "mine"),
        ("x-other", "1"),
        ("x-team", "blue"),
        ("traceparent", "00-1-2-01"),
        ("a2a-version", "0.3"),
        ("a2a-extensions", "urn:a"),
        ("x-a2a-extensions", "urn:b"),
    ];
    let request = sent.iter().fold(proxy.post("notes"), |request, (name, value)| request.header(*name, *value));
    let answer = Answer::of(request.bearer_auth(TOKEN).json(&send("hi"))).await;

    let seen = agent.last_call();
    let expected = [
        ("authorization", Some("Bearer upstream")),
        ("cookie", None),
        ("x-legation-caller", Some("tester")),
        ("x-api-key", Some("k1")),
        ("x-other", None),
        ("x-team", Some("blue")),
        ("traceparent", Some("00-1-2-01")),
        ("a2a-version", Some("1.0")),
        ("a2a-extensions", Some("urn:a, urn:b")),
        ("x-request-id", Some(answer.header("x-request-id"))),
    ];
    for (name, value) in expected {
        assert_eq!((seen.header(name), seen.headers.get_all(name).iter().count() < 2), (value, true), "{name}");
    }
    assert_eq!(["set-cookie", "location", "a2a-extensions"].map(|name| answer.header(name)), ["", "", "urn:used"]);
    assert_eq!(agent.fetches()[0].header("x-api-key"), Some("k1"));
}

#[tokio::test]
async fn a_peer_learns_neither_the_caller_nor_its_token() {
    let peer = Mock::agent().await;
    let proxy = Proxy::start(&(source("peers.team", &peer.url) + "token = \"\"\n" + TESTER + ALLOW_LOOPBACK)).await;
    proxy.call("team", &send("hi")).await.assert_result();
    let seen = peer.last_call();
    assert_eq!((seen.header("authorization"), seen.header("x-legation-caller")), (None, None));
}

#[tokio::test]
async fn the_tenant_comes_from_the_card_and_never_from_the_caller() {
    let (plain, tenanted) = (Mock::agent().await, Mock::empty().await);
    let mut tenanted_card = card("T", "/rpc");
    tenanted_card["supportedInterfaces"][0]["tenant"] = json!("acme");
    tenanted.serve(CARD_PATH, tenanted_card);
    let proxy = Proxy::start(&(source("agents.a", &plain.url) + &source("agents.b", &tenanted.url) + TESTER)).await;
    for name in ["a", "b"] {
        proxy.call(name, &rpc("GetTask", json!({ "id": "t1", "tenant": "other" }))).await.assert_result();
    }
    assert_eq!(plain.last_call().json["params"], json!({ "id": "t1" }));
    assert_eq!(tenanted.last_call().json["params"], json!({ "id": "t1", "tenant": "acme" }));
    assert!(!proxy.card("b").await.text.contains("acme"));
}

#[tokio::test]
async fn large_bodies_pass_in_any_framing() {
    let agent = Mock::agent().await;
    let proxy = Proxy::before(&agent).await;
    let body = send(&"x".repeat(5 << 20)).to_string();
    let chunks: String = body
        .as_bytes()
        .chunks(70_001)
        .map(|it| format!("{:x}\r\n{}\r\n", it.len(), str::from_utf8(it).unwrap()))
        .collect();

    let mut connection = Raw::open(&proxy, Raw::head(&format!("Content-Length: {}", body.len())) + &body).await;
    connection.expect("TASK_STATE_COMPLETED").await;
    connection.write(Raw::head("Transfer-Encoding: chunked") + &chunks + "0\r\n\r\n").await;
    connection.expect("TASK_STATE_COMPLETED").await;
    connection.write(Raw::head(&format!("Expect: 100-continue\r\nContent-Length: {}", body.len()))).await;
    connection.expect("100 Continue").await;
    connection.write(&body).await;
    connection.expect("TASK_STATE_COMPLETED").await;

    assert_eq!(agent.calls().iter().filter(|seen| seen.body == body && seen.header("expect").is_none()).count(), 3);
}

#[tokio::test]
async fn an_agent_can_listen_on_a_unix_socket() {
    let files = Workspace::new();
    let agent = Mock::on("unix:notes.sock".into(), UnixListener::bind(files.path("notes.sock")).unwrap()).with_card();
    let proxy = files.start(&(source("agents.notes", &agent.url) + TESTER)).await;
    for _ in 0..2 {
        proxy.call("notes", &send("hi")).await.assert_result();
    }
    assert_eq!(agent.calls().len(), 2);
}

#[tokio::test]
async fn a_caller_that_leaves_closes_a_read_at_the_agent() {
    let agent = Mock::agent().await;
    let proxy = Proxy::before(&agent).await;
    let body = rpc("GetTask", json!({ "id": "hang" })).to_string();
    let connection = Raw::open(&proxy, Raw::head(&format!("Content-Length: {}", body.len())) + &body).await;
    agent.until_open_calls(1).await;
    drop(connection);
    agent.until_open_calls(0).await;
    proxy.log_line("status=499").await;
}

#[tokio::test]
async fn a_send_is_never_repeated_but_a_read_is() {
    let (ok, dead) = (http_reply("200 OK", RESULT.as_bytes()), Vec::new());
    let (url, requests) = raw_server(vec![ok.clone(), dead.clone(), ok.clone(), dead, ok]).await;
    let proxy = before_raw(&url, "").await;
    // One connection throughout, so that each call finds the last one's connection in its pool.
    proxy.call("notes", &send("one")).await.assert_result();
    let lost = proxy.call("notes", &send("two")).await;
    lost.assert_refused(502, "UPSTREAM_INVALID");
    assert!(lost.text.contains("the call may have run"));
    assert_eq!(*requests.lock().unwrap(), 2);

    for _ in 0..2 {
        proxy.call("notes", &rpc("GetTask", json!({ "id": "t1" }))).await.assert_result();
    }
    assert_eq!(*requests.lock().unwrap(), 5);
}

#[tokio::test]
async fn odd_replies_are_read_or_refused() {
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(bytes).unwrap();
        http_reply("200 OK\r\nContent-Encoding: gzip\r\nConnection: close", &encoder.finish().unwrap())
    };
    let error = br#"{"jsonrpc":"2.0","id":7,"error":{"code":-32000,"message":"no"}}"#;
    let padded = format!("{RESULT}{}", " ".repeat(5000));
    let cases = [
        ([b"HTTP/1.1 103 Early Hints\r\n\r\n".to_vec(), http_reply("200 OK", RESULT.as_bytes())].concat(), 200, None),
        (format!("HTTP/1.0 200 OK\r\n\r\n{RESULT}\n").into_bytes(), 200, None),
        (gzip(RESULT.as_bytes()), 200, None),
        (http_reply("500 Oops", error), 500, None),
        (gzip(padded.as_bytes()), 502, Some("UPSTREAM_INVALID")),
        (http_reply("200 OK\r\nConnection: close", padded.as_bytes()), 502, Some("UPSTREAM_INVALID")),
        (http_reply("200 OK\r\nConnection: close", b"<html>10.0.0.5</html>"), 502, Some("UPSTREAM_INVALID")),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{".to_vec(), 502, Some("UPSTREAM_INVALID")),
        (http_reply("200 OK", br#"{"jsonrpc":"2.0","id":7}"#), 502, Some("UPSTREAM_INVALID")),
        (b"SSH-2.0-10.0.0.5\r\n".to_vec(), 502, Some("UPSTREAM_INVALID")),
        (http_reply("307 Moved\r\nLocation: http://10.0.0.5/", b""), 502, Some("UPSTREAM_REFUSED")),
        (http_reply("401 No", error), 502, Some("UPSTREAM_REFUSED")),
        (http_reply("413 Big\r\nConnection: close", b"too big"), 413, Some("BODY_TOO_LARGE")),
        (http_reply("503 Later\r\nRetry-After: 9\r\nConnection: close", b""), 502, Some("UPSTREAM_INVALID")),
        (http_reply("429 Slow\r\nRetry-After: 9\r\nConnection: close", b""), 429, Some("UPSTREAM_BUSY")),
    ];
    let (url, _) = raw_server(cases.iter().map(|(reply, ..)| reply.clone()).collect()).await;
    let proxy = before_raw(&url, "policy = \"small\"\n[policies.small]\nmax_response_bytes = 1000\n").await;
    for (reply, status, reason) in cases {
        let answer = proxy.call("notes", &send("hi")).await;
        assert_eq!((answer.status, &answer.json["id"]), (status, &json!(7)), "{}", reply.escape_ascii());
        reason.into_iter().for_each(|reason| answer.assert_refused(status, reason));
        assert!(!format!("{} {:?}", answer.text, answer.headers).contains("10.0.0.5"));
        assert_eq!(
            answer.header("retry-after"),
            if reply.escape_ascii().to_string().contains("Retry-After") { "9" } else { "" }
        );
    }
}

#[tokio::test]
async fn an_unreachable_agent_is_502_without_its_address() {
    let port = free_port();
    let proxy = before_raw(&format!("http://127.0.0.1:{port}"), "").await;
    let answer = proxy.call("notes", &send("hi")).await;
    answer.assert_refused(502, "UPSTREAM_UNREACHABLE");
    assert!(answer.text.contains("not sent") && !answer.text.contains("127.0.0.1"), "{}", answer.text);
    assert!(proxy.log_line(answer.header("x-request-id")).await.contains(&format!("127.0.0.1:{port}")));
    assert_eq!(proxy.status_of("notes").await["state"], "down");
}

#[tokio::test]
async fn a_slow_agent_is_504() {
    let agent = Mock::agent().await;
    let proxy =
        Proxy::start(&(source("agents.notes", &agent.url) + TESTER + "[policies.default]\nrequest_timeout_secs = 1"))
            .await;
    proxy.call("notes", &send("hang")).await.assert_refused(504, "UPSTREAM_TIMEOUT");
    agent.until_open_calls(0).await;
}

#[tokio::test]
async fn a_stray_line_end_after_the_body_does_not_lose_the_reply() {
    let agent = Mock::agent().await;
    let proxy = Proxy::before(&agent).await;
    let body = send("hang").to_string();
    let mut connection = Raw::open(&proxy, Raw::head(&format!("Content-Length: {}", body.len())) + &body).await;
    agent.until_open_calls(1).await;
    connection.write("\r\n").await;
    proxy.get("/healthz").await;
    agent.release();
    connection.expect("TASK_STATE_COMPLETED").await;
}

#[tokio::test]
async fn a_refusal_is_heard_while_a_large_body_is_still_unread() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = before_raw(&format!("http://{}", listener.local_addr().unwrap()), "").await;
    let refuse = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        tokio::io::AsyncWriteExt::write_all(&mut socket, &http_reply("413 Big", b"")).await.unwrap();
        socket
    };
    let large = send(&"x".repeat(15 << 20));
    tokio::join!(proxy.call("notes", &large), refuse).0.assert_refused(413, "BODY_TOO_LARGE");
}
