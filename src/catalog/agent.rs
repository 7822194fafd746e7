//! One published agent: how it is reached, and the card by which it is known.

use std::sync::Arc;

use serde_json::Value;

use super::Document;
use super::locate::Advertised;
use super::present::Presenter;
use crate::a2a::card::{Card, Interface, JSONRPC};
use crate::a2a::{MAX_HOPS, Version};
use crate::access::Limiter;
use crate::config::{Caller, CardAccess, Config, Exposure};
use crate::upstream::{Endpoint, Link};

pub struct Agent {
    pub name: Arc<str>,
    pub link: Arc<Link>,
    pub exposure: Arc<Exposure>,
    pub limiters: Vec<Arc<Limiter>>,
    /// `None` until its card has arrived.
    pub served: Option<Served>,
}

pub struct Served {
    /// At least one.
    endpoints: Vec<Endpoint>,
    pub card: Card,
    pub document: Document,
}

impl Agent {
    pub(super) fn awaited(name: &str, link: &Arc<Link>, exposure: &Arc<Exposure>) -> Self {
        Self { name: name.into(), link: link.clone(), exposure: exposure.clone(), limiters: Vec::new(), served: None }
    }

    /// The error says why the agent is withheld.
    pub(super) fn serve(&mut self, upstream: &Card, config: &Config) -> Result<(), String> {
        if upstream.via.iter().any(|id| id == config.public_url.id()) {
            return Err("it is one of this proxy's own agents, seen through the peer".into());
        }
        if upstream.via.len() >= MAX_HOPS {
            return Err(format!("it is behind {MAX_HOPS} proxies already"));
        }
        let endpoints = self.endpoints(upstream, config)?;
        let presenter = self.presenter(config, &endpoints);
        let card = presenter.card(upstream);
        let document = Document::render(&presenter.json(&card));
        self.served = Some(Served { endpoints, card, document });
        Ok(())
    }

    pub fn is_visible_to(&self, caller: Option<&Caller>) -> bool {
        self.exposure.card_access == CardAccess::Anyone || caller.is_some_and(|caller| caller.is_granted(&self.name))
    }

    /// Rewrites an extended card by the same rules as the public one.
    pub fn present_extended(&self, upstream: &Card, config: &Config) -> Value {
        let presenter = self.presenter(config, self.served.as_ref().map_or(&[], |served| &served.endpoints));
        presenter.json(&presenter.card(upstream))
    }

    fn presenter<'a>(&'a self, config: &'a Config, endpoints: &'a [Endpoint]) -> Presenter<'a> {
        Presenter { config, source: &self.link.source, exposure: &self.exposure, name: &self.name, endpoints }
    }

    /// The card's first usable interface for each version.
    fn endpoints(&self, card: &Card, config: &Config) -> Result<Vec<Endpoint>, String> {
        let locate = |interface: &Interface| match &self.exposure.endpoint {
            Some(address) => Ok(address.clone()),
            None => Advertised::split(&interface.url).locate(&self.link.source.reach, &config.public_url),
        };
        let mut endpoints: Vec<Endpoint> = Vec::new();
        let mut problem = "it offers no JSON-RPC interface of A2A 1.0 or 0.3".to_owned();
        for interface in card.interfaces.iter().filter(|it| it.has_binding(JSONRPC)) {
            let is_new = |version: &Version| endpoints.iter().all(|known| known.version != *version);
            let Some(version) = interface.version().filter(is_new) else { continue };
            match locate(interface) {
                Ok(address) => endpoints.push(Endpoint { address, version, tenant: interface.tenant.clone() }),
                Err(why) => problem = format!("its endpoint is refused: {why}; set `endpoint` if it is right"),
            }
        }
        if endpoints.is_empty() { Err(problem) } else { Ok(endpoints) }
    }
}

impl Served {
    /// Cards misstate their version, so a call in another one is still tried.
    pub fn endpoint(&self, version: Version) -> &Endpoint {
        self.endpoints.iter().find(|endpoint| endpoint.version == version).unwrap_or(&self.endpoints[0])
    }

    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }
}
