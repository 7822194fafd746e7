//! A borrowed view of an A2A document that loses nothing.
//!
//! Only the protocol's own structure is taken apart. Everything else (text, metadata, numbers,
//! unknown fields) stays the JSON text it arrived as, so it is neither copied nor rounded.

mod key;
mod parse;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use key::Fingerprint;
pub use key::{is_usual_spelling, same_key};
pub use parse::Strictness;

#[derive(Clone, Debug, PartialEq)]
pub enum Json<'a> {
    Object(Object<'a>),
    Array(Vec<Json<'a>>),
    /// Any value, as valid JSON text.
    Leaf(Cow<'a, str>),
}

impl<'a> Json<'a> {
    pub const NULL: Self = Self::Leaf(Cow::Borrowed("null"));

    pub fn string(text: &str) -> Self {
        Self::from(&serde_json::Value::from(text))
    }

    pub fn is_null(&self) -> bool {
        self.leaf() == Some("null")
    }

    pub fn leaf(&self) -> Option<&str> {
        match self {
            Self::Leaf(text) => Some(text),
            _ => None,
        }
    }

    /// The string that this value spells, with its escapes undone.
    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        let quoted = self.leaf()?;
        let inner = quoted.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') {
            return serde_json::from_str(quoted).ok().map(Cow::Owned);
        }
        Some(Cow::Borrowed(inner))
    }

    pub fn as_object(&self) -> Option<&Object<'a>> {
        match self {
            Self::Object(object) => Some(object),
            _ => None,
        }
    }

    pub fn as_object_mut(&mut self) -> Option<&mut Object<'a>> {
        match self {
            Self::Object(object) => Some(object),
            _ => None,
        }
    }

    pub fn as_array(&self) -> Option<&[Self]> {
        match self {
            Self::Array(items) => Some(items),
            _ => None,
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(512);
        self.write(&mut out);
        out
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Leaf(text) => out.extend_from_slice(text.as_bytes()),
            Self::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    item.write(out);
                }
                out.push(b']');
            }
            Self::Object(object) => {
                out.push(b'{');
                for (index, Member { key, value, .. }) in object.members.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    serde_json::to_writer(&mut *out, key).expect("writing to a Vec cannot fail");
                    out.push(b':');
                    value.write(out);
                }
                out.push(b'}');
            }
        }
    }
}

impl From<&serde_json::Value> for Json<'_> {
    fn from(value: &serde_json::Value) -> Self {
        Self::Leaf(Cow::Owned(value.to_string()))
    }
}

/// An object whose keys are found under any spelling (see [`same_key`]).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object<'a> {
    members: Vec<Member<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
struct Member<'a> {
    fingerprint: Fingerprint,
    key: Cow<'a, str>,
    value: Json<'a>,
}

impl<'a> Object<'a> {
    /// The key as it was spelled, and its value. Null counts as absent, as in ProtoJSON.
    pub fn entry(&self, key: &str) -> Option<(&str, &Json<'a>)> {
        let Member { key, value, .. } = &self.members[self.position(key)?];
        (!value.is_null()).then_some((key, value))
    }

    pub fn get(&self, key: &str) -> Option<&Json<'a>> {
        self.entry(key).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Json<'a>> {
        let position = self.position(key)?;
        Some(&mut self.members[position].value).filter(|value| !value.is_null())
    }

    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    pub fn take(&mut self, key: &str) -> Option<Json<'a>> {
        Some(self.members.remove(self.position(key)?).value).filter(|value| !value.is_null())
    }

    /// Replaces the key under whichever spelling it had.
    pub fn set(&mut self, key: &'static str, value: Json<'a>) {
        let member = Member { fingerprint: Fingerprint::of(key), key: key.into(), value };
        match self.position(key) {
            Some(position) => self.members[position] = member,
            None => self.members.push(member),
        }
    }

    /// `key` is in camelCase.
    fn position(&self, key: &str) -> Option<usize> {
        self.members.iter().position(|member| member.fingerprint.letters == key.len() && same_key(&member.key, key))
    }
}
