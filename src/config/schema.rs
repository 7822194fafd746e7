//! The file format, as operators write it. `docs/configuration.md` is its manual.

use std::net::SocketAddr;

use schemars::JsonSchema;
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
use super::services::{SwarmClawSection, TracesSection};
use super::tls::TlsEntry;
use crate::a2a::Binding;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of sections")]
pub struct File {
    /// Further files or globs, with agents, peers, callers and policies.
    pub include: Option<Vec<Parsed<String>>>,
    pub server: Option<ServerSection>,
    pub log: Option<LogSection>,
    pub state: Option<StateSection>,
    pub catalog: Option<CatalogSection>,
    pub egress: Option<EgressSection>,
    pub webhooks: Option<WebhooksSection>,
    /// OpenTelemetry traces; off without this table.
    pub traces: Option<TracesSection>,
    /// Registers the published agents with a SwarmClaw.
    pub swarmclaw: Option<SwarmClawSection>,
    /// Identity providers, by name.
    pub issuers: Table<IssuerEntry>,
    /// Agents that you run, by name.
    pub agents: Table<SourceEntry>,
    /// Other deployments, by name.
    pub peers: Table<SourceEntry>,
    /// Who may call, by name.
    pub callers: Table<CallerEntry>,
    /// Sets of limits, by name.
    pub policies: Table<Policy>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of server settings")]
pub struct ServerSection {
    /// The public listener; by default 127.0.0.1:8420.
    pub(super) listen: Parsed<ListenAddress>,
    /// For the status page, `/status` and `/metrics`. It takes no token.
    pub(super) admin_listen: Option<Parsed<ListenAddress>>,
    /// Off unless set.
    pub(super) grpc_listen: Option<Parsed<ListenAddress>>,
    /// The HOST:PORT that cards give gRPC clients.
    pub(super) grpc_public_address: Option<Parsed<GrpcAddress>>,
    pub(super) tls: Option<TlsEntry>,
    /// By default one per core.
    pub(super) threads: Option<Within<1, 1024>>,
    /// Where a new process asks the old one for its listeners.
    pub(super) upgrade_socket: Parsed<String>,
    /// The base of every URL in a card.
    pub(super) public_base_url: Option<Parsed<PublicUrl>>,
    pub(super) public_host: Option<Parsed<String>>,
    pub(super) public_port: Option<Within<1, 65_535>>,
    /// When false, a call without a token is the caller `anonymous`.
    pub require_pairing: bool,
    /// Whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<Parsed<Network>>,
    /// Browser origins that may call, or "*".
    pub cors_origins: Vec<Parsed<BrowserOrigin>>,
    /// A quiet stream gets a comment this often.
    pub heartbeat_secs: Seconds,
    pub max_connections: Count,
    /// All request and reply bodies held at once.
    pub max_buffered_bytes: ByteCount,
    /// For a whole request head. It also closes idle connections.
    pub header_timeout_secs: Seconds,
    pub body_timeout_secs: Seconds,
    pub write_timeout_secs: Seconds,
    /// How long open calls may go on after SIGTERM.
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

#[derive(Deserialize, JsonSchema)]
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

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of catalog settings")]
pub struct CatalogSection {
    pub name: String,
    pub card_access: CardAccess,
    /// How often each source is asked for its cards.
    pub refresh_secs: Seconds,
    /// How long a dead source keeps its last good cards.
    pub max_stale_secs: SecondsOrZero,
    /// Also served at the root.
    pub default_agent: Option<String>,
    /// Whether `GET /` in a browser shows the catalog.
    pub page: bool,
    /// A private key in PEM, which signs the served cards.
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
            page: true,
            signing_key: None,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of state settings")]
pub struct StateSection {
    /// An SQLite file; by default legation.db beside the config.
    pub path: Option<Parsed<String>>,
    /// In place of `path`, for a fleet.
    pub redis_url: Option<Secret>,
    /// For a rediss:// URL.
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

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of egress settings")]
pub struct EgressSection {
    /// False stops all traffic to peers.
    pub enabled: bool,
    pub allow_private_hosts: bool,
    /// Names, `*.domain`, addresses or CIDR ranges that peers may be at.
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

#[derive(Deserialize, JsonSchema)]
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
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Lifecycle {
    #[default]
    Agent,
    Proxy,
}

/// An `[agents.NAME]` or `[peers.NAME]` table.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `base_url`")]
pub struct SourceEntry {
    pub enabled: Option<bool>,
    /// A URL, or a list of replicas. An agent may be at `unix:PATH`.
    pub base_url: OneOrMany,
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

/// Keeps an emptied YAML list empty. Read as absent, it would fall back to a wider default.
fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
