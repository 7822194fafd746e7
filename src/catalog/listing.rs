//! The two documents that list agents: the merged catalog and `/agents`.

use serde_json::{Value, json};

use super::present::finish;
use super::{Agent, Document};
use crate::a2a::Version;
use crate::a2a::card::{CATALOG, Card, Interface, JSONRPC, Skill};
use crate::config::Config;

#[derive(Clone)]
pub struct Listing {
    /// In the shape of a ZeroClaw catalog, so that its clients work unchanged.
    pub catalog: Document,
    pub agents: Document,
}

impl Listing {
    pub(super) fn render<'a>(config: &Config, agents: impl Iterator<Item = &'a Agent>) -> Self {
        let public = &config.public_url;
        let mut catalog = Card {
            name: config.catalog.name.clone(),
            description: "A catalog of A2A agents. Each JSONRPC interface is one agent.".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            interfaces: vec![Interface::new(public.catalog(), CATALOG, Version::V1)],
            input_modes: vec!["text/plain".into()],
            output_modes: vec!["text/plain".into()],
            via: vec![public.id().into()],
            ..Card::default()
        };
        let mut list = Vec::new();
        for (agent, card) in agents.filter_map(|agent| Some((agent, &agent.served.as_ref()?.card))) {
            catalog.interfaces.push(Interface::new(public.agent(&agent.name), JSONRPC, Version::V1));
            catalog.skills.extend(card.skills.iter().map(|skill| qualified(skill, agent)));
            list.push(json!({ "name": agent.name, "description": card.description, "agentCardUrl": public.card(&agent.name) }));
        }
        Self {
            catalog: Document::render(&finish(&catalog, config.server.require_pairing, config)),
            agents: Document::render(&Value::from_iter([("agents", list)])),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.catalog.body.len() + self.agents.body.len()
    }
}

fn qualified(skill: &Skill, agent: &Agent) -> Skill {
    let mut tags = skill.tags.clone();
    for tag in agent.exposure.tags.iter().map(String::as_str).chain([&*agent.name]) {
        if !tags.iter().any(|known| known == tag) {
            tags.push(tag.to_owned());
        }
    }
    Skill { id: format!("{}/{}", agent.name, skill.id), tags, ..skill.clone() }
}
