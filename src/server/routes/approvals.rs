//! `GET /approvals` and `POST /approvals/{id}`. They spend no rate, so that an open inbox takes nothing from its caller's sends.

use bytes::Bytes;
use http::StatusCode;
use http::header::CACHE_CONTROL;
use serde::Deserialize;
use serde_json::json;

use crate::access::{AuthError, Buffer};
use crate::gateway::{self, ProxyError, Reason, Verdict};
use crate::runtime::Snapshot;
use crate::server::http::exchange::{Exchange, JSON};
use crate::server::http::head::Head;

const MAX_BODY_BYTES: usize = 16 << 10;
const MAX_REASON_BYTES: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Decision {
    decision: Verdict,
    reason: Option<String>,
}

pub async fn answer(exchange: &mut Exchange<'_>, snapshot: &Snapshot, id: Option<&str>) {
    exchange.record.operation = if id.is_some() { "Decide" } else { "ListApprovals" };
    match serve(exchange, snapshot, id).await {
        Ok(body) => exchange.respond(Head::new(StatusCode::OK).with_text(CACHE_CONTROL, "no-store"), JSON, body).await,
        Err(refusal) => exchange.refuse(refusal, &[]).await,
    }
}

async fn serve(exchange: &mut Exchange<'_>, snapshot: &Snapshot, id: Option<&str>) -> Result<Bytes, ProxyError> {
    let (shared, principal) = (exchange.shared, exchange.authenticate(snapshot).await?);
    let approver = principal.require_token()?;
    let Some(id) = id else {
        let inbox =
            serde_json::to_vec(&gateway::inbox(shared, &snapshot.setup.config, approver).await?).unwrap_or_default();
        return Ok(approver.account.take(inbox.len())?.attach(inbox));
    };
    let body = exchange
        .read_body(Buffer::for_request(MAX_BODY_BYTES, approver.account.memory()), &snapshot.setup.config)
        .await?;
    let is_brief = |it: &Decision| it.reason.as_ref().is_none_or(|reason| reason.len() <= MAX_REASON_BYTES);
    let Decision { decision, reason } = serde_json::from_slice(&body).ok().filter(is_brief).ok_or_else(|| {
        let form = r#"the body is {"decision": "approve"} or {"decision": "deny"}"#;
        ProxyError::new(
            Reason::BadRequest,
            format!("{form}, and may have a `reason` of up to {MAX_REASON_BYTES} bytes"),
        )
    })?;
    // The token or the rule may have been taken away while the body was arriving.
    let setup = shared.snapshot().setup.clone();
    let approver = setup.callers.confirm(approver).ok_or(AuthError::Unknown)?;
    let reason = reason.as_deref().map(str::trim).filter(|reason| !reason.is_empty());
    let state = gateway::decide_on(shared, &setup.config, &approver, id, (decision, reason)).await?;
    Ok(json!({ "id": id, "state": state }).to_string().into())
}
