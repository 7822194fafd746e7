//! All sources' agents under one set of names.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;

use super::{Agent, Discovery, Document, Listing, Section, listing};
use crate::access::Limiters;
use crate::config::{Caller, Config, Kind, Patterns};
use crate::upstream::Upstream;

/// Past this, callers' listings are dropped and rendered again when asked for.
const MAX_CACHED_LISTING_BYTES: usize = 64 << 20;

pub struct Catalog {
    config: Arc<Config>,
    sections: BTreeMap<Arc<str>, Arc<Section>>,
    agents: HashMap<Arc<str>, Arc<Agent>>,
    public: [OnceLock<Document>; Listing::COUNT],
    /// Callers with the same grants share a listing.
    by_grants: Mutex<ListingCache>,
}

#[derive(Default)]
struct ListingCache {
    listings: HashMap<Patterns, [Option<Document>; Listing::COUNT]>,
    bytes: usize,
}

impl Catalog {
    /// Without `discovery`, it holds only the cards that the config gives.
    pub fn build<'a>(
        config: &Arc<Config>,
        upstreams: impl Iterator<Item = &'a Arc<Upstream>>,
        limiters: &Limiters,
        discovery: Option<&Discovery>,
        previous: Option<&Self>,
    ) -> Self {
        let section = |upstream: &Arc<Upstream>| {
            let name = &upstream.source.name;
            let kept = previous.and_then(|it| it.sections.get(name)).filter(|it| it.is_current(upstream)).cloned();
            let built =
                || Arc::new(Section::build(upstream, discovery.and_then(|it| it.status(name)), config, limiters));
            (name.clone(), kept.unwrap_or_else(built))
        };
        let sections: BTreeMap<_, _> =
            upstreams.filter(|upstream| upstream.source.publishes_any()).map(section).collect();
        let agents = sections.values().flat_map(|section| &section.agents);
        let catalog = Self {
            public: Default::default(),
            agents: agents.map(|agent| (agent.name.clone(), agent.clone())).collect(),
            config: config.clone(),
            sections,
            by_grants: Mutex::default(),
        };
        // Here, and not on a request thread: most clients ask for this one.
        catalog.listing(Listing::Catalog, None);
        catalog
    }

    /// A name that could turn out to exist is found too, as an agent without a card.
    pub fn find(&self, name: &str) -> Option<Arc<Agent>> {
        let name = &*self.config.aliases.sources.resolve(name);
        if let Some(agent) = self.agents.get(name) {
            return Some(agent.clone());
        }
        let (source, alias) = name.split_once('.').unwrap_or((name, name));
        let upstream = &self.sections.get(source).filter(|section| section.is_pending())?.upstream;
        let possible = upstream.source.publishes(alias) && (upstream.source.kind == Kind::Peer || source == name);
        possible.then(|| Arc::new(Agent::pending(name, upstream, upstream.source.exposure(alias))))
    }

    /// The agents that `caller` may call or, without one, those that anyone may see.
    pub fn listed_for<'a>(&'a self, caller: Option<&'a Caller>) -> impl Iterator<Item = &'a Agent> {
        let agents = self.sections.values().flat_map(|section| section.served()).map(Arc::as_ref);
        agents.filter(move |agent| caller.map_or_else(|| agent.is_visible_to(None), |it| it.is_granted(&agent.name)))
    }

    pub fn listing(&self, listing: Listing, caller: Option<&Caller>) -> Document {
        let (render, slot) = (|| listing.render(&self.config, self.listed_for(caller)), listing as usize);
        let Some(caller) = caller else { return self.public[slot].get_or_init(render).clone() };
        let cache = || self.by_grants.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(document) = cache().listings.get(&caller.agents).and_then(|slots| slots[slot].clone()) {
            return document;
        }
        let document = render();
        let mut cache = cache();
        if cache.bytes + document.body.len() > MAX_CACHED_LISTING_BYTES {
            *cache = ListingCache::default();
        }
        cache.bytes += document.body.len();
        cache.listings.entry(caller.agents.clone()).or_default()[slot].insert(document).clone()
    }

    /// With the agents whose cards have not come, as after a restart. The hub then keeps the ones that it has.
    pub fn listing_for_hub(&self, caller: &Caller) -> Document {
        let awaited = self.sections.iter().flat_map(|(name, section)| {
            let own = (section.is_pending() && section.upstream.source.kind == Kind::Agent).then_some(name);
            own.into_iter().chain(section.agents.iter().filter(|it| it.served.is_none()).map(|it| &it.name))
        });
        let awaited = Vec::from_iter(awaited.map(|name| &**name).filter(|name| caller.is_granted(name)));
        let served = self.listed_for(Some(caller)).filter_map(|agent| Some((agent, agent.card()?)));
        Document::render(&listing::catalog(&self.config, served, &awaited))
    }

    pub fn sections(&self) -> &BTreeMap<Arc<str>, Arc<Section>> {
        &self.sections
    }
}
