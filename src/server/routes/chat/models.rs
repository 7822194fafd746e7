//! `GET /v1/models`, and one model by its name.

use std::sync::Arc;

use serde_json::{Value, json};

use super::output::Refusal;
use crate::access::AuthError;
use crate::catalog::{Agent, Document};
use crate::gateway::{self, ProxyError};
use crate::runtime::Snapshot;
use crate::server::http::exchange::Exchange;
use crate::server::routes::{documents, search};

pub async fn answer(exchange: &mut Exchange<'_>, snapshot: &Arc<Snapshot>, name: Option<&str>) {
    exchange.record.operation = "ListModels";
    match find(exchange, snapshot, name).await {
        Ok(document) => documents::serve(exchange, document, None, true, &snapshot.setup.config.public_url).await,
        Err(error) => Refusal::of_proxy(exchange, &error).respond(exchange).await,
    }
}

async fn find(
    exchange: &mut Exchange<'_>,
    snapshot: &Arc<Snapshot>,
    name: Option<&str>,
) -> Result<Document, ProxyError> {
    let principal = exchange.authenticate(snapshot).await?;
    let caller = principal.shared_caller().ok_or(AuthError::Tokenless)?;
    if let Some(name) = name {
        let agent = gateway::find(snapshot, &principal, name, &mut exchange.record)?;
        let is_listed = agent.served.is_some() && caller.is_granted(&agent.name);
        return is_listed.then(|| Document::render(&model(&agent))).ok_or_else(ProxyError::no_such_agent);
    }
    search::in_account(snapshot, &principal, &exchange.record, move |snapshot, _| {
        let models = Value::from_iter(snapshot.catalog.listed_for(Some(&caller)).map(model));
        Ok(Document::render(&json!({ "object": "list", "data": models })))
    })
    .await
}

fn model(agent: &Agent) -> Value {
    let description = agent.card().map(|card| &card.description);
    json!({ "id": agent.name, "object": "model", "created": 0, "owned_by": "legation", "description": description })
}
