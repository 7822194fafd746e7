//! Turns config files into typed settings, with errors that name their file and line.
//!
//! Secrets stay references here and are resolved separately, so that a token file can be read
//! again while an edit to the config stands rejected.

mod address;
mod caller;
mod diagnostic;
mod document;
mod inputs;
mod load;
mod patterns;
mod policy;
mod reach;
mod scalar;
mod schema;
mod secret;
mod server;
mod skills;
mod source;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use address::{Address, HostRule, Origin};
pub use caller::{ANONYMOUS, Caller, Scope};
pub use diagnostic::{Diagnostic, Diagnostics, Place};
pub use inputs::Inputs;
pub use load::load;
pub use patterns::Patterns;
pub use policy::{Bounds, Policy, Rate};
pub use reach::Reach;
pub use schema::{CardAccess, CatalogSection, EgressSection, LogFormat, LogSection, ServerSection, WebhooksSection};
pub use secret::Secret;
pub use server::{Listeners, PublicUrl};
pub use source::{Exposure, Kind, Protocol, Source, is_valid_name};
pub use state::StateSettings;

/// A whole config whose names all resolve.
pub struct Config {
    pub listeners: Listeners,
    pub state: StateSettings,
    pub public_url: PublicUrl,
    /// `None` while gRPC is off.
    pub grpc_public_address: Option<String>,
    pub server: ServerSection,
    pub log: LogSection,
    pub catalog: CatalogSection,
    pub egress: EgressSection,
    pub webhooks: WebhooksSection,
    pub sources: BTreeMap<String, Arc<Source>>,
    pub callers: BTreeMap<String, Arc<Caller>>,
    /// Applies per client address to requests without a valid token.
    pub unauthenticated: Policy,
    pub warnings: Diagnostics,
}
