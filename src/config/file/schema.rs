//! The file format, as operators write it. `docs/reference/configuration.md` is its manual.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::entries::{CallerEntry, CardAccess, IssuerEntry, SourceEntry};
use super::link::LinkEntry;
use super::public::{BrowserOrigin, GrpcAddress, ListenAddress, PublicUrl};
use super::review::{ApprovalEntry, ExpectEntry};
use super::scalar::{ByteCount, Count, Network, Parsed, Seconds, SecondsOrZero, Table, Within};
use super::services::{SwarmClawSection, TracesSection};
use super::tls::TlsEntry;
use crate::config::{HostRule, Policy, Secret};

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
    /// The hubs that this proxy dials, so that they can call it, by name.
    pub links: Table<LinkEntry>,
    /// Who may call, by name.
    pub callers: Table<CallerEntry>,
    /// Sets of limits, by name.
    pub policies: Table<Policy>,
    /// Rules for the sends that need a person's yes, by name.
    pub approvals: Table<ApprovalEntry>,
    /// What must stay true of who may call what.
    pub expect: Vec<ExpectEntry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of server settings")]
pub struct ServerSection {
    /// The public listener; by default 127.0.0.1:8420.
    pub listen: Parsed<ListenAddress>,
    /// For the status page, `/status` and `/metrics`. It takes no token.
    pub admin_listen: Option<Parsed<ListenAddress>>,
    /// Off unless set.
    pub grpc_listen: Option<Parsed<ListenAddress>>,
    /// The HOST:PORT that cards give gRPC clients.
    pub grpc_public_address: Option<Parsed<GrpcAddress>>,
    pub tls: Option<TlsEntry>,
    /// By default one per core.
    pub threads: Option<Within<1, 1024>>,
    /// Where a new process asks the old one for its listeners.
    pub upgrade_socket: Parsed<String>,
    /// The base of every URL in a card.
    pub public_base_url: Option<Parsed<PublicUrl>>,
    pub public_host: Option<Parsed<String>>,
    pub public_port: Option<Within<1, 65_535>>,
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
    pub signing_key: Option<Secret>,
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

#[derive(Clone, Deserialize, JsonSchema)]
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
    /// An HTTP proxy, through which peers, identity providers and webhooks are reached.
    pub proxy: Option<Secret>,
    /// Names, `*.domain`, addresses or CIDR ranges that are reached without it.
    pub no_proxy: Vec<Parsed<HostRule>>,
}

impl Default for EgressSection {
    fn default() -> Self {
        Self {
            enabled: true,
            allow_private_hosts: false,
            allowed_private_hosts: Vec::new(),
            denied_ranges: Vec::new(),
            dns_servers: Vec::new(),
            proxy: None,
            no_proxy: Vec::new(),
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
