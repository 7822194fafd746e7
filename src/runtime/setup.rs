//! A config with its secrets read and its sources wired up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;
use tokio::runtime::Handle;

use super::expiry::Expiries;
use crate::access::{Accounts, Callers, Limiters};
use crate::catalog::{Catalog, Discovery};
use crate::config::{Address, Config, Diagnostic, Diagnostics, Inputs, Link, Origin, Place, Secret};
use crate::egress::{ClientTls, Denied, Dialer, OutboundProxy, SystemRoots, looks_internal};
use crate::link::Hub;
use crate::upstream::{Network, Service, Upstream, explain};

const MAX_NAMED_CHANGES: usize = 50;
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Setup {
    pub config: Arc<Config>,
    pub callers: Callers,
    pub limiters: Limiters,
    pub accounts: Arc<Accounts>,
    pub network: Network,
    pub certificate: Option<Arc<CertifiedKey>>,
    pub issuer_dialers: BTreeMap<Arc<str>, Dialer>,
    pub(super) collector: Option<Service>,
    pub(super) swarmclaw: Option<Service>,
    /// By the name of its rule. The URL is a secret.
    pub notify_urls: BTreeMap<String, Address>,
    /// By the name of its link, or the warning that says why it cannot be dialled.
    pub hubs: BTreeMap<Arc<str>, Result<Arc<Hub>, String>>,
    /// The sources that are enabled and have all their secrets.
    upstreams: BTreeMap<Arc<str>, Arc<Upstream>>,
    /// The sources that lack a secret, with the warning that says so.
    pub(super) unresolved: BTreeMap<Arc<str>, String>,
    pub warnings: Diagnostics,
    expiries: Expiries,
}

impl Setup {
    /// Never fails: a secret that cannot be read takes away only what it would have opened.
    pub fn build(config: Arc<Config>, roots: &SystemRoots, previous: Option<&Self>, inputs: &mut Inputs) -> Self {
        let mut warnings = config.warnings.clone();
        let limiters = previous.map_or(&Limiters::default(), |it| &it.limiters).renew(&config);
        let accounts = previous.map(|it| it.accounts.clone()).unwrap_or_default();
        accounts.follow(&config);
        let proxy = OutboundProxy::read(&config, inputs, &mut warnings);
        let network = Network::new(&config, roots, proxy.as_ref(), previous.map(|it| &it.network));
        let hubs = read_hubs(&config, &network, previous, inputs, &mut warnings);
        let credentials = hubs.values().flatten().map(|hub| (&*hub.link.caller, hub.credential)).collect();
        let before = previous.map(|it| &it.callers);
        let callers = Callers::build(&config, &credentials, &limiters, &accounts, before, inputs, &mut warnings);
        let (mut upstreams, mut unresolved) = (BTreeMap::new(), BTreeMap::new());
        for source in config.sources.values().filter(|source| source.enabled) {
            let before = previous
                .and_then(|it| config.aliases.sources.names(&source.name).find_map(|name| it.upstreams.get(&name)))
                .map(Arc::as_ref);
            match Upstream::new(source, &network, before, inputs) {
                Ok(upstream) => {
                    let place = source.place.at("base_url");
                    warnings.extend(
                        source
                            .addresses
                            .replicas
                            .iter()
                            .filter_map(|origin| precheck(&upstream.dialer, origin, &place)),
                    );
                    let token_url = source.oauth.as_ref().map(|(oauth, _)| oauth.token_url.0.origin());
                    warnings.extend(
                        token_url.and_then(|it| precheck(&upstream.dialer, it, &source.place.at("oauth.token_url"))),
                    );
                    upstreams.insert(source.name.clone(), Arc::new(upstream));
                }
                Err(warning) => {
                    let warning = warning.adding("this source is disabled");
                    unresolved.insert(source.name.clone(), warning.to_string());
                    warnings.push(warning);
                }
            }
        }
        let mut issuer_dialers = BTreeMap::new();
        for issuer in config.issuers.values() {
            warnings.extend(precheck(&network.peers, issuer.keys_at.address().origin(), &issuer.place));
            match ClientTls::read(&issuer.tls, inputs) {
                Ok(tls) => drop(issuer_dialers.insert(issuer.name.clone(), network.peers.branch(tls, None))),
                Err(warning) => warnings.push(warning.adding("its keys are not fetched")),
            }
        }
        // Read again, so that a renewal lands even while another edit stands rejected.
        let certificate = config.tls.as_ref().map(|(files, loaded)| {
            let renewed = files.certificate(inputs).ok().flatten().filter(|it| it.is_in_date).map(|it| it.certified);
            renewed.or_else(|| previous?.certificate.clone()).unwrap_or_else(|| loaded.clone())
        });
        let mut service = |key: &str, address: &Address, headers: Vec<(&str, &Secret)>| {
            let place = config.place.at(key);
            let service = Service::new(address, &network.agents, headers, &place, inputs);
            service.map_err(|why| warnings.push(place.says(why).adding("this is off").fix("restore the secret"))).ok()
        };
        let collector = config.traces.as_ref().and_then(|it| {
            service(
                "traces.headers",
                &it.otlp_endpoint.0,
                it.headers.0.iter().map(|(name, secret)| (&**name, secret)).collect(),
            )
        });
        let swarmclaw = config
            .swarmclaw
            .as_ref()
            .and_then(|it| service("swarmclaw.access_key", &it.gateway_url.0, vec![("X-Access-Key", &it.access_key)]));
        let mut notify_urls = BTreeMap::new();
        for (rule, url) in config.approvals.iter().filter_map(|rule| Some((rule, rule.notify_url.as_ref()?))) {
            let (place, no_url) = (rule.place.at("notify_url"), |_| "it is not an http or https URL".to_owned());
            match url.resolve(&place, inputs).and_then(|url| url.expose_secret().parse().map_err(no_url)) {
                Ok(url) => drop(notify_urls.insert(rule.name.clone(), url)),
                Err(why) => warnings.push(place.says(why).adding("nobody is notified")),
            }
        }
        Self {
            notify_urls,
            hubs,
            expiries: Expiries::read(&config, inputs),
            collector,
            swarmclaw,
            config,
            callers,
            limiters,
            accounts,
            network,
            certificate,
            issuer_dialers,
            upstreams,
            unresolved,
            warnings,
        }
    }

