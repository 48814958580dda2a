//! What applies to many routes: authentication, the check of the store, and common response headers.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::extract::BodyRead;
use crate::gateway::error::ApiError;
use crate::gateway::generation::Generations;
use crate::gateway::metrics::Metrics;
use crate::gateway::request::header_text;
use crate::gateway::token::Token;

pub(super) async fn require_token(
    State(token): State<Token>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let credentials = header_text(request.headers(), "authorization").and_then(|value| value.split_once(' '));
    let Some((_, given)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return Err(ApiError::unauthorized("send the gateway's token as `Authorization: Bearer TOKEN`"));
    };
    if !token.matches(given.trim()) {
        return Err(ApiError::unauthorized("the token is wrong"));
    }
    if is_cross_site(request.headers()) {
        return Err(ApiError::forbidden("a page of another site may not use the gateway"));
    }
    Ok(next.run(request).await)
}

/// This is a second defence against CSRF. The first is that no cookie stands for the token, and CORS allows no origin.
fn is_cross_site(headers: &HeaderMap) -> bool {
    match (header_text(headers, "sec-fetch-site"), headers.get(header::ORIGIN)) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            let host = origin.to_str().ok().and_then(|origin| origin.split_once("://")).map(|(_, host)| host);
            host.is_none() || host != header_text(headers, "host")
        }
        (None, None) => false,
    }
}

pub(super) async fn require_store(
    State(generations): State<Arc<Generations>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    generations.check_store()?;
    Ok(next.run(request).await)
}

/// Counts each response, and adds the headers that all of them share.
pub(super) async fn finish_response(
    State(metrics): State<Arc<Metrics>>,
    mut request: Request,
    next: Next,
) -> Response {
    let has_body = !request.body().is_end_stream();
    let body_read = BodyRead::default();
    request.extensions_mut().insert(body_read.clone());
    let mut response = next.run(request).await;
    let status = response.status();
    metrics.count_response(status.as_u16());
    let mut set = |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
    // An unread body ends the connection, and a client that was not told would send its next request into it.
    if has_body && !body_read.0.load(Ordering::Relaxed) {
        set(header::CONNECTION, "close");
    }
    if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        set(header::RETRY_AFTER, "1");
    }
    set(header::CACHE_CONTROL, "no-store");
    set(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    set(header::REFERRER_POLICY, "no-referrer");
    response
}
