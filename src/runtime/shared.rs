//! The state that the request threads share with the supervisor.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use arc_swap::ArcSwap;
use chrono::{DateTime, Utc};
use tokio::sync::watch;

use super::Setup;
use super::stops::Stops;
use crate::access::Standing;
use crate::catalog::Catalog;
use crate::store::{Store, Unavailable, Webhook};
use crate::tasks::{Attempts, Holds, Hosted, Route};
use crate::telemetry::{Metrics, SourceHealth, Spans};

/// Everything that one request decides by. A new one takes its place when any of that changes.
pub struct Snapshot {
    pub setup: Arc<Setup>,
    pub catalog: Catalog,
    pub(super) last_load: Arc<Load>,
    pub(super) epoch: AtomicU64,
}

/// What is decided after it has been read needs no second look, until there is a later one.
#[derive(Clone, Copy)]
pub struct Epoch(pub(super) u64);

impl Snapshot {
    /// The latest in which this was the present snapshot.
    pub fn epoch(&self) -> Epoch {
        Epoch(self.epoch.load(Acquire))
    }

    /// Whether a send to this agent can be a stream. A held one always can, since that is the proxy's own.
    pub fn can_stream(&self, caller: &str, agent: &str) -> bool {
        self.catalog.find(agent).is_some_and(|it| it.streams() || self.setup.config.holds(caller, &it.name))
    }

    /// Asks of a webhook what would be asked of a call by whoever registered it.
    pub fn route(&self, webhook: &Webhook) -> Route {
        let (Setup { callers, network, accounts, .. }, agent) =
            (&*self.setup, &*self.setup.config.aliases.sources.resolve(&webhook.holder.agent));
        match callers.standing(&webhook.caller, webhook.claims.as_ref()) {
            Standing::Admitted(caller) if !caller.is_granted(agent) => Route::Closed,
            Standing::ShutOut => Route::Closed,
            Standing::Admitted(caller) if self.catalog.find(agent).is_some() => Route::Open(
                network.webhooks.clone(),
                self.setup.hub_of(&caller.name).cloned(),
                accounts.of_caller(&caller.name),
            ),
            Standing::Admitted(_) | Standing::Absent => Route::Paused,
        }
    }

    /// Sources that publish nothing are never contacted, and are left out.
    pub fn source_health(&self) -> impl Iterator<Item = SourceHealth<'_>> {
        let sections = self.catalog.sections().iter();
        let reached = sections.map(|(name, section)| SourceHealth {
            name,
            up: section.is_up(),
            agents: section.served().count(),
        });
        reached.chain(self.setup.unresolved.keys().map(|name| SourceHealth { name, up: false, agents: 0 }))
    }
}

/// The last attempt to read the config.
pub(super) struct Load {
    pub at: DateTime<Utc>,
    /// Empty if it was accepted.
    pub errors: Vec<String>,
    /// When the config that is serving was read.
    pub accepted_at: DateTime<Utc>,
}

/// In the order in which a process goes through them.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    Starting,
    Ready,
    Draining,
    Closing,
}

pub struct SharedState {
    pub metrics: Metrics,
    pub spans: Spans,
    pub store: Arc<Store>,
    pub hosted: Hosted,
    pub attempts: Attempts,
    pub holds: Holds,
    pub stops: Stops,
    /// Each clone stands for work that goes on without its caller, which a drain waits for.
    pub detached: Arc<()>,
    snapshot: ArcSwap<Snapshot>,
    phase: AtomicU8,
    /// Rises whenever an open call may have lost its right to go on.
    pub(super) epoch: watch::Sender<u64>,
}

impl SharedState {
    /// Nothing has been discovered yet.
    pub(super) fn new(setup: Arc<Setup>, store: Arc<Store>) -> Self {
        let at = Utc::now();
        let last_load = Arc::new(Load { at, errors: Vec::new(), accepted_at: at });
        let snapshot = Snapshot { catalog: setup.catalog(None, None), setup, last_load, epoch: 0.into() };
        let hosted = Hosted::new(store.clone());
        Self {
            metrics: Metrics::new(),
            spans: Spans::default(),
            attempts: Attempts::new(store.clone(), hosted.clone()),
            holds: Holds::new(store.clone(), hosted.clone()),
            hosted,
            stops: Stops::default(),
            store,
            detached: Arc::default(),
            snapshot: ArcSwap::from_pointee(snapshot),
            phase: AtomicU8::new(Phase::Starting as u8),
            epoch: watch::Sender::new(0),
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    /// No send is admitted before this has once succeeded.
    pub async fn read_stops(&self) -> Result<(), Unavailable> {
        if !self.stops.are_known() {
            self.attempts.load().await?;
        }
        if self.stops.refresh(&self.store).await? {
            self.recheck_calls();
        }
        Ok(())
    }

    /// A stopped caller's notifications wait, since its webhooks may be a thief's.
    pub fn route(&self, webhook: &Webhook) -> Route {
        let (snapshot, stops) = (self.snapshot(), self.stops.all());
        let mut of_callers = stops.iter().map(|stop| &stop.selector).filter(|it| it.caller.is_some());
        let caller = webhook.caller.lines().next().unwrap_or_default();
        let is_stopped = of_callers.any(|it| it.has_caller(caller, &snapshot.setup.config.aliases));
        match snapshot.route(webhook) {
            Route::Open(..) if is_stopped || !self.stops.are_known() => Route::Paused,
            route => route,
        }
    }

    /// Resolves once `check` gives something. That is asked again after each change of the snapshot, the pairings or the phase.
    pub async fn until<T>(&self, mut check: impl FnMut(&Snapshot) -> Option<T>) -> T {
        let mut changes = self.epoch.subscribe();
        loop {
            if let Some(found) = check(&self.snapshot()) {
                return found;
            }
            drop(changes.changed().await);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.metrics.open_connections.get() == 0
            && Arc::strong_count(&self.detached) == 1
            && !self.snapshot().setup.network.linked.is_relaying()
            && self.hosted.count() == 0
            && self.store.unwritten() == 0
    }

    pub fn is_ready(&self) -> bool {
        self.has_reached(Phase::Ready) && !self.has_reached(Phase::Draining)
    }

    pub fn is_draining(&self) -> bool {
        self.has_reached(Phase::Draining)
    }

    pub(super) fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Relaxed) >= phase as u8
    }

    pub(super) fn enter(&self, phase: Phase) {
        self.phase.fetch_max(phase as u8, Relaxed);
        self.recheck_calls();
    }

    pub(super) fn publish(&self, setup: Arc<Setup>, catalog: Catalog, last_load: Arc<Load>) {
        self.epoch.send_modify(|epoch| {
            *epoch += 1;
            self.snapshot.store(Arc::new(Snapshot { setup, catalog, last_load, epoch: (*epoch).into() }));
            // So that no call passes unchecked any more.
            *epoch += u64::from(self.has_reached(Phase::Closing));
        });
    }

    pub(super) fn recheck_calls(&self) {
        self.epoch.send_modify(|epoch| {
            *epoch += 1;
            if !self.has_reached(Phase::Closing) {
                self.snapshot.load().epoch.store(*epoch, Release);
            }
        });
    }
}
