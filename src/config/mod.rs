//! Turns config files into typed settings, with errors that name their file and line.
//!
//! Secrets stay references here and are resolved separately, so that a token file can be read
//! again while an edit to the config stands rejected.

mod compile;
mod file;
mod load;
mod model;
mod read;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use rustls::sign::CertifiedKey;

pub use file::address::{Address, HostRule, Origin};
pub use file::cloud::{Aws, Google};
pub use file::entries::{CardAccess, Lifecycle, Protocol, Scope};
pub use file::json_schema::json_schema;
pub use file::link::PeerLink;
pub use file::oauth::{ClientAuth, OAuth};
pub use file::patterns::{Patterns, is_glob};
pub use file::policy::{Limits, Policy, Rate};
pub use file::public::PublicUrl;
pub use file::quota::{Period, Quota};
pub use file::schema::{CatalogSection, EgressSection, LogFormat, LogSection, ServerSection, WebhooksSection};
pub use file::secret::Secret;
pub use file::services::{SwarmClawSection, TracesSection};
pub use file::tls::{TlsFiles, crypto_provider};
pub use file::token::read_token;
pub use load::changes::Documents;
pub use load::diagnostic::{Diagnostic, Diagnostics};
pub use load::inputs::Inputs;
pub use load::place::Place;
pub use load::text::{Decoded, decode_text};
pub use model::addresses::{Addresses, Kind, MAX_REPLICAS};
pub use model::aliases::Aliases;
pub use model::approval::ApprovalRule;
pub use model::caller::{ANONYMOUS, Caller};
pub use model::exposure::Exposure;
pub use model::issuer::{Issuer, KeysAt, Membership};
pub use model::keys::{PublicKey, SigningKey};
pub use model::link::Link;
pub use model::listeners::Listeners;
pub use model::possible::possible_agents;
pub use model::redis::{RedisSettings, Sentinels};
pub use model::source::{Source, is_valid_name};
pub use model::state::StateSettings;
pub use read::{load, load_admin_address, load_for_review, load_state, load_text};

/// A whole config whose names all resolve.
pub struct Config {
    pub listeners: Listeners,
    pub state: StateSettings,
    pub upgrade_socket: PathBuf,
    pub public_url: PublicUrl,
    /// `None` while gRPC is off.
    pub grpc_public_address: Option<String>,
    pub server: ServerSection,
    /// With the certificate as it was when the config was read.
    pub tls: Option<(TlsFiles, Arc<CertifiedKey>)>,
    pub signing_key: Option<Arc<SigningKey>>,
    pub log: LogSection,
    pub catalog: CatalogSection,
    pub egress: EgressSection,
    pub webhooks: WebhooksSection,
    pub traces: Option<TracesSection>,
    pub swarmclaw: Option<SwarmClawSection>,
    /// The main file, as a whole.
    pub place: Place,
    pub documents: Documents,
    pub sources: BTreeMap<String, Arc<Source>>,
    pub issuers: BTreeMap<String, Arc<Issuer>>,
    pub callers: BTreeMap<String, Arc<Caller>>,
    /// Those that are enabled.
    pub links: BTreeMap<String, Arc<Link>>,
    pub approvals: Vec<ApprovalRule>,
    pub aliases: Arc<Aliases>,
    /// Applies per client address to requests without a valid token.
    pub unauthenticated: Policy,
    pub warnings: Diagnostics,
    /// Each `may_not` that fails. No proxy runs on a config that has one.
    pub breaches: Diagnostics,
    /// Errors in `check`, and warnings in a proxy: taking something away may cause them, and is never refused.
    pub shortfalls: Diagnostics,
    /// Why the certificate or signing key of the config before is still in use.
    pub rejected_keys: Diagnostics,
}

impl Config {
    /// Each of them needs a yes before this caller's send goes to this agent.
    pub fn approvals_for(&self, caller: &str, agent: &str) -> impl Iterator<Item = &ApprovalRule> {
        self.approvals.iter().filter(move |rule| rule.covers(caller, agent))
    }

    pub fn holds(&self, caller: &str, agent: &str) -> bool {
        self.approvals_for(caller, agent).next().is_some()
    }

    /// The names and globs by which its grants and rules tell agents apart.
    pub fn agent_entries(&self) -> BTreeSet<&str> {
        let grants = self.callers.values().map(|caller| &caller.agents);
        grants.chain(self.approvals.iter().map(|rule| &rule.agents)).flat_map(Patterns::entries).collect()
    }
}
