//! Every route, with the middleware that guards it.

use std::sync::Arc;

use aide::axum::ApiRouter;
use aide::axum::routing::{get_with, post_with};
use aide::transform::TransformOperation;
use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Extension, Json, Router};

use super::api::{channels, chat, control, events, runs, sessions, status};
use super::middleware::{finish_response, require_store, require_token};
use super::openapi::{self, Api};
use crate::gateway::error::ApiError;
use crate::gateway::generation::Generations;
use crate::gateway::state::GatewayState;
use crate::gateway::token::Token;
use crate::gateway::ui;

pub(crate) fn router(state: &GatewayState, token: Token) -> Router {
    let private_routes = || {
        let check_store = from_fn_with_state(state.generations.clone(), require_store);
        store_routes().route_layer(check_store).merge(status_routes())
    };
    let Api { public, private, document } = openapi::build(public_routes, private_routes);
    let not_found = async || ApiError::not_found("there is no such route; /openapi.json lists them");
    let wrong_method =
        async || ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "invalid", "this route takes another method");
    private
        .route("/openapi.json", get(Json(Arc::new(document))))
        .method_not_allowed_fallback(wrong_method)
        .fallback(not_found)
        .layer(from_fn_with_state(token, require_token))
        .merge(public.merge(ui::routes()).method_not_allowed_fallback(wrong_method))
        .layer(from_fn_with_state(state.metrics.clone(), finish_response))
        .with_state(state.clone())
}

/// These routes need no token.
fn public_routes() -> ApiRouter<GatewayState> {
    ApiRouter::new()
        .api_route(
            "/health",
            get_with(status::health, summary("Check health: 503 while draining or without a store")),
        )
        .api_route(
            "/channels/{name}",
            post_with(channels::receive, summary("Receive a signed message for a chat channel")),
        )
}

/// These routes answer 503 at once during an outage of the store.
fn store_routes() -> ApiRouter<GatewayState> {
    let chat = ApiRouter::new()
        .api_route("/v1/chat/completions", post_with(chat::complete, summary("Create a chat completion")))
        .layer(Extension(Arc::new(chat::Retries::default())));
    ApiRouter::new()
        .api_route("/api/runs", post_with(runs::create, summary("Start a run, or continue a named session")))
        .api_route(
            "/api/sessions",
            get_with(sessions::list, summary("List roots or a session's children, newest first")),
        )
        .api_route("/api/sessions/{id}", get_with(sessions::show, summary("Get a session")))
        .api_route(
            "/api/sessions/{id}/transcript",
            get_with(sessions::transcript, summary("List a session's stored events")),
        )
        .api_route(
            "/api/sessions/{id}/events",
            get_with(events::session, summary("Stream the events of a session and its descendants")),
        )
        .api_route(
            "/api/sessions/{id}/steer",
            post_with(control::steer, summary("Abort a session's calls, and give it a new instruction")),
        )
        .api_route(
            "/api/sessions/{id}/send",
            post_with(control::send, summary("Add a message to a session's next model call")),
        )
        .api_route(
            "/api/sessions/{id}/answer",
            post_with(control::answer, summary("Answer a session's question")),
        )
        .api_route(
            "/api/sessions/{id}/approve",
            post_with(control::approve, summary("Allow or deny a call that waits for approval")),
        )
        .api_route(
            "/api/sessions/{id}/kill",
            post_with(control::kill, summary("Kill a session and its descendants")),
        )
        .api_route(
            "/api/sessions/{id}/retry",
            post_with(control::retry, summary("Continue a session that has ended")),
        )
        .api_route(
            "/api/sessions/{id}/command",
            post_with(control::command, summary("Run /new, /stop, /compact, /model or /status")),
        )
        .api_route(
            "/api/approvals",
            get_with(sessions::approvals, summary("List the calls that wait for approval")),
        )
        .api_route("/api/board", get_with(events::board, summary("Stream the state of every session")))
        .api_route("/api/keys", get_with(status::keys, summary("List the providers' keys and their health")))
        .api_route(
            "/api/reload",
            post_with(status::reload, summary("Reload the config; a bad one leaves the old one running")),
        )
        .merge(chat)
}

/// These routes work without the store.
fn status_routes() -> ApiRouter<GatewayState> {
    ApiRouter::new()
        .api_route("/api/status", get_with(status::status, summary("Get the gateway's status")))
        .api_route("/api/lanes", get_with(status::lanes, summary("List the lanes and their use")))
        .api_route("/v1/models", get_with(chat::models, summary("List the agents as OpenAI models")))
        .api_route("/v1/models/{id}", get_with(chat::model, summary("Get an agent as an OpenAI model")))
        .api_route("/metrics", get_with(status::metrics, summary("Get Prometheus metrics")))
}

fn summary(text: &'static str) -> impl FnOnce(TransformOperation<'_>) -> TransformOperation<'_> {
    move |operation| operation.summary(text)
}

/// Serves a connection past `max_connections`. `/health` still answers, so that a full gateway is not taken for dead.
pub(super) fn overload_router(state: &GatewayState) -> Router {
    let refuse = async |State(generations): State<Arc<Generations>>| {
        let max = generations.limits().max_connections;
        ApiError::overloaded(format!("there are max_connections ({max}) open already"))
    };
    Router::new()
        .route("/health", get(status::health))
        .fallback(refuse)
        .layer(from_fn_with_state(state.metrics.clone(), finish_response))
        .with_state(state.clone())
}
