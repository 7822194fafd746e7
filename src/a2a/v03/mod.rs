//! The codec for A2A 0.3 and 0.2: edits that turn their objects into the model's, and back.
//!
//! An edit touches only the keys that differ, so whatever else an object holds goes along.

pub mod read;
pub mod write;

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::json::{Json, Object};

/// A part's keys in the model, and in a 0.3 part's `file`.
const FILE_KEYS: [(&str, &str); 4] =
    [("raw", "bytes"), ("url", "uri"), ("filename", "name"), ("mediaType", "mimeType")];

/// A result's key in the model, and its 0.3 `kind` as JSON.
const KINDS: [(&str, &str); 4] = [
    ("task", r#""task""#),
    ("message", r#""message""#),
    ("statusUpdate", r#""status-update""#),
    ("artifactUpdate", r#""artifact-update""#),
];

/// The official SDKs' mark, in a part's metadata, on data that had to be wrapped to be an object.
const WRAPPED_DATA: &str = "data_part_compat";

/// A free-form object, whose keys are told apart exactly and whose values stay as they are.
fn free_form(holder: &Object<'_>, key: &str) -> Option<BTreeMap<String, Box<RawValue>>> {
    serde_json::from_str(holder.get(key)?.leaf()?).ok()
}

fn set_free_form(holder: &mut Object<'_>, key: &'static str, fields: &BTreeMap<String, Box<RawValue>>) {
    holder.take(key);
    if !fields.is_empty() {
        holder.set(key, Json::of(fields));
    }
}
