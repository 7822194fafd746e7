//! Builds the borrowed view with `serde_json`, refusing what two parsers could read differently.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::key::fingerprint;
use super::{Json, Member, Object};
use crate::a2a::{Code, Fault};

/// Values in one document, not counting those inside `metadata` and `data`.
const MAX_VALUES: usize = 100_000;
const MAX_KEYS_PER_OBJECT: usize = 1_000;
/// Within `metadata` or `data`. Elsewhere `serde_json` stops at the same depth.
const MAX_DEPTH: usize = 128;

/// The keys whose values hold more of the protocol's structure.
const STRUCTURE: &[u64] = &[
    fingerprint("params"),
    fingerprint("message"),
    fingerprint("parts"),
    fingerprint("configuration"),
    fingerprint("referenceTaskIds"),
    fingerprint("taskPushNotificationConfig"),
    fingerprint("pushNotificationConfig"),
    fingerprint("pushNotification"),
    fingerprint("config"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    /// For requests: no key twice, anywhere outside `metadata` and `data`.
    Unambiguous,
    /// For a reply that passes as it is: only its outermost object is taken apart.
    Outermost,
}

impl<'a> Json<'a> {
    pub fn parse(bytes: &'a [u8], strictness: Strictness) -> Result<Self, Fault> {
        let text = str::from_utf8(bytes).map_err(|_| Fault::new(Code::PARSE_ERROR, "the body is not UTF-8"))?;
        let values = Cell::new(0);
        Builder { strictness, expand_all: false, values: &values }.read(text).map_err(|error| {
            if error.is_data() {
                Fault::invalid_request(error.to_string())
            } else {
                Fault::new(Code::PARSE_ERROR, format!("the body is not JSON: {error}"))
            }
        })
    }
}

#[derive(Clone, Copy)]
struct Builder<'c> {
    strictness: Strictness,
    /// Set while an unknown field is walked only to be checked.
    expand_all: bool,
    values: &'c Cell<usize>,
}

impl Builder<'_> {
    fn read(self, text: &str) -> serde_json::Result<Json<'_>> {
        let mut deserializer = serde_json::Deserializer::from_str(text);
        let json = self.deserialize(&mut deserializer)?;
        deserializer.end()?;
        Ok(json)
    }

    fn member<'a, A: MapAccess<'a>>(self, key: &str, fingerprint: u64, map: &mut A) -> Result<Json<'a>, A::Error> {
        let free_form = key == "metadata" || key == "data";
        if !free_form
            && self.strictness != Strictness::Outermost
            && (self.expand_all || STRUCTURE.contains(&fingerprint))
        {
            return map.next_value_seed(self);
        }
        self.count()?;
        let text = map.next_value::<&RawValue>()?.get();
        let nests = text.starts_with('{') || text.strip_prefix('[').is_some_and(|items| items.contains(['{', '[']));
        if self.strictness == Strictness::Unambiguous && nests {
            if !free_form {
                Self { expand_all: true, ..self }.read(text).map_err(de::Error::custom)?;
            } else if nests_too_deep(text) {
                return Err(de::Error::custom(format_args!("`{key}` nests deeper than {MAX_DEPTH} levels")));
            }
        }
        Ok(Json::Leaf(text.into()))
    }

    fn count<E: de::Error>(self) -> Result<(), E> {
        self.values.set(self.values.get() + 1);
        if self.values.get() > MAX_VALUES {
            return Err(E::custom(format_args!("more than {MAX_VALUES} values outside `metadata` and `data`")));
        }
        Ok(())
    }
}

impl<'a> DeserializeSeed<'a> for Builder<'_> {
    type Value = Json<'a>;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<Json<'a>, D::Error> {
        self.count()?;
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Builder<'_> {
    type Value = Json<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Json<'a>, A::Error> {
        let mut members: Vec<Member<'a>> = Vec::new();
        while let Some(Key(key)) = map.next_key()? {
            let fingerprint = fingerprint(&key);
            if members.iter().any(|member| member.fingerprint == fingerprint) {
                return Err(de::Error::custom(format_args!("the key `{key:.64}` occurs twice, or in two spellings")));
            }
            if members.len() == MAX_KEYS_PER_OBJECT {
                return Err(de::Error::custom(format_args!("an object has more than {MAX_KEYS_PER_OBJECT} keys")));
            }
            let value = self.member(&key, fingerprint, &mut map)?;
            members.push(Member { fingerprint, key, value });
        }
        Ok(Json::Object(Object { members }))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut sequence: A) -> Result<Json<'a>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Json::Array(items))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json<'a>, E> {
        // What `expand_all` builds is thrown away, so it need not be copied.
        Ok(if self.expand_all { Json::NULL } else { Json::string(text) })
    }

    fn visit_unit<E>(self) -> Result<Json<'a>, E> {
        Ok(Json::NULL)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json<'a>, E> {
        Ok(Json::from(&Value::from(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json<'a>, E> {
        Ok(Json::from(&Value::from(value)))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json<'a>, E> {
        Ok(Json::from(&Value::from(value)))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Json<'a>, E> {
        Ok(Json::from(&Value::from(value)))
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// `serde_json` skips over a raw value of any depth; an agent's recursive parser may not.
fn nests_too_deep(valid_json: &str) -> bool {
    let (mut depth, mut in_string) = (0, false);
    let mut bytes = valid_json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return true;
        }
    }
    false
}
