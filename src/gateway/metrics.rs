//! Prometheus metrics: counters since the gateway started, and gauges of its present load.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::error::excerpt;
use super::status::StatusReporter;
use crate::{Error, Event, EventKind, Money, SessionId, Spec, Timestamp, Usage};

/// Models make up names of tools and models, so past this many label values each new one is counted as `other`.
const MAX_NAMES: usize = 500;

/// A metric with `N` labels.
type Labelled<const N: usize, M> = Family<[(&'static str, String); N], M>;

#[derive(Default)]
pub(crate) struct Metrics {
    tasks: Labelled<2, Counter>,
    model_calls: Labelled<2, Counter>,
    model_seconds: Durations,
    tokens: Labelled<2, Counter>,
    cost: Labelled<1, Counter<f64, AtomicU64>>,
    tool_calls: Labelled<2, Counter>,
    responses: Labelled<1, Counter>,
    connections: Gauge,
    names: Mutex<HashSet<String>>,
    calls_began: Mutex<HashMap<SessionId, Timestamp>>,
}

struct Durations(Labelled<1, Histogram>);

impl Default for Durations {
    fn default() -> Self {
        Self(Labelled::new_with_constructor(|| Histogram::new(exponential_buckets(0.25, 2.0, 12))))
    }
}

/// Counts a connection as open until it is dropped.
pub(crate) struct OpenConnection(Gauge);

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub(crate) fn open_connection(&self) -> OpenConnection {
        self.connections.inc();
        OpenConnection(self.connections.clone())
    }

    pub(crate) fn count_response(&self, status: u16) {
        self.responses.get_or_create(&[("status", status.to_string())]).inc();
    }

    pub(crate) fn on_event(&self, spec: &Spec, event: &Event) {
        match &event.kind {
            EventKind::MessageStart { .. } => drop(self.calls_began.lock().insert(spec.id, event.at)),
            EventKind::MessageEnd { model, usage, cost, .. } => {
                self.count_call(event, model, "ok".into());
                self.count_usage(model, *usage, *cost);
            }
            EventKind::ModelFailed { model, class, usage, cost, .. } => {
                self.count_call(event, model, class.to_string());
                if usage.total() > 0 {
                    self.count_usage(model, *usage, *cost);
                }
            }
            EventKind::MessageAborted { .. } => self.count_call(event, &spec.model, "aborted".into()),
            EventKind::Consulted { model, usage, cost, .. } => self.count_usage(model, *usage, *cost),
            EventKind::CompactionEnd { usage, cost, .. } => self.count_usage(&spec.model, *usage, *cost),
            EventKind::ToolEnd { name, status, .. } => {
                let labels = [("tool", self.label_value(name)), ("status", status.to_string())];
                self.tool_calls.get_or_create(&labels).inc();
            }
            EventKind::Ended(outcome) | EventKind::Idle(outcome) => {
                let failure = outcome.error.as_ref().map(|error| error.kind.to_string());
                let ending = failure.unwrap_or_else(|| outcome.end_reason.to_string());
                self.tasks.get_or_create(&[("agent", spec.agent.clone()), ("outcome", ending)]).inc();
            }
            _ => {}
        }
    }

    fn count_call(&self, event: &Event, model: &str, result: String) {
        let model = ("model", self.label_value(model));
        if let Some(began) = self.calls_began.lock().remove(&event.session)
            && result == "ok"
        {
            let seconds = event.at.since(began).as_secs_f64();
            self.model_seconds.0.get_or_create(std::array::from_ref(&model)).observe(seconds);
        }
        self.model_calls.get_or_create(&[model, ("outcome", result)]).inc();
    }

    fn count_usage(&self, model: &str, usage: Usage, cost: Option<Money>) {
        let model = ("model", self.label_value(model));
        for (kind, tokens) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
            self.tokens.get_or_create(&[model.clone(), ("type", kind.into())]).inc_by(tokens);
        }
        if let Some(cost) = cost {
            self.cost.get_or_create(&[model]).inc_by(cost.into());
        }
    }

    fn label_value(&self, name: &str) -> String {
        let name = excerpt(name);
        let mut names = self.names.lock();
        let is_listed = names.contains(name) || (names.len() < MAX_NAMES && names.insert(name.into()));
        if is_listed { name } else { "other" }.into()
    }

    /// Returns all metrics in Prometheus's text format.
    pub(crate) async fn render(&self, reporter: &StatusReporter) -> Result<String, Error> {
        let lanes = Labelled::<2, Gauge>::default();
        for lane in reporter.lanes() {
            for (state, count) in [("width", lane.width), ("running", lane.running), ("queued", lane.queued)]
            {
                let labels = [("lane", lane.name.clone()), ("state", state.into())];
                lanes.get_or_create(&labels).set(count as i64);
            }
        }
        let keys = Labelled::<2, Gauge>::default();
        // Key health is in the store. It is left out during an outage, when the other metrics are needed most.
        if reporter.generations.check_store().is_ok() {
            for key in reporter.keys().await? {
                let state = if key.rests.is_empty() { "healthy" } else { "resting" };
                keys.get_or_create(&[("provider", key.provider), ("state", state.into())]).inc();
            }
        }
        let status = reporter.status();
        let generations = reporter.generations.all();
        let resident = generations.iter().map(|generation| generation.supervisor().resident_sessions()).sum();
        let gauge = |count: usize| ConstGauge::new(count as i64);
        let mut all = Registry::with_prefix("broodline");
        all.register("tasks", "Tasks that ended, at any depth", self.tasks.clone());
        all.register("model_calls", "Model calls, by outcome", self.model_calls.clone());
        all.register(
            "model_call_seconds",
            "Duration of successful model calls",
            self.model_seconds.0.clone(),
        );
        all.register("tokens", "Tokens that providers reported", self.tokens.clone());
        all.register("cost", "Cost, in the currency of the config", self.cost.clone());
        all.register("tool_calls", "Tool calls, by status", self.tool_calls.clone());
        all.register("http_responses", "HTTP responses, by status", self.responses.clone());
        all.register("http_connections", "Open HTTP connections", self.connections.clone());
        all.register("lane", "Each lane's concurrency limit, and the sessions in it", lanes);
        all.register("keys", "API keys, by provider and health", keys);
        all.register("trees", "Unfinished trees that this process runs", gauge(status.trees));
        all.register("resident_sessions", "Sessions in memory", gauge(resident));
        all.register("outbox", "Messages that channels have yet to deliver", gauge(status.outbox));
        all.register("failed_channels", "Channels that have failed", gauge(status.failed_channels.len()));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &all).map_err(|error| Error::Internal(error.to_string()))?;
        Ok(text)
    }
}
