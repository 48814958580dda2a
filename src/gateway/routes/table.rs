//! Handlers with typed input and output, and the OpenAPI document that those types make.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequestParts, Query, RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use axum::{Extension, Json, Router, routing};
use futures_util::{Stream, StreamExt};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::gateway::Gateway;
use crate::gateway::refusal::{ErrorBody, Refusal, excerpt};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// Marks the response to a request whose body was read to its end.
#[derive(Clone)]
pub(super) struct BodyRead;

/// A request: its query if it is a GET, or else its body.
pub(in crate::gateway) struct Call<T> {
    pub(in crate::gateway) gateway: Arc<Gateway>,
    /// What stands for the path's one parameter.
    pub(in crate::gateway) target: String,
    pub(in crate::gateway) headers: HeaderMap,
    pub(in crate::gateway) input: T,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(inline)]
pub(in crate::gateway) struct Nothing {}

pub(in crate::gateway) trait Input: Sized + Send + 'static {
    /// Where that is less than `max_body`.
    const MOST_BYTES: usize = usize::MAX;

    fn read(body: Bytes) -> Result<Self, Refusal>;

    fn schema(schemas: &mut SchemaGenerator) -> Value;
}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for T {
    fn read(body: Bytes) -> Result<Self, Refusal> {
        let bad = |cause: String| Refusal::invalid(format!("cannot use the body: {}", excerpt(&cause)));
        let body = crate::text::decode(str::from_utf8(&body).map_err(|error| bad(error.to_string()))?).text;
        let text = body.as_bytes().trim_ascii();
        let text = if text.is_empty() { b"{}" } else { text };
        if !text.starts_with(b"{") {
            return Err(bad("it must be a JSON object".into()));
        }
        let mut json = serde_json::Deserializer::from_slice(text);
        let input = serde_path_to_error::deserialize(&mut json).map_err(|error| bad(error.to_string()))?;
        json.end().map(|()| input).map_err(|error| bad(error.to_string()))
    }

    fn schema(schemas: &mut SchemaGenerator) -> Value {
        schemas.subschema_for::<T>().into()
    }
}

/// The bytes of a body that is signed, and is then a `T`. Anyone can send one, so it is held to a small size.
pub(in crate::gateway) struct Raw<T>(pub(in crate::gateway) Bytes, PhantomData<T>);

impl<T: JsonSchema + Send + 'static> Input for Raw<T> {
    const MOST_BYTES: usize = 256 << 10;

    fn read(body: Bytes) -> Result<Self, Refusal> {
        Ok(Self(body, PhantomData))
    }

    fn schema(schemas: &mut SchemaGenerator) -> Value {
        schemas.subschema_for::<T>().into()
    }
}

pub(in crate::gateway) trait Documented: IntoResponse {
    /// Its schemas, by media type.
    fn content(schemas: &mut SchemaGenerator) -> Value;
}

impl<T: Serialize + JsonSchema> Documented for Json<T> {
    fn content(schemas: &mut SchemaGenerator) -> Value {
        json!({"application/json": {"schema": schemas.subschema_for::<T>()}})
    }
}

impl<T: Documented> Documented for (StatusCode, T) {
    fn content(schemas: &mut SchemaGenerator) -> Value {
        T::content(schemas)
    }
}

/// Server-sent events, whose data is a `T`.
pub(in crate::gateway) struct EventStream<T>(Response, PhantomData<T>);

impl<T> EventStream<T> {
    /// The events are made only as fast as the client reads them.
    pub(in crate::gateway) fn new(events: impl Stream<Item = Event> + Send + 'static) -> Self {
        // The comment has the head sent at once, and the header keeps nginx from holding events back.
        let events = futures_util::stream::iter([Event::default().comment("")]).chain(events);
        let events =
            Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new().interval(KEEP_ALIVE));
        Self(([("x-accel-buffering", "no")], events).into_response(), PhantomData)
    }

    /// Tells a browser to stop reconnecting.
    pub(in crate::gateway) fn over() -> Self {
        Self(StatusCode::NO_CONTENT.into_response(), PhantomData)
    }
}

impl<T> IntoResponse for EventStream<T> {
    fn into_response(self) -> Response {
        self.0
    }
}

impl<T: JsonSchema> Documented for EventStream<T> {
    fn content(schemas: &mut SchemaGenerator) -> Value {
        json!({"text/event-stream": {"schema": schemas.subschema_for::<T>()}})
    }
}

pub(super) struct Table {
    router: Router<Arc<Gateway>>,
    paths: Map<String, Value>,
    schemas: SchemaGenerator,
}

