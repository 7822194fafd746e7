//! What a card's signature covers. The official SDKs do not sign the card as it is written.

use std::fmt::Write;

use a2a_pb::protojson::AgentCard;
use serde::Deserialize;
use serde_json::Value;

use super::retain;

/// The fields that a signature covers, and the bytes that were signed for them.
pub struct Payload {
    pub card: Value,
    pub bytes: String,
}

impl Payload {
    /// The 1.0 SDKs keep the fields of 1.0, less defaults and everything empty.
    pub fn v1(card: &Value) -> Option<Self> {
        let mut card = unsigned(card)?;
        drop_where(&mut card, Value::is_null);
        let mut card = serde_json::to_value(AgentCard::deserialize(&card).ok()?).ok()?;
        drop_where(&mut card, is_empty);
        Self::of(card)
    }

    /// The 0.3 Python SDK does the same with the fields of 0.3, and escapes all that is not ASCII.
    pub fn v03(card: &Value) -> Option<Self> {
        let mut card = unsigned(card)?;
        retain(Some(&mut card), |key, value| match key {
            "supportedInterfaces" | "securityRequirements" | "legationVia" => false,
            "preferredTransport" => value != "JSONRPC",
            "protocolVersion" => value != "0.3.0",
            _ => true,
        });
        retain(card.get_mut("capabilities"), |key, _| key != "extendedAgentCard");
        for scheme in
            card.get_mut("securitySchemes").and_then(Value::as_object_mut).into_iter().flat_map(|it| it.values_mut())
        {
            retain(Some(scheme), |key, _| key != "type" && !key.ends_with("SecurityScheme"));
        }
        drop_where(&mut card, is_empty);
        let Self { card, bytes } = Self::of(card)?;
        let mut escaped = String::new();
        for unit in bytes.encode_utf16() {
            if unit < 0x7f { write!(escaped, "{}", unit as u8 as char) } else { write!(escaped, "\\u{unit:04x}") }
                .ok()?;
        }
        Some(Self { card, bytes: escaped })
    }

    /// The specification's form, for a signer that serves what it signed.
    pub fn as_written(card: &Value) -> Option<Self> {
        Self::of(unsigned(card)?)
    }

    fn of(card: Value) -> Option<Self> {
        Some(Self { bytes: serde_json_canonicalizer::to_string(&card).ok()?, card })
    }
}

fn unsigned(card: &Value) -> Option<Value> {
    let mut card = card.as_object()?.clone();
    card.shift_remove("signatures");
    Some(card.into())
}

/// From the inside out.
fn drop_where(value: &mut Value, is_unwanted: fn(&Value) -> bool) {
    let keeps = |inner: &mut Value| {
        drop_where(inner, is_unwanted);
        !is_unwanted(inner)
    };
    match value {
        Value::Object(fields) => fields.retain(|_, inner| keeps(inner)),
        Value::Array(items) => items.retain_mut(keeps),
        _ => {}
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null()
        || value == ""
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(|it| it.is_empty())
}
