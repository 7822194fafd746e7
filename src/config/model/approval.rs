//! The rules by which a send waits for a person.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::config::file::patterns::why_no_name;
use crate::config::file::review::ApprovalEntry;
use crate::config::{ANONYMOUS, Aliases, Caller, Diagnostic, Diagnostics, Patterns, Place, Scope, Secret, Source};

pub struct ApprovalRule {
    pub name: String,
    pub agents: Patterns,
    callers: Patterns,
    /// By their present names.
    pub approvers: Vec<String>,
    pub timeout: Duration,
    pub notify_url: Option<Secret>,
    aliases: Arc<Aliases>,
    pub place: Place,
}

impl ApprovalRule {
    pub fn compile(
        name: String,
        entry: ApprovalEntry,
        place: Place,
        aliases: &Arc<Aliases>,
    ) -> Result<Self, Diagnostic> {
        let ApprovalEntry { agents, callers, approvers, timeout_secs, notify_url } = entry;
        // A slip here would let sends pass, so it is never only a warning.
        for (key, patterns) in [("agents", &agents), ("callers", &callers)] {
            if let Some((entry, why)) = patterns.entries().find_map(|entry| Some((entry, why_no_name(entry)?))) {
                return Err(place.at(key).says(format_args!("`{entry:.64}` can match nothing: {why}")));
            }
        }
        let approvers = approvers.iter().map(|name| aliases.callers.resolve(name).into_owned()).collect();
        let timeout = Duration::from_secs(timeout_secs.map_or(900, |it| it.0));
        let notify_url = notify_url.filter(|url| !url.is_blank());
        Ok(Self { name, agents, callers, approvers, timeout, notify_url, aliases: aliases.clone(), place })
    }

    /// Under any of their names. Unlike in a grant, a glob that matches a peer covers all its agents.
    pub fn covers(&self, caller: &str, agent: &str) -> bool {
        let is_covered = |name: &str| {
            self.agents.covers(name) || name.split_once('.').is_some_and(|(peer, _)| self.agents.matches(peer))
        };
        self.aliases.sources.names(&self.aliases.sources.resolve(agent).into()).any(|name| is_covered(&name))
            && self
                .aliases
                .callers
                .names(&self.aliases.callers.resolve(caller).into())
                .any(|name| self.callers.matches(&name))
    }

    /// What makes it hold nothing, or hold sends that nobody could approve. `agents` are those that there may be.
    pub fn check(
        &self,
        callers: &BTreeMap<String, Arc<Caller>>,
        sources: &BTreeMap<String, Arc<Source>>,
        agents: &[String],
        [errors, warnings]: [&mut Diagnostics; 2],
    ) {
        let place = |key| self.place.at(key);
        let possible = self.agents.possible_agents(sources, &self.aliases);
        for entry in self.agents.entries().filter(|entry| !possible.contains(entry)) {
            errors.push(
                place("agents")
                    .says(format_args!("`{entry}` is not a published agent"))
                    .fix("correct it, or remove it"),
            );
        }
        let names = Vec::from_iter(callers.values().flat_map(|it| self.aliases.callers.names(&it.name)));
        for entry in self.callers.unmatched(&Vec::from_iter(names.iter().map(|name| &**name))) {
            errors
                .push(place("callers").says(format_args!("`{entry}` is not a caller")).fix("correct it, or remove it"));
        }
        for key in
            [("agents", &self.agents), ("callers", &self.callers)].iter().filter(|it| it.1.is_empty()).map(|it| it.0)
        {
            errors
                .push(place(key).says("it is empty, so this rule holds nothing").fix("name some, or remove the rule"));
        }
        let mut able = Vec::new();
        for name in &self.approvers {
            let (problems, why) = match callers.get(name) {
                _ if name == ANONYMOUS => (&mut *errors, "has no token, so anyone could be it"),
                None => (&mut *errors, "is not a caller"),
                Some(caller) if !caller.enabled => (&mut *warnings, "is disabled"),
                Some(caller) if !caller.scopes.contains(&Scope::Act) => (&mut *warnings, "lacks the scope `act`"),
                Some(caller) => {
                    able.push(caller);
                    continue;
                }
            };
            problems.push(place("approvers").says(format_args!("`{name:.64}` cannot decide, since it {why}")));
        }
        let sends = |caller: &&Arc<Caller>| {
            agents.iter().any(|agent| caller.may(agent, Scope::Act) && self.covers(&caller.name, agent))
        };
        let (alone, others): (Vec<_>, Vec<_>) = callers
            .values()
            .filter(sends)
            .partition(|sender| able.iter().all(|approver| approver.name == sender.name && !approver.may_be_several()));
        let fix = "name an enabled caller with the scope `act`, other than the sender";
        if able.is_empty() || others.is_empty() && !alone.is_empty() {
            errors.push(place("approvers").says("nobody could approve what this rule holds").fix(fix));
        } else if let [sender, ..] = &alone[..] {
            warnings.push(
                place("approvers").says(format_args!("nobody could approve the sends of `{}`", sender.name)).fix(fix),
            );
        }
    }
}
