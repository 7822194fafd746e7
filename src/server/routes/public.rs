//! Sends each request on the public listeners to what answers it.

use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{Method, Version};
use serde_json::json;

use super::call;
use super::decode::CallRoute;
use super::path::Route;
use super::{approvals, chat, documents, hooks, link, mcp, page, pair, probes, registry, search};
use crate::a2a::sse;
use crate::a2a::{grpc, rest};
use crate::boxed::boxed;
use crate::catalog::{Document, Listing};
use crate::gateway;
use crate::gateway::{ProxyError, Reason};
use crate::runtime::Snapshot;
use crate::server::http::cors;
use crate::server::http::exchange::Exchange;

pub async fn answer(exchange: &mut Exchange<'_>, snapshot: Arc<Snapshot>) {
    let uri = exchange.request().uri.clone();
    let method = &exchange.request().method;
    let config = &snapshot.setup.config;
    let default_agent;
    let route = match Route::under(config.public_url.prefix(), uri.path()) {
        Some(Route::Root) if config.catalog.page && method != Method::POST && exchange.accepts("text/html") => {
            Some(Route::Root)
        }
        Some(Route::Root) => {
            // A copy, since a call lets go of its snapshot.
            default_agent = config.catalog.default_agent.clone();
            default_agent.as_deref().map(Route::Call)
        }
        route => route,
    };
    let call_route = match route {
        Some(Route::Call(agent)) if method == Method::POST => Ok(CallRoute::JsonRpc { agent }),
        Some(Route::Hook(key)) if method == Method::POST => {
            return boxed(|| hooks::answer(exchange, &snapshot, key)).await;
        }
        Some(Route::Pair(form)) if method == Method::POST => {
            return boxed(|| pair::answer(exchange, &snapshot, form)).await;
        }
        Some(route @ (Route::Search | Route::Explore)) if method == Method::POST => {
            return boxed(|| registry::answer(exchange, &snapshot, route)).await;
        }
        Some(route @ Route::Entry(_)) if method == Method::GET => {
            return boxed(|| registry::answer(exchange, &snapshot, route)).await;
        }
        Some(Route::Approvals) if method == Method::GET => {
            return boxed(|| approvals::answer(exchange, &snapshot, None)).await;
        }
        Some(Route::Approval(id)) if method == Method::POST => {
            return boxed(|| approvals::answer(exchange, &snapshot, Some(id))).await;
        }
        Some(Route::Link) if method == Method::GET => return boxed(|| link::answer(exchange, &snapshot)).await,
        Some(Route::Mcp) if method == Method::POST => return boxed(|| mcp::answer(exchange, snapshot)).await,
        Some(Route::Chat) if method == Method::POST => return boxed(|| chat::complete(exchange, snapshot)).await,
        Some(Route::Models(name)) if method == Method::GET => {
            return boxed(|| chat::models(exchange, &snapshot, name)).await;
        }
        Some(
            Route::Call(_)
            | Route::Hook(_)
            | Route::Pair(_)
            | Route::Search
            | Route::Explore
            | Route::Mcp
            | Route::Chat
            | Route::Approval(_),
        ) => Err(vec!["POST"]),
        Some(Route::Models(_) | Route::Approvals | Route::Link) => Err(vec!["GET"]),
        Some(Route::Api(route)) => route.call_route(method, exchange.accepts(sse::CONTENT_TYPE)),
        Some(Route::Rest(agent, path)) => {
            rest::Route::find(method, path, uri.query()).map(|route| CallRoute::Rest { agent, route })
        }
        _ => Err(vec!["GET", "HEAD"]),
    };
    match call_route {
        Ok(call_route) => call::answer(exchange, snapshot, call_route).await,
        // Boxed, so that its state does not add to that of every open stream.
        Err(methods) => boxed(|| answer_other(exchange, &snapshot, route, &methods)).await,
    }
}

/// For a hub. It gets its caller's catalog and agents, and learns of nothing else.
pub async fn answer_hub(exchange: &mut Exchange<'_>, snapshot: Arc<Snapshot>) {
    let (config, uri) = (&snapshot.setup.config, exchange.request().uri.clone());
    let principal = match exchange.authenticate(&snapshot).await {
        Ok(principal) => principal,
        Err(refusal) => return exchange.refuse(refusal, &[]).await,
    };
    match (Route::under(config.public_url.prefix(), uri.path()), principal.caller()) {
        (Some(Route::Listing(Listing::Catalog)), Some(caller)) => {
            exchange.record.operation = "GetCatalog";
            documents::serve(exchange, snapshot.catalog.listing_for_hub(caller), None, true, &config.public_url).await
        }
        (Some(Route::Card(Some(name)) | Route::Call(name) | Route::Rest(name, _)), Some(caller))
            if caller.is_granted(&config.aliases.sources.resolve(name)) =>
        {
            answer(exchange, snapshot).await
        }
        _ => exchange.refuse(ProxyError::no_such_agent(), &[]).await,
    }
}

