//! A stack trace in an error would show callers the agent's files and code.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;
use serde_json::value::to_raw_value;

use super::error::{letters, parse};
use crate::a2a::Error;

const KEYS: [&[u8]; 4] = [b"stacktrace", b"stackentries", b"traceback", b"backtrace"];

/// The start of one from Python, Go, or JavaScript, Java and .NET, in plain text or in JSON.
static START: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"Traceback \(most recent call last\)|File \\?"[^"]+", line \d|goroutine \d+ \[|(?:\n|\\n)(?: {2,}|\t|\\t)at \S"#;
    Regex::new(pattern).expect("it is a valid pattern")
});

/// Returns whether `error` had one, or the reply that it was read from has one in a member of its own.
pub fn drop_stack_trace(error: &mut Error, reply: &[u8]) -> bool {
    let is_cut = cut(&mut error.message);
    if is_cut && error.message.is_empty() {
        error.message = "the agent failed".into();
    }
    let data = error.data.as_ref().and_then(|data| parse(data.get().as_bytes()));
    let cleaned = data.and_then(|mut data| drop_from(&mut data).then_some(data));
    // Data that is too large or too deep to read goes whole.
    let unread = || error.data.as_ref().is_some_and(|data| START.is_match(data.get().as_bytes()));
    let has_changed = cleaned.is_some() || unread();
    if has_changed {
        error.data = cleaned.and_then(|data| to_raw_value(&data).ok());
    }
    is_cut || has_changed || START.is_match(reply)
}

fn drop_from(json: &mut Value) -> bool {
    let (has_dropped, inner): (_, Vec<_>) = match json {
        Value::Object(fields) => {
            let before = fields.len();
            fields.retain(|key, value| !is_trace(&letters(key.as_bytes()), value));
            (fields.len() < before, fields.values_mut().collect())
        }
        Value::Array(items) => (false, items.iter_mut().collect()),
        Value::String(text) => return cut(text),
        _ => return false,
    };
    inner.into_iter().fold(has_dropped, |has_dropped, it| drop_from(it) | has_dropped)
}

/// A `stack` of one word is a deployment's name.
fn is_trace(key: &[u8], value: &Value) -> bool {
    KEYS.contains(&key) || key == b"stack" && value.as_str().is_none_or(|text| text.contains(char::is_whitespace))
}

/// Keeps what comes before it.
fn cut(text: &mut String) -> bool {
    START
        .find(text.as_bytes())
        .map(|trace| trace.start())
        .map(|at| text.truncate(text[..at].trim_end().len()))
        .is_some()
}
