//! `POST /mcp`: the MCP tools over streamable HTTP. Each request stands alone, and makes at most one call.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::call::{self, Received};
use super::search;
use crate::a2a::{Binding, Operation, ReplyFormat, task_api};
use crate::catalog::Document;
use crate::config::Config;
use crate::gateway::{self, Addressee, Decoded, Failure, Intent, ProxyError};
use crate::mcp::{Call, MAX_DISCOVERED, Message, Reply, Tools};
use crate::runtime::Snapshot;
use crate::server::http::exchange::{Exchange, JSON};
use crate::server::http::head::Head;

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// Where a client can get a token (RFC 9728). `None` if no issuer is configured.
pub fn metadata(config: &Config) -> Option<Document> {
    let issuers = config.issuers.values();
    let mut scopes = Vec::from_iter(issuers.clone().flat_map(|it| it.scopes()));
    scopes.sort_unstable();
    scopes.dedup();
    let mut metadata = json!({
        "resource": format!("{}/mcp", config.public_url),
        "resource_name": config.catalog.name,
        "authorization_servers": Value::from_iter(issuers.map(|it| it.issuer.as_str())),
        "bearer_methods_supported": ["header"],
    });
    if !scopes.is_empty() {
        metadata["scopes_supported"] = json!(scopes);
    }
    (!config.issuers.is_empty()).then(|| Document::render(&metadata))
}

pub async fn answer(exchange: &mut Exchange<'_>, snapshot: Arc<Snapshot>) {
    exchange.record.operation = "Mcp";
    let config = snapshot.setup.config.clone();
    if let Err(refusal) = serve(exchange, snapshot).await {
        let metadata = (!config.issuers.is_empty()).then(|| format!("{}{METADATA_PATH}/mcp", config.public_url));
        exchange.refuse_pointing_to(refusal, metadata.as_deref()).await;
    }
}

async fn serve(exchange: &mut Exchange<'_>, snapshot: Arc<Snapshot>) -> Result<(), ProxyError> {
    // MCP asks this of every request, with a token or without.
    gateway::refuse_foreign_page(&snapshot.setup.config, &exchange.request().headers)?;
    let (received, body) = call::receive(exchange, &snapshot, Intent::UNKNOWN).await?;
    let body = body.map_err(|error| received.admitted.check_rate().err().unwrap_or(error))?;
    // The tools run in a task of the library's, and hand their call to this one.
    let (calls, mut asked) = mpsc::channel(1);
    let tools = Tools::new(false, move |call| {
        let (reply, replied) = oneshot::channel();
        drop(calls.try_send((call, reply)));
        replied.map(|reply| reply.unwrap_or_else(|_| Err("the call was not made".into()))).boxed()
    });
    let mut request = Request::new(Full::new(body.clone()));
    (*request.method_mut(), *request.headers_mut()) = (Method::POST, exchange.request().headers.clone());
    *request.uri_mut() = exchange.request().uri.clone();
    let service = service(tools, body.len());
    let mut responding = pin!(service.handle(request));
    let account = received.admitted.identity().account.clone();
    let response = tokio::select! {
        response = &mut responding => {
            received.admitted.refund(body.len(), &exchange.shared.store).await;
            response
        }
        Some((call, reply)) = asked.recv() => {
            let result = match make(exchange, snapshot, received, call, body.len()).await {
                None => return Ok(()),
                // By this status, a client knows to ask its issuer for the scope.
                Some(Err(Failure::Proxy(error))) if error.missing_scope.is_some() => return Err(error),
                Some(result) => result.map_err(|failure| explain(exchange, failure)),
            };
            drop(reply.send(result));
            responding.await
        }
    };
    let (head, body) = response.into_parts();
    let content_type = if head.headers.get(CONTENT_TYPE).is_some_and(|it| it == JSON) { JSON } else { "text/plain" };
    let Ok(body) = body.collect().await;
    let body: Bytes = account.adopt(body.to_bytes().into());
    exchange.respond(Head::new(head.status), content_type, body).await;
    Ok(())
}

fn service(tools: Tools, body_bytes: usize) -> StreamableHttpService<Tools, NeverSessionManager> {
    let settings = StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(true);
    // The origin and the size have been checked.
    let settings = settings.disable_allowed_hosts().with_max_request_body_bytes(body_bytes);
    StreamableHttpService::new(move || Ok(tools.clone()), Arc::default(), settings)
}

/// `None` if the caller has left.
async fn make(
    exchange: &mut Exchange<'_>,
    snapshot: Arc<Snapshot>,
    received: Received,
    call: Call,
    bytes: usize,
) -> Option<Result<Reply, Failure>> {
    let (name, inbound, wait) = match call {
        Call::Discover { query, tag } => {
            received.admitted.refund(bytes, &exchange.shared.store).await;
            return Some(discover(exchange, &snapshot, &received, query, tag).await.map_err(Failure::Proxy));
        }
        Call::Task { operation, agent, id } => (agent, Ok(task_api::about_task(operation, &id)), None),
        Call::Send(Message { agent, text, task_id, context_id, wait }) => {
            let at_once = wait == Some(Duration::ZERO);
            let streams = !at_once && snapshot.can_stream(&received.admitted.identity().caller.name, &agent);
            let operation = if streams { Operation::SendStreaming } else { Operation::Send };
            (agent, task_api::send(json!(text), task_id, context_id, operation, at_once), wait)
        }
    };
    let decoded = inbound.map(|inbound| Decoded::new(inbound, Addressee::InBody { name, bytes })).map_err(Into::into);
    let reserved =
        match call::reserve(exchange, &snapshot, received, decoded, &mut ReplyFormat::using(Binding::Rest)).await {
            Ok(reserved) => reserved,
            Err(error) => return Some(Err(Failure::Proxy(error))),
        };
    drop(snapshot);
    let guard = reserved.guard();
    let outcome = gateway::run_to_task(exchange.shared, reserved, wait, |_| {}, pin!(exchange.hung_up())).await;
    if let Some(Err(Failure::Proxy(error))) = &outcome {
        exchange.record.refusal = Some(error.reason.label());
    }
    guard.report(&mut exchange.record);
    Some(outcome?.map(Reply::Task))
}

async fn discover(
    exchange: &mut Exchange<'_>,
    snapshot: &Arc<Snapshot>,
    received: &Received,
    text: String,
    tag: Option<String>,
) -> Result<Reply, ProxyError> {
    exchange.record.operation = "Search";
    let query = search::Query::new(text, Vec::from_iter(tag), Some(MAX_DISCOVERED))?;
    let search = move |snapshot: &_, caller: Option<&_>| Ok(query.results(snapshot, caller));
    let found = search::in_account(snapshot, received.admitted.principal(), &exchange.record, search).await?;
    Ok(Reply::Agents(serde_json::from_slice(&found.body).unwrap_or_default()))
}

/// As a tool's error, which the host shows its model. A status of 401 or 5xx would have it send again.
fn explain(exchange: &mut Exchange<'_>, failure: Failure) -> String {
    let (error, retry_after) = match failure {
        Failure::Proxy(refusal) => (exchange.note(&refusal), refusal.retry_after),
        Failure::Agent(error, retry_after) => (error, retry_after),
    };
    let wait = retry_after.map(|wait| format!("; try again in {} s", wait.as_secs_f64().ceil().max(1.0)));
    format!("{}{} ({})", error.message, wait.unwrap_or_default(), error.reason())
}
