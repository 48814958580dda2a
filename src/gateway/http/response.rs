//! What handlers return, apart from plain JSON.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::time::Duration;

use aide::generate::GenContext;
use aide::openapi::{self, Operation};
use aide::{IntoApi, OperationOutput, UseApi};
use axum::Json;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;

use super::openapi::content;
use crate::gateway::error::ApiError;

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) type ApiResult<T> = Result<Json<T>, ApiError>;

/// Any response, which the OpenAPI document describes as server-sent events that each hold a `T`. With `OR_JSON`, it
/// may be one `T` as plain JSON instead.
pub(crate) type Streamed<T, const OR_JSON: bool = false> = UseApi<Response, EventsOf<T, OR_JSON>>;

pub(crate) struct EventsOf<T, const OR_JSON: bool>(PhantomData<T>);

impl<T: JsonSchema, const OR_JSON: bool> OperationOutput for EventsOf<T, OR_JSON> {
    type Inner = T;

    fn inferred_responses(
        ctx: &mut GenContext,
        _: &mut Operation,
    ) -> Vec<(Option<openapi::StatusCode>, openapi::Response)> {
        let media_types = OR_JSON.then_some("application/json").into_iter().chain(["text/event-stream"]);
        let content = media_types.map(|media_type| content::<T>(ctx, media_type)).collect();
        vec![(Some(openapi::StatusCode::Code(200)), openapi::Response { content, ..Default::default() })]
    }
}

/// Responds with server-sent events, which are produced only as fast as the client reads them.
pub(crate) fn server_sent_events<A>(
    events: impl Stream<Item = Event> + Send + 'static,
) -> UseApi<Response, A> {
    // The comment makes the head go out at once, and the header keeps nginx from buffering the events.
    let events = stream::iter([Event::default().comment("")]).chain(events).map(Ok::<_, Infallible>);
    let events = Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE_INTERVAL));
    ([("x-accel-buffering", "no")], events).into_response().into_api()
}
