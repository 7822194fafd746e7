//! The registry API of Agentic Resource Discovery (ARD), whose errors have a shape of their own.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use http::header::CACHE_CONTROL;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use super::path::Route;
use super::search::in_account;
use crate::a2a::{Binding, Code};
use crate::access::Buffer;
use crate::catalog::{self, Document, Hit, MAX_QUERY_BYTES, entries};
use crate::config::Caller;
use crate::gateway::{ProxyError, Reason};
use crate::runtime::Snapshot;
use crate::server::http::exchange::{Exchange, JSON};
use crate::server::http::head::Head;

const MAX_BODY_BYTES: usize = 16 << 10;
const DEFAULT_PAGE_SIZE: usize = 10;
const MAX_PAGE_SIZE: usize = 100;

/// `federation` is not read: peers' agents are in the catalog already.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Search {
    query: Query,
    page_size: Option<usize>,
    page_token: Option<String>,
}

#[derive(Deserialize)]
struct Query {
    text: String,
    filter: Option<BTreeMap<String, Value>>,
}

pub async fn answer(exchange: &mut Exchange<'_>, snapshot: &Arc<Snapshot>, route: Route<'_>) {
    exchange.record.operation = "Search";
    let (head, body) = match look_up(exchange, snapshot, route).await {
        Ok(body) => (Head::new(StatusCode::OK), body),
        Err(refusal) => {
            let code = exchange.note(&refusal).code;
            let (status, name) = match (code, code.status(Binding::Rest)) {
                (Code::UNSUPPORTED_OPERATION, _) => (StatusCode::NOT_IMPLEMENTED, "NOT_IMPLEMENTED".into()),
                (_, status @ StatusCode::BAD_REQUEST) => (status, "INVALID_ARGUMENT".into()),
                (_, status) => (status, refusal.reason.label().to_ascii_uppercase()),
            };
            (
                Head::new(status).retry_after(refusal.retry_after),
                json!({ "errorCode": name, "message": refusal.message }).to_string().into(),
            )
        }
    };
    exchange.respond(head.with_text(CACHE_CONTROL, "no-store"), JSON, body).await;
}

async fn look_up(exchange: &mut Exchange<'_>, snapshot: &Arc<Snapshot>, route: Route<'_>) -> Result<Bytes, ProxyError> {
    let principal = exchange.authenticate(snapshot).await?;
    let (config, caller) = (&snapshot.setup.config, principal.token_holder());
    match route {
        Route::Entry(identifier) => {
            let identifier = percent_decode_str(identifier).decode_utf8_lossy();
            let agent =
                snapshot.catalog.listed_for(caller).find(|agent| identifier.rsplit(':').next() == Some(&agent.name));
            let entry = agent.and_then(|agent| Some(entries::entry(agent, agent.card()?, &config.public_url)));
            entry
                .filter(|entry| entry["identifier"] == *identifier)
                .map(|entry| entry.to_string().into())
                .ok_or_else(ProxyError::no_such_agent)
        }
        Route::Search => {
            let buffer = Buffer::for_request(MAX_BODY_BYTES, principal.account(snapshot, &exchange.record).memory());
            let body = exchange.read_body(buffer, config).await?;
            let search =
                serde_json::from_slice(&body).map_err(|error| invalid(format!("the body is not a search: {error}")))?;
            let search = move |snapshot: &_, caller: Option<&_>| Ok(Document::render(&run(&search, snapshot, caller)?));
            Ok(in_account(snapshot, &principal, &exchange.record, search).await?.body)
        }
        _ => Err(ProxyError::new(Reason::Protocol(Code::UNSUPPORTED_OPERATION), "this registry has only /search")),
    }
}

fn run(
    Search { query, page_size, page_token }: &Search,
    snapshot: &Snapshot,
    caller: Option<&Caller>,
) -> Result<Value, ProxyError> {
    if query.text.trim().is_empty() || query.text.len() > MAX_QUERY_BYTES {
        return Err(invalid(format!("`query.text` must have 1 to {MAX_QUERY_BYTES} bytes")));
    }
    let skipped = page_token.as_deref().filter(|token| !token.is_empty()).map_or(Ok(0), str::parse::<u32>);
    let skipped = skipped.map_err(|_| invalid("`pageToken` is not one of ours".into()))? as usize;
    let size = page_size.filter(|size| *size > 0).unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE);
    let public = &snapshot.setup.config.public_url;
    let result = |Hit { agent, served, score }| {
        let mut entry = entries::entry(agent, &served.card, public);
        (entry["score"], entry["source"]) = (json!(score), json!(public.to_string()));
        entry
    };
    let publisher = json!(entries::publisher(public));
    let passes = |entry: &Value| {
        query.filter.iter().flatten().all(|(key, wanted)| {
            let held = each(if key == "publisher" { &publisher } else { &entry[key] });
            held.iter().any(|value| each(wanted).contains(value))
        })
    };
    let hits = catalog::search(snapshot.catalog.listed_for(caller), &query.text);
    let mut results = hits.into_iter().map(result).filter(passes).skip(skipped);
    let mut page = json!({ "results": results.by_ref().take(size).collect::<Value>() });
    if results.next().is_some() {
        page["pageToken"] = json!((skipped + size).to_string());
    }
    Ok(page)
}

/// A lone value counts as a list of one.
fn each(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn invalid(message: String) -> ProxyError {
    ProxyError::new(Reason::BadRequest, message)
}
