//! What runs in the background besides discovery.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Setup, SharedState, swarmclaw, traces};
use crate::access::Keyring;
use crate::config::Issuer;
use crate::egress::Dialer;
use crate::{link, tasks, upstream};

/// Well within the second that a revocation or a stop may take.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// For the calls that a new stop has woken, each of which tells it of itself.
const TIME_TO_END_CALLS: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const FLUSH_INTERVAL: Duration = Duration::from_millis(125);
const HOSTED_POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct BackgroundTasks {
    runtime: Handle,
    shared: Arc<SharedState>,
    key_fetchers: HashMap<Arc<str>, KeyFetcher>,
}

struct KeyFetcher {
    keyring: Arc<Keyring>,
    dialer: Dialer,
    refresh: Duration,
    task: AbortHandle,
}

impl BackgroundTasks {
    pub fn start(runtime: Handle, shared: &Arc<SharedState>) -> Self {
        runtime.spawn(follow_pairings(shared.clone()));
        runtime.spawn(traces::export_forever(shared.clone()));
        runtime.spawn(swarmclaw::register_forever(shared.clone()));
        runtime.spawn(reconcile_hosted_tasks(shared.clone()));
        runtime.spawn(flush_backlog(shared.clone()));
        runtime.spawn(flush_activity(shared.clone()));
        runtime.spawn(follow_stops(shared.clone()));
        runtime.spawn(link::share_links(shared.snapshot().setup.network.linked.clone(), shared.store.clone()));
        Self { runtime, shared: shared.clone(), key_fetchers: HashMap::new() }
    }

    /// Not before the process has its listeners: an upgrade may yet be called off.
    pub fn deliver_webhooks(&self) {
        self.runtime.spawn(deliver(self.shared.clone()));
    }

    /// A reload that changes nothing about an issuer sends it no request.
    pub fn follow(&mut self, setup: &Setup) {
        let mut before = std::mem::take(&mut self.key_fetchers);
        for (issuer, keyring) in setup.callers.issuers.keyrings() {
            let Some(dialer) = setup.issuer_dialers.get(&issuer.name) else { continue };
            let is_same = |it: &KeyFetcher| {
                Arc::ptr_eq(&it.keyring, keyring) && it.dialer.dials_like(dialer) && it.refresh == issuer.refresh
            };
            let fetcher = before.remove(&issuer.name).filter(is_same).unwrap_or_else(|| {
                let task = self.runtime.spawn(fetch_keys(
                    issuer.clone(),
                    keyring.clone(),
                    dialer.clone(),
                    self.shared.clone(),
                ));
                KeyFetcher {
                    keyring: keyring.clone(),
                    dialer: dialer.clone(),
                    refresh: issuer.refresh,
                    task: task.abort_handle(),
                }
            });
            self.key_fetchers.insert(issuer.name.clone(), fetcher);
        }
    }
}

impl Drop for KeyFetcher {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn fetch_keys(issuer: Arc<Issuer>, keyring: Arc<Keyring>, dialer: Dialer, shared: Arc<SharedState>) {
    let backoff =
        ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(issuer.refresh).without_max_times();
    let mut retries = backoff.build();
    loop {
        let fetched = upstream::fetch_keys(&issuer, &dialer).await;
        if fetched.is_ok() {
            retries = backoff.build();
        }
        let wait = fetched.is_err().then(|| retries.next()).flatten().unwrap_or(issuer.refresh);
        if let Some(error) = fetched.as_ref().err().filter(|error| keyring.error().as_ref() != Some(error)) {
            tracing::warn!(issuer = &*issuer.name, error, "cannot fetch an issuer's keys");
        }
        if keyring.note(fetched) {
            shared.recheck_calls();
        }
        drop(timeout(wait, keyring.wanted.notified()).await);
    }
}

/// `legation pair` is another process, and so may be another proxy.
async fn follow_pairings(shared: Arc<SharedState>) {
    let (pairings, mut known) = (shared.snapshot().setup.callers.pairings.clone(), None);
    loop {
        let version = pairings.refresh(&shared.store).await.unwrap_or(known);
        if std::mem::replace(&mut known, version) != version {
            shared.recheck_calls();
        }
        let setup = shared.snapshot().setup.clone();
        let Setup { config, callers, .. } = &*setup;
        let is_defined = |caller: &str| {
            config.callers.contains_key(&*config.aliases.callers.resolve(caller))
                || callers.links.named(caller).is_some()
        };
        // The store logs its own errors.
        drop(pairings.track_absences(&shared.store, is_defined).await);
        next_tick(POLL_INTERVAL).await;
    }
}

async fn reconcile_hosted_tasks(shared: Arc<SharedState>) {
    loop {
        // The store logs its own errors.
        drop(shared.hosted.reconcile().await);
        next_tick(HOSTED_POLL_INTERVAL).await;
    }
}

async fn deliver(shared: Arc<SharedState>) {
    let pairings = shared.snapshot().setup.callers.pairings.clone();
    while pairings.refresh(&shared.store).await.is_err() || shared.read_stops().await.is_err() {
        sleep(Duration::from_secs(1)).await;
    }
    tasks::deliver_forever(&shared.store, &shared.hosted, |webhook| shared.route(webhook)).await;
}

async fn flush_backlog(shared: Arc<SharedState>) {
    loop {
        shared.store.flush_backlog().await;
        next_tick(FLUSH_INTERVAL).await;
    }
}

async fn flush_activity(shared: Arc<SharedState>) {
    loop {
        next_tick(POLL_INTERVAL).await;
        // The store logs its own errors.
        drop(shared.store.flush_activity(false).await);
    }
}

async fn follow_stops(shared: Arc<SharedState>) {
    let mut confirmed = Arc::<Vec<_>>::default();
    loop {
        // The store logs its own errors.
        drop(shared.read_stops().await);
        let stops = shared.stops.all();
        if stops != confirmed {
            sleep(TIME_TO_END_CALLS).await;
            stops.iter().filter(|it| !confirmed.contains(it)).for_each(|stop| shared.store.confirm(stop));
            confirmed = stops;
        }
        next_tick(POLL_INTERVAL).await;
    }
}

/// A wake-up costs more than a poll. So each waits for its next whole `period`, and the periods divide each other.
async fn next_tick(period: Duration) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let periods = START.elapsed().div_duration_f64(period).floor() + 1.0;
    sleep_until(*START + period.mul_f64(periods)).await;
}
