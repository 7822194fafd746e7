//! A source made ready to call: its credentials read, its guard chosen, its pool named.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::{ArcSwap, ArcSwapOption};
use http::HeaderName;
use secrecy::{ExposeSecret, SecretString};

use super::Failure;
use super::answers::Answers;
use super::replicas::Replicas;
use crate::a2a::Version;
use crate::config::{Config, Diagnostic, Inputs, Kind, Origin, Secret, Source};
use crate::egress::{Connector, Denied, Dialer, Dns, Guard};

const TRACE_HEADERS: [&str; 3] = ["traceparent", "tracestate", "baggage"];
/// More than a peer may have at once. Past it, all are forgotten and learned again.
const MAX_LEARNED_VERSIONS: usize = 10_000;

/// What all links of one config share.
pub struct Network {
    connector: Connector,
    pub dns: Arc<Dns>,
    agents: Arc<Guard>,
    peers: Arc<Guard>,
    pub webhooks: Arc<Guard>,
}

impl Network {
    pub fn new(config: &Config, connector: &Connector, previous: Option<&Self>) -> Self {
        let servers: Vec<_> = config.egress.dns_servers.iter().map(|server| server.0).collect();
        let same_dns = previous.map(|previous| previous.dns.clone()).filter(|dns| dns.servers() == servers);
        Self {
            connector: connector.clone(),
            dns: same_dns.unwrap_or_else(|| Arc::new(Dns::new(servers))),
            agents: Arc::new(Guard::for_agents()),
            peers: Arc::new(Guard::for_peers(config)),
            webhooks: Arc::new(Guard::for_webhooks(config)),
        }
    }

    pub fn webhook_dialer(&self) -> Dialer {
        // No source's pool has this number.
        Dialer {
            connector: self.connector.clone(),
            dns: self.dns.clone(),
            guard: self.webhooks.clone(),
            pool: u64::MAX,
        }
    }
}

pub struct Link {
    pub source: Arc<Source>,
    pub dialer: Dialer,
    pub answers: Arc<Answers>,
    pub(super) replicas: Replicas,
    /// Header lines, ready for the wire.
    credentials: SecretString,
    /// The caller's headers that go upstream as they are.
    pub(super) passed_headers: Vec<HeaderName>,
    pub(super) sends_request_id: bool,
    /// Why the last call got no answer, until one does.
    trouble: Arc<ArcSwapOption<String>>,
    /// Agents that turned out to speak another version than the one first tried.
    learned: Arc<ArcSwap<HashMap<Arc<str>, Version>>>,
}

impl Link {
    /// Keeps the connections of `previous` unless the source has moved.
    pub fn new(
        source: &Arc<Source>,
        network: &Network,
        previous: Option<&Self>,
        inputs: &mut Inputs,
    ) -> Result<Self, Diagnostic> {
        static NEXT_POOL: AtomicU64 = AtomicU64::new(0);
        let previous = previous.filter(|it| it.source.kind == source.kind && it.source.reach.overlaps(&source.reach));
        let mut claimed = source.headers.iter().map(|(name, _)| name).chain(&source.forward_headers);
        let trace_headers = TRACE_HEADERS.map(HeaderName::from_static).into_iter();
        let trace_headers = trace_headers.filter(|trace| claimed.clone().all(|name| name != trace));
        Ok(Self {
            source: source.clone(),
            dialer: Dialer {
                connector: network.connector.clone(),
                dns: network.dns.clone(),
                guard: if source.kind == Kind::Peer { network.peers.clone() } else { network.agents.clone() },
                pool: previous.map_or_else(|| NEXT_POOL.fetch_add(1, Relaxed), |previous| previous.dialer.pool),
            },
            answers: previous.map(|previous| previous.answers.clone()).unwrap_or_default(),
            replicas: Replicas::new(&source.reach.replicas, previous.map(|previous| &previous.replicas)),
            credentials: read_credentials(source, inputs)?,
            passed_headers: trace_headers.chain(source.forward_headers.iter().cloned()).collect(),
            sends_request_id: claimed.all(|name| name != "x-request-id"),
            trouble: previous.map(|previous| previous.trouble.clone()).unwrap_or_default(),
            learned: previous.map(|previous| previous.learned.clone()).unwrap_or_default(),
        })
    }

