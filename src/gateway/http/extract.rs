//! Extractors for the parts of a request. Unlike axum's own, they refuse it with the API's error body.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::{Operation, RequestBody};
use aide::operation::{ParamLocation, add_parameters, parameters_from_schema, set_body};
use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, RawPathParams, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::openapi::content;
use crate::gateway::error::{ApiError, excerpt};
use crate::gateway::request::parse_json;
use crate::gateway::state::GatewayState;

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// Anyone can send a body that needs no token, so it is held to a small size.
const MAX_RAW_BODY_BYTES: usize = 256 << 10;

#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct Empty {}

/// The route's one path parameter. An embedder's prefix may have others before it.
pub(crate) struct PathParam(pub(crate) String);

impl<S: Send + Sync> FromRequestParts<S> for PathParam {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Infallible> {
        // A value that is not UTF-8 is read as empty, which names nothing.
        let parameters = RawPathParams::from_request_parts(parts, state).await;
        Ok(Self(parameters.iter().flatten().last().map(|(_, value)| value.into()).unwrap_or_default()))
    }
}

impl OperationInput for PathParam {}

pub(crate) struct Query<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        match axum::extract::Query::try_from_uri(&parts.uri) {
            Ok(query) => Ok(Self(query.0)),
            Err(error) => Err(ApiError::invalid(excerpt(&error.body_text()))),
        }
    }
}

impl<T: JsonSchema> OperationInput for Query<T> {
    fn operation_input(ctx: &mut GenContext, operation: &mut Operation) {
        let schema = T::json_schema(&mut ctx.schema);
        let parameters = parameters_from_schema(ctx, schema, ParamLocation::Query);
        add_parameters(ctx, operation, parameters);
    }
}

/// A JSON body, whatever its `Content-Type` says.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequest<GatewayState> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &GatewayState) -> Result<Self, ApiError> {
        let body = read_body(request, state.generations.limits().max_body).await?;
        Ok(Self(parse_json(&body)?))
    }
}

impl<T: JsonSchema> OperationInput for JsonBody<T> {
    fn operation_input(ctx: &mut GenContext, operation: &mut Operation) {
        let content = [content::<T>(ctx, "application/json")].into();
        set_body(ctx, operation, RequestBody { content, ..RequestBody::default() });
    }
}

/// The bytes of a body whose signature is still to be checked.
pub(crate) struct RawBody(pub(crate) Bytes);

impl FromRequest<GatewayState> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &GatewayState) -> Result<Self, ApiError> {
        read_body(request, state.generations.limits().max_body.min(MAX_RAW_BODY_BYTES)).await.map(Self)
    }
}

/// A request extension that tells the middleware whether the body was read to its end.
#[derive(Clone, Default)]
pub(super) struct BodyRead(pub(super) Arc<AtomicBool>);

async fn read_body(request: Request, max_bytes: usize) -> Result<Bytes, ApiError> {
    let (parts, body) = request.into_parts();
    let too_large = || ApiError::too_large(format!("the body is over the limit of {max_bytes} bytes"));
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(too_large());
    }
    let bytes = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, max_bytes))
        .await
        .map_err(|_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "invalid", "the body took over a minute"))?
        // The other way to fail is a body that broke off, and then no client is left to read the error.
        .map_err(|_| too_large())?;
    if let Some(BodyRead(flag)) = parts.extensions.get::<BodyRead>() {
        flag.store(true, Ordering::Relaxed);
    }
    Ok(bytes)
}
