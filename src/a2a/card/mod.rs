//! Agent cards, in one shape whichever version wrote them.
//!
//! A card holds only what the proxy understands. Security schemes, signatures and unknown
//! fields are left behind when it is read, so they cannot leak when it is written.

mod payload;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use payload::Payload;
use serde_json::Value;
pub use write::Security;

use super::Version;

pub const JSONRPC: &str = "JSONRPC";
/// The binding by which a catalog names itself.
pub const CATALOG: &str = "catalog";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Card {
    pub name: String,
    pub description: String,
    /// The agent's own version, not the protocol's.
    pub version: String,
    /// Best first.
    pub interfaces: Vec<Interface>,
    pub provider: Option<Provider>,
    pub documentation_url: Option<String>,
    pub icon_url: Option<String>,
    pub streaming: bool,
    pub push_notifications: bool,
    pub extended_card: bool,
    pub extensions: Vec<Extension>,
    pub input_modes: Vec<String>,
    pub output_modes: Vec<String>,
    pub skills: Vec<Skill>,
    /// The ids of the proxies that this card came through.
    pub via: Vec<String>,
}

impl Card {
    /// No flag says that an agent can leave a task running, but these two need it to.
    pub fn has_lifecycle(&self) -> bool {
        self.streaming || self.push_notifications
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    /// As the card spelled it: possibly relative, without a scheme, or empty.
    pub url: String,
    pub binding: String,
    pub version_label: String,
    pub tenant: Option<String>,
}

impl Interface {
    pub fn new(url: String, binding: &str, version: Version) -> Self {
        Self { url, binding: binding.into(), version_label: version.label().into(), tenant: None }
    }

    pub fn has_binding(&self, binding: &str) -> bool {
        self.binding.eq_ignore_ascii_case(binding)
    }

    pub fn version(&self) -> Option<Version> {
        // People write `v0.3`, `A2A/1.0` and `0.3-draft`.
        let label = self.version_label.trim().to_ascii_lowercase();
        let label = label.trim_start_matches("a2a").trim_start_matches([' ', '/', '-', 'v']);
        let number = label.split(['-', '+', ' ']).next().unwrap_or_default();
        // A later 1.x agent still serves 1.0 calls; the official clients assume as much.
        let later = number.split('.').next() == Some("1");
        Version::parse(number).or(later.then_some(Version::V1))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Provider {
    pub organization: String,
    pub url: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Extension {
    pub uri: String,
    pub description: String,
    pub required: bool,
    pub params: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Skill {
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    pub examples: Vec<String>,
    pub input_modes: Vec<String>,
    pub output_modes: Vec<String>,
}

fn retain(object: Option<&mut Value>, keeps: impl Fn(&str, &Value) -> bool) {
    object.and_then(Value::as_object_mut).into_iter().for_each(|object| object.retain(|key, value| keeps(key, value)));
}