    /// Whether what was learned through `other` still holds.
    pub fn leads_to_same_place(&self, other: &Self) -> bool {
        self.dialer.pool == other.dialer.pool
    }

    /// Whether a request that failed through `other` would fail through this link too.
    pub fn asks_the_same_way(&self, other: &Self) -> bool {
        self.credentials.expose_secret() == other.credentials.expose_secret()
            && self.source.reach == other.source.reach
            && self.dialer.guard == other.dialer.guard
            && Arc::ptr_eq(&self.dialer.dns, &other.dialer.dns)
    }

    /// Says which line would let this source through the guard.
    pub fn explain(&self, origin: &Origin, denied: &Denied) -> Diagnostic {
        let place = &self.source.place;
        let warning = place.at("base_url").says(format_args!("the guard denies it: {denied}"));
        match (denied, origin.host()) {
            (Denied::Private(_), Some(host)) => warning
                .fix(format!("add {} to `egress`", place.setting("allowed_private_hosts", &format!("[\"{host}\"]")))),
            (Denied::Closed, _) => warning.fix(format!("set {} in `egress`", place.setting("enabled", "true"))),
            _ => warning.fix("correct the address"),
        }
    }

    pub(super) fn credentials(&self) -> &str {
        self.credentials.expose_secret()
    }

    pub fn learned_version(&self, agent: &str) -> Option<Version> {
        self.learned.load().get(agent).copied()
    }

    pub fn learn_version(&self, agent: &Arc<str>, version: Version) {
        self.learned.rcu(|known| {
            let kept = known.iter().filter(|_| known.len() < MAX_LEARNED_VERSIONS);
            kept.chain([(agent, &version)]).map(|(agent, version)| (agent.clone(), *version)).collect::<HashMap<_, _>>()
        });
    }

    pub fn trouble(&self) -> Option<Arc<String>> {
        self.trouble.load_full()
    }

    /// Keeps a failure that speaks of the source rather than of one call.
    pub fn note_failure(&self, failure: &Failure) {
        let about_the_call = match failure {
            Failure::Status { status, .. } => matches!(status.as_u16(), 400 | 413 | 429),
            failure => matches!(failure, Failure::TimedOut(_) | Failure::Overflow(_)),
        };
        if !about_the_call {
            self.trouble.store(Some(Arc::new(failure.to_string())));
        }
    }

    pub(super) fn note_answer(&self) {
        // Reading is cheap and writing is not, and this runs for every call.
        if self.trouble.load().is_some() {
            self.trouble.store(None);
        }
    }
}

fn read_credentials(source: &Source, inputs: &mut Inputs) -> Result<SecretString, Diagnostic> {
    let mut line = |key, start: String, secret: &Secret| {
        let place = source.place.at(key);
        let value = secret.resolve(&place, inputs).and_then(|value| {
            let doubled = key == "token" && value.expose_secret().to_ascii_lowercase().starts_with("bearer ");
            if doubled { Err("give the token without `Bearer`".into()) } else { Ok(value) }
        });
        let value = value.map_err(|reason| {
            place.says(format_args!("this source is disabled: {reason}")).fix("restore the secret, or remove the key")
        })?;
        Ok(format!("{start} {}\r\n", value.expose_secret()))
    };
    let token = source.token.iter().map(|token| ("token", "Authorization: Bearer".to_owned(), token));
    let headers = source.headers.iter().map(|(name, secret)| ("headers", format!("{name}:"), secret));
    // Every secret is read before any error is reported, so that all their files are watched.
    let lines: Vec<_> = token.chain(headers).map(|(key, start, secret)| line(key, start, secret)).collect();
    lines.into_iter().collect::<Result<String, _>>().map(Into::into)
}
