//! How the gateway itself stands.

use axum::Json;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::Gateway;
use super::refusal::Refusal;
use super::routes::{Call, Nothing};
use crate::{Error, ErrorClass, KeyRest, LaneLoad, Timestamp};

#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    /// `ok`, `draining` or `store_offline`.
    status: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Reloaded {
    /// What in the config has not taken effect.
    warning: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Description {
    version: &'static str,
    now: Timestamp,
    started_at: Timestamp,
    /// The path of the config.
    config: Option<String>,
    agents: Vec<AgentEntry>,
    /// The unfinished trees that it runs.
    trees: usize,
    max_unfinished: usize,
    /// How long a stop waits for the calls in flight.
    drain_timeout_ms: u64,
    /// The messages that its channels have yet to deliver.
    outbox: usize,
    /// A task to try, in the demo.
    hint: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct AgentEntry {
    name: String,
    model: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct KeyEntry {
    pub(super) provider: String,
    /// Never the key itself.
    name: String,
    /// None for a healthy key.
    pub(super) rests: Vec<Rest>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Rest {
    /// Null where it holds for every model.
    model: Option<String>,
    class: ErrorClass,
    message: String,
    until: Timestamp,
}

pub(super) async fn health(call: Call<Nothing>) -> Result<(StatusCode, Json<Health>), Refusal> {
    Ok(call.gateway.health())
}

pub(super) async fn describe(call: Call<Nothing>) -> Result<Json<Description>, Refusal> {
    Ok(Json(call.gateway.description()))
}

pub(super) async fn lanes(call: Call<Nothing>) -> Result<Json<Vec<LaneLoad>>, Refusal> {
    Ok(Json(call.gateway.lanes()))
}

pub(super) async fn keys(call: Call<Nothing>) -> Result<Json<Vec<KeyEntry>>, Refusal> {
    Ok(Json(call.gateway.keys().await?))
}

pub(super) async fn reload(call: Call<Nothing>) -> Result<Json<Reloaded>, Refusal> {
    Ok(Json(Reloaded { warning: call.gateway.reload().await? }))
}

impl Gateway {
    /// Anyone can ask, so the cause of an outage is left out.
    pub(super) fn health(&self) -> (StatusCode, Json<Health>) {
        let (code, status) = match (self.is_draining(), self.check_store()) {
            (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
            (false, Err(_)) => (StatusCode::SERVICE_UNAVAILABLE, "store_offline"),
            (false, Ok(())) => (StatusCode::OK, "ok"),
        };
        (code, Json(Health { status }))
    }

    /// During an outage, whoever needs the store would wait until it is back.
    pub(super) fn check_store(&self) -> Result<(), Refusal> {
        let refusal = |cause| Refusal::unavailable(format!("the store is offline: {cause}"));
        self.engine().supervisor.outage().map_or(Ok(()), |cause| Err(refusal(cause)))
    }

    pub(super) fn local_trees(&self) -> usize {
        self.engines().iter().map(|engine| engine.supervisor.local_trees()).sum()
    }

    /// With the widths of the newest config that has each.
    pub(super) fn lanes(&self) -> Vec<LaneLoad> {
        let mut lanes = Vec::<LaneLoad>::new();
        for lane in self.engines().iter().flat_map(|engine| engine.supervisor.lanes()) {
            match lanes.iter_mut().find(|sum| sum.name == lane.name) {
                Some(sum) => {
                    (sum.running, sum.queued) = (sum.running + lane.running, sum.queued + lane.queued)
                }
                None => lanes.push(lane),
            }
        }
        lanes
    }

    pub(super) fn description(&self) -> Description {
        let engine = self.engine();
        let agents = engine
            .offer
            .agents
            .iter()
            .map(|(name, model)| AgentEntry { name: name.clone(), model: model.clone() });
        Description {
            version: env!("CARGO_PKG_VERSION"),
            now: Timestamp::now(),
            started_at: self.started_at,
            config: engine.offer.file.as_ref().map(|path| path.display().to_string()),
            agents: agents.collect(),
            trees: self.local_trees(),
            max_unfinished: engine.offer.limits.max_unfinished,
            drain_timeout_ms: engine.offer.limits.drain_timeout.as_millis().try_into().unwrap_or(u64::MAX),
            outbox: self.switchboard.backlog(),
            hint: engine.offer.hint.clone(),
        }
    }

    pub(super) async fn keys(&self) -> Result<Vec<KeyEntry>, Error> {
        let (engine, now, mut entries) = (self.engine(), Timestamp::now(), Vec::new());
        let rest = |(model, KeyRest { class, message, until, .. })| Rest { model, class, message, until };
        for (provider, keys) in &engine.offer.keys {
            for (key, health) in keys.as_slice().iter().zip(engine.supervisor.key_health(keys).await?) {
                let limits = health
                    .limits
                    .into_iter()
                    .filter(|(_, it)| it.until > now)
                    .map(|(model, it)| (Some(model), it));
                let rests = health.refusal.map(|it| (None, it)).into_iter().chain(limits).map(rest).collect();
                entries.push(KeyEntry { provider: provider.clone(), name: key.name().into(), rests });
            }
        }
        Ok(entries)
    }
}
