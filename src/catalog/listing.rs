//! The documents that list agents.

use serde_json::{Value, json};

use super::render::present::finish;
use super::{Agent, Document, entries};
use crate::a2a::Version;
use crate::a2a::card::{CATALOG, Card, Interface, JSONRPC, Skill};
use crate::config::{Config, PublicUrl};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// In the shape of a ZeroClaw catalog, so that its clients work unchanged.
    Catalog,
    Agents,
    AiCatalog,
    /// RFC 9727.
    ApiCatalog,
}

impl Listing {
    pub(super) const COUNT: usize = 4;

    pub(super) fn render<'a>(self, config: &Config, agents: impl Iterator<Item = &'a Agent>) -> Document {
        let public = &config.public_url;
        let agents = agents.filter_map(|agent| Some((agent, agent.card()?)));
        Document::render(&match self {
            Self::Catalog => catalog(config, agents, &[]),
            Self::Agents => {
                Value::from_iter([("agents", Value::from_iter(agents.map(|(agent, card)| item(agent, card, public))))])
            }
            Self::AiCatalog => {
                entries::manifest(config, agents.map(|(agent, card)| entries::entry(agent, card, public)))
            }
            Self::ApiCatalog => linkset(public, agents.map(|(agent, _)| &*agent.name).collect()),
        })
    }
}

/// One agent in `/agents`.
pub fn item(agent: &Agent, card: &Card, public: &PublicUrl) -> Value {
    let mut item =
        json!({ "name": agent.name, "description": card.description, "agentCardUrl": public.card(&agent.name) });
    agent.offline_tag().into_iter().for_each(|tag| item[tag] = json!(true));
    item
}

/// `awaited` are listed though their cards have not come.
pub(super) fn catalog<'a>(
    config: &Config,
    agents: impl Iterator<Item = (&'a Agent, &'a Card)>,
    awaited: &[&str],
) -> Value {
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
    for (agent, card) in agents {
        catalog.interfaces.push(Interface::new(public.agent(&agent.name), JSONRPC, Version::V1));
        catalog.skills.extend(card.skills.iter().map(|skill| qualified(skill, agent)));
    }
    catalog.interfaces.extend(awaited.iter().map(|name| Interface::new(public.agent(name), JSONRPC, Version::V1)));
    finish(&catalog, config.server.require_pairing, config)
}

fn linkset(public: &PublicUrl, names: Vec<&str>) -> Value {
    let items: Value = names.iter().map(|name| json!({ "href": public.agent(name) })).collect();
    let itself = json!({ "anchor": format!("{public}/.well-known/api-catalog"), "item": items });
    let described = |name: &&str| json!({ "anchor": public.agent(name), "describedby": [{ "href": public.card(name), "type": "application/json" }] });
    json!({ "linkset": Value::from_iter([itself].into_iter().chain(names.iter().map(described))) })
}

fn qualified(skill: &Skill, agent: &Agent) -> Skill {
    let mut tags = skill.tags.clone();
    for tag in agent.exposure.tags.iter().map(String::as_str).chain([&*agent.name]).chain(agent.offline_tag()) {
        if !tags.iter().any(|known| known == tag) {
            tags.push(tag.to_owned());
        }
    }
    Skill { id: format!("{}/{}", agent.name, skill.id), tags, ..skill.clone() }
}
