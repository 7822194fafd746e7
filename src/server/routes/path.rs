//! Reads a path. Nothing in it is decoded, and any other spelling is no route. The one exception is the
//! doubled slash of a client that appends a path to a URL with a final slash.

use super::{mcp, pair, task_api};
use crate::a2a::{jsonrpc, rest};
use crate::catalog::{AI_CATALOG_PATH, ARD_PATH, CATALOG_PATH, KEY_SET_PATH, Listing};
use crate::link;
use crate::tasks::RELAY_PATH;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route<'a> {
    Health,
    Ready,
    Root,
    Listing(Listing),
    /// ARD's `POST /search`.
    Search,
    Explore,
    /// ARD's identifier of an agent, still percent-encoded.
    Entry(&'a str),
    KeySet,
    Pair(pair::Form),
    /// `None` at the root, which stands for the default agent.
    Card(Option<&'a str>),
    Call(&'a str),
    /// An agent, and the rest of a path that HTTP+JSON defines.
    Rest(&'a str, &'a str),
    Api(task_api::Route<'a>),
    /// A key of the webhook relay.
    Hook(&'a str),
    Mcp,
    /// Where an MCP client can get a token.
    ResourceMetadata,
    /// All of them, or one by its name.
    Models(Option<&'a str>),
    Chat,
    Approvals,
    Approval(&'a str),
    Link,
}

impl<'a> Route<'a> {
    /// The public prefix may or may not have been stripped by an ingress.
    pub fn under(prefix: &str, path: &'a str) -> Option<Self> {
        let stripped = path.strip_prefix(prefix);
        stripped.and_then(Self::parse).or_else(|| Self::parse(path))
    }

    fn parse(path: &'a str) -> Option<Self> {
        let is_card = |path| matches!(path, "/.well-known/agent-card.json" | "/.well-known/agent.json");
        let path = if path.starts_with("//.well-known/") { &path[1..] } else { path };
        Some(match path {
            "" | "/" => Self::Root,
            "/healthz" => Self::Health,
            "/readyz" => Self::Ready,
            CATALOG_PATH | "/a2a/.well-known/agents-card.json" => Self::Listing(Listing::Catalog),
            AI_CATALOG_PATH | ARD_PATH => Self::Listing(Listing::AiCatalog),
            "/.well-known/api-catalog" => Self::Listing(Listing::ApiCatalog),
            "/search" | "/ard/search" => Self::Search,
            "/explore" | "/ard/explore" => Self::Explore,
            KEY_SET_PATH => Self::KeySet,
            "/mcp" | "/mcp/" => Self::Mcp,
            link::PATH => Self::Link,
            "/approvals" => Self::Approvals,
            _ if let Some(id) = path.strip_prefix("/approvals/") => Self::Approval(id),
            "/v1/chat/completions" => Self::Chat,
            "/v1/models" => Self::Models(None),
            _ if let Some(name) = path.strip_prefix("/v1/models/") => Self::Models(Some(name)),
            // RFC 9728 puts the resource's whole path after it, and so any prefix too.
            _ if path.strip_prefix(mcp::METADATA_PATH).is_some_and(|it| it.is_empty() || it.ends_with("/mcp")) => {
                Self::ResourceMetadata
            }
            "/pair" => Self::Pair(pair::Form::Header),
            "/api/pair" => Self::Pair(pair::Form::Body),
            "/agents" | "/agents/" => Self::Listing(Listing::Agents),
            _ if path.starts_with("/agents/urn:") || path.starts_with("/agents/urn%") => {
                Self::Entry(&path["/agents/".len()..])
            }
            _ if let Some(identifier) = path.strip_prefix("/ard/agents/") => Self::Entry(identifier),
            _ if path.starts_with("/api/") => Self::Api(task_api::Route::parse(path)?),
            _ if let Some(key) = path.strip_prefix(RELAY_PATH) => Self::Hook(key),
            _ if is_card(path) => Self::Card(None),
            _ => {
                let rest = path.strip_prefix("/a2a/").or_else(|| path.strip_prefix("/agents/"))?;
                let (name, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                match (name, if rest.starts_with("//") { &rest[1..] } else { rest }) {
                    (name, "" | "/") if !name.is_empty() => Self::Call(name),
                    (name, rest) if !name.is_empty() && jsonrpc::strip_method(rest) == Some("/v1") => Self::Call(name),
                    (name, rest) if is_card(rest) => Self::Card(Some(name)),
                    (name, rest) if rest::Route::exists(rest) => Self::Rest(name, rest),
                    _ => return None,
                }
            }
        })
    }
}
