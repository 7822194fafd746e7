//! Prometheus metrics. No label takes a value that a caller can choose freely.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError, RwLock};

use foldhash::HashMap;
use http::StatusCode;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};
use serde::{Deserialize, Serialize};

use super::AccessRecord;

/// Peers choose their agents' names, so past this many the label is `_other`.
const MAX_AGENT_LABELS: usize = 1_000;
const OTHER_AGENTS: &str = "_other";
const NO_AGENT: &str = "_none";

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
    /// By agent label. A request finds both of its series here, in one lookup.
    series: RwLock<HashMap<Box<str>, Vec<Series>>>,
    /// Source gauges are refilled by each scrape, so only one may run at a time.
    scraping: Mutex<()>,
}

struct Series {
    operation: &'static str,
    status: u16,
    requests: IntCounter,
    latency: Histogram,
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
            series: RwLock::new(HashMap::from_iter([(NO_AGENT.into(), Vec::new())])),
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
        let known = self.series.read().unwrap_or_else(PoisonError::into_inner);
        let of_agent = known.get(record.agent.as_deref().unwrap_or(NO_AGENT));
        let of_agent = of_agent.or_else(|| known.get(OTHER_AGENTS).filter(|_| known.len() > MAX_AGENT_LABELS));
        let Some(series) = of_agent.and_then(|all| all.iter().find(|it| it.counts(record))) else {
            drop(known);
            self.add_series(record);
            return self.count_request(record);
        };
        series.requests.inc();
        series.latency.observe(record.started.elapsed().as_secs_f64());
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
            let name = if agent.value() == NO_AGENT { "(no agent)" } else { agent.value() };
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

    #[cold]
    fn add_series(&self, record @ &AccessRecord { operation, status, .. }: &AccessRecord) {
        let mut known = self.series.write().unwrap_or_else(PoisonError::into_inner);
        let name = record.agent.as_deref().unwrap_or(NO_AGENT);
        let agent = if known.len() <= MAX_AGENT_LABELS || known.contains_key(name) { name } else { OTHER_AGENTS };
        let of_agent = known.entry(agent.into()).or_default();
        // Another thread may have been quicker.
        if !of_agent.iter().any(|it| it.counts(record)) {
            let code = StatusCode::from_u16(status).unwrap_or_default();
            let requests = self.requests.with_label_values(&[agent, operation, code.as_str()]);
            let latency = self.latency.with_label_values(&[agent, operation]);
            of_agent.push(Series { operation, status, requests, latency });
        }
    }
}

impl Series {
    fn counts(&self, record: &AccessRecord) -> bool {
        self.status == record.status && self.operation == record.operation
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
        for (agent, status) in [(None, 404), (Some("agent-0"), 200), (Some("late"), 200), (Some("agent-0"), 200)] {
            (record.agent, record.status) = (agent.map(Into::into), status);
            metrics.count_request(&record);
        }
        let text = metrics.render(std::iter::empty(), &[]);
        assert_eq!(text.matches("legation_requests_total{").count(), MAX_AGENT_LABELS + 4);
        assert!(text.contains(r#"legation_requests_total{agent="_none",operation="none",status="404"} 1"#));
        assert!(text.contains(r#"legation_requests_total{agent="agent-0",operation="none",status="200"} 2"#));
        assert!(text.contains(r#"legation_request_duration_seconds_count{agent="agent-0",operation="none"} 3"#));
        assert!(text.contains(r#"legation_requests_total{agent="_other",operation="none",status="200"} 1"#));
        assert!(text.contains(r#"legation_requests_total{agent="_other",operation="none",status="499"} 5"#));
    }
}
