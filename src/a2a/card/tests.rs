use serde_json::json;

use super::*;

fn sample() -> Value {
    json!({
        "name": "Notes",
        "description": "Keeps notes",
        "version": "2.1",
        "supportedInterfaces": [
            { "url": "https://a.example/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0" },
            { "url": "https://a.example/old", "protocolBinding": "JSONRPC", "protocolVersion": "0.3" },
        ],
        "provider": { "organization": "Example", "url": "https://example.com" },
        "iconUrl": "https://example.com/icon.png",
        "capabilities": { "streaming": true, "extensions": [{ "uri": "urn:x", "required": true, "params": { "a": 1 } }] },
        "defaultInputModes": ["text/plain"],
        "skills": [{ "id": "sum", "name": "Sum", "description": "Sums up", "tags": ["text"], "examples": ["Sum this"] }],
    })
}

/// Replaces one value somewhere in the document with one of another type.
fn damage(value: &mut Value, random: &mut fastrand::Rng) {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    match random.choice(children) {
        Some(child) if random.u8(..8) > 0 => damage(child, random),
        _ => *value = random.choice([json!(null), json!(7), json!(""), json!([]), json!({}), json!([null])]).unwrap(),
    }
}

#[test]
fn whatever_was_read_survives_being_written_and_read_again() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut read = 0;
    for _ in 0..3000 {
        let mut document = sample();
        (0..random.u8(..4)).for_each(|_| damage(&mut document, &mut random));
        let Ok(card) = Card::read(&document) else { continue };
        assert_eq!(Card::read(&card.to_json(&Security::bearer(true))).as_ref(), Ok(&card), "{document}");
        read += 1;
    }
    assert!(read > 1500);
}

#[test]
fn a_03_client_is_sent_to_the_03_interface() {
    let written = Card::read(&sample()).unwrap().to_json(&Security::bearer(true));
    assert_eq!((&written["url"], &written["protocolVersion"]), (&json!("https://a.example/old"), &json!("0.3.0")));
}

#[test]
fn other_json_is_not_a_card() {
    for document in [json!([]), json!({ "status": "ok" }), json!({ "name": "my-service", "version": "1.0" })] {
        assert!(Card::read(&document).is_err(), "{document}");
    }
}
