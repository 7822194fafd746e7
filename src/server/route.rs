//! Reads a path. Nothing in it is decoded or normalized: any other spelling is no route.

use super::{api, pair};
use crate::a2a::rest;
use crate::catalog::KEY_SET_PATH;
use crate::tasks::RELAY_PATH;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route<'a> {
    Health,
    Ready,
    Catalog,
    AgentList,
    KeySet,
    Pair(pair::Form),
    /// `None` at the root, which stands for the default agent.
    Card(Option<&'a str>),
    Call(&'a str),
    /// An agent, and the rest of a path that HTTP+JSON defines.
    Rest(&'a str, &'a str),
    Api(api::Route<'a>),
    /// A key of the webhook relay.
    Hook(&'a str),
}

impl<'a> Route<'a> {
    /// The public prefix may or may not have been stripped by an ingress.
    pub fn under(prefix: &str, path: &'a str, default_agent: Option<&'a str>) -> Option<Self> {
        let stripped = path.strip_prefix(prefix);
        stripped.and_then(|path| Self::parse(path, default_agent)).or_else(|| Self::parse(path, default_agent))
    }

    fn parse(path: &'a str, default_agent: Option<&'a str>) -> Option<Self> {
        let is_card = |path| matches!(path, "/.well-known/agent-card.json" | "/.well-known/agent.json");
        Some(match path {
            "" | "/" => Self::Call(default_agent?),
            "/healthz" => Self::Health,
            "/readyz" => Self::Ready,
            "/.well-known/agents-card.json" | "/a2a/.well-known/agents-card.json" => Self::Catalog,
            KEY_SET_PATH => Self::KeySet,
            "/pair" => Self::Pair(pair::Form::Header),
            "/api/pair" => Self::Pair(pair::Form::Body),
            "/agents" | "/agents/" => Self::AgentList,
            _ if path.starts_with("/api/") => Self::Api(api::Route::parse(path)?),
            _ if let Some(key) = path.strip_prefix(RELAY_PATH) => Self::Hook(key),
            _ if is_card(path) => Self::Card(None),
            _ => {
                let rest = path.strip_prefix("/a2a/").or_else(|| path.strip_prefix("/agents/"))?;
                match rest.split_at(rest.find('/').unwrap_or(rest.len())) {
                    (name, "" | "/") if !name.is_empty() => Self::Call(name),
                    (name, rest) if is_card(rest) => Self::Card(Some(name)),
                    (name, rest) if rest::Route::exists(rest) => Self::Rest(name, rest),
                    _ => return None,
                }
            }
        })
    }
}
