//! Requests, and ways to read what comes back.

use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{PATIENCE, Proxy};

pub fn rpc(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params })
}

pub fn send(text: &str) -> Value {
    rpc("SendMessage", json!({ "message": { "messageId": "m1", "role": "ROLE_USER", "parts": [{ "text": text }] } }))
}

pub fn send_streaming(text: &str) -> Value {
    rpc("SendStreamingMessage", send(text)["params"].take())
}

pub fn send_03(method: &str, text: &str) -> Value {
    let parts = json!([{ "kind": "text", "text": text }]);
    rpc(method, json!({ "message": { "kind": "message", "messageId": "m1", "role": "user", "parts": parts } }))
}

/// The same send, with these fields in its message.
pub fn with_message(mut call: Value, fields: Value) -> Value {
    call["params"]["message"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    call
}

/// A send whose caller does not wait for its end.
pub fn later(text: &str) -> Value {
    let mut call = send(text);
    call["params"]["configuration"] = json!({ "returnImmediately": true });
    call
}

pub fn with_webhook(mut call: Value, url: &str) -> Value {
    call["params"]["configuration"]["taskPushNotificationConfig"] = json!({ "id": "default", "url": url });
    call
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl Answer {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The `key` of each item in the array at `pointer`.
    pub fn names(&self, pointer: &str, key: &str) -> Vec<String> {
        let items = self.json.pointer(pointer).and_then(Value::as_array).expect(&self.text);
        items.iter().map(|item| item[key].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn assert_result(&self) -> &Value {
        assert!(self.status == 200 && self.json.get("result").is_some(), "{} {}", self.status, self.text);
        &self.json["result"]
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, reason: &str) {
        let error = &self.json["error"];
        let info = error.get("data").unwrap_or(&error["details"]);
        assert_eq!((self.status, info[0]["reason"].as_str()), (status, Some(reason)), "{}", self.text);
        assert_eq!(info[0]["metadata"]["requestId"], self.header("x-request-id"));
    }
}

pub struct Events {
    response: Response,
    unread: String,
}

impl Events {
    pub async fn open(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream", "{}", response.status());
        Self { response, unread: String::new() }
    }

    /// The next event or comment, with LF line ends. `None` at a clean end.
    pub async fn next_text(&mut self) -> Option<String> {
        // A heartbeat has no blank line after it.
        let ending = |unread: &str| if unread.starts_with(':') { "\n" } else { "\n\n" };
        let mut searched = 0;
        while memchr::memmem::find(&self.unread.as_bytes()[searched..], ending(&self.unread).as_bytes()).is_none() {
            searched = self.unread.len().saturating_sub(1);
            let chunk = timeout(PATIENCE, self.response.chunk()).await.expect("no event came").unwrap()?;
            self.unread += &str::from_utf8(&chunk).unwrap().replace('\r', "");
        }
        let (text, rest) = self.unread.split_once(ending(&self.unread)).unwrap();
        let text = text.trim().to_owned();
        self.unread = rest.into();
        Some(text)
    }

    pub async fn next(&mut self) -> Option<Value> {
        loop {
            let event = self.next_text().await?;
            let data: String = event.lines().filter_map(|line| line.strip_prefix("data:")).collect();
            if !data.is_empty() {
                return Some(serde_json::from_str(&data).unwrap());
            }
        }
    }

    pub async fn assert_ends_with(&mut self, reason: &str) {
        let event = self.next().await.expect("the stream ended without an error");
        assert_eq!((&event["id"], &event["error"]["data"][0]["reason"]), (&json!(7), &json!(reason)), "{event}");
        assert_eq!(self.next().await, None);
    }
}

/// A connection for what an HTTP client would not send.
pub struct Raw(TcpStream);

impl Raw {
    pub async fn open(proxy: &Proxy, bytes: impl AsRef<[u8]>) -> Self {
        let mut raw = Self(TcpStream::connect(("127.0.0.1", proxy.files.port)).await.unwrap());
        assert!(raw.write(bytes).await);
        raw
    }

    /// The head of a call to `notes`, with `headers` for its framing.
    pub fn head(headers: &str) -> String {
        format!("POST /a2a/notes HTTP/1.1\r\nHost: proxy\r\nAuthorization: Bearer test-token\r\n{headers}\r\n\r\n")
    }

    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.0.write_all(bytes.as_ref()).await.is_ok()
    }

    /// Reads until `needle` has come, and returns all that did.
    pub async fn expect(&mut self, needle: &str) -> String {
        let mut bytes = Vec::new();
        loop {
            let read = timeout(PATIENCE, self.0.read_buf(&mut bytes)).await.expect(needle).unwrap_or(0);
            let text = String::from_utf8_lossy(&bytes);
            if text.contains(needle) {
                return text.into_owned();
            }
            assert!(read > 0, "closed without `{needle}`: {text}");
        }
    }

    pub async fn expect_close(&mut self) {
        drop(timeout(PATIENCE, self.0.read_to_end(&mut Vec::new())).await.expect("the connection stayed open"));
    }
}
