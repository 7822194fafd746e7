//! The agents that there may be, as far as a config tells with no peer asked.
//!
//! A peer that is published by a glob has agents whose names are not known. They stand here as globs, one
//! for each set that some entry tells apart, and a glob is granted or held as a name is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use glob::Pattern;

use crate::config::{Aliases, Kind, Source};

/// `entries` are the names and globs that the config uses for agents.
pub fn possible_agents(
    sources: &BTreeMap<String, Arc<Source>>,
    aliases: &Aliases,
    entries: &BTreeSet<&str>,
) -> Vec<String> {
    let mut agents = BTreeSet::new();
    for source in sources.values().filter(|source| source.publishes_any()) {
        let (peer, published) = (&source.name, &source.published);
        if source.kind == Kind::Agent {
            agents.insert(peer.to_string());
            continue;
        }
        let names = Vec::from_iter(aliases.sources.names(peer));
        let told_apart = entries.iter().flat_map(|entry| names.iter().flat_map(move |peer| aliases_in(entry, peer)));
        let told_apart = told_apart.filter(|_| !published.globs().is_empty());
        for alias in published.entries().chain(source.per_agent.keys().map(String::as_str)).chain(told_apart) {
            let is_possible = match is_glob(alias) {
                true => published.globs().iter().any(|glob| glob.as_str() == alias || may_narrow(alias, glob)),
                false => source.publishes(alias),
            };
            agents.extend(is_possible.then(|| format!("{peer}.{alias}")));
        }
    }
    Vec::from_iter(agents)
}

pub fn is_glob(name: &str) -> bool {
    name.contains(['*', '?', '['])
}

/// What an entry asks of the alias of one of this peer's agents. A `*` may reach across the dot.
fn aliases_in<'e>(entry: &'e str, peer: &str) -> impl Iterator<Item = &'e str> {
    let matches = |glob: &str, text: &str| Pattern::new(glob).is_ok_and(|glob| glob.matches(text));
    let at_dot = entry.split_once('.').filter(|(start, _)| matches(start, peer)).map(|(_, alias)| alias);
    let mut stars = entry.match_indices('*').map(|(at, _)| at);
    at_dot.into_iter().chain(stars.find(|at| matches(&entry[..=*at], &format!("{peer}."))).map(|at| &entry[at..]))
}

/// Whether `glob` may match some of what `published` does, and is not simply wider.
fn may_narrow(glob: &str, published: &Pattern) -> bool {
    let start = |glob: &str| glob.split(['*', '?', '[']).next().unwrap_or_default().to_owned();
    let (own, other) = (start(glob), start(published.as_str()));
    let is_wider = Pattern::new(glob).is_ok_and(|glob| glob.matches(published.as_str()));
    !is_wider && (own.starts_with(&other) || other.starts_with(&own))
}
