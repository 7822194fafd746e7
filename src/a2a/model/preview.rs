//! A send as plain text, for a person who has to judge it. Nothing that the agent would get is left out or can hide.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::text;
use crate::a2a::json::{Json, Object};

/// Controls, changes of direction, and whatever else takes no ink. Only lines, tabs and plain spaces pass.
static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u{2800}\u{27e8}]--[\n\t ]]").expect("the class is valid")
});

#[derive(Deserialize, Serialize)]
pub struct Field {
    pub label: String,
    pub text: String,
}

/// `params` are in the model. Ids that only name the message are no part of it, nor are a webhook's credentials.
pub fn preview(params: &Object<'_>) -> Vec<Field> {
    let mut fields = Vec::new();
    let mut add = |label: String, text: &str| fields.push(Field { label: visible(&label), text: visible(text) });
    let show = |value: &Json<'_>| value.as_str().map_or_else(|| value.to_text(), Into::into);
    let message = params.object("message").into_iter();
    for (number, part) in (1..).zip(message.clone().flat_map(|message| text::objects(message, "parts"))) {
        for (key, value) in part.entries() {
            let text = if key == "raw" { file_text(part) } else { None };
            add(format!("part {number}, {key}"), &text.unwrap_or_else(|| show(value)));
        }
    }
    let is_usual = |key: &str, value: &Json<'_>| match key {
        "role" => value.as_str().is_some_and(|role| role == "ROLE_USER"),
        key => matches!(key, "parts" | "messageId" | "message" | "configuration" | "returnImmediately"),
    };
    let configuration = params.object("configuration").into_iter().flat_map(Object::entries);
    for (key, value) in message.flat_map(Object::entries).chain(params.entries()).chain(configuration) {
        match value.as_object().filter(|_| key == "taskPushNotificationConfig") {
            Some(_) => add(key.into(), "The caller is to be notified of the task's progress."),
            None if is_usual(key, value) || value.is_null() => {}
            None => add(key.into(), &show(value)),
        }
    }
    fields
}

/// Each such character as `⟨U+202E⟩`. That bracket is one of them, so that a text cannot fake the mark.
pub fn visible(text: &str) -> String {
    let name =
        |found: &Captures<'_>| String::from_iter(found[0].chars().map(|it| format!("⟨U+{:04X}⟩", u32::from(it))));
    INVISIBLE.replace_all(text, name).into_owned()
}

fn file_text(part: &Object<'_>) -> Option<String> {
    let bytes = STANDARD.decode(text::file_bytes(part)?).ok()?;
    let digest = hex::encode(Sha256::digest(&bytes));
    Some(String::from_utf8(bytes).unwrap_or_else(|error| {
        format!("{} bytes that are not text, with the SHA-256 {digest}", error.as_bytes().len())
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::a2a::json::Strictness;

    #[test]
    fn what_takes_no_ink_is_named_and_every_script_stays() {
        assert_eq!(
            visible("a\u{202e}b\u{200b}\u{e0041}\r\u{a0}\u{3164}⟨"),
            "a⟨U+202E⟩b⟨U+200B⟩⟨U+E0041⟩⟨U+000D⟩⟨U+00A0⟩⟨U+3164⟩⟨U+27E8⟩"
        );
        assert_eq!(visible("नमस्ते 你好\tשלום é\n"), "नमस्ते 你好\tשלום é\n");
    }

    #[test]
    fn every_field_shows_but_a_webhooks_secret() {
        let params = br#"{"message":{"messageId":"m","role":"ROLE_AGENT","metadata":{"a":1,"a":2},
            "parts":[{"text":"hi","extra":"x"},{"raw":"cm0gLXJm","filename":"a.sh"},{"raw":"/w=="},{"data":{"n":1e400}}]},
            "metadata":{"b":1},"configuration":{"taskPushNotificationConfig":{"token":"secret"}}}"#;
        let fields = preview(&Json::parse(params, Strictness::Structure).unwrap().into_object("it").unwrap());
        let all = String::from_iter(fields.iter().map(|it| format!("{}: {}\n", it.label, it.text)));
        let wanted = [
            "1, text: hi",
            "1, extra: x",
            "2, raw: rm -rf",
            "a.sh",
            "1 bytes that",
            "1e400",
            "ROLE_AGENT",
            r#"{"a":1,"a":2}"#,
            r#"{"b":1}"#,
        ];
        assert!(wanted.iter().all(|it| all.contains(it)) && !all.contains("secret"), "{all}");
    }
}