impl Default for Table {
    fn default() -> Self {
        let settings =
            SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: Map::new(), schemas: settings.into_generator() }
    }
}

impl Table {
    pub(super) fn get<Q, R, F>(&mut self, path: &str, summary: &str, handler: fn(Call<Q>) -> F) -> &mut Self
    where
        Q: DeserializeOwned + JsonSchema + Send + 'static,
        R: Documented + 'static,
        F: Future<Output = Result<R, Refusal>> + Send + 'static,
    {
        let schema = Q::json_schema(&mut self.schemas);
        let fields = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        let parameters = fields.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));
        let content = R::content(&mut self.schemas);
        self.document(
            path,
            "get",
            json!({"summary": summary, "parameters": parameters.collect::<Value>()}),
            content,
        );
        let serve = async move |State(gateway): State<Arc<Gateway>>, parts: Parts| {
            let query = Query::try_from_uri(&parts.uri)
                .map_err(|error| Refusal::invalid(excerpt(&error.body_text())))?;
            handler(Call::new(gateway, parts, query.0).await).await
        };
        self.route(path, routing::get(serve))
    }

    pub(super) fn post<B, R, F>(&mut self, path: &str, summary: &str, handler: fn(Call<B>) -> F) -> &mut Self
    where
        B: Input,
        R: Documented + 'static,
        F: Future<Output = Result<R, Refusal>> + Send + 'static,
    {
        let body = json!({"content": {"application/json": {"schema": B::schema(&mut self.schemas)}}});
        let content = R::content(&mut self.schemas);
        self.document(path, "post", json!({"summary": summary, "requestBody": body}), content);
        let serve = async move |State(gateway): State<Arc<Gateway>>, request: Request| {
            let (parts, body) = request.into_parts();
            let most = B::MOST_BYTES.min(gateway.engine().offer.limits.max_body);
            let body = read_body(body, most).await?;
            let answer = async { handler(Call::new(gateway, parts, B::read(body)?).await).await };
            Ok::<_, Refusal>((Extension(BodyRead), answer.await))
        };
        self.route(path, routing::post(serve))
    }

    fn route(&mut self, path: &str, method: routing::MethodRouter<Arc<Gateway>>) -> &mut Self {
        self.router = std::mem::take(&mut self.router).route(path, method);
        self
    }

    fn document(&mut self, path: &str, method: &str, mut operation: Value, content: Value) {
        let words: Vec<_> = path.split('/').filter(|word| !["", "api"].contains(word)).collect();
        operation["operationId"] = format!("{method}_{}", words.join("_").replace(['{', '}'], "")).into();
        operation["responses"] = json!({
            "200": {"description": "Done", "content": content},
            "default": {"description": "Refused", "content": Json::<ErrorBody>::content(&mut self.schemas)},
        });
        let names = words.iter().filter_map(|word| word.strip_prefix('{')?.strip_suffix('}'));
        let named = names
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
        self.paths.insert(path.into(), json!({"parameters": named.collect::<Value>(), method: operation}));
    }

    /// The routes so far, which take no token.
    pub(super) fn take_open_routes(&mut self) -> Router<Arc<Gateway>> {
        let parts = self.paths.values_mut().filter_map(Value::as_object_mut).flat_map(Map::values_mut);
        parts.filter(|part| part.is_object()).for_each(|operation| operation["security"] = json!([]));
        self.take_routes()
    }

    /// The routes so far, for a layer of their own.
    pub(super) fn take_routes(&mut self) -> Router<Arc<Gateway>> {
        std::mem::take(&mut self.router)
    }

    pub(super) fn finish(mut self) -> (Router<Arc<Gateway>>, Arc<Value>) {
        let document = json!({
            "openapi": "3.1.0",
            "info": {"title": "Broodline", "version": env!("CARGO_PKG_VERSION")},
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "schemas": self.schemas.take_definitions(true),
            },
        });
        (self.router, document.into())
    }
}

impl<T> Call<T> {
    async fn new(gateway: Arc<Gateway>, mut parts: Parts, input: T) -> Self {
        let named = RawPathParams::from_request_parts(&mut parts, &()).await;
        let target = named.iter().flatten().map(|(_, value)| value).collect();
        Self { gateway, target, headers: parts.headers, input }
    }
}

async fn read_body(body: Body, most: usize) -> Result<Bytes, Refusal> {
    let too_large = || Refusal::too_large(format!("the body is over the limit of {most} bytes"));
    if body.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    let read = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, most)).await;
    let read = read
        .map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "invalid", "the body took over a minute"))?;
    // A body that broke off has no client left to tell.
    read.map_err(|_| too_large())
}
