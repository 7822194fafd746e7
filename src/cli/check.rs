//! `legation check`: the same build as a start or a reload. Only `--probe` uses the network.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use http::StatusCode;
use serde_json::json;

use super::access::{self, Change};
use super::{ConfigFile, Errors, Format, counted, status, terminal};
use crate::catalog::Catalog;
use crate::config::{self, Config, Diagnostic, Inputs, Kind};
use crate::egress::SystemRoots;
use crate::gateway;
use crate::link::{DialFailure, Hub};
use crate::runtime::{Setup, SourceStatus};
use crate::telemetry::printable;
use crate::upstream::HttpClient;

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    file: ConfigFile,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Also contact every published source and hub, and exit with 1 if any fails
    #[arg(long)]
    probe: bool,
    /// Show who gains and who loses what, since this earlier config
    #[arg(long, value_name = "OLD")]
    against: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub async fn check(Check { file, strict, probe, against, format }: Check) -> Result<(), Errors> {
    let report = |errors: &[String], warnings: &[String], sources: &[SourceStatus], changes: Option<&[Change]>| {
        let mut report = json!({ "ok": errors.is_empty(), "errors": errors, "warnings": warnings, "sources": sources });
        changes.into_iter().for_each(|changes| report["changes"] = json!(changes));
        terminal::print_json(&format!("{report:#}"))
    };
    let mut inputs = Inputs::default();
    let old = against.map(|path| config::load_for_review(&path, &mut Inputs::default())).transpose();
    let (old, config) = match old.and_then(|old| Ok((old, config::load_for_review(&file.config, &mut inputs)?))) {
        Ok((old, config)) => (old, Arc::new(config)),
        Err(errors) if format.json => {
            return report(&errors.lines(), &[], &[], None).map_err(Into::into).and(Err(errors.into()));
        }
        Err(errors) => return Err(errors.into()),
    };
    let setup = Setup::build(config.clone(), &SystemRoots::read()?, None, &mut inputs);
    let catalog = if probe { setup.discover().await } else { setup.catalog(None, None) };
    let mut sources = Vec::new();
    if probe {
        gateway::probe(&setup, &catalog).await;
        sources = SourceStatus::all(&setup, &catalog);
        // Only the running proxy has their links.
        sources.retain(|it| config.sources.get(&it.name).is_none_or(|source| source.link.is_none()));
    }
    let mut warnings = setup.warnings_with(&catalog);
    warnings.extend(unoffered_grants(&config, &catalog));
    let failing = sources.iter().filter(|it| it.has_failed()).count();
    let (mut errors, changes) =
        ([config.breaches.lines(), config.shortfalls.lines()].concat(), old.map(|old| access::changes(&old, &config)));
    errors.extend((failing > 0).then(|| format!("{} failed the probe", counted(failing, "source"))));
    for hub in setup.hubs.values().flatten().filter(|_| probe) {
        match probe_hub(hub).await {
            Ok(()) => writeln!(io::stderr(), "Link `{}`: the hub accepts its token.", hub.link.name)?,
            Err(why) => errors.push(printable(&format!("the link {}: {why}", hub.link.name))),
        }
    }
    if strict && !warnings.is_empty() {
        errors.push(format!("--strict allows no warning, and found {}", counted(warnings.count(), "warning")));
    }
    if format.json {
        report(&errors, &warnings.lines(), &sources, changes.as_deref())?;
    } else {
        changes.as_deref().map_or(Ok(()), access::print_changes)?;
        warnings.lines().iter().try_for_each(|warning| writeln!(io::stderr(), "warning: {warning}"))?;
        if probe {
            status::print(&sources, sources.iter().flat_map(SourceStatus::problems))?;
        }
    }
    if !errors.is_empty() {
        return Err(Errors(errors));
    }
    if format.json {
        return Ok(());
    }
    let sources = |kind| config.sources.values().filter(|source| source.kind == kind).count();
    let counts = [
        counted(sources(Kind::Agent), "agent"),
        counted(sources(Kind::Peer), "peer"),
        counted(config.callers.len(), "caller"),
        counted(warnings.count(), "warning"),
    ];
    Ok(writeln!(io::stdout(), "{} is valid: {}", printable(&file.config.to_string_lossy()), counts.join(", "))?)
}

/// Without asking for a WebSocket, which would take the place of the running proxy's link.
async fn probe_hub(hub: &Hub) -> Result<(), String> {
    let (address, headers) = (hub.address(), [("Authorization", hub.authorization())]);
    match (HttpClient { headers: &headers, ..HttpClient::get(&hub.dialer, &address) }).exchange().await {
        Ok((StatusCode::UPGRADE_REQUIRED, _)) => Ok(()),
        Ok((status, _)) => Err(DialFailure::Status(status).to_string()),
        Err(error) => Err(error.to_string()),
    }
}

/// The grants of `PEER.ALIAS` that the peer's catalog turns out not to have.
fn unoffered_grants(config: &Config, catalog: &Catalog) -> Vec<Diagnostic> {
    let is_unoffered = |grant: &&str| {
        let section = grant.split_once('.').and_then(|(peer, _)| catalog.sections().get(peer));
        section.filter(|it| it.is_up()).zip(glob::Pattern::new(grant).ok()).is_some_and(|(section, grant)| {
            let withheld = section.withheld.keys().map(String::as_str);
            !section.agents.iter().map(|agent| &*agent.name).chain(withheld).any(|name| grant.matches(name))
        })
    };
    let mut warnings = Vec::new();
    for caller in config.callers.values().filter(|caller| caller.enabled) {
        let grants = caller.possible_grants(&config.sources).into_iter();
        warnings.extend(grants.filter(is_unoffered).map(|grant| caller.absent_grant(grant)));
    }
    warnings
}
