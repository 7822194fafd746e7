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

/// `params` are in the model. An id that only names the message is no part of it, nor is any credential.
pub fn preview(params: &Object<'_>, headers: &[(String, String)]) -> Vec<Field> {
    let mut fields = Vec::new();
    let mut add = |label: &str, text: &str| fields.push(Field { label: visible(label), text: visible(text) });
    let parts = params.object("message").into_iter().flat_map(|message| text::objects(message, "parts"));
    for (number, part) in (1..).zip(parts) {
        for (key, value) in part.entries() {
            let text = match key {
                "raw" => file_text(part),
                "url" if !part.has("raw") => file_text(part).map(|text| format!("{}: {text}", text::media_type(part))),
                _ => None,
            };
            add(&format!("part {number}, {key}"), &text.unwrap_or_else(|| show(value)));
        }
    }
    let is_id = |id: &str| id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    for (level, object) in [("message", params.object("message")), ("", Some(params))]
        .into_iter()
        .chain([("configuration", params.object("configuration"))])
    {
        for (key, value) in object.into_iter().flat_map(Object::entries).filter(|(_, value)| !value.is_null()) {
            match (level, key) {
                ("message", "parts") => {}
                ("message", "role") if value.as_str().is_some_and(|role| role == "ROLE_USER") => {}
                ("message", "messageId") if value.as_str().is_some_and(|id| is_id(&id)) => {}
                ("", "message" | "configuration") if value.as_object().is_some() => {}
                ("configuration", "returnImmediately") if matches!(&*value.to_text(), "true" | "false") => {}
                ("configuration", "taskPushNotificationConfig") if let Some(webhook) = value.as_object() => {
                    add(key, "The caller is to be notified of the task's progress.");
                    let others = webhook.entries().filter(|(key, _)| !["url", "token", "authentication"].contains(key));
                    others.for_each(|(own, value)| add(&format!("{key}, {own}"), &show(value)));
                }
                _ => add(key, &show(value)),
            }
        }
    }
    for (name, value) in headers.iter().filter(|(name, _)| !["via", "traceparent"].contains(&&**name)) {
        let is_secret = ["auth", "cookie", "token", "key", "secret", "password"].iter().any(|it| name.contains(it));
        add(&format!("header {name}"), if is_secret { "A credential, which is not shown." } else { value });
    }
    fields
}

/// JSON keeps its repeated keys and its numbers, and loses the escapes behind which a letter could hide.
fn show(value: &Json<'_>) -> String {
    static STRING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*""#).expect("it is valid"));
    let plainly = |found: &Captures<'_>| {
        serde_json::from_str::<serde_json::Value>(&found[0]).map_or_else(|_| found[0].to_owned(), |it| it.to_string())
    };
    value.as_str().map_or_else(|| STRING.replace_all(&value.to_text(), plainly).into_owned(), Into::into)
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
    fn nothing_hides_behind_a_usual_key_an_escape_or_a_header() {
        let params = br#"{"message":{"messageId":"x 1","message":"x 2","returnImmediately":"x 3",
            "taskPushNotificationConfig":{"token":"x 4"},"parts":[{"data":["\u0078 5"]},{"url":"data:text/plain;base64,eCA2"}]},
            "parts":["x 7"],"configuration":{"message":"x 8","taskPushNotificationConfig":{"cmd":"x 9"}}}"#;
        let headers = [("baggage", "x 10"), ("x-api-key", "secret")].map(|(name, value)| (name.into(), value.into()));
        let fields = preview(&Json::parse(params, Strictness::Structure).unwrap().into_object("it").unwrap(), &headers);
        let all = String::from_iter(fields.iter().map(|it| &*it.text));
        assert!((1..=10).all(|number| all.contains(&format!("x {number}"))) && !all.contains("secret"), "{all}");
    }

    #[test]
    fn every_field_shows_but_a_webhooks_secret() {
        let params = br#"{"message":{"messageId":"m","role":"ROLE_AGENT","metadata":{"a":1,"a":2},
            "parts":[{"text":"hi","extra":"x"},{"raw":"cm0gLXJm","filename":"a.sh"},{"raw":"/w=="},{"data":{"n":1e400}}]},
            "metadata":{"b":1},"configuration":{"taskPushNotificationConfig":{"token":"secret"}}}"#;
        let fields = preview(&Json::parse(params, Strictness::Structure).unwrap().into_object("it").unwrap(), &[]);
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
