//! `legation access`, and the difference that `check --against` shows. Neither asks a peer or reads a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use clap::Args;
use serde::Serialize;

use super::records::Names;
use super::{ConfigFile, Errors, Format, table, terminal};
use crate::config::{self, ANONYMOUS, Caller, Config, Inputs, Scope, Source, is_glob, possible_agents};
use crate::store::Selector;
use crate::telemetry::printable;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    file: ConfigFile,
}

/// What one caller may do at one agent, or at those of a peer's agents that a glob matches.
#[derive(Serialize)]
struct Access {
    caller: String,
    agent: String,
    scopes: Vec<&'static str>,
    limits: Vec<String>,
    approvals: Vec<String>,
    /// The file and line.
    granted_by: String,
    /// The peer that has yet to say whether there is such an agent.
    depends_on: Option<String>,
    /// The tokens that stand for the caller.
    admits: Vec<String>,
}

#[derive(Serialize)]
pub struct Change {
    /// `gains`, `loses` or `changes`.
    change: &'static str,
    caller: String,
    /// `None` if it is about who stands for the caller, and so about all that it may call.
    agent: Option<String>,
    detail: String,
    depends_on: Option<String>,
}

pub fn access(Options { names: Names { caller, agent }, format, file }: Options) -> Result<(), Errors> {
    let config = config::load_for_review(&file.config, &mut Inputs::default())?;
    let (aliases, mut entries) = (&config.aliases, config.agent_entries());
    let caller =
        caller.map(|name| aliases.callers.resolve(name.trim().split(' ').next().unwrap_or_default()).into_owned());
    let agent = agent.map(|name| aliases.sources.resolve(name.trim()).into_owned());
    if let Some(name) = caller.as_ref().filter(|name| !config.callers.contains_key(*name) && *name != ANONYMOUS) {
        return Err(format!("there is no caller `{name}` in the config").into());
    }
    if let Some(name) = agent.as_ref().filter(|name| !Source::could_publish(&config.sources, name)) {
        return Err(format!("`{name}` is not a published agent").into());
    }
    entries.extend(agent.as_deref());
    let selector = Selector { caller: caller.as_deref().map(Into::into), agent: agent.as_deref().map(Into::into) };
    let mut all = table_of(&config, &entries);
    all.retain(|it| selector.has(&it.caller, &it.agent, aliases));
    if format.json {
        return Ok(terminal::print_json(&format!("{:#}", serde_json::json!({ "access": all })))?);
    }
    if all.is_empty() {
        return Ok(writeln!(io::stderr(), "No call is allowed.")?);
    }
    let row = |it: &Access| {
        let agent = format!("{}{}", it.agent, if it.depends_on.is_some() { " (?)" } else { "" });
        let [scopes, limits, approvals] =
            [it.scopes.join(", "), it.limits.join(", "), it.approvals.join("; ")].map(or_dash);
        [it.caller.clone(), agent, scopes, limits, approvals, it.granted_by.clone()]
    };
    table::print(["CALLER", "AGENT", "SCOPES", "LIMITS", "APPROVAL", "GRANTED BY"], all.iter().map(row))?;
    writeln!(io::stdout())?;
    for (caller, admits) in BTreeMap::from_iter(all.iter().map(|it| (&it.caller, &it.admits))) {
        writeln!(io::stdout(), "{}", printable(&format!("{caller} is {}.", admits.join("; "))))?;
    }
    for peer in BTreeSet::from_iter(all.iter().flat_map(|it| &it.depends_on)) {
        writeln!(io::stdout(), "(?) depends on what the peer {peer} publishes.")?;
    }
    Ok(())
}

/// A renamed caller or agent is compared with what it was.
pub fn changes(old: &Config, new: &Config) -> Vec<Change> {
    let entries = BTreeSet::from_iter(
        [old, new]
            .into_iter()
            .flat_map(Config::agent_entries)
            .map(String::from)
            .chain(published(old))
            .chain(published(new)),
    );
    let entries = entries.iter().map(String::as_str).collect();
    let key = |it: &Access| {
        (new.aliases.callers.resolve(&it.caller).into_owned(), new.aliases.sources.resolve(&it.agent).into_owned())
    };
    let [before, after] =
        [old, new].map(|config| BTreeMap::from_iter(table_of(config, &entries).into_iter().map(|it| (key(&it), it))));
    let (mut changes, mut compared) = (Vec::new(), BTreeSet::new());
    for key @ (caller, agent) in BTreeSet::from_iter(before.keys().chain(after.keys())) {
        let (was, is) = (before.get(key), after.get(key));
        let mut add = |change, agent: Option<&String>, detail| {
            let depends_on = agent.and(is.or(was)).and_then(|it| it.depends_on.clone());
            changes.push(Change { change, caller: caller.clone(), agent: agent.cloned(), detail, depends_on });
        };
        match (was, is) {
            (None, Some(is)) => add("gains", Some(agent), is.terms()),
            (Some(was), None) => add("loses", Some(agent), was.terms()),
            (Some(was), Some(is)) if was.terms() != is.terms() => {
                add("changes", Some(agent), format!("{}, where it was {}", is.terms(), was.terms()))
            }
            _ => {}
        }
        let admitted = |table: &BTreeMap<(String, String), Access>| {
            let first = table.range((caller.clone(), String::new())..).next().filter(|((name, _), _)| name == caller);
            first.map(|(_, it)| it.admits.join("; "))
        };
        if compared.insert(caller) {
            match (admitted(&before), admitted(&after)) {
                (None, Some(is)) => add("changes", None, format!("is {is}")),
                (Some(was), Some(is)) if was != is => add("changes", None, format!("is {is}, where it was {was}")),
                _ => {}
            }
        }
    }
    changes
}

