//! All sources' agents under one set of names.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use super::{Agent, Discovery, Listing, Section};
use crate::access::Limiters;
use crate::config::{Caller, Config, Kind, Patterns};
use crate::upstream::Link;

/// Past this, callers' listings are dropped and rendered again when asked for.
const MAX_CACHED_LISTING_BYTES: usize = 64 << 20;

pub struct Catalog {
    config: Arc<Config>,
    sections: BTreeMap<Arc<str>, Arc<Section>>,
    agents: HashMap<Arc<str>, Arc<Agent>>,
    public: Listing,
    /// Callers with the same grants share a listing.
    by_grants: Mutex<ListingCache>,
}

#[derive(Default)]
struct ListingCache {
    listings: HashMap<Patterns, Listing>,
    bytes: usize,
}

impl Catalog {
    /// Without `discovery`, it holds only the cards that the config gives.
    pub fn build<'a>(
        config: &Arc<Config>,
        links: impl Iterator<Item = &'a Arc<Link>>,
        limiters: &Limiters,
        discovery: Option<&Discovery>,
        previous: Option<&Self>,
    ) -> Self {
        let section = |link: &Arc<Link>| {
            let name = &link.source.name;
            let kept = previous.and_then(|it| it.sections.get(name)).filter(|it| it.is_current(link)).cloned();
            let built = || Arc::new(Section::build(link, discovery.and_then(|it| it.findings(name)), config, limiters));
            (name.clone(), kept.unwrap_or_else(built))
        };
        let sections: BTreeMap<_, _> = links.filter(|link| link.source.publishes_any()).map(section).collect();
        let agents = sections.values().flat_map(|section| &section.agents);
        Self {
            public: Listing::render(config, agents.clone().map(Arc::as_ref).filter(|agent| agent.is_visible_to(None))),
            agents: agents.map(|agent| (agent.name.clone(), agent.clone())).collect(),
            config: config.clone(),
            sections,
            by_grants: Mutex::default(),
        }
    }

    /// A name that could turn out to exist is found too, as an agent without a card.
    pub fn find(&self, name: &str) -> Option<Arc<Agent>> {
        if let Some(agent) = self.agents.get(name) {
            return Some(agent.clone());
        }
        let (source, alias) = name.split_once('.').unwrap_or((name, name));
        let link = &self.sections.get(source).filter(|section| section.is_awaited())?.link;
        let possible = link.source.publishes(alias) && (link.source.kind == Kind::Peer || source == name);
        possible.then(|| Arc::new(Agent::awaited(name, link, link.source.exposure(alias))))
    }

    /// The agents that `caller` may call or, without one, those that anyone may see.
    pub fn listing(&self, caller: Option<&Caller>) -> Listing {
        let Some(caller) = caller else { return self.public.clone() };
        let cache = || self.by_grants.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(listing) = cache().listings.get(&caller.agents) {
            return listing.clone();
        }
        let agents = self.sections.values().flat_map(|section| section.agents.iter().map(Arc::as_ref));
        let listing = Listing::render(&self.config, agents.filter(|agent| caller.is_granted(&agent.name)));
        let mut cache = cache();
        if cache.bytes + listing.bytes() > MAX_CACHED_LISTING_BYTES {
            *cache = ListingCache::default();
        }
        cache.bytes += listing.bytes();
        cache.listings.insert(caller.agents.clone(), listing.clone());
        listing
    }

    pub fn sections(&self) -> &BTreeMap<Arc<str>, Arc<Section>> {
        &self.sections
    }
}
