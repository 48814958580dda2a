//! The route at which chat services deliver messages.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;

use crate::gateway::channels::{Channels, WebhookMessage};
use crate::gateway::http::extract::{Empty, PathParam, RawBody};
use crate::gateway::http::response::ApiResult;

pub(crate) async fn receive(
    State(channels): State<Arc<Channels>>,
    PathParam(name): PathParam,
    headers: HeaderMap,
    body: RawBody<WebhookMessage>,
) -> ApiResult<Empty> {
    channels.receive(&name, &headers, &body.bytes).await?;
    Ok(Json(Empty {}))
}
