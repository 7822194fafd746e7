//! The file format's tables for the two ends of a link.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::scalar::{Parsed, Within};
use super::tls::TlsEntry;
use crate::config::{Address, Secret};

type PingSeconds = Option<Within<1, 3600>>;

/// The `link` of a peer that dials in.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table with `tokens`, or an empty one for a peer that pairs")]
pub struct PeerLink {
    /// Each a token, or `sha256:` and its hash. They open this link, and nothing else.
    pub tokens: Vec<Secret>,
    /// By default 3. The link is given up once two pings in a row go unanswered.
    pub ping_secs: PingSeconds,
}

/// A `[links.NAME]` table.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `url`, `token` and `caller`")]
pub struct LinkEntry {
    pub enabled: Option<bool>,
    /// The hub's public URL.
    pub url: Parsed<Address>,
    pub token: Secret,
    /// Whose grants, limits and approvals apply to what comes in.
    pub caller: String,
    #[serde(default)]
    pub tls: TlsEntry,
    /// By default 3. The link is given up once two pings in a row go unanswered.
    pub ping_secs: PingSeconds,
}

pub fn ping_interval(seconds: PingSeconds) -> Duration {
    Duration::from_secs(seconds.map_or(3, |it| it.0))
}

impl PeerLink {
    pub fn ping_interval(&self) -> Duration {
        ping_interval(self.ping_secs)
    }
}
