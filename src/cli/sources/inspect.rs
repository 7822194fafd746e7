//! Looks at one location, through the real discovery, so that `run` will find just what this does.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::entry::Entry;
use super::location::Location;
use super::token::Token;
use crate::catalog::CATALOG_PATH;
use crate::cli::Errors;
use crate::config::{self, Address, Config, Diagnostics, Inputs, is_valid_name};
use crate::egress::{Denied, DialError, Dialer, Dns, Guard, OutboundProxy, SystemRoots, looks_internal};
use crate::gateway;
use crate::runtime::Setup;
use crate::upstream::{HttpClient, Network, UpstreamError};

/// A server's list may hold each agent's whole prompt.
const MAX_REPLY_BYTES: usize = 16 << 20;

pub struct Inspector<'a> {
    roots: SystemRoots,
    direct: Dialer,
    guarded: Dialer,
    /// The config that is being added to, with its way to peers.
    egress: Option<(&'a Config, Dialer)>,
    pub token: Option<&'a Token>,
}

pub enum Failure {
    /// The agent may be elsewhere on the server.
    NoCard(String),
    Unusable(String),
}

impl<'a> Inspector<'a> {
    pub fn new(token: Option<&'a Token>, config: Option<&'a Config>) -> Result<Self, Errors> {
        let roots = SystemRoots::read()?;
        let egress = config.map(|config| {
            let proxy = OutboundProxy::read(config, &mut Inputs::default(), &mut Diagnostics::default());
            (config, Network::new(config, &roots, proxy.as_ref(), None).peers)
        });
        let dns = egress.as_ref().map_or_else(|| Arc::new(Dns::new(Vec::new())), |(_, peers)| peers.dns.clone());
        let (direct, guarded) =
            (Dialer::new(&roots, &dns, Guard::for_agents()), Dialer::new(&roots, &dns, Guard::default()));
        Ok(Self { roots, direct, guarded, egress, token })
    }

    pub async fn inspect(&self, location: Location) -> Result<Entry, Failure> {
        let base_url = &location.base_url;
        let is_private = self.is_private(base_url).await.map_err(Failure::Unusable)?;
        let setup = self.setup(&location).await.map_err(Failure::Unusable)?;
        let catalog = setup.discover().await;
        let section = catalog.sections().values().next();
        let section = section.ok_or_else(|| Failure::Unusable(setup.warnings.lines().join("; ")))?;
        let left_out = section.withheld.iter().chain(&section.lagging);
        let left_out: Vec<_> = left_out
            .map(|(name, why)| name.strip_prefix("found.").map_or(why.clone(), |alias| format!("{alias}: {why}")))
            .collect();
        let Some(first) = section.served().find_map(|agent| agent.served.as_ref()) else {
            return Err(match (section.last_error(), left_out.first()) {
                (Some(why), _) => Failure::NoCard(why),
                (None, Some(why)) => Failure::Unusable(format!("{why}, in a table written by hand")),
                (None, None) => Failure::NoCard(format!("{base_url} publishes no agent")),
            });
        };
        let aliases: Option<Vec<_>> =
            section.served().map(|agent| agent.name.strip_prefix("found.").map(String::from)).collect();
        let is_zeroclaw = self.is_zeroclaw(base_url).await;
        let name = match (&aliases, base_url.origin().host()) {
            (None, _) => name_from(&first.card.name),
            (_, Some(url::Host::Domain(host))) if host != "localhost" => {
                host.split('.').find(|it| *it != "www").and_then(name_from)
            }
            _ => is_zeroclaw.then(|| "zeroclaw".into()),
        };
        let name = name.unwrap_or_else(|| if aliases.is_some() { "team" } else { "agent" }.into());
        let endpoints = first.endpoints.in_use(None).map(|it| it.address.clone()).collect();
        // A card is often public where calls are not.
        gateway::probe(&setup, &catalog).await;
        let probe_failure = section
            .last_error()
            .filter(|_| !section.is_up())
            .map(|why| why.replacen("to found", &format!("to {name}"), 1));
        Ok(Entry { name, location, aliases, endpoints, is_private, is_zeroclaw, left_out, probe_failure })
    }

    /// A GET, or with a body a POST.
    pub async fn ask(&self, address: &Address, body: Option<&str>) -> Result<(StatusCode, Bytes), UpstreamError> {
        let mut headers = vec![("Accept", "application/json".to_owned())];
        headers.extend(body.map(|_| ("Content-Type", "application/json".into())));
        headers.extend(self.token.map(|token| ("Authorization", format!("Bearer {}", token.secret.expose_secret()))));
        let (method, body) = (if body.is_some() { "POST" } else { "GET" }, body.map(str::as_bytes));
        let get = HttpClient::get(self.way_to_peer(address).await.unwrap_or(&self.direct), address);
        HttpClient { method, headers: &headers, body, max_reply_bytes: MAX_REPLY_BYTES, ..get }.exchange().await
    }

    /// A config that has only this source, and is never written.
    async fn setup(&self, location: &Location) -> Result<Setup, String> {
        let mut source = Value::from_iter(location.settings());
        source["published"] = json!(true);
        if let Some(token) = self.token {
            source["token"] = json!({ "value": token.secret.expose_secret() });
        }
        let section = if location.base_url.origin().host().is_some() { "peers" } else { "agents" };
        let text = json!({ "egress": { "allow_private_hosts": true }, section: { "found": source } }).to_string();
        let mut config =
            config::load_text(Path::new("its table.yaml"), text).map_err(|errors| errors.lines().join("; "))?;
        if let Some((target, _)) = self.egress {
            config.egress.dns_servers = target.egress.dns_servers.clone();
            if self.way_to_peer(&location.base_url).await.is_some() {
                // Its place says where a secret's file is.
                (config.egress, config.place) = (target.egress.clone(), target.place.clone());
            }
        }
        Ok(Setup::build(Arc::new(config), &self.roots, None, &mut Inputs::default()))
    }

    /// `None` if the config lets no peer be there. It is then reached as a local agent would be.
    async fn way_to_peer(&self, address: &Address) -> Option<&Dialer> {
        let (_, peers) = self.egress.as_ref().filter(|_| address.origin().host().is_some())?;
        peers.resolve_allowed(address.origin()).await.is_ok().then_some(peers)
    }

    /// Whether the guard would deny it to a peer.
    async fn is_private(&self, address: &Address) -> Result<bool, String> {
        let Some(host) = address.origin().host() else { return Ok(true) };
        match self.guarded.resolve_allowed(address.origin()).await {
            Ok(_) => Ok(looks_internal(host)),
            Err(DialError::Denied(Denied::Private(_))) => Ok(true),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Its cards do not say so. Its catalog does, and is also at the root for a URL of one agent.
    async fn is_zeroclaw(&self, base_url: &Address) -> bool {
        for address in [base_url.join(CATALOG_PATH), base_url.with_target(CATALOG_PATH)].iter().flatten() {
            let (_, body) = self.ask(address, None).await.unwrap_or_default();
            let catalog: Value = serde_json::from_slice(&body).unwrap_or_default();
            if catalog["name"].as_str().is_some_and(|name| name.starts_with("ZeroClaw")) {
                return true;
            }
        }
        false
    }
}

fn name_from(text: &str) -> Option<String> {
    let words: Vec<_> =
        text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    Some(format!("{:.40}", words.join("-").to_ascii_lowercase())).filter(|name| is_valid_name(name))
}
