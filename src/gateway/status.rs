//! How the gateway itself stands.

use axum::Json;
use axum::http::StatusCode;
use broodline::{Error, ErrorClass, KeyRest, LaneLoad, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::Gateway;
use super::refusal::Refusal;
use super::routes::{Call, Nothing};

#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    /// `ok` or `draining`.
    status: &'static str,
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
    max_queued: usize,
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
    Ok(match call.gateway.is_draining() {
        true => (StatusCode::SERVICE_UNAVAILABLE, Json(Health { status: "draining" })),
        false => (StatusCode::OK, Json(Health { status: "ok" })),
    })
}

pub(super) async fn describe(call: Call<Nothing>) -> Result<Json<Description>, Refusal> {
    Ok(Json(call.gateway.description()))
}

pub(super) async fn lanes(call: Call<Nothing>) -> Result<Json<Vec<LaneLoad>>, Refusal> {
    Ok(Json(call.gateway.engine().supervisor.lanes()))
}

pub(super) async fn keys(call: Call<Nothing>) -> Result<Json<Vec<KeyEntry>>, Refusal> {
    Ok(Json(call.gateway.keys().await?))
}

pub(super) async fn reload(call: Call<Nothing>) -> Result<Json<Nothing>, Refusal> {
    call.gateway.reload().await.map(|()| Json(Nothing {}))
}

impl Gateway {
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
            trees: engine.supervisor.local_trees(),
            max_queued: engine.offer.limits.max_queued,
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
