//! The cards of the plain task API, rendered when asked for.

use serde_json::{Value, json};

use super::{Agent, Catalog, Document};
use crate::a2a::card::Card;
use crate::a2a::task_api;
use crate::config::{Caller, Config};

impl Agent {
    pub fn plain_card(&self, config: &Config) -> Option<Document> {
        self.plain_json(config).as_ref().map(Document::render)
    }

    fn plain_json(&self, config: &Config) -> Option<Value> {
        let endpoint = format!("{}/api/a2a/sessions/{}/tasks", config.public_url, self.name);
        Some(task_api::card(self.card()?, &self.name, &endpoint, &self.exposure.tags))
    }
}

impl Catalog {
    pub fn plain_agents(&self, caller: &Caller, config: &Config) -> Document {
        Document::render(&json!({ "agents": self.plain_cards(caller, config) }))
    }

    /// The whole proxy as one card, which lists its agents.
    pub fn plain_card(&self, caller: &Caller, config: &Config) -> Document {
        let own = Card {
            description: "A federation of A2A agents".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            streaming: true,
            ..Card::default()
        };
        let mut card = task_api::card(&own, &config.catalog.name, &format!("{}/api/a2a", config.public_url), &[]);
        card["sessions"] = self.plain_cards(caller, config);
        Document::render(&card)
    }

    fn plain_cards(&self, caller: &Caller, config: &Config) -> Value {
        self.listed_for(Some(caller)).filter_map(|agent| agent.plain_json(config)).collect()
    }
}
