//! A source made ready to call: its credentials read, its guard chosen, its pool named.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arc_swap::{ArcSwap, ArcSwapOption};
use http::HeaderName;
use regex::Regex;
use secrecy::ExposeSecret;

use super::auth::credentials::Credentials;
use super::balance::Replicas;
use super::in_flight::MessagesInFlight;
use super::questions::Questions;
use super::{Fault, Network};
use crate::a2a::Version;
use crate::config::{Diagnostic, Inputs, Origin, Place, PublicKey, Secret, Source};
use crate::egress::{ClientTls, Denied, Dialer};
use crate::link::Peer;

const TRACE_HEADERS: [&str; 3] = ["traceparent", "tracestate", "baggage"];
/// More than a peer may have at once. Past it, all are forgotten and learned again.
const MAX_LEARNED_VERSIONS: usize = 10_000;

pub struct Upstream {
    pub source: Arc<Source>,
    pub dialer: Dialer,
    /// For a peer that dials in.
    pub link: Option<Arc<Peer>>,
    /// That of `base_url`. Sources with the same one on the same replica share their ids.
    pub path: Arc<str>,
    pub questions: Arc<Questions>,
    pub messages: Arc<MessagesInFlight>,
    pub replicas: Replicas,
    pub(super) credentials: Credentials,
    /// If there are any, a card must be signed with one.
    pub verify_keys: Vec<PublicKey>,
    /// Passes from each reload to the next while the source keeps its address and trust settings.
    identity: Arc<()>,
    /// The caller's headers that go upstream as they are.
    pub(super) passed_headers: Vec<HeaderName>,
    pub(super) sends_request_id: bool,
    /// Why the last call failed, until one is answered.
    last_error: Arc<ArcSwapOption<(String, Fault)>>,
    /// Agents that turned out to speak another version than the one first tried.
    learned: Arc<ArcSwap<HashMap<Arc<str>, Version>>>,
}

impl Upstream {
    /// Keeps the connections of `previous` unless the source has moved, or is trusted differently.
    pub fn new(
        source: &Arc<Source>,
        network: &Network,
        previous: Option<&Self>,
        inputs: &mut Inputs,
    ) -> Result<Self, Diagnostic> {
        let dialer = network.dialer_for(source.kind);
        let credentials = Credentials::read(source, network, previous.map(|it| &it.credentials), inputs)?;
        let (tls, verify_keys) = (ClientTls::read(&source.tls, inputs)?, read_verify_keys(source, inputs)?);
        let previous =
            previous.filter(|it| it.source.kind == source.kind && it.source.addresses.overlaps(&source.addresses));
        let previous = previous.filter(|it| it.dialer.tls.trusts_the_same(&tls) && it.verify_keys == verify_keys);
        let mut claimed =
            source.headers.iter().map(|(name, _)| name).chain(&source.forward_headers).chain(&source.session_header);
        let trace_headers = TRACE_HEADERS.map(HeaderName::from_static).into_iter();
        let trace_headers = trace_headers.filter(|trace| claimed.clone().all(|name| name != trace));
        let last_error = previous.filter(|it| it.credentials == credentials).map(|it| it.last_error.clone());
        Ok(Self {
            source: source.clone(),
            dialer: dialer.branch(tls, previous.map(|previous| &previous.dialer)),
            link: source.link.as_ref().map(|_| network.linked.named(&source.name)),
            path: source.addresses.base_url.folder().into(),
            verify_keys,
            identity: previous.map(|previous| previous.identity.clone()).unwrap_or_default(),
            questions: previous.map(|previous| previous.questions.clone()).unwrap_or_default(),
            messages: previous.map(|previous| previous.messages.clone()).unwrap_or_default(),
            replicas: Replicas::new(&source.addresses, previous.map(|previous| &previous.replicas)),
            credentials,
            passed_headers: trace_headers.chain(source.forward_headers.iter().cloned()).collect(),
            sends_request_id: claimed.all(|name| name != "x-request-id"),
            last_error: last_error.unwrap_or_default(),
            learned: previous.map(|previous| previous.learned.clone()).unwrap_or_default(),
        })
    }

    /// Whether what was learned through `other` still holds.
    pub fn has_same_target(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.identity, &other.identity)
    }

    /// Whether a request that failed through `other` would fail through this one too.
    pub fn has_same_settings(&self, other: &Self) -> bool {
        self.credentials == other.credentials
            && self.source.addresses == other.source.addresses
            && self.dialer.dials_like(&other.dialer)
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

    pub fn last_error(&self) -> Option<String> {
        self.last_error.load().as_ref().map(|error| error.0.clone())
    }

    pub fn is_offline(&self) -> bool {
        self.link.as_ref().is_some_and(|link| !link.is_up())
    }

    pub fn is_down(&self) -> bool {
        self.last_error.load().as_ref().is_some_and(|error| error.1 != Fault::Refusal || self.replicas.are_failing())
    }

    pub fn set_last_error(&self, error: String, fault: Fault) {
        self.last_error.store(Some(Arc::new((error, fault))));
    }

    /// Cards are public, so one that arrives proves only that the source can be reached. Those on a link are not.
    pub(super) fn note_reached(&self) {
        self.last_error.rcu(|error| error.clone().filter(|error| error.1 != Fault::Unreachable && self.link.is_none()));
    }

    /// For what an agent said, which may quote them. A token that was fetched is known only by its look.
    pub fn hide_credentials(&self, text: &str) -> String {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?i:bearer |x-amz-security-token\W+|\bya29\.)[\w.~+/=-]{20,}|\beyJ[\w.-]{40,}")
                .expect("it is a valid pattern")
        });
        let text = self.credentials.secrets().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"));
        TOKEN.replace_all(&text, "[hidden]").into()
    }

    pub fn note_answer(&self) {
        // Reading is cheap and writing is not, and this runs for every call.
        if self.last_error.load().is_some() {
            self.last_error.store(None);
        }
    }
}

/// Says which line would let the address at `place` through the guard.
pub fn explain(place: &Place, origin: &Origin, denied: &Denied) -> Diagnostic {
    let warning = place.says(format_args!("the guard denies it: {denied}"));
    match (denied, origin.host()) {
        (Denied::Private(_), Some(host)) => {
            warning.fix(format!("add {} to `egress`", place.setting("allowed_private_hosts", &format!("[\"{host}\"]"))))
        }
        (Denied::Closed, _) => warning.fix(format!("set {} in `egress`", place.setting("enabled", "true"))),
        _ => warning.fix("correct the address"),
    }
}

fn read_verify_keys(source: &Source, inputs: &mut Inputs) -> Result<Vec<PublicKey>, Diagnostic> {
    let place = source.place.at("verify_keys");
    let read = |key: &Secret| PublicKey::read_all(key.resolve_key(&place, inputs)?.expose_secret());
    let keys =
        source.verify_keys.iter().map(read).collect::<Result<Vec<_>, String>>().map_err(|why| place.says(why))?;
    Ok(keys.into_iter().flatten().collect())
}
