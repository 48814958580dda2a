//! Counts since the process began, and how full it is now.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicU64;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use schemars::SchemaGenerator;
use serde_json::{Value, json};

use super::refusal::{Refusal, excerpt};
use super::routes::{Call, Documented, Nothing};
use crate::{Error, Event, EventKind, Money, SessionId, Spec, Timestamp, Usage};

/// Models make up names of tools and of other models. Past so many, each is `other`.
const MAX_NAMES: usize = 500;

type By<const N: usize, M> = Family<[(&'static str, String); N], M>;

pub(super) struct Metrics {
    tasks: By<2, Counter>,
    model_calls: By<2, Counter>,
    model_seconds: By<1, Histogram>,
    tokens: By<2, Counter>,
    cost: By<1, Counter<f64, AtomicU64>>,
    tool_calls: By<2, Counter>,
    responses: By<1, Counter>,
    connections: Gauge,
    names: Mutex<HashSet<String>>,
    calls_began: Mutex<HashMap<SessionId, Timestamp>>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            tasks: By::default(),
            model_calls: By::default(),
            model_seconds: By::new_with_constructor(|| Histogram::new(exponential_buckets(0.25, 2.0, 12))),
            tokens: By::default(),
            cost: By::default(),
            tool_calls: By::default(),
            responses: By::default(),
            connections: Gauge::default(),
            names: Mutex::default(),
            calls_began: Mutex::default(),
        }
    }
}

pub(super) struct OpenConnection(Gauge);

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub(super) fn open_connection(&self) -> OpenConnection {
        self.connections.inc();
        OpenConnection(self.connections.clone())
    }

    pub(super) fn count_response(&self, status: u16) {
        self.responses.get_or_create(&[("status", status.to_string())]).inc();
    }

    pub(super) fn hear(&self, spec: &Spec, event: &Event) {
        match &event.kind {
            EventKind::MessageStart { .. } => drop(self.calls_began.lock().insert(spec.id, event.at)),
            EventKind::MessageEnd { model, usage, cost, .. } => {
                self.close_call(event, model, "ok".into());
                self.charge(model, *usage, *cost);
            }
            EventKind::ModelFailed { model, class, .. } => self.close_call(event, model, class.to_string()),
            EventKind::MessageAborted { .. } => self.close_call(event, &spec.model, "aborted".into()),
            EventKind::Consulted { model, usage, cost, .. } => self.charge(model, *usage, *cost),
            EventKind::CompactionEnd { usage, cost, .. } => self.charge(&spec.model, *usage, *cost),
            EventKind::ToolEnd { name, status, .. } => {
                self.tool_calls
                    .get_or_create(&[("tool", self.bounded(name)), ("status", status.to_string())])
                    .inc();
            }
            EventKind::Ended(outcome) | EventKind::Idle(outcome) => {
                let how = outcome
                    .error
                    .as_ref()
                    .map_or(outcome.end_reason.to_string(), |error| error.kind.to_string());
                self.tasks.get_or_create(&[("agent", spec.agent.clone()), ("outcome", how)]).inc();
            }
            _ => {}
        }
    }

    fn close_call(&self, event: &Event, model: &str, result: String) {
        let model = ("model", self.bounded(model));
        if let Some(began) = self.calls_began.lock().remove(&event.session).filter(|_| result == "ok") {
            let labels = [model.clone()];
            self.model_seconds.get_or_create(&labels).observe(event.at.since(began).as_secs_f64());
        }
        self.model_calls.get_or_create(&[model, ("outcome", result)]).inc();
    }

    fn charge(&self, model: &str, usage: Usage, cost: Option<Money>) {
        let model = ("model", self.bounded(model));
        for (kind, tokens) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
            self.tokens.get_or_create(&[model.clone(), ("type", kind.into())]).inc_by(tokens);
        }
        cost.inspect(|cost| _ = self.cost.get_or_create(&[model]).inc_by((*cost).into()));
    }

    fn bounded(&self, name: &str) -> String {
        let (name, mut names) = (excerpt(name), self.names.lock());
        let is_listed = names.contains(name) || (names.len() < MAX_NAMES && names.insert(name.into()));
        if is_listed { name } else { "other" }.into()
    }
}

pub(super) struct Exposition(String);

impl IntoResponse for Exposition {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], self.0).into_response()
    }
}

impl Documented for Exposition {
    fn content(_: &mut SchemaGenerator) -> Value {
        json!({"text/plain": {"schema": {"type": "string"}}})
    }
}

pub(super) async fn scrape(call: Call<Nothing>) -> Result<Exposition, Refusal> {
    let (gateway, counts) = (&call.gateway, &call.gateway.metrics);
    let resident = gateway.engines().iter().map(|engine| engine.supervisor.resident_sessions()).sum();
    let (lanes, keys) = (By::<2, Gauge>::default(), By::<2, Gauge>::default());
    for lane in gateway.lanes() {
        for (state, count) in [("width", lane.width), ("running", lane.running), ("queued", lane.queued)] {
            lanes.get_or_create(&[("lane", lane.name.clone()), ("state", state.into())]).set(count as i64);
        }
    }
    // The keys' health is in the store, and the rest is wanted most when that is away.
    let known_keys = if gateway.check_store().is_ok() { gateway.keys().await? } else { Vec::new() };
    for key in known_keys {
        let state = if key.rests.is_empty() { "healthy" } else { "resting" };
        keys.get_or_create(&[("provider", key.provider), ("state", state.into())]).inc();
    }
    let now = |count: usize| ConstGauge::new(count as i64);
    let mut all = Registry::with_prefix("broodline");
    all.register("tasks", "Times that a session ended or went idle, at any depth", counts.tasks.clone());
    all.register("model_calls", "Calls of models, by how they ended", counts.model_calls.clone());
    all.register("model_call_seconds", "The time of calls that gave a reply", counts.model_seconds.clone());
    all.register("tokens", "Tokens that providers reported", counts.tokens.clone());
    all.register("cost", "Money, by the prices in the config", counts.cost.clone());
    all.register("tool_calls", "Calls of tools, by how they ended", counts.tool_calls.clone());
    all.register("http_responses", "Responses, by status", counts.responses.clone());
    all.register("http_connections", "Open connections", counts.connections.clone());
    all.register("lane", "Each lane's width, and the sessions in it", lanes);
    all.register("keys", "Each provider's keys", keys);
    all.register("trees", "Unfinished trees that this process runs", now(gateway.local_trees()));
    all.register("resident_sessions", "Sessions in memory", now(resident));
    all.register("outbox", "Messages that channels have yet to deliver", now(gateway.switchboard.backlog()));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &all).map_err(|error| Error::Internal(error.to_string()))?;
    Ok(Exposition(text))
}
