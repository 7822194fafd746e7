//! A borrowed view of an A2A document that loses nothing.
//!
//! Only the protocol's own structure is taken apart. Everything else (text, metadata, numbers,
//! unknown fields) stays the JSON text it arrived as, so it is neither copied nor rounded.

mod key;
mod members;
mod object;
mod parse;
mod string;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use key::{is_usual_spelling, same_key};
use members::{Member, Members};
pub use object::Object;
pub use parse::Strictness;
use serde::Serialize;

use super::ProtocolError;

#[derive(Clone, Debug, PartialEq)]
pub enum Json<'a> {
    Object(Object<'a>),
    Array(Vec<Json<'a>>),
    /// Any value, as valid JSON text.
    Leaf(Cow<'a, str>),
}

impl<'a> Json<'a> {
    pub const NULL: Self = Self::raw("null");
    pub const EMPTY_LIST: Self = Self::raw("[]");

    /// `text` must be valid JSON.
    pub const fn raw(text: &'static str) -> Self {
        Self::Leaf(Cow::Borrowed(text))
    }

    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        serde_json::to_string(value).map_or(Self::NULL, |text| Self::Leaf(text.into()))
    }

    pub fn string(text: &str) -> Self {
        Self::of(text)
    }

    pub fn flag(flag: bool) -> Self {
        Self::raw(if flag { "true" } else { "false" })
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
        if string::has_escape(inner.as_bytes()) {
            return serde_json::from_str(quoted).ok().map(Cow::Owned);
        }
        Some(Cow::Borrowed(inner))
    }

    /// As it was written.
    pub fn as_number(&self) -> Option<&str> {
        self.leaf().filter(|text| text.starts_with(|first: char| first == '-' || first.is_ascii_digit()))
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

    /// `name` is what an error calls it.
    pub fn into_object(self, name: &str) -> Result<Object<'a>, ProtocolError> {
        match self {
            Self::Object(object) => Ok(object),
            _ => Err(object::must_be(name, "an object")),
        }
    }

    pub fn into_owned(self) -> Json<'static> {
        match self {
            Self::Object(object) => Json::Object(object.into_owned()),
            Self::Array(items) => Json::Array(items.into_iter().map(Self::into_owned).collect()),
            Self::Leaf(text) => Json::Leaf(text.into_owned().into()),
        }
    }

    /// Of its text, unless a key needs escapes. Without it a large body would grow to twice its size.
    pub fn length(&self) -> usize {
        match self {
            Self::Leaf(text) => text.len(),
            Self::Array(items) => items.iter().map(|item| item.length() + 1).sum::<usize>() + 2,
            Self::Object(object) => {
                object.members.iter().map(|it| it.key.len() + it.value.length() + 4).sum::<usize>() + 2
            }
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.length());
        self.write(&mut out);
        out
    }

    pub fn to_text(&self) -> String {
        String::from_utf8(self.to_vec()).expect("every piece is UTF-8")
    }

    pub fn write(&self, out: &mut Vec<u8>) {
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
