//! The operator's view of a running proxy, as JSON.

use chrono::SecondsFormat;
use serde_json::{Value, json};

use super::{Live, Snapshot};
use crate::catalog::{Agent, Section};
use crate::config::Source;

pub fn status(live: &Live) -> Value {
    let snapshot = live.snapshot();
    let (config, load) = (&snapshot.setup.config, &snapshot.last_load);
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "id": config.public_url.id(),
        "public_url": config.public_url.to_string(),
        "ready": live.is_ready(),
        "open_connections": live.metrics.open_connections.get(),
        "hosted_tasks": live.hosted.count(),
        "open_streams": live.metrics.open_streams.get(),
        "state": { "location": config.state.location(), "last_error": live.store.trouble() },
        "last_reload": {
            "result": if load.errors.is_empty() { "ok" } else { "rejected" },
            "at": load.at.to_rfc3339_opts(SecondsFormat::Millis, true),
            "errors": load.errors,
        },
        "warnings": snapshot.setup.warnings_with(&snapshot.catalog).lines(),
        "issuers": snapshot.setup.callers.issuers.keyrings()
            .map(|(issuer, keyring)| json!({ "name": issuer.name, "keys": keyring.keys().len(), "last_error": keyring.error() }))
            .collect::<Value>(),
        "sources": config.sources.values().map(|it| source(it, &snapshot)).collect::<Value>(),
    })
}

fn source(source: &Source, snapshot: &Snapshot) -> Value {
    let section = snapshot.catalog.sections().get(&source.name).map(AsRef::as_ref);
    let unresolved = snapshot.setup.unresolved.get(&source.name);
    let last_error = unresolved.cloned().or_else(|| section?.last_error());
    let state = match section {
        Some(section) if section.is_up() => "up",
        Some(_) if last_error.is_none() => "starting",
        Some(_) => "down",
        None if source.enabled && unresolved.is_none() => "unpublished",
        None => "disabled",
    };
    let agents = section.iter().flat_map(|section| section.agents.iter().map(|it| agent(it, section)));
    let replicas = section.iter().flat_map(|section| section.link.replica_states());
    let withheld = section.iter().flat_map(|section| &section.withheld);
    json!({
        "name": source.name,
        "kind": source.kind,
        "base_url": source.reach.base_url.to_string(),
        "state": state,
        "replicas": replicas.map(|(url, in_flight, resting)| json!({ "url": url, "in_flight": in_flight, "resting": resting })).collect::<Value>(),
        "card_age_secs": section.and_then(Section::card_age).map(|age| age.as_secs()),
        "last_error": last_error,
        "agents": agents.collect::<Value>(),
        "withheld": withheld.map(|(name, reason)| json!({ "name": name, "reason": reason })).collect::<Value>(),
        "unpublished": section.map_or(&[][..], |section| &section.unpublished),
    })
}

fn agent(agent: &Agent, section: &Section) -> Value {
    let learned = agent.link.learned_version(&agent.name);
    let endpoints = agent.served.iter().flat_map(|served| served.endpoints.in_use(learned)).map(|it| {
        json!({ "url": it.address.to_string(), "protocol": it.dialect.protocol(), "binding": it.dialect.binding().label() })
    });
    json!({
        "name": agent.name,
        "endpoints": endpoints.collect::<Value>(),
        "skills": agent.served.iter().flat_map(|served| &served.card.skills).map(|skill| json!(skill.id)).collect::<Value>(),
        "last_error": section.lagging.get(&*agent.name),
    })
}
