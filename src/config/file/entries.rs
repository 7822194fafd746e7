//! The file format's named tables: sources, callers and issuers.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::replicas::{ReplicaDiscovery, ReplicaList};
use super::scalar::{OneOrMany, Parsed, Seconds, Table};
use super::tls::TlsEntry;
use crate::a2a::{Binding, Version};
use crate::config::{Address, Aws, Google, OAuth, Patterns, PeerLink, Secret};

/// An `[agents.NAME]` or `[peers.NAME]` table.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `base_url`")]
#[schemars(extend("anyOf" = [{ "required": ["base_url"] }, { "required": ["link"] }]))]
pub struct SourceEntry {
    pub enabled: Option<bool>,
    /// Former names, whose URLs, grants and tasks carry over.
    #[serde(default)]
    pub aliases: Vec<String>,
    /// A URL, or a list of replicas. An agent may be at `unix:PATH`.
    pub base_url: Option<ReplicaList>,
    /// In place of `base_url`, for a peer that dials in.
    pub link: Option<PeerLink>,
    #[serde(default)]
    pub replicas: ReplicaDiscovery,
    /// Where the card or catalog is, if not in a usual place.
    pub card_url: Option<Parsed<String>>,
    /// Where calls go, whatever the card says.
    pub endpoint: Option<Parsed<String>>,
    /// "1.0", "0.3" or "copilot-bridge", whatever the card says.
    pub protocol: Option<Parsed<Protocol>>,
    /// "JSONRPC", "HTTP+JSON" or "GRPC".
    pub binding: Option<Parsed<Binding>>,
    /// Further URLs under which its cards and endpoints may lie. They get its credentials.
    #[serde(default)]
    pub extra_origins: Vec<Parsed<Address>>,
    /// Sent as a bearer token.
    pub token: Option<Secret>,
    pub oauth: Option<OAuth>,
    /// Signs each request with SigV4.
    pub aws: Option<Aws>,
    /// Sends a token from Google.
    pub google: Option<Google>,
    /// A header that gets one value for each owner and context.
    pub session_header: Option<String>,
    pub tls: Option<TlsEntry>,
    /// Only cards signed with one of these are published.
    #[serde(default, deserialize_with = "present")]
    pub verify_keys: Option<Vec<Secret>>,
    #[serde(default)]
    pub headers: Table<Secret>,
    /// The caller's headers to pass on.
    #[serde(default)]
    pub forward_headers: Vec<String>,
    /// Sends `X-Legation-Caller`; by default only to agents.
    pub send_caller: Option<bool>,
    #[serde(default)]
    pub tasks: TaskAccess,
    #[serde(default)]
    pub lifecycle: Lifecycle,
    /// True, or for a peer its aliases and globs. By default nothing is.
    #[serde(default)]
    pub published: Patterns,
    /// The skill ids and globs to advertise. This does not restrict what the agent does.
    #[serde(default)]
    pub exposed_skills: Patterns,
    pub card_access: Option<CardAccess>,
    pub policy: Option<String>,
    #[serde(default)]
    pub tags: Vec<String>,
    pub name: Option<String>,
    pub description: Option<String>,
    /// The whole card, for an agent that serves none.
    pub card: Option<Value>,
    pub card_file: Option<Parsed<String>>,
    /// Folders of `SKILL/SKILL.md` files.
    pub skill_bundles: Option<Vec<Parsed<String>>>,
    pub agents: Option<Table<PeerAgentEntry>>,
}

/// A `[peers.NAME.agents.ALIAS]` table.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of settings for one of the peer's agents")]
pub struct PeerAgentEntry {
    pub enabled: Option<bool>,
    #[serde(deserialize_with = "present")]
    pub exposed_skills: Option<Patterns>,
    pub card_access: Option<CardAccess>,
    pub policy: Option<String>,
    pub tags: Vec<String>,
    pub name: Option<String>,
    pub description: Option<String>,
    pub endpoint: Option<Parsed<String>>,
    pub protocol: Option<Parsed<Protocol>>,
    pub binding: Option<Parsed<Binding>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table with `tokens` and `agents`")]
pub struct CallerEntry {
    pub enabled: Option<bool>,
    /// Former names, whose tasks and pairings carry over.
    pub aliases: Vec<String>,
    /// Each a token, or `sha256:` and its hash.
    pub tokens: Vec<Secret>,
    /// The issuer of the JWTs that this caller stands for.
    pub issuer: Option<String>,
    #[serde(deserialize_with = "present")]
    pub subjects: Option<Patterns>,
    pub claims: Table<Value>,
    /// The names and globs that it may call.
    #[serde(deserialize_with = "present")]
    pub agents: Option<Patterns>,
    #[serde(deserialize_with = "present")]
    pub scopes: Option<Vec<Scope>>,
    /// By default `default`, if that is defined.
    pub policy: Option<String>,
}

/// An `[issuers.NAME]` table.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `issuer` and `audience`")]
pub struct IssuerEntry {
    pub issuer: Parsed<String>,
    pub audience: OneOrMany,
    /// The claim that must hold the audience; by default `aud`.
    pub audience_claim: Option<String>,
    /// The claims that may hold a scope; by default `scope`, `scopes` and `scp`.
    #[serde(default, deserialize_with = "present")]
    pub scope_claims: Option<Vec<String>>,
    pub jwks_url: Option<Parsed<Address>>,
    pub read_scope: Option<String>,
    pub act_scope: Option<String>,
    pub refresh_secs: Option<Seconds>,
    #[serde(default)]
    pub tls: TlsEntry,
}

/// Whether a source's tasks belong to the caller that started them.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum TaskAccess {
    #[default]
    Private,
    Shared,
}

/// Who may learn that an agent exists and read its card.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum CardAccess {
    Anyone,
    /// Only callers that are granted the agent.
    Callers,
}

/// Who keeps a source's tasks.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Lifecycle {
    #[default]
    Agent,
    Proxy,
}

/// What an agent speaks, whatever its card says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Standard(Version),
    CopilotBridge,
}

impl FromStr for Protocol {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let protocol =
            Version::parse(text).map(Self::Standard).or((text == "copilot-bridge").then_some(Self::CopilotBridge));
        protocol.ok_or("a protocol is \"1.0\", \"0.3\" or \"copilot-bridge\"")
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Read,
    /// Send, cancel, and create or delete a webhook.
    Act,
}

impl Scope {
    pub const ALL: [Self; 2] = [Self::Read, Self::Act];

    /// As the config spells it.
    pub fn label(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Act => "act",
        }
    }
}

/// Keeps an emptied YAML list empty. Read as absent, it would fall back to a wider default.
fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
