//! Prometheus metrics. No label takes a value that a caller can choose freely.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;
use foldhash::HashSet;
use http::StatusCode;
use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};
use serde::{Deserialize, Serialize};

use super::AccessRecord;

/// Peers choose their agents' names, so past this many the label is `_other`.
const MAX_AGENT_LABELS: usize = 1_000;

/// In seconds. A blocking send can take minutes.
const LATENCY_BUCKETS: [f64; 12] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 180.0, 600.0];

pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    latency: HistogramVec,
    refusals: IntCounterVec,
    reloads: IntCounterVec,
    config_ok: IntGauge,
    source_up: IntGaugeVec,
    source_agents: IntGaugeVec,
    quota_left: IntGaugeVec,
    pub stops: IntGauge,
    pub state_writable: IntGauge,
    pub open_streams: IntGauge,
    pub open_connections: IntGauge,
    agent_labels: ArcSwap<HashSet<Arc<str>>>,
    /// Source gauges are refilled by each scrape, so only one may run at a time.
    scraping: Mutex<()>,
}

pub struct SourceHealth<'a> {
    pub name: &'a str,
    pub up: bool,
    pub agents: usize,
}

/// Counts since the start.
#[derive(Default, Deserialize, Serialize)]
pub struct Traffic {
    pub agents: BTreeMap<String, AgentTraffic>,
    pub refusals: BTreeMap<String, u64>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct AgentTraffic {
    pub requests: u64,
    pub client_errors: u64,
    pub server_errors: u64,
}

impl Metrics {
    pub fn new() -> Self {
        let registry = Registry::new();
        let counter = |name, help, labels| register(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauge = |name, help| register(&registry, IntGauge::new(name, help));
        let by_source = |name, help| register(&registry, IntGaugeVec::new(Opts::new(name, help), &["source"]));
        let latency = HistogramOpts::new(
            "legation_request_duration_seconds",
            "Time from a request's head to the start of its reply.",
        );
        let quota_left = Opts::new("legation_quota_remaining", "Sends left to a caller or agent in this period.");
        let metrics = Self {
            requests: counter("legation_requests_total", "Requests answered.", &["agent", "operation", "status"]),
            latency: register(
                &registry,
                HistogramVec::new(latency.buckets(LATENCY_BUCKETS.into()), &["agent", "operation"]),
            ),
            refusals: counter(
                "legation_refusals_total",
                "Requests refused and streams ended by the proxy.",
                &["reason"],
            ),
            reloads: counter("legation_reloads_total", "Config reloads.", &["result"]),
            config_ok: gauge("legation_config_ok", "0 while the latest edit to the config is rejected."),
            source_up: by_source("legation_source_up", "1 if the source answered when last contacted."),
            source_agents: by_source("legation_source_agents", "Agents of the source that are in the catalog."),
            quota_left: register(&registry, IntGaugeVec::new(quota_left, &["kind", "name"])),
            stops: gauge("legation_stops", "Stops that are in force."),
            state_writable: gauge("legation_state_writable", "0 while task records cannot be written."),
            open_streams: gauge("legation_open_streams", "Event streams being relayed."),
            open_connections: gauge("legation_open_connections", "Connections to the public and gRPC listeners."),
            agent_labels: ArcSwap::default(),
            scraping: Mutex::default(),
            registry,
        };
        metrics.config_ok.set(1);
        // A series that starts at zero lets `increase()` see its first event.
        for result in ["ok", "rejected"] {
            metrics.reloads.with_label_values(&[result]);
        }
        metrics
    }

    /// Counts a request when its reply starts, so that a long stream shows at once.
    pub fn count_request(&self, record: &AccessRecord) {
        let agent = record.agent.as_ref().map_or("_none", |name| self.agent_label(name));
        let status = StatusCode::from_u16(record.status).unwrap_or_default();
        self.requests.with_label_values(&[agent, record.operation, status.as_str()]).inc();
        self.latency.with_label_values(&[agent, record.operation]).observe(record.started.elapsed().as_secs_f64());
    }

    pub fn count_refusal(&self, reason: &'static str) {
        self.refusals.with_label_values(&[reason]).inc();
    }

    pub fn count_reload(&self, accepted: bool) {
        self.reloads.with_label_values(&[if accepted { "ok" } else { "rejected" }]).inc();
        self.config_ok.set(accepted.into());
    }

    /// Each of `quotas` is a kind and a name, with the sends that are left.
    pub fn render<'a>(&self, sources: impl Iterator<Item = SourceHealth<'a>>, quotas: &[([&str; 2], i64)]) -> String {
        let _guard = self.scraping.lock().unwrap_or_else(PoisonError::into_inner);
        self.quota_left.reset();
        quotas.iter().for_each(|(labels, left)| self.quota_left.with_label_values(labels).set(*left));
        self.source_up.reset();
        self.source_agents.reset();
        for source in sources {
            self.source_up.with_label_values(&[source.name]).set(source.up.into());
            self.source_agents.with_label_values(&[source.name]).set(source.agents as i64);
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).expect("gathered families are never empty")
    }

    pub fn traffic(&self) -> Traffic {
        let series =
            |counter: &IntCounterVec| counter.collect().into_iter().flat_map(|mut family| family.take_metric());
        let mut traffic = Traffic::default();
        for metric in series(&self.requests) {
            let ([agent, _, status], count) = (metric.get_label(), metric.get_counter().get_value() as u64) else {
                continue;
            };
            let name = if agent.value() == "_none" { "(no agent)" } else { agent.value() };
            let counts = traffic.agents.entry(name.into()).or_default();
            counts.requests += count;
            counts.client_errors += count * u64::from(status.value().starts_with('4'));
            counts.server_errors += count * u64::from(status.value().starts_with('5'));
        }
        let refusal = |it: prometheus::proto::Metric| {
            Some((it.get_label().first()?.value().into(), it.get_counter().get_value() as u64))
        };
        Traffic { refusals: series(&self.refusals).filter_map(refusal).collect(), ..traffic }
    }

    fn agent_label<'a>(&self, name: &'a Arc<str>) -> &'a str {
        let labels = self.agent_labels.load();
        if !labels.contains(name) {
            if labels.len() >= MAX_AGENT_LABELS {
                return "_other";
            }
            self.agent_labels.rcu(|labels| labels.iter().chain([name]).cloned().collect::<HashSet<_>>());
        }
        name
    }
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("metric names are valid constants");
    registry.register(Box::new(metric.clone())).expect("each metric is registered once");
    metric
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agent_labels_are_bounded() {
        let metrics = Metrics::new();
        let mut record = AccessRecord::begin([127, 0, 0, 1].into());
        for index in 0..MAX_AGENT_LABELS + 5 {
            record.agent = Some(format!("agent-{index}").into());
            metrics.count_request(&record);
        }
        let text = metrics.render(std::iter::empty(), &[]);
        assert_eq!(text.matches("legation_requests_total{").count(), MAX_AGENT_LABELS + 1);
        assert!(text.contains(r#"legation_requests_total{agent="_other",operation="none",status="499"} 5"#));
    }
}
