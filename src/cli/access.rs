//! `legation access`, and the difference that `check --against` shows. Neither asks a peer or reads a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use clap::Args;
use serde::Serialize;

use super::records::Names;
use super::{ConfigFile, Errors, Format, table, terminal};
use crate::config::{self, ANONYMOUS, Caller, Config, Inputs, Scope, Source, is_glob, possible_agents};
use crate::store::Selector;

/// Of a token's hash, as in the log.
const DIGITS: usize = 8;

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
    let mut callers = admitted(&config, &all, DIGITS);
    callers.retain(|name, _| selector.has_caller(name, aliases));
    if format.json {
        return Ok(terminal::print_json(&format!("{:#}", serde_json::json!({ "access": all, "callers": callers })))?);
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
    for (caller, admits) in callers {
        terminal::print_line(&format!("{caller} is {}.", admits.join("; ")))?;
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
    let tables = [old, new].map(|config| (config, table_of(config, &entries)));
    let [before, after] = tables.each_ref().map(|(_, table)| BTreeMap::from_iter(table.iter().map(|it| (key(it), it))));
    let mut changes = Vec::new();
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
    }
    let [short, whole] = [DIGITS, 64].map(|digits| {
        tables.each_ref().map(|(config, table)| {
            let callers = admitted(config, table, digits).into_iter();
            BTreeMap::from_iter(
                callers.map(|(name, is)| (new.aliases.callers.resolve(name).into_owned(), is.join("; "))),
            )
        })
    });
    for caller in whole[1].keys().filter(|caller| whole[0].get(*caller) != whole[1].get(*caller)) {
        // A token can be made to begin like another.
        let [was, is] = if short[0].get(caller) == short[1].get(caller) { &whole } else { &short };
        let was = was.get(caller).map(|was| format!(", where it was {was}")).unwrap_or_default();
        let detail = format!("is {}{was}", is[caller]);
        changes.push(Change { change: "changes", caller: caller.clone(), agent: None, detail, depends_on: None });
    }
    changes
}

pub fn print_changes(changes: &[Change]) -> io::Result<()> {
    if changes.is_empty() {
        return writeln!(io::stdout(), "Access is unchanged.");
    }
    changes.iter().try_for_each(|Change { change, caller, agent, detail, depends_on }| {
        let sign = match *change {
            "gains" => '+',
            "loses" => '-',
            _ => '~',
        };
        let condition =
            depends_on.as_ref().map(|peer| format!(" (depends on what the peer {peer} publishes)")).unwrap_or_default();
        let line = match agent {
            Some(agent) if sign == '~' => format!("{sign} {caller} at {agent}: {detail}{condition}"),
            Some(agent) => format!("{sign} {caller} {change} {agent}: {detail}{condition}"),
            None => format!("{sign} {caller} {detail}"),
        };
        terminal::print_line(&line)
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
    let scopes = Scope::ALL.into_iter().filter(|scope| caller.may(agent, *scope));
    let scopes = Some(Vec::from_iter(scopes.map(Scope::label))).filter(|scopes| !scopes.is_empty())?;
    let (name, alias) = agent.split_once('.').unwrap_or((agent, agent));
    let source = config.sources.get(name)?;
    let of_agent =
        [&source.policy].into_iter().chain(&source.exposure(alias).policy).flat_map(|policy| policy.describe());
    let rules = config.approvals_for(&caller.name, agent).filter(|_| scopes.contains(&"act"));
    Some(Access {
        caller: caller.name.to_string(),
        agent: agent.into(),
        limits: caller
            .policy
            .describe()
            .into_iter()
            .chain(of_agent.map(|limit| format!("agent's {limit}")))
            .chain((!source.has_private_tasks).then(|| "shared tasks".into()))
            .collect(),
        approvals: rules.map(|rule| format!("by {} ({})", rule.approvers.join(" or "), rule.name)).collect(),
        scopes,
        granted_by: caller.place.at("agents").file_and_line(),
        depends_on: (name != agent && (is_glob(alias) || !source.published.lists(alias))).then(|| name.into()),
    })
}

/// Who stands for each caller that may call or approve.
fn admitted<'c>(config: &'c Config, table: &[Access], digits: usize) -> BTreeMap<&'c str, Vec<String>> {
    let approvers = config.approvals.iter().flat_map(|rule| &rule.approvers);
    let names = BTreeSet::from_iter(table.iter().map(|it| &it.caller).chain(approvers));
    let callers = names.into_iter().filter_map(|name| config.callers.get(name)).filter(|caller| caller.enabled);
    callers.map(|caller| (&*caller.name, admits(config, caller, digits))).collect()
}

fn admits(config: &Config, caller: &Caller, digits: usize) -> Vec<String> {
    if &*caller.name == ANONYMOUS {
        return vec!["anyone without a token".into()];
    }
    let tokens = BTreeSet::from_iter(caller.tokens.iter().map(|token| match token.expires {
        Some(expiry) => format!("the token {} until {}", token.label(digits), expiry.format("%F %T UTC")),
        None => format!("the token {}", token.label(digits)),
    }));
    let jwts = caller.membership.iter().map(|it| {
        let claims = it.claims.iter().map(|(name, value)| format!(", {name} = {value}"));
        let scopes = Scope::ALL
            .into_iter()
            .filter_map(|scope| Some(format!(", the scope {} to {}", it.issuer.scope_for(scope)?, scope.label())));
        let (subjects, audience) =
            (Vec::from_iter(it.subjects.entries()).join(" or "), it.issuer.audience.join(" or "));
        format!(
            "a JWT of {} for {audience}, with the subject {subjects}{}, by the keys at {}",
            it.issuer.issuer,
            String::from_iter(claims.chain(scopes)),
            it.issuer.keys_at.address(),
        )
    });
    let links = config.links.values().filter(|link| link.caller == *caller.name);
    let links = links.map(|link| format!("whoever calls through the hub at {}", link.url));
    tokens.into_iter().chain(jwts).chain(links).chain(["any token from pairing".into()]).collect()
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
