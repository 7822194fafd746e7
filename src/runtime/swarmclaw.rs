//! Keeps a SwarmClaw's list of external agents in step with the catalog.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use serde_json::{Value, json};

use super::{SharedState, Snapshot};
use crate::catalog::Agent;
use crate::config::PublicUrl;
use crate::upstream::{Service, UpstreamError};

const PATH: &str = "/api/external-agents";
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// SwarmClaw shows a record as stale after three minutes.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(20);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// Five wrong keys would lock this machine out of SwarmClaw for as long.
const WRONG_KEY_INTERVAL: Duration = Duration::from_secs(15 * 60);

struct Registry {
    service: Service,
    /// By id, each as it was last registered. `None` until SwarmClaw has said which it has.
    records: Option<HashMap<String, Value>>,
    /// Of the snapshot that the records agree with.
    epoch: Option<u64>,
    next_round: Instant,
    is_failing: bool,
}

pub async fn register_forever(shared: Arc<SharedState>) {
    let mut registry: Option<Registry> = None;
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let snapshot = shared.snapshot();
        let Some(service) = snapshot.setup.swarmclaw.clone() else { continue };
        registry.take_if(|known| known.service != service);
        let fresh = || Registry { service, records: None, epoch: None, next_round: Instant::now(), is_failing: false };
        registry.get_or_insert_with(fresh).poll(&snapshot).await;
    }
}

impl Registry {
    async fn poll(&mut self, snapshot: &Snapshot) {
        let is_due = Instant::now() >= self.next_round;
        if !is_due && (self.is_failing || self.epoch == Some(snapshot.epoch().0)) {
            return;
        }
        let outcome = self.sync(snapshot, is_due).await;
        let wait = match &outcome {
            Ok(()) if !is_due => self.next_round.saturating_duration_since(Instant::now()),
            Ok(()) => HEARTBEAT_INTERVAL,
            Err(UpstreamError::Status { status, .. }) if UpstreamError::refuses_credential(*status) => {
                WRONG_KEY_INTERVAL
            }
            Err(_) => RETRY_INTERVAL,
        };
        (self.epoch, self.next_round) = (Some(snapshot.epoch().0), Instant::now() + wait);
        if !std::mem::replace(&mut self.is_failing, outcome.is_err())
            && let Err(failure) = outcome
        {
            let error = failure.to_string().replace("`token`", "`access_key`");
            tracing::warn!(error, "cannot register agents with SwarmClaw");
        }
    }

    async fn sync(&mut self, snapshot: &Snapshot, beats: bool) -> Result<(), UpstreamError> {
        let (service, public) = (&self.service, &snapshot.setup.config.public_url);
        let prefix = format!("{}-", public.lasting_id());
        let records = match &mut self.records {
            Some(records) => records,
            none => none.insert(left_by_earlier_runs(service, &prefix).await?),
        };
        // An agent whose source has not answered yet is not withdrawn.
        let withdrawn = records.keys().filter(|id| snapshot.catalog.find(&id[prefix.len()..]).is_none());
        for id in withdrawn.cloned().collect::<Vec<_>>() {
            is_known(service.request("DELETE", &format!("{PATH}/{id}"), None).await)?;
            records.remove(&id);
        }
        let post = async |path: &str, body: &Value| {
            service.request("POST", path, Some(("application/json", body.to_string().as_bytes()))).await
        };
        for agent in snapshot.catalog.sections().values().flat_map(|section| section.served()) {
            let id = format!("{prefix}{}", agent.name);
            let record = record(&id, agent, public);
            let is_there = records.get(&id) == Some(&record)
                && (!beats || is_known(post(&format!("{PATH}/{id}/heartbeat"), &json!({})).await)?);
            if !is_there {
                match post(&format!("{PATH}/register"), &record).await {
                    // It is tried again when the next heartbeat finds it missing.
                    Err(UpstreamError::Status {
                        status: StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE,
                        ..
                    }) => {
                        tracing::warn!(agent = &*agent.name, "SwarmClaw refuses an agent's record");
                    }
                    outcome => drop(outcome?),
                }
                records.insert(id, record);
            }
        }
        Ok(())
    }
}

async fn left_by_earlier_runs(service: &Service, prefix: &str) -> Result<HashMap<String, Value>, UpstreamError> {
    let list: Vec<Value> = serde_json::from_slice(&service.request("GET", PATH, None).await?)
        .map_err(|_| UpstreamError::Malformed("not a list"))?;
    let is_ours =
        |id: &&str| id.starts_with(prefix) && id.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
    Ok(list
        .iter()
        .filter_map(|record| record["id"].as_str())
        .filter(is_ours)
        .map(|id| (id.into(), Value::Null))
        .collect())
}

fn record(id: &str, agent: &Agent, public: &PublicUrl) -> Value {
    let card = agent.card();
    json!({
        "id": id,
        "name": agent.name,
        "sourceType": "a2a",
        "transport": "http",
        "endpoint": public.agent(&agent.name),
        "capabilities": agent.skills().iter().map(|skill| &skill.id).collect::<Vec<_>>(),
        "labels": agent.tags(),
        "version": card.map(|card| &card.version),
        "metadata": { "description": card.map(|card| &card.description), "agentCardUrl": public.card(&agent.name) },
    })
}

fn is_known<T>(outcome: Result<T, UpstreamError>) -> Result<bool, UpstreamError> {
    match outcome {
        Err(UpstreamError::Status { status: StatusCode::NOT_FOUND, .. }) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}
