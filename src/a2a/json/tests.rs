use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::a2a::Code;

const KEYS: [&str; 8] = ["params", "message", "parts", "metadata", "data", "id", "await_request", "é\n"];

fn random_value(random: &mut fastrand::Rng, depth: u8) -> Value {
    match random.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => Value::Null,
        1 => json!(random.bool()),
        2 => json!(random.i64(..)),
        3 => json!(random.choice(["", "a", "\"\\", "日本語", "a longer string \u{7f}\t]#!", "{[\u{0}"]).unwrap()),
        4 => (0..random.u8(..4)).map(|_| random_value(random, depth - 1)).collect(),
        _ => (0..random.u8(..5)).map(|_| (random.choice(KEYS).unwrap(), random_value(random, depth - 1))).collect(),
    }
}

fn refusal(text: &str) -> Option<Code> {
    Json::parse(text.as_bytes(), Strictness::Unambiguous).err().map(|error| error.code)
}

#[test]
fn any_document_is_written_as_it_was_read() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let value = random_value(&mut random, 4);
        let text = if random.bool() { format!("{value}") } else { format!("{value:#}") };
        let written = Json::parse(text.as_bytes(), Strictness::Unambiguous).unwrap().to_vec();
        assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), value, "{text}");
    }
}

#[test]
fn a_damaged_document_is_a_syntax_error_exactly_when_serde_json_says_so() {
    let pieces = [
        "\"", "\\", "\\u00e", "{", "}", "[", "]", ",", ":", "0", "-", ".", "e", "E+1", " ", "\n", "\u{1}", "\u{c}",
        "é", "nul", "",
    ];
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..30_000 {
        let mut text = random_value(&mut random, 3).to_string();
        let at = text.floor_char_boundary(random.usize(..=text.len()));
        text.replace_range(at..text.ceil_char_boundary(at + random.usize(..2)), random.choice(pieces).unwrap());
        let valid = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        for strictness in [Strictness::Unambiguous, Strictness::Outermost, Strictness::Ids] {
            match Json::parse(text.as_bytes(), strictness).map_err(|error| error.code) {
                Ok(_) => assert!(valid, "{text}"),
                Err(code) => assert!(!valid || code == Code::INVALID_REQUEST, "{text}"),
            }
        }
    }
}

#[test]
fn numbers_keep_their_digits() {
    let text = br#"{"params":{"metadata":{"n":123456789012345678901234567890,"f":1.10},"pageSize":1e2}}"#;
    assert_eq!(Json::parse(text, Strictness::Unambiguous).unwrap().to_vec(), text);
}

#[test]
fn one_key_twice_is_refused_in_any_spelling_outside_free_form_values() {
    let twice = [r#""id":1,"id":2"#, r#""taskId":1,"task_id":2"#, r#""url":1,"URL":2"#, r#""id":1,"\u0069d":2"#];
    for members in twice {
        for holder in ["params", "unknown"] {
            assert_eq!(
                refusal(&format!(r#"{{"{holder}":[{{{members}}}]}}"#)),
                Some(Code::INVALID_REQUEST),
                "{members}"
            );
        }
        for holder in ["metadata", "data"] {
            assert_eq!(refusal(&format!(r#"{{"{holder}":{{{members}}}}}"#)), None, "{members}");
        }
    }
}

#[test]
fn nesting_is_bounded_everywhere() {
    for holder in ["params", "unknown", "metadata"] {
        let nested = |depth| format!(r#"{{"{holder}":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        assert_eq!(refusal(&nested(100)), None, "{holder}");
        assert!(refusal(&nested(100_000)).is_some(), "{holder}");
    }
}

#[test]
fn a_string_is_judged_alike_wherever_its_escapes_fall() {
    let pieces = ["a", "abcdefg", "é", "\\\\", "\\\"", "\\n", "\\u00e9", "\\u12", "\\", "\"", "\t", "\u{7f}"];
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..20_000 {
        let choices = if random.bool() { &pieces[..7] } else { &pieces };
        let text =
            format!("\"{}\"", (0..random.usize(..40)).map(|_| *random.choice(choices).unwrap()).collect::<String>());
        let expected = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        assert_eq!(Json::parse(text.as_bytes(), Strictness::Unambiguous).is_ok(), expected, "{text}");
    }
}

#[test]
fn a_long_string_is_judged_alike_wherever_its_first_escape_falls() {
    for (length, piece) in (0..600).flat_map(|length| ["", "\\n", "\\", "\"", "\t"].map(|piece| (length, piece))) {
        let text = format!(r#"["{}{piece}x", "and enough after it to fill a step"]"#, "a".repeat(length));
        let parsed = Json::parse(text.as_bytes(), Strictness::Unambiguous).ok();
        let first = parsed.as_ref().map(|json| json.as_array().unwrap()[0].as_str().unwrap().into_owned());
        assert_eq!(first, serde_json::from_str::<[String; 2]>(&text).ok().map(|[first, _]| first), "{text}");
    }
}

#[test]
fn an_escape_is_undone_wherever_it_stands() {
    for (before, after) in (0..50).flat_map(|before| (0..50).map(move |after| (before, after))) {
        let text = format!("{}\n{}", "a".repeat(before), "é".repeat(after));
        assert_eq!(Json::string(&text).as_str().unwrap(), text);
    }
}

#[test]
fn a_key_is_found_exactly_while_it_is_there_however_it_came() {
    // Each in camelCase, and as a request may spell it. Several have the same ends and length.
    let keys = [
        ("taskId", "task_id"),
        ("tuskId", "TUSKID"),
        ("id", "_i_d_"),
        ("status", "\u{17f}tatu\u{17f}"),
        ("states", r"state\u0073"),
        ("kind", "\u{212a}ind"),
        ("pushNotificationConfig", "push_notification_config"),
    ];
    let mut random = fastrand::Rng::with_seed(12);
    for _ in 0..2000 {
        let (mut object, mut expected) = (Object::default(), BTreeMap::new());
        for value in 0..12 {
            let (key, spelled) = random.choice(keys).unwrap();
            let text = format!(r#"{{"{spelled}":{value}}}"#);
            let parsed = Json::parse(text.as_bytes(), Strictness::Unambiguous).unwrap().into_owned();
            let parsed = parsed.into_object("it").unwrap();
            let before = expected.insert(key, value);
            match random.u8(..5) {
                0 => object.set(key, Json::of(&value)),
                1 => object.overlay(parsed),
                2 => object.overlay(Object::from([(key, Json::of(&value))])),
                3 => {
                    assert_eq!(object.absorb(parsed).is_err(), before.is_some(), "{key}");
                    expected.insert(key, before.unwrap_or(value));
                }
                _ => {
                    assert_eq!(object.take(key), before.map(|it| Json::of(&it)), "{key}");
                    expected.remove(key);
                }
            }
            for (key, _) in keys {
                assert_eq!(object.get(key).cloned(), expected.get(key).map(Json::of), "{key} in {object:?}");
            }
        }
    }
}
