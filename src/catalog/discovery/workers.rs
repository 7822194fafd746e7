//! Keeps one background task per source, so that a slow or dead source delays no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::future::OptionFuture;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::discovered::DiscoveryStatus;
use super::fetch::Job;
use super::round::DiscoveryRound;
use crate::config::Config;
use crate::upstream::Upstream;

const FIRST_RETRY: Duration = Duration::from_millis(250);

type OnChange = Arc<dyn Fn() + Send + Sync>;

pub struct Discovery {
    runtime: Handle,
    on_change: OnChange,
    workers: HashMap<Arc<str>, Worker>,
}

struct Worker {
    job: watch::Sender<Job>,
    status: watch::Receiver<DiscoveryStatus>,
    task: AbortHandle,
}

impl Discovery {
    /// `on_change` is called whenever the catalog should be built again.
    pub fn new(runtime: Handle, on_change: impl Fn() + Send + Sync + 'static) -> Self {
        Self { runtime, on_change: Arc::new(on_change), workers: HashMap::new() }
    }

    /// Starts, updates and stops workers to match a config.
    pub fn follow<'a>(&mut self, config: &Arc<Config>, upstreams: impl Iterator<Item = &'a Arc<Upstream>>) {
        let mut before = std::mem::take(&mut self.workers);
        for upstream in upstreams.filter(|upstream| upstream.source.card.is_none() && upstream.source.publishes_any()) {
            let job = Job { upstream: upstream.clone(), config: config.clone() };
            let kept = config.aliases.sources.names(&upstream.source.name).find_map(|name| before.remove(&name));
            let kept = kept.filter(|it| it.job.borrow().upstream.has_same_target(upstream));
            let worker = match kept {
                Some(worker) => {
                    worker.job.send_if_modified(|current| {
                        !makes_same_requests(&std::mem::replace(current, job.clone()), &job)
                    });
                    worker
                }
                None => self.start(job),
            };
            self.workers.insert(upstream.source.name.clone(), worker);
        }
    }

    pub fn has_tried_all(&self) -> bool {
        self.workers.values().all(|worker| worker.status.borrow().is_tried)
    }

    pub fn status(&self, source: &str) -> Option<watch::Receiver<DiscoveryStatus>> {
        self.workers.get(source).map(|worker| worker.status.clone())
    }

    fn start(&self, job: Job) -> Worker {
        let (job, jobs) = watch::channel(job);
        let (report, status) = watch::channel(DiscoveryStatus::default());
        let task = self.runtime.spawn(work(jobs, report, self.on_change.clone())).abort_handle();
        Worker { job, status, task }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A reload that changes none of this must not send every source a request.
fn makes_same_requests(before: &Job, now: &Job) -> bool {
    let settings = |job: &Job| {
        let (source, catalog) = (&job.upstream.source, &job.config.catalog);
        let disabled: Vec<_> =
            source.per_agent.iter().filter(|(_, it)| !it.enabled).map(|(alias, _)| alias.clone()).collect();
        (
            source.published.clone(),
            disabled,
            catalog.refresh_secs,
            catalog.max_stale_secs,
            job.config.public_url.clone(),
        )
    };
    before.upstream.has_same_settings(&now.upstream) && settings(before) == settings(now)
}

async fn work(mut jobs: watch::Receiver<Job>, status: watch::Sender<DiscoveryStatus>, on_change: OnChange) {
    let mut round = DiscoveryRound::default();
    let (mut retries, mut link) = (None, jobs.borrow().upstream.link.as_ref().map(|link| link.changes()));
    loop {
        let job = jobs.borrow_and_update().clone();
        let report = |round: &DiscoveryRound, outcome: Option<&Result<(), String>>| {
            if update(&status, &job, round, outcome) {
                on_change();
            }
        };
        let run = async {
            let outcome = round.run(&job, |round| report(round, None)).await;
            report(&round, Some(&outcome));
            let refresh = job.config.catalog.refresh_secs.duration();
            let mut wait = refresh;
            if outcome.is_err() || round.is_incomplete() {
                let backoff = ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(refresh);
                wait = retries.get_or_insert_with(|| backoff.without_max_times().build()).next().unwrap_or(refresh);
            } else {
                retries = None;
            }
            if let (Err(_), Some(confirmed)) = (&outcome, round.confirmed()) {
                wait = wait.min(
                    job.config.catalog.max_stale_secs.duration().saturating_sub(confirmed.elapsed()).max(FIRST_RETRY),
                );
            }
            // Jitter keeps sources, and replicas of the proxy, from all fetching at once.
            tokio::time::sleep(wait.mul_f64(1.0 - fastrand::f64() / 5.0)).await;
        };
        // A new job ends the round at once: it may have withdrawn the right to make it.
        tokio::select! {
            biased;
            changed = jobs.changed() => if changed.is_err() { return } else { retries = None },
            Some(()) = OptionFuture::from(link.as_mut().map(|link| link.next())) => {
                retries = None;
                // The listings say whether it is offline.
                on_change();
            }
            () = run => {}
        }
    }
}

/// Returns whether the catalog or readiness is affected.
fn update(
    status: &watch::Sender<DiscoveryStatus>,
    job: &Job,
    round: &DiscoveryRound,
    outcome: Option<&Result<(), String>>,
) -> bool {
    let before = status.borrow().clone();
    let discovered = round.discovered();
    let has_same_agents = discovered.as_ref() == before.discovered.as_deref();
    let error = outcome.and_then(|outcome| outcome.clone().err());
    let source = &*job.upstream.source.name;
    match (&before.error, &error) {
        (before, Some(error)) if before.as_ref() != Some(error) => tracing::warn!(source, error, "discovery failed"),
        (Some(_), None) => tracing::info!(source, "discovery works again"),
        _ => {}
    }
    let is_tried = before.is_tried || outcome.is_some();
    let discovered = if has_same_agents { before.discovered } else { discovered.map(Arc::new) };
    status.send_replace(DiscoveryStatus { discovered, confirmed: round.confirmed(), error, is_tried });
    !has_same_agents || is_tried != before.is_tried
}
