//! The contract between the kernel and a tool.

mod function;
mod lease;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

pub use self::function::FnTool;
pub(crate) use self::lease::Leases;
pub use self::lease::{Lease, Term};
use crate::types::display_as_stored;
use crate::{BoxError, Image, ToolContext};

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
    /// What the model is told about it. Read once, like the settings below.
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

    /// The name of the sandbox in which it works, if it does. A session whose ancestor has this tool in a sandbox
    /// has it only in the same one.
    fn sandbox(&self) -> Option<String> {
        None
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

    /// Holds a call's arguments to its schema. The error says what is wrong with them, or with the schema.
    #[cfg(feature = "schema")]
    #[doc(hidden)]
    pub async fn check(&self, arguments: &Value) -> Result<(), BoxError> {
        Ok(crate::schema::check_arguments(serde_json::from_str(self.parameters.get())?, arguments.clone())
            .await?)
    }

    /// Whether arguments can be [held](Self::check) to this schema.
    #[cfg(feature = "schema")]
    #[doc(hidden)]
    pub fn vet_schema(schema: &Value) -> Result<(), String> {
        crate::schema::vet(schema)
    }

    /// What it adds to a request.
    pub(crate) fn bytes(&self) -> usize {
        self.description.len() + self.parameters.get().len() + 100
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

/// What a call gives besides its text.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ToolExtras {
    pub(crate) images: Vec<Image>,
    pub(crate) memos: BTreeMap<String, String>,
    pub(crate) presented: Option<String>,
}

/// The error for a cancelled call that had done nothing yet. After a
/// shutdown it then runs as if for the first time, and after a steer the model is told that it did not.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("The call did not start.")]
pub struct NotStarted;

/// The error for a call that a person or a policy has refused. A check that gets it is not tried again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

impl Refused {
    /// With the reason that the model is given.
    pub fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

/// How a tool call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
