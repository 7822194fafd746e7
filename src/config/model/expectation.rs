//! What the operator has said must stay true of who may call what.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::file::review::ExpectEntry;
use crate::config::{ANONYMOUS, Aliases, Caller, Diagnostics, Patterns, Place, Scope, Source, is_glob};

/// Each kind of failure has its own consequence.
pub struct Failures<'a> {
    /// Someone has access that they must not have.
    pub breaches: &'a mut Diagnostics,
    /// Someone lacks access, which must never hold up a reload.
    pub shortfalls: &'a mut Diagnostics,
    pub warnings: &'a mut Diagnostics,
}

/// `agents` are those that there may be.
pub fn check(
    ExpectEntry { caller: name, may, may_read, may_not }: &ExpectEntry,
    place: &Place,
    (callers, aliases, agents): (&BTreeMap<String, Arc<Caller>>, &Aliases, &[String]),
    sources: &BTreeMap<String, Arc<Source>>,
    Failures { breaches, shortfalls, warnings }: Failures<'_>,
) {
    let caller = callers.get(&*aliases.callers.resolve(name));
    if may.is_empty() && may_read.is_empty() && may_not.is_empty() {
        shortfalls.push(place.says("this expects nothing").fix("add `may` or `may_not`"));
    }
    // With `require_pairing`, it is true and worth saying that `anonymous` may call nothing.
    if caller.is_none() && name != ANONYMOUS {
        shortfalls.push(
            place
                .at("caller")
                .says(format_args!("`{name:.64}` is not a caller"))
                .fix("correct it, or remove the table"),
        );
        return;
    }
    let allows = |agent: &str, scope| caller.is_some_and(|caller| caller.may(agent, scope));
    let because = |agent: &str| if is_glob(agent) { ", if the peer publishes such an agent" } else { "" };
    for (key, patterns, scope) in [("may", may, Scope::Act), ("may_read", may_read, Scope::Read)] {
        for (entry, named) in named_by(patterns, agents, aliases) {
            let why = match named.iter().find(|agent| !allows(agent, scope)) {
                _ if named.is_empty() => format!("`{entry}` is not a published agent"),
                Some(agent) if scope == Scope::Act => format!("`{name}` may not send to `{agent}`{}", because(agent)),
                Some(agent) => format!("`{name}` may not read from `{agent}`{}", because(agent)),
                None => continue,
            };
            shortfalls.push(place.at(key).says(why));
        }
    }
    for (entry, named) in named_by(may_not, agents, aliases) {
        if named.is_empty() {
            // One that is defined may be published later. Any other name is a slip, and guards nothing.
            let source = aliases.sources.resolve(entry.split('.').next().unwrap_or(entry));
            if is_glob(&source) || sources.contains_key(&*source) { &mut *warnings } else { &mut *shortfalls }.push(
                place
                    .at("may_not")
                    .says(format_args!("`{entry}` is not a published agent"))
                    .fix("correct it, or remove it"),
            );
        }
        if let Some((agent, caller)) =
            named.iter().find(|it| allows(it, Scope::Act) || allows(it, Scope::Read)).zip(caller)
        {
            let breach = place.at("may_not").says(format_args!("`{name}` may call `{agent}`{}", because(agent)));
            breaches.push(breach.fix(format!("narrow the grant at {}", caller.place.at("agents").file_and_line())));
        }
    }
}

/// Each entry, with the agents that it means. A peer's name means all of its own.
fn named_by<'a>(patterns: &'a Patterns, agents: &'a [String], aliases: &Aliases) -> Vec<(&'a str, Vec<&'a str>)> {
    let named = |entry: &'a str| {
        let (present, glob) = (aliases.sources.resolve(entry), glob::Pattern::new(entry).ok());
        let is_meant = |agent: &&str| {
            *agent == present
                || agent.split_once('.').is_some_and(|(peer, _)| peer == present)
                || glob.as_ref().is_some_and(|glob| glob.matches(agent))
        };
        (entry, agents.iter().map(String::as_str).filter(is_meant).collect())
    };
    patterns.entries().map(named).collect()
}
