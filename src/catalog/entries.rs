//! Agents as entries of an AI Catalog or ARD manifest, which one document can be at once.

use serde_json::{Value, json};

use super::Agent;
use crate::a2a::card::Card;
use crate::config::{Config, PublicUrl};

pub const CARD_TYPE: &str = "application/a2a-agent-card+json";
pub const CATALOG_TYPE: &str = "application/ai-catalog+json";
const REGISTRY_TYPE: &str = "application/ai-registry+json";

pub(super) fn manifest(config: &Config, entries: impl Iterator<Item = Value>) -> Value {
    // It tells ARD clients where to search. At the root they would take `/agents` for their own list.
    let registry = json!({
        "identifier": format!("urn:air:{}:registry:search", publisher(&config.public_url)),
        "displayName": config.catalog.name,
        "type": REGISTRY_TYPE,
        "url": format!("{}/ard", config.public_url),
    });
    let entries: Value = entries.chain([registry]).collect();
    json!({ "specVersion": "1.0", "host": { "displayName": config.catalog.name }, "entries": entries })
}

pub fn entry(agent: &Agent, card: &Card, public: &PublicUrl) -> Value {
    let mut entry = json!({
        "identifier": format!("urn:air:{}:a2a:{}", publisher(public), agent.name),
        "displayName": card.name,
        "type": CARD_TYPE,
        "url": public.card(&agent.name),
        "description": card.description,
        "tags": Vec::from_iter(agent.tags().into_iter().chain(agent.offline_tag())),
        "version": card.version,
        "capabilities": card.skills.iter().map(|skill| &skill.id).collect::<Vec<_>>(),
    });
    // ARD wants two to five.
    let examples: Vec<_> = card.skills.iter().flat_map(|skill| &skill.examples).take(5).collect();
    if examples.len() >= 2 {
        entry["representativeQueries"] = json!(examples);
    }
    entry
}

/// The public host, in the characters that an identifier may have.
pub fn publisher(public: &PublicUrl) -> String {
    let host = public.origin().host().map(ToString::to_string).unwrap_or_default();
    host.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-")
}
