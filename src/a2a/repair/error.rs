//! Errors and other things that agents say in no form of A2A's.

use http::StatusCode;
use serde_json::{Value, json};

use crate::a2a::{Binding, Code, Error, Operation, sse};

/// A larger body is no explanation.
const MAX_BODY_BYTES: usize = 256 << 10;
const MAX_LETTERS: usize = 1000;

/// An error in the form of a web framework, of RFC 9457 or of A2A 0.3 over HTTP+JSON. `None` if it
/// may be a word from something in front of the agent, or about the wrong URL.
pub fn read_error(body: &[u8], status: StatusCode, binding: Binding, operation: Operation) -> Option<Error> {
    // Several lines of text are more likely a stack trace than a reason.
    let line = || explanation(body).filter(|text| !text.contains('\n') && !status.is_success());
    let json = parse(body).filter(Value::is_object).or_else(|| Some(json!({ "detail": line()? })))?;
    let inner = [&json["error"], &json["result"]["error"]].into_iter().find(|it| !it.is_null());
    let number = |code: &Value| code.as_i64().or_else(|| code.as_str()?.parse().ok())?.try_into().ok();
    let stated = number(&inner.unwrap_or(&json)["code"]).filter(|code| *code < 0).map(Code);
    let (is_rest, names_task) = (binding == Binding::Rest, !operation.sends() && operation != Operation::ListTasks);
    let code = match status.as_u16() {
        _ if let Some(code) = stated => code,
        200..300 if inner.is_some() || json["type"] == "error" || json.get("detail").is_some() => Code::INTERNAL_ERROR,
        400 | 422 => Code::INVALID_PARAMS,
        404 if (is_rest || names_task) && !is_no_route(body, status) => Code::TASK_NOT_FOUND,
        409 if operation == Operation::CancelTask => Code::TASK_NOT_CANCELABLE,
        409 => Code::for_status(409),
        415 => Code::CONTENT_TYPE_NOT_SUPPORTED,
        500 => Code::INTERNAL_ERROR,
        501 if operation.manages_webhooks() => Code::PUSH_NOTIFICATION_NOT_SUPPORTED,
        501 => Code::UNSUPPORTED_OPERATION,
        _ => return None,
    };
    Some(Error::foreign(code, cut(&words(&json)?)))
}

/// What a body that is no A2A says, for the operator. Markup says nothing.
pub fn explanation(body: &[u8]) -> Option<String> {
    let text = match parse(body) {
        Some(json) => words(&json)?,
        None => str::from_utf8(body).ok().filter(|text| !text.trim_start().starts_with(['<', '{', '[']))?.into(),
    };
    Some(cut(text.trim())).filter(|text| !text.is_empty())
}

/// Whether it is a router's answer, which proves that no handler ran.
pub fn is_no_route(body: &[u8], status: StatusCode) -> bool {
    if !matches!(status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) {
        return false;
    }
    let is_stock = match explanation(body) {
        Some(text) => matches!(&letters(text.as_bytes())[..], b"notfound" | b"pagenotfound" | b"methodnotallowed"),
        None => !body.trim_ascii_start().starts_with(b"{"),
    };
    is_stock && parse(body).is_none_or(|json| json.get("jsonrpc").is_none())
}

/// Gateways put these into a stream. Only an event that is no reply is to be asked about.
pub fn is_keep_alive(event: &[u8]) -> bool {
    let is_ping = |word: &[u8]| matches!(&letters(word)[..], b"ping" | b"pong" | b"heartbeat" | b"keepalive" | b"done");
    let data = sse::data(event);
    let json = parse(&data).unwrap_or_default();
    let mut labels = ["type", "event", "kind", "method"].iter().filter_map(|key| json[key].as_str());
    is_ping(sse::name(event))
        || data.len() < 32 && is_ping(&data)
        || labels.any(|label| is_ping(label.as_bytes()))
        || matches!(data.trim_ascii(), b"{}" | b"null" | b"\"\"")
}

pub(super) fn letters(text: &[u8]) -> Vec<u8> {
    text.iter().filter(|it| it.is_ascii_alphabetic()).map(u8::to_ascii_lowercase).collect()
}

pub(super) fn parse(body: &[u8]) -> Option<Value> {
    serde_json::from_slice(Some(body).filter(|body| body.len() <= MAX_BODY_BYTES)?).ok()
}

/// Never `input` and its like, where validators quote the caller's message.
fn words(json: &Value) -> Option<String> {
    const KEYS: [&str; 8] = ["detail", "message", "msg", "error_description", "error", "errors", "title", "result"];
    match json {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Array(items) => items.iter().take(5).filter_map(words).reduce(|all, next| format!("{all}; {next}")),
        Value::Object(fields) => {
            let said = KEYS.iter().find_map(|key| words(fields.get(*key)?))?;
            let place = fields.get("loc").and_then(Value::as_array).and_then(|path| path.last()?.as_str());
            Some(place.map_or(said.clone(), |place| format!("`{place}`: {said}")))
        }
        _ => None,
    }
}

fn cut(text: &str) -> String {
    text.chars().take(MAX_LETTERS).collect()
}
