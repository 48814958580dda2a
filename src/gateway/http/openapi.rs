//! Builds the OpenAPI document. `aide` derives each operation from its handler's types, and this adds what all share.

use aide::OperationOutput;
use aide::axum::ApiRouter;
use aide::generate::{self, GenContext};
use aide::openapi::{MediaType, OpenApi, Operation, Response, SchemaObject};
use axum::{Json, Router};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::gateway::error::{ApiError, ErrorBody};
use crate::gateway::state::GatewayState;

type Routes = ApiRouter<GatewayState>;

pub(super) struct Api {
    /// These routes need no token.
    pub(super) public: Router<GatewayState>,
    pub(super) private: Router<GatewayState>,
    pub(super) document: Value,
}

pub(super) fn build(public: impl FnOnce() -> Routes, private: impl FnOnce() -> Routes) -> Api {
    let mut api = OpenApi::default();
    let public = add_routes(&mut api, public);
    let public_paths: Vec<_> = api.operations().map(|(path, ..)| path.to_owned()).collect();
    let private = add_routes(&mut api, private);

    let mut document = json!(api);
    document["info"] = json!({"title": "Broodline", "version": env!("CARGO_PKG_VERSION")});
    // A relative URL stays right under any path prefix.
    document["servers"] = json!([{"url": "."}]);
    document["security"] = json!([{"token": []}]);
    document["components"]["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        complete_path(path, item, public_paths.contains(path));
    }
    Api { public, private, document }
}

fn add_routes(api: &mut OpenApi, routes: impl FnOnce() -> Routes) -> Router<GatewayState> {
    // aide collects schemas in a thread-local, in which an embedder may have some of their own.
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let saved = generate::in_context(|ctx| std::mem::replace(&mut ctx.schema, settings.into_generator()));
    let router = routes().finish_api_with(api, |api| api.default_response::<ApiError>());
    generate::in_context(|ctx| ctx.schema = saved);
    router
}

/// Adds the parameters and the operation ids, which follow from the path.
fn complete_path(path: &str, item: &mut Value, is_public: bool) {
    let segments: Vec<_> = path.split('/').filter(|segment| !["", "api"].contains(segment)).collect();
    for (method, operation) in item.as_object_mut().into_iter().flatten() {
        operation["operationId"] = format!("{method}_{}", segments.join("_").replace(['{', '}'], "")).into();
        if is_public {
            operation["security"] = json!([]);
        }
    }
    item["parameters"] = segments
        .iter()
        .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
        .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
        .collect();
}

/// Describes a body of this media type that holds a `T`.
pub(super) fn content<T: JsonSchema>(ctx: &mut GenContext, media_type: &str) -> (String, MediaType) {
    let schema =
        SchemaObject { json_schema: ctx.schema.subschema_for::<T>(), external_docs: None, example: None };
    (media_type.into(), MediaType { schema: Some(schema), ..MediaType::default() })
}

impl OperationOutput for ApiError {
    type Inner = ErrorBody;

    fn operation_response(ctx: &mut GenContext, operation: &mut Operation) -> Option<Response> {
        Json::<ErrorBody>::operation_response(ctx, operation)
    }
}
