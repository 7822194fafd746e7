//! The one thread that replaces the snapshot: after a reload, a discovery or an expiry.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use tokio::runtime::Handle;

use super::background::BackgroundTasks;
use super::shared::{Load, Phase};
use super::watcher::Watcher;
use super::{Setup, SharedState, Snapshot};
use crate::catalog::Discovery;
use crate::config::{self, Config, Inputs, LogFormat};
use crate::egress::SystemRoots;
use crate::store::{Event, EventKind, Store};
use crate::telemetry::{log, printable};

/// A dead source must not keep the proxy out of its load balancer.
const MAX_TIME_TO_READY: Duration = Duration::from_secs(5);

/// A flag that wakes the thread that made it.
#[derive(Clone)]
pub struct WakeFlag {
    is_set: Arc<AtomicBool>,
    thread: Thread,
}

impl WakeFlag {
    pub fn new() -> Self {
        Self { is_set: Arc::default(), thread: thread::current() }
    }

    pub fn set(&self) {
        self.is_set.store(true, Ordering::Release);
        self.thread.unpark();
    }

    /// Whether it was set since it was last taken.
    pub fn take(&self) -> bool {
        self.is_set.swap(false, Ordering::Acquire)
    }
}

pub struct Supervisor {
    path: PathBuf,
    shared: Arc<SharedState>,
    roots: SystemRoots,
    discovery: Discovery,
    background: BackgroundTasks,
    discovered: WakeFlag,
    watcher: Watcher,
    touched: WakeFlag,
    owes_reload: bool,
    ready_by: Instant,
    next_expiry: Option<DateTime<Utc>>,
    /// What the log has already said about the present snapshot.
    reported: HashSet<String>,
}

impl Supervisor {
    /// `config` was read from `path` and `inputs`. Discovery runs on `background`.
    pub fn start(
        path: PathBuf,
        config: Config,
        mut inputs: Inputs,
        roots: SystemRoots,
        store: Arc<Store>,
        background: Handle,
    ) -> Self {
        let (discovered, touched) = (WakeFlag::new(), WakeFlag::new());
        let setter = |flag: &WakeFlag| {
            let flag = flag.clone();
            move || flag.set()
        };
        let setup = Arc::new(Setup::build(Arc::new(config), &roots, None, &mut inputs));
        let shared = Arc::new(SharedState::new(setup.clone(), store));
        let last_load = shared.snapshot().last_load.clone();
        let mut supervisor = Self {
            path,
            background: BackgroundTasks::start(background.clone(), &shared),
            shared,
            roots,
            discovery: Discovery::new(background.clone(), setter(&discovered)),
            discovered,
            watcher: Watcher::new(setter(&touched)),
            touched,
            owes_reload: false,
            ready_by: Instant::now() + MAX_TIME_TO_READY,
            next_expiry: None,
            reported: HashSet::new(),
        };
        supervisor.apply(setup, last_load, inputs);
        supervisor
    }

    pub fn shared(&self) -> &Arc<SharedState> {
        &self.shared
    }

    /// Sleeps until there is work, a flag is set or `timeout` runs out, and does the work.
    pub fn step(&mut self, timeout: Duration) {
        let starting = (!self.shared.has_reached(Phase::Ready)).then_some(self.ready_by);
        let wake_at = starting.map_or(self.watcher.next_look(), |it| it.min(self.watcher.next_look()));
        thread::park_timeout(wake_at.saturating_duration_since(Instant::now()).min(timeout));
        if self.touched.take() {
            self.watcher.look_soon();
        }
        if self.watcher.has_settled_change() || self.owes_reload {
            self.reload();
        }
        let now = Utc::now();
        if self.discovered.take() || self.next_expiry.is_some_and(|expiry| expiry <= now) {
            let before = self.shared.snapshot();
            self.next_expiry = before.setup.next_expiry(now);
            self.publish(before.setup.clone(), before.last_load.clone(), Some(&before));
        }
        if starting.is_some_and(|ready_by| ready_by <= Instant::now()) {
            self.shared.enter(Phase::Ready);
        }
    }

    pub fn reload(&mut self) {
        let before = self.shared.snapshot().setup.clone();
        let mut inputs = Inputs::default();
        let (config, errors) = match config::load(&self.path, Some(&before.config), &mut inputs) {
            Ok(config) => {
                let errors = config.rejected_keys.lines();
                (Arc::new(config), errors)
            }
            // The last good config reads its secrets again, so that a revocation never waits on a typo.
            Err(errors) => (before.config.clone(), errors.lines()),
        };
        let setup = Arc::new(Setup::build(config, &self.roots, Some(&before), &mut inputs));
        if !std::mem::replace(&mut self.owes_reload, inputs.lacks_resources) && inputs.lacks_resources {
            tracing::error!("the reload waits: there are no file descriptors left to read the config with");
        }
        if self.owes_reload {
            return;
        }
        let at = Utc::now();
        let accepted_at = if errors.is_empty() { at } else { self.shared.snapshot().last_load.accepted_at };
        let last_load = Arc::new(Load { at, errors, accepted_at });
        self.apply(setup.clone(), last_load.clone(), inputs);
        self.shared.metrics.count_reload(last_load.errors.is_empty());
        for error in &last_load.errors {
            tracing::error!("config rejected, the last good one keeps serving: {error}");
        }
        let changes = setup.changes_since(&before);
        match (last_load.errors.is_empty(), &changes) {
            (true, changes) => tracing::info!(changes = changes.as_deref().unwrap_or("none"), "config reloaded"),
            (false, Some(changes)) => tracing::info!(changes, "secrets reloaded"),
            (false, None) => {}
        }
        let state = Some(if last_load.errors.is_empty() { "ok" } else { "rejected" }.into());
        self.shared.store.activity.note(Event {
            state,
            reason: changes.map(Into::into),
            ..Event::now(EventKind::Reload)
        });
    }

    pub fn deliver_webhooks(&self) {
        self.background.deliver_webhooks();
    }

    /// `/readyz` fails from now on, and connections are not kept alive.
    pub fn begin_drain(&self) {
        self.shared.enter(Phase::Draining);
    }

    pub fn end_open_calls(&self) {
        self.shared.enter(Phase::Closing);
    }

    fn apply(&mut self, setup: Arc<Setup>, last_load: Arc<Load>, inputs: Inputs) {
        log::use_json(setup.config.log.format == LogFormat::Json);
        self.watcher.follow(inputs);
        self.background.follow(&setup);
        self.discovery.follow(&setup.config, setup.upstreams());
        self.next_expiry = setup.next_expiry(Utc::now());
        self.publish(setup, last_load, None);
    }

    fn publish(&mut self, setup: Arc<Setup>, last_load: Arc<Load>, before: Option<&Snapshot>) {
        // Asked first, so that the catalog holds everything that readiness promises.
        let is_tried = self.discovery.has_tried_all();
        let catalog = setup.catalog(Some(&self.discovery), before.map(|it| &it.catalog));
        let withheld = catalog.sections().values().flat_map(|section| &section.withheld);
        let withheld = withheld.map(|(name, reason)| printable(&format!("{name} is withheld: {reason}")));
        let notices: Vec<_> = setup.all_warnings(&catalog).into_iter().chain(withheld).collect();
        self.shared.publish(setup, catalog, last_load);
        if is_tried && !self.shared.has_reached(Phase::Ready) {
            self.shared.enter(Phase::Ready);
        }
        for notice in notices.iter().filter(|notice| !self.reported.contains(*notice)) {
            tracing::warn!("{notice}");
        }
        self.reported = notices.into_iter().collect();
    }
}
