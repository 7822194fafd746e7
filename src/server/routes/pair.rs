//! Trades a pairing code for a token. Replies have ZeroClaw's shapes, so that its clients work.

use std::time::Duration;

use http::StatusCode;
use http::header::CACHE_CONTROL;
use serde::Deserialize;
use serde_json::json;

use crate::a2a::Binding;
use crate::access::{Buffer, PairingError, name_pairing, paired_peer};
use crate::gateway::{self, ProxyError, Reason};
use crate::runtime::Snapshot;
use crate::server::http::exchange::{Exchange, JSON};
use crate::server::http::head::Head;
use crate::store::Pairing;

const MAX_BODY_BYTES: usize = 16 << 10;

/// Where the code is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Header,
    Body,
}

#[derive(Deserialize)]
struct Application {
    code: String,
    device_name: Option<String>,
}

pub async fn answer(exchange: &mut Exchange<'_>, snapshot: &Snapshot, form: Form) {
    exchange.record.operation = "Pair";
    let (head, body) = match pair(exchange, snapshot, form).await {
        Ok((pairing, token)) => {
            let message = "Send this token as `Authorization: Bearer TOKEN`. It is not shown again.";
            let mut body = json!({ "paired": true, "persisted": true, "token": token, "message": message });
            paired_peer(&pairing.caller).into_iter().for_each(|peer| body["link"] = json!(peer));
            (Head::new(StatusCode::OK), body)
        }
        Err(refusal) => {
            let status = exchange.note(&refusal).code.status(Binding::Rest);
            let status = if form == Form::Body && refusal.reason == Reason::WrongPairingCode {
                StatusCode::BAD_REQUEST
            } else {
                status
            };
            let mut body = json!({ "paired": false, "error": refusal.message });
            refusal
                .retry_after
                .into_iter()
                .for_each(|wait| body["retry_after"] = json!(wait.as_secs_f64().ceil() as u64));
            (Head::new(status).retry_after(refusal.retry_after), body)
        }
    };
    exchange.respond(head.with_text(CACHE_CONTROL, "no-store"), JSON, body.to_string().into()).await;
}

async fn pair(exchange: &mut Exchange<'_>, snapshot: &Snapshot, form: Form) -> Result<(Pairing, String), ProxyError> {
    gateway::count_unauthenticated(snapshot, &exchange.shared.store, &exchange.record).await?;
    let (callers, config) = (&snapshot.setup.callers, &snapshot.setup.config);
    let Application { code, device_name } = match form {
        Form::Header => {
            let code = exchange.request().headers.get("x-pairing-code").and_then(|it| it.to_str().ok());
            Application { code: code.unwrap_or_default().into(), device_name: None }
        }
        Form::Body => {
            let buffer = Buffer::for_request(
                MAX_BODY_BYTES,
                snapshot.setup.accounts.of_address(exchange.record.client).memory(),
            );
            let body = exchange.read_body(buffer, config).await?;
            serde_json::from_slice(&body)
                .map_err(|_| ProxyError::new(Reason::BadRequest, r#"the body is {"code": "..."}"#))?
        }
    };
    let (store, client) = (&exchange.shared.store, exchange.record.client);
    let redeemed =
        callers.pairings.redeem(store, client, &code, device_name.as_deref(), |it| callers.can_pair(it)).await;
    let (pairing, token) = redeemed.map_err(|unpaired| {
        let refusal = |reason| ProxyError::new(reason, unpaired.to_string());
        match &unpaired {
            PairingError::WrongCode => refusal(Reason::WrongPairingCode),
            PairingError::LockedOut(wait) => refusal(Reason::RateLimited).retry_after(*wait),
            PairingError::Unavailable(cause) => {
                refusal(Reason::StateUnavailable).detail(cause).retry_after(Duration::from_secs(1))
            }
        }
    })?;
    tracing::info!(token = %name_pairing(&pairing), caller = pairing.caller, device = pairing.device, %client, "paired");
    Ok((pairing, token))
}
