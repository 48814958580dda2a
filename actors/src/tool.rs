//! The contract between the kernel and a tool.

mod function;
mod lease;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tokio_util::sync::CancellationToken;

pub use self::function::FnTool;
pub(crate) use self::lease::Leases;
pub use self::lease::{Lease, Term};
use crate::outcome::display_as_stored;
use crate::secrets::Secrets;
use crate::{BoxError, CallId, Image, Spec};

/// Something that a model can call.
///
/// # Contract
///
/// - An error is not a fault of the session: its text is the call's result, so word it for a model
///   to act on. A panic is reported to the model too.
/// - A call starts only after its start is stored. Unless the tool is
///   [`replay_safe`](Self::replay_safe) it runs at most once, and after a crash the model is told
///   that its outcome is unknown.
/// - On a steer, kill, timeout or shutdown, [`ToolContext::cancelled`] resolves, and the future is
///   dropped after the tool's [`grace`](Self::grace). Nothing that it started may outlive it, unless
///   it takes a [`lease`](ToolContext::lease).
/// - It must not block its thread.
#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// What the model is told about it. Read once, like the two settings below.
    fn definition(&self) -> ToolDefinition;

    /// Whether a call may run twice without harm. Such calls run together with their neighbours
    /// in a reply, and again after a crash.
    fn replay_safe(&self) -> bool {
        false
    }

    /// How long a cancelled call may take to finish or clean up. Whoever cancelled it waits.
    fn grace(&self) -> Duration {
        Duration::ZERO
    }

    /// Runs one call.
    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError>;
}

/// A tool as the model sees it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ToolDefinition {
    /// Up to 64 letters, digits, `_` and `-`.
    pub name: String,
    /// What it does, and when to use it.
    pub description: String,
    /// The JSON Schema of its arguments, as text, since every request carries it.
    pub parameters: Box<RawValue>,
}

impl ToolDefinition {
    /// Derives the schema from `A`, whose fields' doc comments become descriptions.
    pub fn of<A: JsonSchema>(name: impl Into<String>, description: impl Into<String>) -> Self {
        let mut schema = SchemaSettings::draft07()
            .with(|settings| (settings.meta_schema, settings.inline_subschemas) = (None, true))
            .with_transform(RecursiveTransform(make_portable))
            .into_generator()
            .into_root_schema_for::<A>();
        schema.remove("title");
        schema.remove("description");
        Self::with_schema(name, description, schema.to_value())
    }

    /// Takes the schema as it is.
    pub fn with_schema(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        let parameters = to_raw_value(&parameters).unwrap_or_default();
        Self { name: name.into(), description: description.into(), parameters }
    }
}

/// Drops what some providers refuse and every request would pay for: number formats, and the
/// `null` that marks a field which is optional anyway.
fn make_portable(schema: &mut Schema) {
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = types.as_slice() {
            let only = only.clone();
            schema.insert("type".into(), only);
        }
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if schema.get("type").is_some_and(|name| name == "integer" || name == "number") {
        schema.remove("format");
    }
}

/// The arguments of a call, as the model wrote them.
#[derive(Clone, Copy, Debug)]
pub struct Arguments<'a>(pub(crate) &'a str);

impl Arguments<'_> {
    /// Reads them as an `A`. The error names the field at fault, for the model to correct.
    pub fn parse<A: DeserializeOwned>(self) -> Result<A, BoxError> {
        let object = match self.0.trim() {
            "" | "null" => serde_json::Map::new(),
            text => serde_json::from_str(text)
                .map_err(|error| format!("The arguments must be one JSON object: {error}."))?,
        };
        serde_path_to_error::deserialize(Value::Object(object))
            .map_err(|error| format!("Bad arguments: {error}.").into())
    }
}

/// What a running call knows of its session.
#[derive(Clone)]
pub struct ToolContext {
    pub(crate) spec: Arc<Spec>,
    pub(crate) call: CallId,
    pub(crate) cancel: CancellationToken,
    /// What the session's earlier calls left to be remembered.
    pub(crate) memos: Arc<HashMap<String, String>>,
    pub(crate) extras: Arc<Mutex<Extras>>,
    pub(crate) on_update: Arc<dyn Fn(&str) + Send + Sync>,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) leases: Arc<Leases>,
}

/// What a call gives besides its text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extras {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) images: Vec<Image>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) memos: BTreeMap<String, String>,
}

impl ToolContext {
    /// The session that calls.
    pub fn session(&self) -> &Spec {
        &self.spec
    }

    /// With the session's id, this names the call across restarts: use it as an idempotency key.
    pub fn call(&self) -> CallId {
        self.call
    }

    /// Shows subscribers how the call is going. It is not stored, and never blocks.
    pub fn update(&self, text: &str) {
        (self.on_update)(text);
    }

    /// Shows the model an image with the call's result, if that is no error. Any past the first
    /// [`MAX_IMAGES`](crate::limits::MAX_IMAGES) are left out.
    pub fn attach(&self, image: Image) {
        self.extras.lock().images.push(image);
    }

    /// Stores a small value with the call's result, if that is no error. The model does not see it.
    pub fn remember(&self, name: impl Into<String>, value: impl Into<String>) {
        self.extras.lock().memos.insert(name.into(), value.into());
    }

    /// What an earlier call of this session last [remembered](Self::remember) under the name.
    pub fn recall(&self, name: &str) -> Option<&str> {
        self.memos.get(name).map(String::as_str)
    }

    /// The text as the model would be shown it, with `[redacted]` for each key.
    pub fn redacted(&self, text: &str) -> String {
        self.secrets.redacted(text)
    }

    /// Lets the tool keep something for this session after the call.
    pub fn lease(&self, term: Term) -> Lease {
        self.leases.grant(self.spec.id, term)
    }

    /// Resolves when the call is to stop.
    pub async fn cancelled(&self) {
        self.cancel.cancelled().await;
    }
}

impl fmt::Debug for ToolContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolContext").field("call", &self.call).finish_non_exhaustive()
    }
}

/// The error for a cancelled call that had done nothing yet, as while it waited for approval. After a
/// shutdown it then runs as if for the first time, and after a steer the model is told that it did not.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("The call did not start.")]
pub struct NotStarted;

/// The error for a call that a person or a policy has refused. A check that gets it is not tried again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);

/// How a tool call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToolStatus {
    /// It gave a result.
    Ok,
    /// It failed, or was refused.
    Error,
    /// It was cancelled before it began.
    NotStarted,
    /// It was cut short, and may have done all, part or none of its work.
    Unknown,
}

display_as_stored!(ToolStatus);