pub async fn answer_grpc(exchange: &mut Exchange<'_>, snapshot: Arc<Snapshot>) {
    let request = exchange.request();
    let content_type = request.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_protobuf = matches!(content_type.strip_prefix(grpc::CONTENT_TYPE), Some("" | "+proto"));
    if request.version != Version::HTTP_2 || request.method != Method::POST || !is_protobuf {
        return exchange.refuse(ProxyError::new(Reason::UnsupportedBody, "this port takes only gRPC"), &[]).await;
    }
    let operation = grpc::operation_at(request.uri.path());
    call::answer(exchange, snapshot, CallRoute::Grpc(operation)).await;
}

/// `methods` are those that the route takes.
async fn answer_other(
    exchange: &mut Exchange<'_>,
    snapshot: &Arc<Snapshot>,
    route: Option<Route<'_>>,
    methods: &[&'static str],
) {
    let reads = matches!(exchange.request().method, Method::GET | Method::HEAD);
    if let (Some(probe @ (Route::Health | Route::Ready)), true) = (route, reads) {
        return probes::answer(exchange, probe == Route::Ready).await;
    }
    if let Some(head) = cors::preflight(exchange.request()) {
        return drop(exchange.respond_with_head(head).await);
    }
    let principal = match exchange.authenticate(snapshot).await {
        Ok(principal) => principal,
        Err(refusal) => return exchange.refuse(refusal, &[]).await,
    };
    let config = &snapshot.setup.config;
    let not_found =
        |what| ProxyError::new(Reason::NotFound, format!("{what}; the catalog is at {}", config.public_url.catalog()));
    let (operation, document) = match route {
        None => ("none", Err(not_found("there is nothing at this path"))),
        // The same for every name, so that it reveals none.
        Some(Route::Call(name)) => {
            let message = format!("an agent takes POST; its card is at {}", config.public_url.card(name));
            return exchange.refuse(ProxyError::new(Reason::MethodNotAllowed, message), methods).await;
        }
        Some(Route::Api(route)) if reads && route.is_document() => {
            ("GetAgentCard", route.document(snapshot, &principal, &mut exchange.record).await)
        }
        Some(Route::KeySet) if reads => {
            let keys = config.signing_key.as_ref().map(|key| Document::render(&json!({ "keys": [key.public] })));
            ("GetKeys", keys.ok_or_else(|| not_found("this proxy signs no cards")))
        }
        Some(Route::ResourceMetadata) if reads => {
            ("GetResourceMetadata", mcp::metadata(config).ok_or_else(|| not_found("this proxy trusts no issuer")))
        }
        Some(Route::Root) if reads => return page::catalog(exchange, config).await,
        Some(Route::Listing(listing)) if reads => {
            let (caller, query) = (principal.token_holder(), exchange.request().uri.query());
            match search::Query::read(query.filter(|_| listing == Listing::Agents).unwrap_or_default()) {
                Ok(None) if listing == Listing::Agents => ("ListAgents", Ok(snapshot.catalog.listing(listing, caller))),
                Ok(None) => ("GetCatalog", Ok(snapshot.catalog.listing(listing, caller))),
                Ok(Some(query)) => {
                    let search = move |snapshot: &_, caller: Option<&_>| Ok(query.results(snapshot, caller));
                    ("Search", search::in_account(snapshot, &principal, &exchange.record, search).await)
                }
                Err(refusal) => ("Search", Err(refusal)),
            }
        }
        Some(Route::Card(name)) if reads => {
            let name = name
                .or(config.catalog.default_agent.as_deref())
                .ok_or_else(|| not_found("this proxy is not one agent"));
            ("GetAgentCard", name.and_then(|name| gateway::card(snapshot, &principal, name, &mut exchange.record)))
        }
        Some(_) => {
            let message = format!("this path takes {}", methods.join(" or "));
            return exchange.refuse(ProxyError::new(Reason::MethodNotAllowed, message), methods).await;
        }
    };
    exchange.record.operation = operation;
    match document {
        Ok(document) => {
            let listing = if let Some(Route::Listing(listing)) = route { Some(listing) } else { None };
            documents::serve(exchange, document, listing, principal.token_holder().is_some(), &config.public_url).await
        }
        Err(refusal) => exchange.refuse(refusal, &[]).await,
    }
}
