//! Which keys differ between two configs. Values are never named, since any may be a secret.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::document::Document;

/// As in `agents.notes.token`. Keys below that may be the operator's own texts.
const MAX_DEPTH: usize = 3;

/// The files that a config was read from.
#[derive(Default)]
pub struct Documents(pub(in crate::config) Vec<Arc<Document>>);

impl Documents {
    /// Each is a dotted key, and what happened to it.
    pub fn changes_since(&self, before: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        compare(&before.settings_not_in(self), &self.settings_not_in(before), &mut Vec::new(), &mut changes);
        changes
    }

    /// Those of the files that `other` does not have word for word.
    fn settings_not_in(&self, other: &Self) -> Map<String, Value> {
        let (same, mut all) = (HashSet::<_>::from_iter(other.0.iter().map(|it| it.text())), Map::new());
        let files = self.0.iter().filter(|it| !same.contains(it.text())).filter_map(|it| it.parse::<Map<_, _>>().ok());
        for (section, value) in files.flatten() {
            match (all.get_mut(&section), value) {
                (Some(Value::Object(known)), Value::Object(more)) => known.extend(more),
                (_, value) => drop(all.insert(section, value)),
            }
        }
        all
    }
}

fn compare(before: &Map<String, Value>, after: &Map<String, Value>, path: &mut Vec<String>, changes: &mut Vec<String>) {
    // A section that comes or goes is told by its entries.
    let empty = path.is_empty().then(Map::new);
    for key in BTreeSet::from_iter(before.keys().chain(after.keys())) {
        let sides = [before, after].map(|side| side.get(key));
        path.push(key.clone());
        match (sides, sides.map(|side| side.map_or(empty.as_ref(), Value::as_object))) {
            ([one, other], _) if one == other => {}
            (_, [Some(one), Some(other)]) if path.len() < MAX_DEPTH => compare(one, other, path, changes),
            ([None, _], _) => changes.push(format!("{} added", path.join("."))),
            ([_, None], _) => changes.push(format!("{} removed", path.join("."))),
            _ => changes.push(format!("{} changed", path.join("."))),
        }
        path.pop();
    }
}
