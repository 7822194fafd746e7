//! Records as the script takes and gives them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::Utc;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::a2a::State;
use crate::config::StateSettings;
use crate::store::pairing::MAX_PAIRINGS;
use crate::store::{
    MAX_QUEUED_BYTES_PER_WEBHOOK, MAX_QUEUED_PER_WEBHOOK, MAX_WEBHOOKS_PER_TASK, PairingStep, Record, Task,
    UNCONFIRMED_WEBHOOK_SECS, Unavailable,
};

/// One operation of the script.
pub struct Operation<'a> {
    pub name: &'static str,
    pub arguments: Value,
    /// Kept out of the JSON, which the script would have to parse.
    pub texts: Vec<Cow<'a, str>>,
}

impl<'a> Operation<'a> {
    pub fn new(name: &'static str, arguments: Value) -> Self {
        Self { name, arguments, texts: Vec::new() }
    }

    /// `host` is the process that writes.
    pub fn writing(record: &'a Record, host: &str, settings: &StateSettings) -> Self {
        let mut operation = match record {
            Record::Context { source, id, owner, replica } => {
                Self::new("put_context", json!({ "source": source, "id": id, "owner": owner, "replica": replica }))
            }
            Record::Task { source, task, body } => {
                Self::new("put_task", json!({ "task": StoredTask::of(source, task), "host": host })).with(body)
            }
            Record::End { source, task, body, notifications } => {
                // Webhooks of one version all get the same body, which may be large.
                let bodies: BTreeSet<_> = notifications.iter().map(|(_, body)| body).collect();
                let webhook = |(key, body): &(String, String)| json!({ "key": key, "body": bodies.iter().position(|it| *it == body) });
                let webhooks: Value = notifications.iter().map(webhook).collect();
                let arguments = json!({ "task": StoredTask::of(source, task), "host": host, "webhooks": webhooks });
                Self::new("end_task", arguments).with([body]).with(bodies)
            }
            Record::Webhook(webhook) => Self::new("put_webhook", json!({ "webhook": webhook })),
            Record::WebhookRemoved { source, task_id, config_id } => {
                Self::new("remove_webhook", json!({ "source": source, "task_id": task_id, "config_id": config_id }))
            }
            Record::Notification { key, body } => Self::new("notify", json!({ "key": key })).with([body]),
            // As a wait, since the queue goes by Redis's clock.
            Record::Attempt { id, retry_at } => {
                let wait_ms = retry_at.map(|at| at - Utc::now().timestamp_millis());
                Self::new("attempt", json!({ "id": id.to_string(), "wait_ms": wait_ms }))
            }
            Record::Pairing(step) => return Self::pairing(step),
        };
        operation.arguments["limits"] = json!({
            "retention": settings.retention.as_secs(),
            "unconfirmed": UNCONFIRMED_WEBHOOK_SECS,
            "webhooks": MAX_WEBHOOKS_PER_TASK,
            "queued": MAX_QUEUED_PER_WEBHOOK,
            "webhook_bytes": MAX_QUEUED_BYTES_PER_WEBHOOK,
            "queue_bytes": settings.max_bytes / 4,
        });
        operation
    }

    fn pairing(step: &PairingStep) -> Self {
        let (name, id, pairing) = match step {
            PairingStep::Offer(pairing) => ("offer", &pairing.id, Some(pairing)),
            PairingStep::Redeem(pairing) => ("redeem", &pairing.id, Some(pairing)),
            PairingStep::Revoke { id } => ("revoke", id, None),
        };
        // Random, so that an emptied Redis does not count through the same versions again.
        let version = fastrand::i64(1..).to_string();
        let expires_at = pairing.map(|it| it.at);
        let arguments = json!({ "id": id, "version": version, "expires_at": expires_at, "limit": MAX_PAIRINGS });
        Self { name, arguments, texts: vec![json!(pairing).to_string().into()] }
    }

    fn with(mut self, texts: impl IntoIterator<Item = &'a String>) -> Self {
        self.texts.extend(texts.into_iter().map(Into::into));
        self
    }
}

#[derive(Deserialize, Serialize)]
struct StoredTask {
    source: Arc<str>,
    id: String,
    agent: Arc<str>,
    owner: Arc<str>,
    replica: Option<Arc<str>>,
    context_id: Option<String>,
    state: i64,
    at: String,
    is_hosted: bool,
}

impl StoredTask {
    fn of(source: &Arc<str>, task: &Task) -> Self {
        let Task { id, agent, owner, replica, context_id, state, status_at, is_hosted } = task.clone();
        let (state, at) = (state.number().into(), sortable(status_at));
        Self { source: source.clone(), id, agent, owner, replica, context_id, state, at, is_hosted }
    }
}

pub fn read_task(json: &str) -> Result<Task, Unavailable> {
    let StoredTask { id, agent, owner, replica, context_id, state, at, is_hosted, .. } = read(json)?;
    let status_at = (u64::from_str_radix(&at, 16).map_err(|_| damaged())? as i64) ^ i64::MIN;
    let state = state.try_into().ok().and_then(State::numbered).unwrap_or(State::UNSPECIFIED);
    Ok(Task { id, agent, owner, replica, context_id, state, status_at, is_hosted })
}

/// Text that sorts as the time does.
pub fn sortable(time: i64) -> String {
    format!("{:016x}", time ^ i64::MIN)
}

/// The parser's own error is left out: it could quote a caller's credentials.
pub fn read<T: DeserializeOwned>(json: &str) -> Result<T, Unavailable> {
    serde_json::from_str(json).map_err(|_| damaged())
}

fn damaged() -> Unavailable {
    Unavailable("a record in Redis is damaged".into())
}
