//! Delivers queued notifications: at least once, and in order for each webhook.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::registration::{credentials, settings};
use super::{Hosted, LoadError, at_hub, notification};
use crate::a2a::{Version, rest};
use crate::access::{Account, offload};
use crate::egress::Dialer;
use crate::link::Hub;
use crate::store::{Busy, Delivery, MAX_RETRY_WAIT, Store, Webhook};
use crate::upstream::HttpClient;

const MAX_IN_FLIGHT: usize = 512;
const MAX_IN_FLIGHT_PER_CALLER: usize = 8;
/// Past this many in all, each caller gets only one, so that slow receivers hold up no other caller's.
const CROWDED: usize = 64;
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// 22 attempts, in about two hours.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(MAX_RETRY_WAIT)
    .with_max_times(21);

/// What the present config makes of a webhook.
pub enum Route {
    /// With the hub whose link its caller stands for, if any.
    Open(Dialer, Option<Arc<Hub>>, Arc<Account>),
    /// Its caller or agent is missing, perhaps only while a file is rewritten. It counts as a receiver that is down.
    Paused,
    /// A call of its caller's would be refused.
    Closed,
}

pub async fn deliver_forever(store: &Store, hosted: &Hosted, route: impl Fn(&Webhook) -> Route) {
    let mut attempts = FuturesUnordered::new();
    let mut in_flight = HashMap::new();
    loop {
        // Asking keeps this process's deliveries from others, so it asks even when it can take no more.
        loop {
            let limit = (MAX_IN_FLIGHT - in_flight.len()).min(CROWDED);
            let due = store.lease(busy(&in_flight), limit).await.unwrap_or_default();
            if due.is_empty() {
                break;
            }
            for delivery in due {
                in_flight.insert(delivery.id, delivery.webhook.holder.account.clone());
                attempts.push(attempt(store, hosted, route(&delivery.webhook), delivery));
            }
        }
        tokio::select! {
            Some(done) = attempts.next() => drop(in_flight.remove(&done)),
            () = store.notification_queued() => {}
            () = tokio::time::sleep(POLL_INTERVAL) => {}
        }
    }
}

fn busy(in_flight: &HashMap<i64, Arc<str>>) -> Busy {
    let (most, mut counts) = (if in_flight.len() < CROWDED { MAX_IN_FLIGHT_PER_CALLER } else { 1 }, HashMap::new());
    in_flight.values().for_each(|account| *counts.entry(account).or_insert(0) += 1);
    let full = counts.into_iter().filter(|(_, count)| *count >= most).map(|(account, _)| account.clone());
    Busy { deliveries: in_flight.keys().copied().collect(), accounts: full.collect() }
}

/// Returns the delivery's id.
async fn attempt(store: &Store, hosted: &Hosted, route: Route, delivery: Delivery) -> i64 {
    let (Delivery { id, webhook, attempts, .. }, caller) = (&delivery, &*delivery.webhook.holder.account);
    let outcome = match &route {
        Route::Open(dialer, hub, account) => match load(store, hosted, &delivery, account).await {
            Ok(Some(body)) => post(dialer, hub.as_deref(), webhook, &body).await,
            Ok(None) => Ok(()),
            Err(error) => Err(format!("its body cannot be read now: {error}")),
        },
        Route::Paused => Err("its caller or agent is not in the config".into()),
        Route::Closed => {
            tracing::info!(caller, "a withdrawn caller's notification was dropped");
            Ok(())
        }
    };
    let retry_after = RETRIES.build().nth(*attempts as usize).filter(|_| outcome.is_err());
    let gives_up = outcome.is_err() && retry_after.is_none();
    // The URL is the caller's secret, so the log has only who and why.
    if let Some(error) = outcome.err().filter(|_| *attempts == 0 || gives_up) {
        tracing::warn!(caller, agent = &*webhook.holder.agent, error, gives_up, "a notification was not delivered");
    }
    if gives_up && matches!(route, Route::Paused) {
        store.remove_webhooks(vec![webhook.key.clone()]).await;
    }
    // It stays in flight meanwhile, or it would be delivered again and again.
    while store.end_attempt(*id, retry_after).await.is_err() {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    *id
}

/// `None` if there is nothing left to tell.
async fn load(
    store: &Store,
    hosted: &Hosted,
    delivery: &Delivery,
    account: &Arc<Account>,
) -> Result<Option<Bytes>, LoadError> {
    let Webhook { holder, task_id, .. } = &delivery.webhook;
    if let Some(bytes) = delivery.body_bytes {
        let memory = account.take(bytes)?;
        return Ok(store.notification(delivery.id).await?.map(|body| memory.attach(body)));
    }
    let Some(id) = task_id else { return Ok(None) };
    let Some(record) = store.task(holder, id).await? else { return Ok(None) };
    let (task, webhook, account) = (hosted.load(&record, account).await?, delivery.webhook.clone(), account.clone());
    let write = move |task: super::HostedTask| {
        let body = notification::of_task(&webhook, task.object());
        body.ok().map(|body| account.adopt(body.into()))
    };
    Ok(offload(task.json.len(), move || write(task)).await)
}

async fn post(dialer: &Dialer, hub: Option<&Hub>, webhook: &Webhook, body: &[u8]) -> Result<(), String> {
    let settings = settings(webhook);
    let mut headers = credentials(&settings);
    headers.push((
        "Content-Type",
        if webhook.version == Version::V1 { rest::CONTENT_TYPE } else { "application/json" }.into(),
    ));
    let url = settings.text("url").unwrap_or_default();
    let (dialer, address) = match hub.and_then(|hub| Some((&hub.dialer, at_hub(&url, &hub.link.url)?))) {
        Some(at_hub) => at_hub,
        None => (dialer, url.parse()?),
    };
    HttpClient::post(dialer, &address, &headers, body).deliver().await.map_err(|error| error.to_string())
}
