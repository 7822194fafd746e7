//! Finds an agent, or its card, as one visitor may see it.

use std::sync::Arc;

use super::{Refusal, Visitor};
use crate::catalog::{Agent, Document};
use crate::runtime::Snapshot;
use crate::telemetry::AccessRecord;

pub fn card(
    snapshot: &Snapshot,
    visitor: &Visitor,
    name: &str,
    record: &mut AccessRecord,
) -> Result<Document, Refusal> {
    let agent = find(snapshot, visitor, name, record)?;
    agent.document(&snapshot.setup.config).ok_or_else(Refusal::no_card)
}

pub fn find(
    snapshot: &Snapshot,
    visitor: &Visitor,
    name: &str,
    record: &mut AccessRecord,
) -> Result<Arc<Agent>, Refusal> {
    let agent = snapshot.catalog.find(name).ok_or_else(Refusal::no_such_agent)?;
    // Until a peer has answered, the name is whatever the caller typed: no label for a metric.
    record.agent = Some(if agent.served.is_some() { &agent.name } else { &agent.link.source.name }.clone());
    if !agent.is_visible_to(visitor.caller()) {
        return Err(Refusal::no_such_agent().detail("`card_access` hides it from this caller"));
    }
    Ok(agent)
}