    pub fn hub(&self, name: &str) -> Option<&Arc<Hub>> {
        self.hubs.get(name)?.as_ref().ok()
    }

    /// The one whose calls are this caller's.
    pub fn hub_of(&self, caller: &str) -> Option<&Arc<Hub>> {
        self.hubs.values().flatten().find(|hub| hub.link.caller == caller)
    }

    pub(super) fn upstreams(&self) -> impl Iterator<Item = &Arc<Upstream>> {
        self.upstreams.values()
    }

    pub fn catalog(&self, discovery: Option<&Discovery>, previous: Option<&Catalog>) -> Catalog {
        Catalog::build(&self.config, self.upstreams(), &self.limiters, discovery, previous)
    }

    /// The catalog after one round of discovery.
    pub async fn discover(&self) -> Catalog {
        let (mut discovery, started) = (Discovery::new(Handle::current(), || {}), Instant::now());
        discovery.follow(&self.config, self.upstreams());
        while !discovery.has_tried_all() && started.elapsed() < DISCOVERY_TIMEOUT {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.catalog(Some(&discovery), None)
    }

    /// For the log and the history. Tokens go by their fingerprints.
    pub(super) fn changes_since(&self, before: &Self) -> Option<String> {
        let mut changes = self.config.documents.changes_since(&before.config.documents);
        let [old, new] = [before, self].map(|setup| setup.callers.configured_tokens());
        for (tokens, what) in [(old.difference(&new), "removed"), (new.difference(&old), "added")] {
            changes.extend(tokens.map(|(token, caller)| format!("token {token} of {caller} {what}")));
        }
        if let more @ 1.. = changes.len().saturating_sub(MAX_NAMED_CHANGES) {
            changes.splice(MAX_NAMED_CHANGES.., [format!("and {more} more")]);
        }
        (!changes.is_empty()).then(|| changes.join(", "))
    }

    /// When a token next expires, or a certificate calls for a warning.
    pub(super) fn next_expiry(&self, after: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.callers.next_expiry(after).into_iter().chain(self.expiries.next_change(after)).min()
    }

    /// For a running proxy, which serves on despite what `check` would call an error.
    pub fn all_warnings(&self, catalog: &Catalog) -> Vec<String> {
        [self.config.shortfalls.lines(), self.warnings_with(catalog).lines()].concat()
    }

    /// Its own warnings, and those that need the agents' cards.
    pub fn warnings_with(&self, catalog: &Catalog) -> Diagnostics {
        let mut warnings = self.warnings.clone();
        warnings.extend(self.expiries.warnings());
        warnings.extend(catalog.sections().values().flat_map(|section| section.warnings.iter().cloned()));
        warnings
    }
}

fn read_hubs(
    config: &Config,
    network: &Network,
    previous: Option<&Setup>,
    inputs: &mut Inputs,
    warnings: &mut Diagnostics,
) -> BTreeMap<Arc<str>, Result<Arc<Hub>, String>> {
    let mut read = |link: &Arc<Link>| {
        let (origin, place) = (link.url.origin(), link.place.at("url"));
        warnings.extend(precheck(&network.peers, origin, &place));
        if !origin.is_tls() && origin.host().is_some_and(|host| !looks_internal(host)) {
            warnings.push(place.says("over http, the token and every call can be read on the way").fix("use https"));
        }
        if !config.callers.get(&link.caller).is_some_and(|caller| caller.enabled) {
            return Err(format!("its caller `{:.64}` is missing or disabled", link.caller));
        }
        let hub = Hub::new(link, &network.peers, previous.and_then(|it| it.hub(&link.name)).map(Arc::as_ref), inputs);
        hub.map(Arc::new).map_err(|warning| {
            let warning = warning.adding("this link is off");
            warnings.push(warning.clone());
            warning.to_string()
        })
    };
    config.links.values().map(|link| (link.name.clone(), read(link))).collect()
}

/// Turning egress off is a choice, not a mistake in each peer.
fn precheck(dialer: &Dialer, origin: &Origin, place: &Place) -> Option<Diagnostic> {
    dialer
        .guard
        .precheck(origin)
        .err()
        .filter(|denied| *denied != Denied::Closed)
        .map(|denied| explain(place, origin, &denied))
}
