//! Every route. Each is added to the router and to the OpenAPI document at once, from its handler's types.

mod table;

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};

use self::table::{BodyRead, Table};
pub(super) use self::table::{Call, Documented, EventStream, Input, Nothing, Raw};
use super::api::{chat, events, orders, sessions};
use super::refusal::Refusal;
use super::{Gateway, access, board, channels, metrics, page, runs, status};

pub(super) fn all(gateway: &Arc<Gateway>) -> Router {
    let mut table = Table::default();
    table
        .get(
            "/health",
            "Says whether it takes work; 503 while it drains, or its store is away",
            status::health,
        )
        .post("/channels/{name}", "Takes a signed message from a chat channel", channels::receive);
    let open = table.take_open_routes();
    table
        .post("/api/runs", "Stores a task, and gives its session", runs::create)
        .get("/api/sessions", "Lists roots, or one session's children, newest first", sessions::list)
        .get("/api/sessions/{id}", "Gives a session", sessions::show)
        .get("/api/sessions/{id}/transcript", "Gives a session's own stored events", sessions::transcript)
        .get(
            "/api/sessions/{id}/events",
            "Follows a session and its descendants until it settles",
            events::follow,
        )
        .post("/api/sessions/{id}/steer", "Aborts its calls, and gives it a new instruction", orders::steer)
        .post("/api/sessions/{id}/send", "Adds a message to its next request", orders::send)
        .post("/api/sessions/{id}/answer", "Answers its question", orders::answer)
        .post(
            "/api/sessions/{id}/approve",
            "Allows or denies the call that it waits to make",
            orders::approve,
        )
        .post("/api/sessions/{id}/kill", "Ends it and its descendants", orders::kill)
        .post("/api/sessions/{id}/retry", "Continues it after its end", orders::retry)
        .post("/api/sessions/{id}/command", "Runs /new, /stop, /compact, /model or /status", orders::command)
        .get("/api/approvals", "Lists the calls that wait for approval", sessions::approvals)
        .get("/api/board", "Follows the state of every session", board::follow)
        .get("/api/keys", "Says which keys rest, and why", status::keys)
        .post("/api/reload", "Reads the config again; a bad one leaves the old one running", status::reload)
        .post("/v1/chat/completions", "Has an agent answer, as OpenAI's API has a model", chat::complete);
    let of_the_store =
        table.take_routes().route_layer(from_fn_with_state(Arc::clone(gateway), require_store));
    table
        .get("/api/status", "Describes the gateway", status::describe)
        .get("/api/lanes", "Says how full each lane is", status::lanes)
        .get("/v1/models", "Lists the agents, as OpenAI's API lists models", chat::models)
        .get("/v1/models/{id}", "Gives an agent, as OpenAI's API gives a model", chat::model)
        .get("/metrics", "Gives metrics for Prometheus", metrics::scrape);
    let (guarded, document) = table.finish();
    let wrong_method =
        async || Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "invalid", "this route takes another method");
    guarded
        .merge(of_the_store)
        .route("/openapi.json", get(Json(document)))
        .method_not_allowed_fallback(wrong_method)
        .fallback(async || Refusal::not_found("there is no such route; /openapi.json lists them"))
        .layer(from_fn_with_state(Arc::clone(gateway), access::require_token))
        .merge(open.merge(page::routes()).method_not_allowed_fallback(wrong_method))
        .layer(from_fn_with_state(Arc::clone(gateway), finish_response))
        .with_state(Arc::clone(gateway))
}

/// For a connection past `max_connections`. A prober must not take a full gateway for a dead one.
pub(super) fn crowded(gateway: &Arc<Gateway>) -> Router {
    let refuse = async |State(gateway): State<Arc<Gateway>>| {
        let most = gateway.engine().offer.limits.max_connections;
        Refusal::overloaded(format!("there are max_connections ({most}) open already"))
    };
    Router::new()
        .route("/health", get(async |State(gateway): State<Arc<Gateway>>| gateway.health()))
        .fallback(refuse)
        .layer(from_fn_with_state(Arc::clone(gateway), finish_response))
        .with_state(Arc::clone(gateway))
}

async fn require_store(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    gateway.check_store()?;
    Ok(next.run(request).await)
}

async fn finish_response(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Response {
    let has_body = !request.body().is_end_stream();
    let mut response = next.run(request).await;
    // The connection ends then, and a client that was not told would send its next request into it.
    if has_body && response.extensions().get::<BodyRead>().is_none() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    gateway.metrics.count_response(response.status().as_u16());
    if matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
