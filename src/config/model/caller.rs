//! Who may call, and what.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use glob::Pattern;

use crate::config::file::entries::CallerEntry;
use crate::config::file::patterns::{WILDCARDS, why_mistyped, why_no_name};
use crate::config::file::policy::Policies;
use crate::config::{
    Aliases, Diagnostic, Diagnostics, Issuer, Kind, Membership, Patterns, Place, Policy, Scope, Secret, Source,
};

/// The caller of token-less calls when `require_pairing` is off.
pub const ANONYMOUS: &str = "anonymous";

pub struct Caller {
    pub name: Arc<str>,
    pub enabled: bool,
    pub tokens: Vec<Secret>,
    pub membership: Option<Membership>,
    pub agents: Patterns,
    pub scopes: Vec<Scope>,
    pub policy: Policy,
    /// Those of the whole config.
    pub aliases: Arc<Aliases>,
    pub place: Place,
}

impl Caller {
    pub fn compile(
        name: &str,
        mut entry: CallerEntry,
        place: Place,
        policies: &Policies,
        issuers: &BTreeMap<String, Arc<Issuer>>,
        aliases: &Arc<Aliases>,
    ) -> Result<Self, Diagnostic> {
        if entry.aliases.iter().any(|alias| alias == ANONYMOUS || name == ANONYMOUS) {
            let error = place.at("aliases").says("`anonymous` is everyone without a token, and cannot be renamed");
            return Err(error.fix("remove the alias"));
        }
        if name == ANONYMOUS && (!entry.tokens.is_empty() || entry.issuer.is_some()) {
            return Err(place.at("tokens").says("`anonymous` is the caller without a token").fix("rename this caller"));
        }
        let membership = Membership::compile(&mut entry, issuers, &place)?;
        let agents = entry.agents.or_else(|| (name == ANONYMOUS).then(Patterns::all)).ok_or_else(|| {
            let fix = format!("add {} for every agent, or list their names", place.setting("agents", "[\"*\"]"));
            place.says("missing key `agents`").fix(fix)
        })?;
        Ok(Self {
            name: name.into(),
            enabled: entry.enabled.unwrap_or(true),
            tokens: entry.tokens,
            membership,
            agents,
            scopes: entry.scopes.unwrap_or_else(|| Scope::ALL.into()),
            policy: policies.named(entry.policy.as_deref(), &place)?.unwrap_or_else(|| policies.built_in("default")),
            aliases: aliases.clone(),
            place,
        })
    }

    /// A peer's name grants all its agents, but only when spelled out: `*-dev` should not open
    /// `team-dev.shell`.
    pub fn is_granted(&self, agent: &str) -> bool {
        let grants = |name: &str| {
            self.agents.covers(name) || name.split_once('.').is_some_and(|(peer, _)| self.agents.lists(peer))
        };
        grants(agent) || self.aliases.sources.former_names(agent).any(|name| grants(&name))
    }

    /// What the steps of a call ask of it, for a check that has no call.
    pub fn may(&self, agent: &str, scope: Scope) -> bool {
        self.enabled && self.is_granted(agent) && self.scopes.contains(&scope)
    }

    /// Whether it stands for more than one person.
    pub fn may_be_several(&self) -> bool {
        self.membership.as_ref().is_some_and(|it| !it.subjects.globs().is_empty() || it.subjects.names().count() > 1)
    }

    pub fn warn_of_unmatchable(&self, sources: &BTreeMap<String, Arc<Source>>, warnings: &mut Diagnostics) {
        let possible = self.possible_grants(sources);
        for grant in self.agents.entries().filter(|grant| !possible.contains(grant)) {
            warnings.push(self.absent_grant(grant));
        }
        // The subject of a certificate has commas.
        for subject in self.membership.iter().flat_map(|it| it.subjects.entries()).filter(|it| !it.contains('=')) {
            let warning = why_mistyped(subject).map(|why| format!("`{subject}` can match nothing: {why}"));
            warnings.extend(warning.map(|it| self.place.at("subjects").says(it).fix("correct it, or remove it")));
        }
    }

    /// The grants that may match an agent, as far as the config alone tells.
    pub fn possible_grants(&self, sources: &BTreeMap<String, Arc<Source>>) -> BTreeSet<&str> {
        self.agents.possible_agents(sources, &self.aliases)
    }

    pub fn absent_grant(&self, grant: &str) -> Diagnostic {
        let why = why_no_name(grant).map(|why| format!(": {why}")).unwrap_or_default();
        let warning = self.place.at("agents").says(format_args!("`{grant}` is not a published agent{why}"));
        warning.fix(format!("remove \"{grant}\" from `agents`, or define and publish it"))
    }
}

impl Patterns {
    /// Those of its entries that may match an agent.
    pub(super) fn possible_agents(&self, sources: &BTreeMap<String, Arc<Source>>, aliases: &Aliases) -> BTreeSet<&str> {
        let names = self.names().filter(|name| Source::could_publish(sources, &aliases.sources.resolve(name)));
        let globs = self.globs().iter().filter(|glob| could_match(glob, sources, aliases));
        names.chain(globs.map(Pattern::as_str)).collect()
    }
}

fn could_match(glob: &Pattern, sources: &BTreeMap<String, Arc<Source>>, aliases: &Aliases) -> bool {
    let literal = glob.as_str().split(WILDCARDS).next().unwrap_or_default();
    let start = literal.split('.').next().unwrap_or_default();
    let candidates = sources.range::<str, _>((Bound::Included(start), Bound::Unbounded));
    let renamed = aliases.sources.all().filter_map(|(former, present)| Some((former, sources.get(present)?)));
    let mut candidates = candidates.take_while(|(name, _)| name.starts_with(start)).chain(renamed);
    let has_match = |(name, source): (&String, &Arc<Source>)| {
        let prefix = format!("{name}.");
        // What a peer publishes by a glob is not known yet, so only the start of its names is.
        let is_open =
            !source.published.globs().is_empty() && (prefix.starts_with(literal) || literal.starts_with(&prefix));
        let mut listed = source.published.names().map(|alias| format!("{prefix}{alias}"));
        source.publishes_any()
            && (glob.matches(name) || (source.kind == Kind::Peer && (is_open || listed.any(|it| glob.matches(&it)))))
    };
    glob.as_str() == "*" || (why_no_name(glob.as_str()).is_none() && candidates.any(has_match))
}