pub fn print_changes(changes: &[Change]) -> io::Result<()> {
    if changes.is_empty() {
        return writeln!(io::stdout(), "Access is unchanged.");
    }
    changes.iter().try_for_each(|Change { change, caller, agent, detail, depends_on }| {
        let sign =
            [("gains", '+'), ("loses", '-')].into_iter().find(|(it, _)| it == change).map_or('~', |(_, sign)| sign);
        let condition =
            depends_on.as_ref().map(|peer| format!(" (depends on what the peer {peer} publishes)")).unwrap_or_default();
        let line = match agent {
            Some(agent) if sign == '~' => format!("{sign} {caller} at {agent}: {detail}{condition}"),
            Some(agent) => format!("{sign} {caller} {change} {agent}: {detail}{condition}"),
            None => format!("{sign} {caller} {detail}"),
        };
        writeln!(io::stdout(), "{}", printable(&line))
    })
}

impl Access {
    fn terms(&self) -> String {
        let approvals = self.approvals.iter().map(|rule| format!("approval {rule}"));
        let unheld = (self.approvals.is_empty() && self.scopes.contains(&"act")).then(|| "no approval".into());
        Vec::from_iter(
            [self.scopes.join(" and ")].into_iter().chain(self.limits.clone()).chain(approvals).chain(unheld),
        )
        .join(", ")
    }
}

fn table_of(config: &Config, entries: &BTreeSet<&str>) -> Vec<Access> {
    let agents = possible_agents(&config.sources, &config.aliases, entries);
    let pairs = config.callers.values().flat_map(|caller| agents.iter().map(move |agent| (caller, agent)));
    pairs.filter_map(|(caller, agent)| access_of(config, caller, agent)).collect()
}

fn access_of(config: &Config, caller: &Caller, agent: &str) -> Option<Access> {
    let scopes =
        [(Scope::Read, "read"), (Scope::Act, "act")].into_iter().filter(|(scope, _)| caller.may(agent, *scope));
    let scopes = Some(Vec::from_iter(scopes.map(|(_, name)| name))).filter(|scopes| !scopes.is_empty())?;
    let (name, alias) = agent.split_once('.').unwrap_or((agent, agent));
    let source = config.sources.get(name)?;
    let of_agent =
        [&source.policy].into_iter().chain(&source.exposure(alias).policy).flat_map(|policy| policy.describe());
    let rules = config.approvals_for(&caller.name, agent).filter(|_| scopes.contains(&"act"));
    Some(Access {
        caller: caller.name.to_string(),
        agent: agent.into(),
        limits: caller.policy.describe().into_iter().chain(of_agent.map(|limit| format!("agent's {limit}"))).collect(),
        approvals: rules.map(|rule| format!("by {} ({})", rule.approvers.join(" or "), rule.name)).collect(),
        scopes,
        granted_by: caller.place.at("agents").file_and_line(),
        depends_on: (name != agent && (is_glob(alias) || !source.published.lists(alias))).then(|| name.into()),
        admits: admits(caller),
    })
}

fn admits(caller: &Caller) -> Vec<String> {
    if &*caller.name == ANONYMOUS {
        return vec!["anyone without a token".into()];
    }
    let tokens = BTreeSet::from_iter(caller.tokens.iter().map(|token| match token.expires {
        Some(expiry) => format!("the token {} until {}", token.label(), expiry.format("%F %T UTC")),
        None => format!("the token {}", token.label()),
    }));
    let jwts = caller.membership.iter().map(|it| {
        let claims = it.claims.iter().map(|(name, value)| format!(", {name} = {value}"));
        let scopes = [(Scope::Read, "read"), (Scope::Act, "act")].into_iter();
        let scopes =
            scopes.filter_map(|(scope, verb)| Some(format!(", the scope {} to {verb}", it.issuer.scope_for(scope)?)));
        let (subjects, audience) =
            (Vec::from_iter(it.subjects.entries()).join(" or "), it.issuer.audience.join(" or "));
        format!(
            "a JWT of {} for {audience}, with the subject {subjects}{}",
            it.issuer.issuer,
            String::from_iter(claims.chain(scopes))
        )
    });
    tokens.into_iter().chain(jwts).chain(["whoever has been paired as it".into()]).collect()
}

/// What its peers are published by, so that the other config is asked about the same agents.
fn published(config: &Config) -> Vec<String> {
    let peers = config.sources.values().filter(|source| source.kind == config::Kind::Peer);
    peers
        .flat_map(|peer| {
            peer.published
                .entries()
                .chain(peer.per_agent.keys().map(String::as_str))
                .map(|alias| format!("{}.{alias}", peer.name))
        })
        .collect()
}

fn or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { text }
}
