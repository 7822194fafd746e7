//! Writes an answer as a chat completion, whole or in chunks.

use http::StatusCode;
use serde_json::{Value, json};

use crate::a2a::json::Object;
use crate::a2a::{Error, sse, text};

pub const DONE: &[u8] = b"data: [DONE]\n\n";

/// It has no `usage`, since the proxy cannot see an agent's tokens.
pub struct Completion {
    id: String,
    model: String,
    created: i64,
    has_begun: bool,
}

impl Completion {
    pub fn new(request_id: &str, model: &str) -> Self {
        let (id, created) = (format!("chatcmpl-{request_id}"), chrono::Utc::now().timestamp());
        Self { id, model: model.into(), created, has_begun: false }
    }

    pub fn whole(&self, text: &str) -> Vec<u8> {
        let message = json!({ "role": "assistant", "content": text });
        self.write("chat.completion", json!({ "index": 0, "message": message, "finish_reason": "stop" }))
    }

    /// As a server-sent event. `None` is the last.
    pub fn chunk(&mut self, text: Option<&str>) -> Vec<u8> {
        let mut delta = text.map_or_else(|| json!({}), |text| json!({ "content": text }));
        // Clients that add up the chunks would repeat it.
        if !std::mem::replace(&mut self.has_begun, true) {
            delta["role"] = json!("assistant");
        }
        let choice = json!({ "index": 0, "delta": delta, "finish_reason": text.is_none().then_some("stop") });
        sse::event("", &self.write("chat.completion.chunk", choice))
    }

    fn write(&self, object: &str, choice: Value) -> Vec<u8> {
        let Self { id, model, created, .. } = self;
        json!({ "id": id, "object": object, "created": created, "model": model, "choices": [choice] })
            .to_string()
            .into()
    }
}

pub fn error_body(error: &Error, status: StatusCode) -> Vec<u8> {
    let kind = match status.as_u16() {
        401 => "authentication_error",
        403 => "permission_error",
        429 => "rate_limit_error",
        500.. => "server_error",
        _ => "invalid_request_error",
    };
    json!({ "error": { "message": error.message, "type": kind, "param": null, "code": error.reason() } })
        .to_string()
        .into()
}

/// In Markdown. A picture at a URL is only a link, since a chat window would fetch it unasked.
pub fn link_file(part: &Object<'_>) -> String {
    let is_markup = |letter: char| letter.is_control() || "[]()<>`*\\".contains(letter);
    let name = part.text("filename").filter(|it| !it.is_empty()).unwrap_or("file".into()).replace(is_markup, " ");
    if let Some(bytes) = text::file_bytes(part) {
        let media_type = text::media_type(part);
        return format!(
            "{}[{name}](data:{media_type};base64,{bytes})",
            if text::is_picture(&media_type) { "!" } else { "" }
        );
    }
    let url = part.text("url").unwrap_or_default();
    match url::Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
        Some(url) => format!("[{name}]({})", url.as_str().replace('(', "%28").replace(')', "%29").replace('\\', "%5C")),
        None => format!("[file {}]", if url.is_empty() { name } else { url.replace(is_markup, " ") }),
    }
}
