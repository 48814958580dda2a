//! The routes about the gateway itself: its health, status, metrics and reload.

use std::sync::Arc;

use aide::{IntoApi, UseApi};
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use crate::LaneLoad;
use crate::gateway::error::ApiError;
use crate::gateway::generation::Generations;
use crate::gateway::http::extract::{Empty, JsonBody};
use crate::gateway::http::response::ApiResult;
use crate::gateway::metrics::Metrics;
use crate::gateway::state::{Reloaded, Reloader};
use crate::gateway::status::{GatewayStatus, KeyEntry, StatusReporter};

#[derive(Serialize, JsonSchema)]
pub(crate) struct Health {
    /// One of `ok`, `draining` and `store_offline`.
    status: &'static str,
}

/// Anyone can ask, so the cause of an outage is left out.
pub(crate) async fn health(
    State(generations): State<Arc<Generations>>,
) -> UseApi<(StatusCode, Json<Health>), Json<Health>> {
    let (code, status) = if generations.shutdown.is_draining() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining")
    } else if generations.check_store().is_err() {
        (StatusCode::SERVICE_UNAVAILABLE, "store_offline")
    } else {
        (StatusCode::OK, "ok")
    };
    (code, Json(Health { status })).into_api()
}

pub(crate) async fn status(State(reporter): State<Arc<StatusReporter>>) -> Json<GatewayStatus> {
    Json(reporter.status())
}

pub(crate) async fn lanes(State(reporter): State<Arc<StatusReporter>>) -> Json<Vec<LaneLoad>> {
    Json(reporter.lanes())
}

pub(crate) async fn keys(State(reporter): State<Arc<StatusReporter>>) -> ApiResult<Vec<KeyEntry>> {
    Ok(Json(reporter.keys().await?))
}

pub(crate) async fn metrics(
    State(metrics): State<Arc<Metrics>>,
    State(reporter): State<Arc<StatusReporter>>,
) -> Result<UseApi<Response, String>, ApiError> {
    let text = metrics.render(&reporter).await?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response().into_api())
}

pub(crate) async fn reload(State(reloader): State<Reloader>, _: JsonBody<Empty>) -> ApiResult<Reloaded> {
    reloader.reload().await.map(Json)
}
