//! The card that a config gives for an agent that serves none.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::a2a::card::Card;
use crate::a2a::json::same_key;
use crate::config::file::entries::SourceEntry;
use crate::config::file::scalar::Parsed;
use crate::config::load::mistakes::{self, Syntax};
use crate::config::{Diagnostic, Diagnostics, Inputs, Place};

/// Those whose loss would change what is served or called.
const KEYS: [&str; 11] = [
    "name",
    "description",
    "version",
    "url",
    "supportedInterfaces",
    "protocolVersion",
    "preferredTransport",
    "capabilities",
    "defaultInputModes",
    "defaultOutputModes",
    "skills",
];

pub fn declared(
    name: &str,
    entry: &SourceEntry,
    place: &Place,
    inputs: &mut Inputs,
    warnings: &mut Diagnostics,
) -> Result<Option<Arc<Card>>, Diagnostic> {
    let (place, document) = match (&entry.card, &entry.card_file) {
        (Some(card), _) => (place.at("card"), card.clone()),
        (None, Some(Parsed(file))) => {
            let place = place.at("card_file");
            let document = read_file(&place.folder().join(file), &place, inputs)?;
            (place, document)
        }
        (None, None) => return Ok(None),
    };
    if !document.is_object() {
        return Err(place.says("a card is a table with keys such as `description` and `skills`"));
    }
    let mut card = Card::read_declared(&document);
    warnings.extend(unread_parts(&document, &card).into_iter().map(|(what, fix)| place.says(what).fix(fix)));
    if card.name.is_empty() {
        card.name = name.to_owned();
    }
    Ok(Some(Arc::new(card)))
}

fn read_file(path: &Path, place: &Place, inputs: &mut Inputs) -> Result<Value, Diagnostic> {
    let text = inputs.read_named(path).map_err(|why| place.says(why))?;
    serde_json::from_str(&text).map_err(|error| {
        let line = Some(error.line());
        let error = Diagnostic::new(path, line, format!("a card file must be JSON: {error}"));
        mistakes::explain(error, &text, line, Syntax::Json)
    })
}

/// A card may hold any key, so its reader passes over what the operator meant it to read. Each with its fix.
fn unread_parts(document: &Value, card: &Card) -> Vec<(String, String)> {
    let (mut parts, mut has_known_key) = (Vec::new(), false);
    for (key, value) in document.as_object().into_iter().flatten() {
        let known = KEYS.into_iter().find(|known| same_key(key, known));
        has_known_key |= known.is_some();
        let unread = |fix: &str| (format!("`{key}` is not read, or not all of it"), fix.to_owned());
        parts.extend(match (known, value) {
            (None, _) => mistakes::nearest(key, &KEYS).map(|nearest| unread(&format!("call it `{nearest}`"))),
            (Some("skills"), Value::Array(skills)) if skills.len() > card.skills.len() => {
                Some(unread("give each skill an `id`"))
            }
            (Some("skills" | "supportedInterfaces"), Value::Object(_)) => Some(unread("make it a list")),
            (Some("capabilities"), Value::Array(_) | Value::String(_)) => {
                Some(unread("make it a table, with a key such as `streaming`"))
            }
            _ => None,
        });
    }
    if !has_known_key && parts.is_empty() && document.as_object().is_some_and(|keys| !keys.is_empty()) {
        parts.push(("it has none of a card's keys".into(), "give the card itself, with nothing around it".into()));
    }
    parts
}
