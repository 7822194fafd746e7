//! Keeps one background task per source, so that a slow or dead source delays no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::fetch::Job;
use super::roster::Findings;
use super::survey::Survey;
use crate::config::Config;
use crate::upstream::Link;

const FIRST_RETRY: Duration = Duration::from_millis(250);

type OnChange = Arc<dyn Fn() + Send + Sync>;

pub struct Discovery {
    runtime: Handle,
    on_change: OnChange,
    workers: HashMap<Arc<str>, Worker>,
}

struct Worker {
    job: watch::Sender<Job>,
    findings: watch::Receiver<Findings>,
    task: AbortHandle,
}

impl Discovery {
    /// `on_change` is called whenever the catalog should be built again.
    pub fn new(runtime: Handle, on_change: impl Fn() + Send + Sync + 'static) -> Self {
        Self { runtime, on_change: Arc::new(on_change), workers: HashMap::new() }
    }

    /// Starts, redirects and stops workers to match a config.
    pub fn follow<'a>(&mut self, config: &Arc<Config>, links: impl Iterator<Item = &'a Arc<Link>>) {
        let mut before = std::mem::take(&mut self.workers);
        for link in links.filter(|link| link.source.card.is_none() && link.source.publishes_any()) {
            let job = Job { link: link.clone(), config: config.clone() };
            let kept = before.remove(&link.source.name).filter(|it| it.job.borrow().link.leads_to_same_place(link));
            let worker = match kept {
                Some(worker) => {
                    worker
                        .job
                        .send_if_modified(|current| !asks_the_same(&std::mem::replace(current, job.clone()), &job));
                    worker
                }
                None => self.start(job),
            };
            self.workers.insert(link.source.name.clone(), worker);
        }
    }

    pub fn has_surveyed_all(&self) -> bool {
        self.workers.values().all(|worker| worker.findings.borrow().surveyed)
    }

    pub(super) fn findings(&self, source: &str) -> Option<watch::Receiver<Findings>> {
        self.workers.get(source).map(|worker| worker.findings.clone())
    }

    fn start(&self, job: Job) -> Worker {
        let (job, jobs) = watch::channel(job);
        let (report, findings) = watch::channel(Findings::default());
        let task = self.runtime.spawn(work(jobs, report, self.on_change.clone())).abort_handle();
        Worker { job, findings, task }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A reload that changes none of this must not send every source a request.
fn asks_the_same(before: &Job, now: &Job) -> bool {
    let wishes = |job: &Job| {
        let (source, catalog) = (&job.link.source, &job.config.catalog);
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
    before.link.asks_the_same_way(&now.link) && wishes(before) == wishes(now)
}

async fn work(mut jobs: watch::Receiver<Job>, findings: watch::Sender<Findings>, on_change: OnChange) {
    let mut survey = Survey::default();
    let mut retry = FIRST_RETRY;
    loop {
        let job = jobs.borrow_and_update().clone();
        let report = |survey: &Survey, outcome: Option<&Result<(), String>>| {
            if update(&findings, &job, survey, outcome) {
                on_change();
            }
        };
        let round = async {
            let outcome = survey.run(&job, |survey| report(survey, None)).await;
            report(&survey, Some(&outcome));
            let refresh = job.config.catalog.refresh_secs.duration();
            let mut wait = refresh;
            if outcome.is_err() || survey.is_incomplete() {
                wait = retry.min(refresh);
                retry = wait * 2;
            } else {
                retry = FIRST_RETRY;
            }
            if let (Err(_), Some(confirmed)) = (&outcome, survey.confirmed()) {
                wait = wait.min(
                    job.config.catalog.max_stale_secs.duration().saturating_sub(confirmed.elapsed()).max(FIRST_RETRY),
                );
            }
            // Jitter keeps sources, and replicas of the proxy, from asking in step.
            tokio::time::sleep(wait.mul_f64(1.0 - fastrand::f64() / 5.0)).await;
        };
        // A new job ends the round at once: it may have withdrawn the right to make it.
        tokio::select! {
            biased;
            changed = jobs.changed() => if changed.is_err() { return } else { retry = FIRST_RETRY },
            () = round => {}
        }
    }
}

/// Returns whether the catalog or readiness is affected.
fn update(
    findings: &watch::Sender<Findings>,
    job: &Job,
    survey: &Survey,
    outcome: Option<&Result<(), String>>,
) -> bool {
    let before = findings.borrow().clone();
    let roster = survey.roster();
    let same_roster = roster.as_ref() == before.roster.as_deref();
    let error = outcome.and_then(|outcome| outcome.clone().err());
    let source = &*job.link.source.name;
    match (&before.error, &error) {
        (before, Some(error)) if before.as_ref() != Some(error) => tracing::warn!(source, error, "discovery failed"),
        (Some(_), None) => tracing::info!(source, "discovery works again"),
        _ => {}
    }
    let surveyed = before.surveyed || outcome.is_some();
    let roster = if same_roster { before.roster } else { roster.map(Arc::new) };
    findings.send_replace(Findings { roster, confirmed: survey.confirmed(), error, surveyed });
    !same_roster || surveyed != before.surveyed
}
