//! What real clients leave out of a request, or quote, and strict agents refuse.

use crate::a2a::Version;
use crate::a2a::json::{Json, Object};

/// Returns whether it changed anything.
pub fn complete_request(params: &mut Object<'_>, version: Version) -> bool {
    let mut has_changed = unquote_length(params) | params.object_mut("configuration").is_some_and(unquote_length);
    let mut tag = |object: &mut Object<'_>, kind| {
        has_changed |= object.get("kind").is_none();
        object.supply("kind", || Json::raw(kind));
    };
    if let Some(message) = params.object_mut("message").filter(|_| version == Version::V03) {
        tag(message, r#""message""#);
        drop(message.edit_each("parts", |part| {
            let kinds = [("text", r#""text""#), ("file", r#""file""#), ("data", r#""data""#)];
            let mut held = kinds.into_iter().filter(|(key, _)| part.get(key).is_some());
            if let (Some((_, kind)), None) = (held.next(), held.next()) {
                tag(part, kind);
            }
            Ok(())
        }));
    }
    has_changed
}

/// A2A 1.0 requires the id and the role, which other callers leave out.
pub fn complete_message(message: &mut Object<'_>) {
    message.supply("messageId", new_message_id);
    message.supply("role", || Json::raw(r#""ROLE_USER""#));
}

pub(super) fn new_message_id<'a>() -> Json<'a> {
    Json::string(&format!("{:032x}", fastrand::u128(..)))
}

/// ProtoJSON allows a number in quotes.
fn unquote_length(holder: &mut Object<'_>) -> bool {
    let length = holder.text("historyLength").and_then(|length| length.parse::<u32>().ok());
    length.map(|length| holder.set("historyLength", Json::of(&length))).is_some()
}
