//! One source's part of the catalog: the agents it contributes, and why others are missing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Agent;
use super::discovery::discovered::{DiscoveredAgents, DiscoveryStatus, Entry};
use super::render::present::skills;
use crate::access::Limiters;
use crate::config::{Config, Diagnostic, Exposure, Place, Source};
use crate::upstream::Upstream;

pub struct Section {
    pub upstream: Arc<Upstream>,
    pub agents: Vec<Arc<Agent>>,
    /// Published by the config but not served, with the reason.
    pub withheld: BTreeMap<String, String>,
    /// Agents whose card could not be fetched lately, with the reason.
    pub lagging: BTreeMap<String, String>,
    /// The aliases that the source offers and the config does not publish.
    pub unpublished: Vec<String>,
    pub warnings: Vec<Diagnostic>,
    discovered: Option<Arc<DiscoveredAgents>>,
    status: Option<watch::Receiver<DiscoveryStatus>>,
}

impl Section {
    pub(super) fn build(
        upstream: &Arc<Upstream>,
        status: Option<watch::Receiver<DiscoveryStatus>>,
        config: &Config,
        limiters: &Limiters,
    ) -> Self {
        let source = &upstream.source;
        let declared = source.card.clone().map(|card| Arc::new([(None, Entry::Card(card, None))].into()));
        let discovered = declared.or_else(|| status.as_ref()?.borrow().discovered.clone());
        let mut section = Self {
            upstream: upstream.clone(),
            agents: Vec::new(),
            withheld: BTreeMap::new(),
            lagging: BTreeMap::new(),
            unpublished: Vec::new(),
            warnings: discovered
                .as_deref()
                .map(|discovered| warn_of_unmatched_names(source, discovered))
                .unwrap_or_default(),
            discovered: discovered.clone(),
            status,
        };
        for (alias, entry) in discovered.iter().flat_map(|discovered| discovered.iter()) {
            let name =
                alias.as_ref().map_or_else(|| source.name.to_string(), |alias| format!("{}.{alias}", source.name));
            let alias = alias.as_deref().unwrap_or(&source.name);
            if source.publishes(alias) {
                let agent = Agent {
                    limiters: limiters.of_agent(&name),
                    ..Agent::pending(&name, upstream, source.exposure(alias))
                };
                section.add(agent, entry, config);
            } else {
                section.unpublished.push(alias.to_owned());
            }
        }
        section
    }

    /// Whether building it again for `upstream` would give the same.
    pub(super) fn is_current(&self, upstream: &Arc<Upstream>) -> bool {
        let address = |discovered: &Option<Arc<DiscoveredAgents>>| discovered.as_ref().map(Arc::as_ptr);
        Arc::ptr_eq(&self.upstream, upstream)
            && self.status.as_ref().is_none_or(|it| address(&it.borrow().discovered) == address(&self.discovered))
    }

    /// Whether it is still unknown which agents the source has.
    pub(super) fn is_pending(&self) -> bool {
        self.discovered.is_none()
    }

    pub fn served(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.agents.iter().filter(|agent| agent.served.is_some())
    }

    pub fn card_age(&self) -> Option<Duration> {
        Some(self.status.as_ref()?.borrow().confirmed?.elapsed())
    }

    /// What went wrong the last time that the source was asked for its cards, or called.
    pub fn last_error(&self) -> Option<String> {
        self.discovery_error().or_else(|| self.upstream.last_error())
    }

    pub fn is_up(&self) -> bool {
        !self.is_pending()
            && self.discovery_error().is_none()
            && !self.upstream.is_down()
            && !self.upstream.is_offline()
    }

    fn discovery_error(&self) -> Option<String> {
        self.status.as_ref().and_then(|status| status.borrow().error.clone())
    }

    fn add(&mut self, mut agent: Agent, entry: &Entry, config: &Config) {
        let fetch_error = match entry {
            Entry::Card(card, fetch_error) => agent.serve(card, config).map(|()| fetch_error),
            Entry::Pending(fetch_error) => Ok(fetch_error),
            Entry::Withheld(reason) => Err(reason.clone()),
        };
        match fetch_error {
            Ok(fetch_error) => {
                self.lagging.extend(fetch_error.clone().map(|fetch_error| (agent.name.to_string(), fetch_error)));
                self.agents.push(Arc::new(agent));
            }
            Err(reason) => drop(self.withheld.insert(agent.name.to_string(), reason)),
        }
    }
}

/// Warns of agents and skills that the config names and the source does not have.
fn warn_of_unmatched_names(source: &Source, discovered: &DiscoveredAgents) -> Vec<Diagnostic> {
    let entries: Vec<_> =
        discovered.iter().map(|(alias, entry)| (alias.as_deref().unwrap_or(&source.name), entry)).collect();
    let aliases: Vec<_> = entries.iter().map(|(alias, _)| *alias).collect();
    let absent = source.published.unmatched(&aliases).into_iter();
    let mut warnings: Vec<_> =
        absent.map(|name| not_offered(source.place.at("published"), name, "agent", &aliases)).collect();

    let unused = source.per_agent.iter().filter(|(alias, _)| !aliases.contains(&alias.as_str()));
    warnings.extend(unused.map(|(alias, exposure)| not_offered(exposure.place.clone(), alias, "agent", &aliases)));

    // A list of skills that several agents share is checked against all their skills together.
    let mut offers: BTreeMap<*const Exposure, (&Exposure, Option<Vec<&str>>)> = BTreeMap::new();
    for (alias, entry) in entries.into_iter().filter(|(alias, _)| source.publishes(alias)) {
        let exposure = source.exposure(alias);
        let (_, ids) = offers.entry(Arc::as_ptr(exposure)).or_insert((exposure, Some(Vec::new())));
        match (entry, ids.as_mut()) {
            (Entry::Card(card, _), Some(ids)) => ids.extend(skills(source, card).map(|skill| skill.id.as_str())),
            _ => *ids = None,
        }
    }
    for (exposure, ids) in offers.into_values().filter_map(|(exposure, ids)| Some((exposure, ids?))) {
        let absent = exposure.skills.unmatched(&ids).into_iter();
        warnings.extend(absent.map(|name| not_offered(exposure.place.at("exposed_skills"), name, "skill", &ids)));
    }
    warnings
}

fn not_offered(place: Place, name: &str, what: &str, offered: &[&str]) -> Diagnostic {
    const MAX_SUGGESTED: usize = 10;
    let suggested: Vec<_> = offered.iter().take(MAX_SUGGESTED).map(|name| format!("\"{name:.64}\"")).collect();
    let fix = match &suggested[..] {
        [] if what == "skill" => "give the agent a skill, in its card or in `skill_bundles`".to_owned(),
        [] => "remove it".to_owned(),
        _ => format!("choose from {}", suggested.join(", ")),
    };
    place.says(format_args!("`{name}` matches no {what}")).fix(fix)
}
