//! The file format, as operators write it. `docs/configuration.md` is its manual.

use std::net::SocketAddr;

use serde::Deserialize;
use serde_json::Value;

use super::address::{Address, HostRule};
use super::caller::Scope;
use super::exposure::Protocol;
use super::issuer::IssuerEntry;
use super::oauth::OAuth;
use super::patterns::Patterns;
use super::policy::Policy;
use super::scalar::{ByteCount, Count, Network, OneOrMany, Parsed, Seconds, SecondsOrZero, Table, Within};
use super::secret::Secret;
use super::server::{BrowserOrigin, GrpcAddress, ListenAddress, PublicUrl};
use super::tls::TlsEntry;
use crate::a2a::Binding;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of sections")]
pub struct File {
    pub include: Option<Vec<Parsed<String>>>,
    pub server: Option<ServerSection>,
    pub log: Option<LogSection>,
    pub state: Option<StateSection>,
    pub catalog: Option<CatalogSection>,
    pub egress: Option<EgressSection>,
    pub webhooks: Option<WebhooksSection>,
    pub issuers: Table<IssuerEntry>,
    pub agents: Table<SourceEntry>,
    pub peers: Table<SourceEntry>,
    pub callers: Table<CallerEntry>,
    pub policies: Table<Policy>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of server settings")]
pub struct ServerSection {
    pub(super) listen: Parsed<ListenAddress>,
    pub(super) admin_listen: Option<Parsed<ListenAddress>>,
    pub(super) grpc_listen: Option<Parsed<ListenAddress>>,
    pub(super) grpc_public_address: Option<Parsed<GrpcAddress>>,
    pub(super) tls: Option<TlsEntry>,
    pub(super) threads: Option<Within<1, 1024>>,
    /// Where a new process asks the old one for its listeners.
    pub(super) upgrade_socket: Parsed<String>,
    pub(super) public_base_url: Option<Parsed<PublicUrl>>,
    pub(super) public_host: Option<Parsed<String>>,
    pub(super) public_port: Option<Within<1, 65_535>>,
    /// When false, a call without a token is the caller `anonymous`.
    pub require_pairing: bool,
    /// Whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<Parsed<Network>>,
    pub cors_origins: Vec<Parsed<BrowserOrigin>>,
    pub heartbeat_secs: Seconds,
    pub max_connections: Count,
    /// All request and reply bodies held at once.
    pub max_buffered_bytes: ByteCount,
    pub header_timeout_secs: Seconds,
    pub body_timeout_secs: Seconds,
    pub write_timeout_secs: Seconds,
    pub drain_secs: SecondsOrZero,
    /// How long the old process keeps its open calls after an upgrade.
    pub upgrade_drain_secs: SecondsOrZero,
}

impl ServerSection {
    pub fn allows_origin(&self, origin: &[u8]) -> bool {
        self.cors_origins.iter().any(|Parsed(BrowserOrigin(allowed))| allowed == "*" || allowed.as_bytes() == origin)
    }
}

impl Default for ServerSection {
    fn default() -> Self {
        Self {
            listen: Parsed(ListenAddress(SocketAddr::from(([127, 0, 0, 1], 8420)))),
            admin_listen: None,
            grpc_listen: None,
            grpc_public_address: None,
            tls: None,
            threads: None,
            upgrade_socket: Parsed("legation.sock".into()),
            public_base_url: None,
            public_host: None,
            public_port: None,
            require_pairing: true,
            trusted_proxies: Vec::new(),
            cors_origins: Vec::new(),
            heartbeat_secs: Within(15),
            max_connections: Within(20_000),
            max_buffered_bytes: Within(512 << 20),
            header_timeout_secs: Within(10),
            body_timeout_secs: Within(60),
            write_timeout_secs: Within(30),
            drain_secs: Within(30),
            upgrade_drain_secs: Within(3600),
        }
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of log settings")]
pub struct LogSection {
    pub access: bool,
    pub format: LogFormat,
}

impl Default for LogSection {
    fn default() -> Self {
        Self { access: true, format: LogFormat::Text }
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of catalog settings")]
pub struct CatalogSection {
    pub name: String,
    pub card_access: CardAccess,
    pub refresh_secs: Seconds,
    /// How long a dead source keeps its last good cards.
    pub max_stale_secs: SecondsOrZero,
    /// Also served at the root.
    pub default_agent: Option<String>,
    pub(super) signing_key: Option<Secret>,
}

impl Default for CatalogSection {
    fn default() -> Self {
        Self {
            name: "Agents".into(),
            card_access: CardAccess::Anyone,
            refresh_secs: Within(60),
            max_stale_secs: Within(86_400),
            default_agent: None,
            signing_key: None,
        }
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of state settings")]
pub struct StateSection {
    pub path: Option<Parsed<String>>,
    pub redis_url: Option<Secret>,
    pub tls: Option<TlsEntry>,
    pub task_retention_days: Within<1, 36_500>,
    pub max_bytes: Within<{ 1 << 17 }, { 1 << 40 }>,
}

impl Default for StateSection {
    fn default() -> Self {
        Self { path: None, redis_url: None, tls: None, task_retention_days: Within(30), max_bytes: Within(4 << 30) }
    }
}

/// Whether a source's tasks belong to the caller that started them.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum TaskAccess {
    #[default]
    Private,
    Shared,
}

/// Who may learn that an agent exists and read its card.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum CardAccess {
    Anyone,
    /// Only callers that are granted the agent.
    Callers,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of egress settings")]
pub struct EgressSection {
    pub enabled: bool,
    pub allow_private_hosts: bool,
    pub allowed_private_hosts: Vec<Parsed<HostRule>>,
    /// Ranges that look public but are not, such as a site's own NAT64 prefix.
    pub denied_ranges: Vec<Parsed<Network>>,
    /// In place of the system's.
    pub dns_servers: Vec<Parsed<SocketAddr>>,
}

impl Default for EgressSection {
    fn default() -> Self {
        Self {
            enabled: true,
            allow_private_hosts: false,
            allowed_private_hosts: Vec::new(),
            denied_ranges: Vec::new(),
            dns_servers: Vec::new(),
        }
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of webhook settings")]
pub struct WebhooksSection {
    pub allowed_private_hosts: Vec<Parsed<HostRule>>,
    /// When false, agents get the caller's URL once the guard has passed it.
    pub relay: bool,
    /// Where agents reach the proxy, if not at its public URL.
    pub callback_base_url: Option<Parsed<PublicUrl>>,
}

impl Default for WebhooksSection {
    fn default() -> Self {
        Self { allowed_private_hosts: Vec::new(), relay: true, callback_base_url: None }
    }
}

/// Who keeps a source's tasks.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Lifecycle {
    #[default]
    Agent,
    Proxy,
}

/// An `[agents.NAME]` or `[peers.NAME]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `base_url`")]
pub struct SourceEntry {
    pub enabled: Option<bool>,
    pub base_url: OneOrMany,
    pub card_url: Option<Parsed<String>>,
    pub endpoint: Option<Parsed<String>>,
    pub protocol: Option<Parsed<Protocol>>,
    pub binding: Option<Parsed<Binding>>,
    #[serde(default)]
    pub extra_origins: Vec<Parsed<Address>>,
    pub token: Option<Secret>,
    pub oauth: Option<OAuth>,
    pub tls: Option<TlsEntry>,
    #[serde(default, deserialize_with = "present")]
    pub verify_keys: Option<Vec<Secret>>,
    #[serde(default)]
    pub headers: Table<Secret>,
    #[serde(default)]
    pub forward_headers: Vec<String>,
    pub send_caller: Option<bool>,
    #[serde(default)]
    pub tasks: TaskAccess,
    #[serde(default)]
    pub lifecycle: Lifecycle,
    #[serde(default)]
    pub published: Patterns,
    #[serde(default)]
    pub exposed_skills: Patterns,
    pub card_access: Option<CardAccess>,
    pub policy: Option<String>,
    #[serde(default)]
    pub tags: Vec<String>,
    pub name: Option<String>,
    pub description: Option<String>,
    pub card: Option<Value>,
    pub card_file: Option<Parsed<String>>,
    pub skill_bundles: Option<Vec<Parsed<String>>>,
    pub agents: Option<Table<PeerAgentEntry>>,
}

/// A `[peers.NAME.agents.ALIAS]` table.
#[derive(Default, Deserialize)]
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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `tokens` and `agents`")]
pub struct CallerEntry {
    pub enabled: Option<bool>,
    pub tokens: Vec<Secret>,
    pub issuer: Option<String>,
    #[serde(deserialize_with = "present")]
    pub subjects: Option<Patterns>,
    pub claims: Table<Value>,
    #[serde(deserialize_with = "present")]
    pub agents: Option<Patterns>,
    #[serde(deserialize_with = "present")]
    pub scopes: Option<Vec<Scope>>,
    pub policy: Option<String>,
}

/// Keeps an emptied YAML list empty. Read as absent, it would fall back to a wider default.
fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
