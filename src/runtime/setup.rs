//! A config with its secrets read and its sources wired up.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::access::{Callers, Limiters};
use crate::catalog::{Catalog, Discovery};
use crate::config::{Config, Diagnostics, Inputs};
use crate::egress::{Connector, Denied};
use crate::upstream::{Link, Network};

pub struct Setup {
    pub config: Arc<Config>,
    pub callers: Callers,
    pub limiters: Limiters,
    pub network: Network,
    /// The sources that are enabled and have all their secrets.
    links: BTreeMap<Arc<str>, Arc<Link>>,
    /// The sources that lack a secret, with the warning that says so.
    pub(super) unresolved: BTreeMap<Arc<str>, String>,
    pub warnings: Diagnostics,
}

impl Setup {
    /// Never fails: a secret that cannot be read takes away only what it would have opened.
    pub fn build(config: Arc<Config>, connector: &Connector, previous: Option<&Self>, inputs: &mut Inputs) -> Self {
        let mut warnings = config.warnings.clone();
        let limiters = previous.map_or(&Limiters::default(), |it| &it.limiters).renew(&config);
        let callers = Callers::build(&config, &limiters, inputs, &mut warnings);
        let network = Network::new(&config, connector, previous.map(|it| &it.network));
        let (mut links, mut unresolved) = (BTreeMap::new(), BTreeMap::new());
        for source in config.sources.values().filter(|source| source.enabled) {
            let before = previous.and_then(|it| it.links.get(&source.name)).map(Arc::as_ref);
            match Link::new(source, &network, before, inputs) {
                Ok(link) => {
                    // Turning egress off is a choice, not a mistake in each peer.
                    for origin in &source.reach.replicas {
                        let denied = link.dialer.guard.foresee(origin).err().filter(|denied| *denied != Denied::Closed);
                        denied.into_iter().for_each(|denied| warnings.push(link.explain(origin, &denied)));
                    }
                    links.insert(source.name.clone(), Arc::new(link));
                }
                Err(warning) => {
                    unresolved.insert(source.name.clone(), warning.to_string());
                    warnings.push(warning);
                }
            }
        }
        Self { config, callers, limiters, network, links, unresolved, warnings }
    }

    pub(super) fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.links.values()
    }

    pub fn catalog(&self, discovery: Option<&Discovery>, previous: Option<&Catalog>) -> Catalog {
        Catalog::build(&self.config, self.links(), &self.limiters, discovery, previous)
    }

    /// Its own warnings, and those that need the agents' cards.
    pub fn warnings_with(&self, catalog: &Catalog) -> Diagnostics {
        let mut warnings = self.warnings.clone();
        catalog.sections().values().flat_map(|section| &section.warnings).for_each(|it| warnings.push(it.clone()));
        warnings
    }
}
