//! One source's share of the catalog: the agents it contributes, and why others are missing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Agent;
use super::present::skills;
use super::roster::{Entry, Findings, Roster};
use crate::access::Limiters;
use crate::config::{Config, Diagnostic, Exposure, Place, Source};
use crate::upstream::Link;

pub struct Section {
    pub link: Arc<Link>,
    pub agents: Vec<Arc<Agent>>,
    /// Published by the config but not served, with the reason.
    pub withheld: BTreeMap<String, String>,
    /// Agents whose card could not be fetched lately, with the reason.
    pub lagging: BTreeMap<String, String>,
    /// The aliases that the source offers and the config does not publish.
    pub unpublished: Vec<String>,
    pub warnings: Vec<Diagnostic>,
    roster: Option<Arc<Roster>>,
    findings: Option<watch::Receiver<Findings>>,
}

impl Section {
    pub(super) fn build(
        link: &Arc<Link>,
        findings: Option<watch::Receiver<Findings>>,
        config: &Config,
        limiters: &Limiters,
    ) -> Self {
        let source = &link.source;
        let declared = source.card.clone().map(|card| Arc::new([(None, Entry::Card(card, None))].into()));
        let roster = declared.or_else(|| findings.as_ref()?.borrow().roster.clone());
        let mut section = Self {
            link: link.clone(),
            agents: Vec::new(),
            withheld: BTreeMap::new(),
            lagging: BTreeMap::new(),
            unpublished: Vec::new(),
            warnings: roster.as_deref().map(|roster| unmet_wishes(source, roster)).unwrap_or_default(),
            roster: roster.clone(),
            findings,
        };
        for (alias, entry) in roster.iter().flat_map(|roster| roster.iter()) {
            let name =
                alias.as_ref().map_or_else(|| source.name.to_string(), |alias| format!("{}.{alias}", source.name));
            let alias = alias.as_deref().unwrap_or(&source.name);
            if source.publishes(alias) {
                let agent =
                    Agent { limiters: limiters.of_agent(&name), ..Agent::awaited(&name, link, source.exposure(alias)) };
                section.add(agent, entry, config);
            } else {
                section.unpublished.push(alias.to_owned());
            }
        }
        section
    }

    /// Whether building it again for `link` would give the same.
    pub(super) fn is_current(&self, link: &Arc<Link>) -> bool {
        let address = |roster: &Option<Arc<Roster>>| roster.as_ref().map(Arc::as_ptr);
        Arc::ptr_eq(&self.link, link)
            && self.findings.as_ref().is_none_or(|it| address(&it.borrow().roster) == address(&self.roster))
    }

    /// Whether it is still unknown which agents the source has.
    pub(super) fn is_awaited(&self) -> bool {
        self.roster.is_none()
    }

    pub fn served(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.agents.iter().filter(|agent| agent.served.is_some())
    }

    pub fn card_age(&self) -> Option<Duration> {
        Some(self.findings.as_ref()?.borrow().confirmed?.elapsed())
    }

    /// What went wrong the last time that the source was asked for its cards, or called.
    pub fn last_error(&self) -> Option<String> {
        let discovery = self.findings.as_ref().and_then(|findings| findings.borrow().error.clone());
        discovery.or_else(|| self.link.trouble().as_deref().cloned())
    }

    pub fn is_up(&self) -> bool {
        !self.is_awaited() && self.last_error().is_none()
    }

    fn add(&mut self, mut agent: Agent, entry: &Entry, config: &Config) {
        let lag = match entry {
            Entry::Card(card, lag) => agent.serve(card, config).map(|()| lag),
            Entry::Awaited(lag) => Ok(lag),
            Entry::Withheld(reason) => Err(reason.clone()),
        };
        match lag {
            Ok(lag) => {
                self.lagging.extend(lag.clone().map(|lag| (agent.name.to_string(), lag)));
                self.agents.push(Arc::new(agent));
            }
            Err(reason) => drop(self.withheld.insert(agent.name.to_string(), reason)),
        }
    }
}

/// Warns of agents and skills that the config names and the source does not have.
fn unmet_wishes(source: &Source, roster: &Roster) -> Vec<Diagnostic> {
    let entries: Vec<_> =
        roster.iter().map(|(alias, entry)| (alias.as_deref().unwrap_or(&source.name), entry)).collect();
    let aliases: Vec<_> = entries.iter().map(|(alias, _)| *alias).collect();
    let absent = source.published.unmatched(&aliases).into_iter().filter(|wish| *wish != "*");
    let mut warnings: Vec<_> =
        absent.map(|wish| unmet(source.place.at("published"), wish, "agent", &aliases)).collect();

    let unused = source.per_agent.iter().filter(|(alias, _)| !aliases.contains(&alias.as_str()));
    warnings.extend(unused.map(|(alias, exposure)| unmet(exposure.place.clone(), alias, "agent", &aliases)));

    // Agents that share a list of skills meet it together.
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
        warnings.extend(absent.map(|wish| unmet(exposure.place.at("exposed_skills"), wish, "skill", &ids)));
    }
    warnings
}

fn unmet(place: Place, wish: &str, what: &str, offered: &[&str]) -> Diagnostic {
    const MAX_SUGGESTED: usize = 10;
    let suggested: Vec<_> = offered.iter().take(MAX_SUGGESTED).map(|name| format!("\"{name:.64}\"")).collect();
    let fix = match &suggested[..] {
        [] if what == "skill" => "give the agent a skill, in its card or in `skill_bundles`".to_owned(),
        [] => "remove it".to_owned(),
        _ => format!("choose from {}", suggested.join(", ")),
    };
    place.says(format_args!("`{wish}` matches no {what}")).fix(fix)
}
