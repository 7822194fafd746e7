//! One published agent: how it is reached, and the card by which it is known.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::Document;
use super::endpoints::endpoints;
use super::render::present::Presenter;
use super::render::signature;
use super::search::index::Terms;
use crate::a2a::card::{Card, Skill};
use crate::a2a::{Dialect, MAX_HOPS, Version};
use crate::access::Limiter;
use crate::config::{Caller, CardAccess, Config, Exposure, Lifecycle, Policy};
use crate::upstream::{Endpoint, Endpoints, Upstream};

pub struct Agent {
    pub name: Arc<str>,
    pub upstream: Arc<Upstream>,
    pub exposure: Arc<Exposure>,
    pub limiters: Vec<Arc<Limiter>>,
    /// `None` until its card has arrived.
    pub served: Option<Served>,
}

pub struct Served {
    pub endpoints: Endpoints,
    pub card: Card,
    /// Rendered when first asked for: signing thousands of cards would hold up a reload.
    document: OnceLock<Document>,
    pub(super) terms: OnceLock<Terms>,
}

impl Agent {
    pub(super) fn pending(name: &str, upstream: &Arc<Upstream>, exposure: &Arc<Exposure>) -> Self {
        Self {
            name: name.into(),
            upstream: upstream.clone(),
            exposure: exposure.clone(),
            limiters: Vec::new(),
            served: None,
        }
    }

    /// The error says why the agent is withheld.
    pub(super) fn serve(&mut self, upstream: &Card, config: &Config) -> Result<(), String> {
        if upstream.via.iter().any(|id| id == config.public_url.id()) {
            return Err("it is one of this proxy's own agents, seen through the peer".into());
        }
        if upstream.via.len() >= MAX_HOPS {
            return Err(format!("it is behind {MAX_HOPS} proxies already"));
        }
        let addresses = &self.upstream.source.addresses;
        let endpoints = endpoints(upstream, &self.name, &self.exposure, addresses, &config.public_url)?;
        let card = self.presenter(config).card(upstream);
        self.served = Some(Served { endpoints, card, document: OnceLock::new(), terms: OnceLock::new() });
        Ok(())
    }

    /// As the proxy serves it. `None` until it has arrived.
    pub fn card(&self) -> Option<&Card> {
        self.served.as_ref().map(|served| &served.card)
    }

    /// The exposed ones.
    pub fn skills(&self) -> &[Skill] {
        self.card().map_or(&[], |card| &card.skills)
    }

    /// Where a caller of this dialect is sent. `None` until its card has arrived.
    pub fn endpoint_for(&self, caller: Dialect) -> Option<&Arc<Endpoint>> {
        Some(self.served.as_ref()?.endpoints.choose(caller, self.upstream.learned_version(&self.name)))
    }

    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        [&self.upstream.source.policy].into_iter().chain(&self.exposure.policy)
    }

    /// Whether it keeps nothing of a context that it has named. ZeroClaw names its own in this way, and may refuse them.
    pub fn forgets(&self, context_id: &str) -> bool {
        self.upstream.source.lifecycle == Lifecycle::Proxy || !self.streams() && context_id.starts_with("a2a_")
    }

    pub fn streams(&self) -> bool {
        self.card().is_some_and(|card| card.streaming)
    }

    pub fn is_visible_to(&self, caller: Option<&Caller>) -> bool {
        self.exposure.card_access == CardAccess::Anyone || caller.is_some_and(|caller| caller.is_granted(&self.name))
    }

    /// What the listings add while its peer's link is down.
    pub(super) fn offline_tag(&self) -> Option<&'static str> {
        self.upstream.is_offline().then_some("offline")
    }

    /// The operator's, and those of its exposed skills.
    pub fn tags(&self) -> BTreeSet<&str> {
        let of_skills = self.skills().iter().flat_map(|skill| &skill.tags);
        self.exposure.tags.iter().chain(of_skills).map(String::as_str).collect()
    }

    pub fn document(&self, config: &Config) -> Option<Document> {
        let Served { card, document, .. } = self.served.as_ref()?;
        Some(document.get_or_init(|| Document::render(&self.presenter(config).json(card))).clone())
    }

    /// Checks and rewrites an extended card by the same rules as the public one, for a caller of this version.
    pub fn present_extended(&self, upstream: Value, version: Version, config: &Config) -> Result<Value, &'static str> {
        let upstream =
            Card::read(&signature::verify(upstream, &self.upstream.verify_keys)?).map_err(|_| "not a card")?;
        let presenter = self.presenter(config);
        Ok(presenter.json_in(version, &presenter.card(&upstream)))
    }

    fn presenter<'a>(&'a self, config: &'a Config) -> Presenter<'a> {
        Presenter { config, source: &self.upstream.source, exposure: &self.exposure, name: &self.name }
    }
}
