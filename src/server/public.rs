//! Sends each request on the public listener to what answers it.

use std::sync::Arc;

use http::{Method, StatusCode};

use super::exchange::{Exchange, Head};
use super::route::Route;
use super::{browser, calls, documents};
use crate::gateway::{self, Reason, Refusal};
use crate::runtime::Snapshot;

pub async fn answer(exchange: &mut Exchange<'_>, snapshot: Arc<Snapshot>) {
    let uri = exchange.request().uri.clone();
    match Route::of(uri.path(), &snapshot.setup.config) {
        Some(Route::Call(name)) if exchange.request().method == Method::POST => {
            let name = name.to_owned();
            calls::answer(exchange, snapshot, &name).await;
        }
        // Boxed, so that its state does not add to that of every open stream.
        route => Box::pin(answer_other(exchange, &snapshot, route)).await,
    }
}

async fn answer_other(exchange: &mut Exchange<'_>, snapshot: &Snapshot, route: Option<Route<'_>>) {
    let reads = matches!(exchange.request().method, Method::GET | Method::HEAD);
    if let (Some(probe @ (Route::Health | Route::Ready)), true) = (route, reads) {
        exchange.leave_unrecorded();
        let well = probe == Route::Health || exchange.live.is_ready();
        let (status, text) =
            if well { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") };
        return exchange.respond(Head::new(status), "text/plain", text.into()).await;
    }
    if let Some(head) = browser::preflight(exchange.request()) {
        return drop(exchange.respond_with_head(head).await);
    }
    let (request, record) = exchange.request_and_record();
    let visitor = match gateway::recognize(snapshot, &request.headers, record) {
        Ok(visitor) => visitor,
        Err(refusal) => return exchange.refuse(refusal, None).await,
    };
    let config = &snapshot.setup.config;
    let not_found =
        |what| Refusal::new(Reason::NotFound, format!("{what}; the catalog is at {}", config.public_url.catalog()));
    let (operation, document) = match route {
        None => ("none", Err(not_found("there is nothing at this path"))),
        // The same for every name, so that it reveals none.
        Some(Route::Call(name)) => {
            let message = format!("an agent takes POST; its card is at {}", config.public_url.card(name));
            return exchange.refuse(Refusal::new(Reason::MethodNotAllowed, message), Some("POST")).await;
        }
        Some(Route::Catalog) if reads => ("GetCatalog", Ok(snapshot.catalog.listing(visitor.token_holder()).catalog)),
        Some(Route::AgentList) if reads => ("ListAgents", Ok(snapshot.catalog.listing(visitor.token_holder()).agents)),
        Some(Route::Card(name)) if reads => {
            let name = name
                .or(config.catalog.default_agent.as_deref())
                .ok_or_else(|| not_found("this proxy is not one agent"));
            ("GetAgentCard", name.and_then(|name| gateway::card(snapshot, &visitor, name, &mut exchange.record)))
        }
        Some(_) => {
            return exchange
                .refuse(Refusal::new(Reason::MethodNotAllowed, "this path takes GET"), Some("GET, HEAD"))
                .await;
        }
    };
    exchange.record.operation = operation;
    match document {
        Ok(document) => documents::serve(exchange, document, visitor.token_holder().is_some()).await,
        Err(refusal) => exchange.refuse(refusal, None).await,
    }
}
