//! One published agent: how it is reached, and the card by which it is known.

use std::sync::Arc;

use serde_json::Value;

use super::Document;
use super::endpoints::endpoints;
use super::present::Presenter;
use crate::a2a::MAX_HOPS;
use crate::a2a::card::Card;
use crate::access::Limiter;
use crate::config::{Caller, CardAccess, Config, Exposure};
use crate::upstream::{Endpoints, Link};

pub struct Agent {
    pub name: Arc<str>,
    pub link: Arc<Link>,
    pub exposure: Arc<Exposure>,
    pub limiters: Vec<Arc<Limiter>>,
    /// `None` until its card has arrived.
    pub served: Option<Served>,
}

pub struct Served {
    pub endpoints: Endpoints,
    pub card: Card,
    pub document: Document,
}

impl Agent {
    pub(super) fn awaited(name: &str, link: &Arc<Link>, exposure: &Arc<Exposure>) -> Self {
        Self { name: name.into(), link: link.clone(), exposure: exposure.clone(), limiters: Vec::new(), served: None }
    }

    /// The error says why the agent is withheld.
    pub(super) fn serve(&mut self, upstream: &Card, config: &Config) -> Result<(), String> {
        if upstream.via.iter().any(|id| id == config.public_url.id()) {
            return Err("it is one of this proxy's own agents, seen through the peer".into());
        }
        if upstream.via.len() >= MAX_HOPS {
            return Err(format!("it is behind {MAX_HOPS} proxies already"));
        }
        let endpoints = endpoints(upstream, &self.exposure, &self.link.source.reach, &config.public_url)?;
        let presenter = self.presenter(config);
        let card = presenter.card(upstream);
        let document = Document::render(&presenter.json(&card));
        self.served = Some(Served { endpoints, card, document });
        Ok(())
    }

    pub fn is_visible_to(&self, caller: Option<&Caller>) -> bool {
        self.exposure.card_access == CardAccess::Anyone || caller.is_some_and(|caller| caller.is_granted(&self.name))
    }

    /// Rewrites an extended card by the same rules as the public one.
    pub fn present_extended(&self, upstream: &Card, config: &Config) -> Value {
        let presenter = self.presenter(config);
        presenter.json(&presenter.card(upstream))
    }

    fn presenter<'a>(&'a self, config: &'a Config) -> Presenter<'a> {
        Presenter { config, source: &self.link.source, exposure: &self.exposure, name: &self.name }
    }
}
