//! What handlers return, apart from plain JSON.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::time::Duration;

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{self, Operation};
use axum::Json;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;

use super::openapi::response;
use crate::gateway::error::ApiError;

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) type ApiResult<T> = Result<Json<T>, ApiError>;

/// The media types that a [`Documented`] response may have.
pub(crate) trait Format {
    const MEDIA_TYPES: &[&str];
}

pub(crate) struct AsJson;
pub(crate) struct AsEvents;
pub(crate) struct AsJsonOrEvents;
pub(crate) struct AsText;

impl Format for AsJson {
    const MEDIA_TYPES: &[&str] = &["application/json"];
}

impl Format for AsEvents {
    const MEDIA_TYPES: &[&str] = &["text/event-stream"];
}

impl Format for AsJsonOrEvents {
    const MEDIA_TYPES: &[&str] = &["application/json", "text/event-stream"];
}

impl Format for AsText {
    const MEDIA_TYPES: &[&str] = &["text/plain"];
}

/// Any response, which the OpenAPI document describes as a `T` in the format `F`.
pub(crate) struct Documented<T, F>(Response, PhantomData<(T, F)>);

impl<T, F> Documented<T, F> {
    pub(crate) fn new(response: impl IntoResponse) -> Self {
        Self(response.into_response(), PhantomData)
    }
}

impl<T, F> IntoResponse for Documented<T, F> {
    fn into_response(self) -> Response {
        self.0
    }
}

impl<T: JsonSchema, F: Format> OperationOutput for Documented<T, F> {
    type Inner = T;

    fn inferred_responses(
        ctx: &mut GenContext,
        _: &mut Operation,
    ) -> Vec<(Option<openapi::StatusCode>, openapi::Response)> {
        vec![(Some(openapi::StatusCode::Code(200)), response::<T>(ctx, F::MEDIA_TYPES))]
    }
}

/// Responds with server-sent events, which are produced only as fast as the client reads them.
pub(crate) fn server_sent_events(events: impl Stream<Item = Event> + Send + 'static) -> Response {
    // The comment makes the head go out at once, and the header keeps nginx from buffering the events.
    let events = stream::iter([Event::default().comment("")]).chain(events).map(Ok::<_, Infallible>);
    let events = Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE_INTERVAL));
    ([("x-accel-buffering", "no")], events).into_response()
}
