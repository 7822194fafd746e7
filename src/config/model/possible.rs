//! The agents that there may be, as far as a config tells with no peer asked.
//!
//! A peer that is published by a glob has agents whose names are not known. They stand here as globs, one
//! for each set that some entry tells apart, and a glob is granted or held as a name is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use glob::Pattern;

use crate::config::file::patterns::{WILDCARDS, is_glob};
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
        let (globs, names): (BTreeSet<_>, BTreeSet<_>) =
            told_apart.filter(|_| !published.globs().is_empty()).partition(|alias| is_glob(alias));
        let names = published.names().chain(source.per_agent.keys().map(String::as_str)).chain(names);
        let mut aliases = BTreeSet::from_iter(published.globs().iter().map(Pattern::to_string));
        // Twice, for the agents that both a grant and a rule or an expectation mean.
        for _ in 0..2 {
            let narrowed = aliases.iter().flat_map(|known| globs.iter().filter_map(|glob| intersection(known, glob)));
            aliases.extend(Vec::from_iter(narrowed));
        }
        aliases.extend(names.filter(|name| source.publishes(name)).map(String::from));
        agents.extend(aliases.iter().map(|alias| format!("{peer}.{alias}")));
    }
    Vec::from_iter(agents)
}

/// What an entry asks of the alias of one of this peer's agents. A `*` may reach across the dot.
fn aliases_in<'e>(entry: &'e str, peer: &str) -> impl Iterator<Item = &'e str> {
    let matches = |glob: &str, text: &str| Pattern::new(glob).is_ok_and(|glob| glob.matches(text));
    let at_dot = entry.split_once('.').filter(|(start, _)| matches(start, peer)).map(|(_, alias)| alias);
    let mut stars = entry.match_indices('*').map(|(at, _)| at);
    at_dot.into_iter().chain(stars.find(|at| matches(&entry[..=*at], &format!("{peer}."))).map(|at| &entry[at..]))
}

/// A glob for names that both match, if there may be any.
fn intersection(known: &str, glob: &str) -> Option<String> {
    let covers = |wide: &str, narrow| wide == narrow || Pattern::new(wide).is_ok_and(|wide| wide.matches(narrow));
    if covers(glob, known) || covers(known, glob) {
        return Some(if covers(glob, known) { known } else { glob }.into());
    }
    let [(start, middle, end), (other_start, other_middle, other_end)] = [known, glob].map(|glob| {
        let start = glob.find(WILDCARDS).unwrap_or(glob.len());
        let end = glob.rfind(['*', '?', ']']).map_or(start, |at| start.max(at + 1));
        (&glob[..start], &glob[start..end], &glob[end..])
    });
    let starts = [(start, other_start), (other_start, start)].into_iter().find(|(long, short)| long.starts_with(short));
    let ends = [(end, other_end), (other_end, end)].into_iter().find(|(long, short)| long.ends_with(short));
    let both = format!("{}{middle}{other_middle}{}", starts?.0, ends?.0).replace("**", "*");
    // Single letters and classes cannot be joined so, and then the whole glob counts as possible.
    Some(if covers(known, &both) && covers(glob, &both) { both } else { glob.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_globs_that_share_a_name_have_an_intersection_that_both_cover() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut word = |letters: &str| {
            String::from_iter(
                (0..random.usize(1..6)).flat_map(|_| random.choice(letters.as_bytes()).map(|it| char::from(*it))),
            )
        };
        for _ in 0..20_000 {
            let (globs, name) = ([word("ab*"), word("ab*")], word("ab"));
            let both_match = |name: &str| globs.iter().all(|it| Pattern::new(it).is_ok_and(|it| it.matches(name)));
            if globs.iter().all(|it| is_glob(it) && !it.contains("**")) && both_match(&name) {
                assert!(intersection(&globs[0], &globs[1]).is_some_and(|it| both_match(&it)), "{globs:?}");
            }
        }
    }
}
