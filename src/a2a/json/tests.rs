use serde_json::{Value, json};

use super::*;
use crate::a2a::Code;

const KEYS: [&str; 8] = ["params", "message", "parts", "metadata", "data", "id", "await_request", "é\n"];

fn random_value(random: &mut fastrand::Rng, depth: u8) -> Value {
    match random.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => Value::Null,
        1 => json!(random.bool()),
        2 => json!(random.i64(..)),
        3 => json!(random.choice(["", "a", "\"\\", "日本語", "{[\u{0}"]).unwrap()),
        4 => (0..random.u8(..4)).map(|_| random_value(random, depth - 1)).collect(),
        _ => (0..random.u8(..5)).map(|_| (random.choice(KEYS).unwrap(), random_value(random, depth - 1))).collect(),
    }
}

fn refusal(text: &str) -> Option<Code> {
    Json::parse(text.as_bytes(), Strictness::Unambiguous).err().map(|fault| fault.code)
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
fn a_damaged_document_is_accepted_only_if_it_is_still_json() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..5000 {
        let mut bytes = random_value(&mut random, 3).to_string().into_bytes();
        let position = random.usize(..bytes.len());
        bytes[position] = random.choice(*b"\"\\{}[],:0 \xff\n").unwrap();
        if Json::parse(&bytes, Strictness::Unambiguous).is_ok() {
            assert!(serde_json::from_slice::<Value>(&bytes).is_ok(), "{}", bytes.escape_ascii());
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
