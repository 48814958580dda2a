//! Builds a tool from an async function.

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Arguments, Tool, ToolDefinition};
use crate::{BoxError, ToolContext};

type Function =
    dyn Fn(Arguments<'_>, ToolContext) -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync;

/// A tool made from an argument struct and an async function.
///
/// ```
/// use broodline_actors::{Agent, FnTool};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Sum {
///     /// The numbers to add
///     terms: Vec<f64>,
/// }
///
/// let add = FnTool::new("add", "Add numbers.", |_cx, sum: Sum| async move { Ok(sum.terms.iter().sum::<f64>()) });
/// let agent = Agent::default().tool(add.safe_to_replay());
/// ```
#[derive(derive_more::Debug)]
#[debug("FnTool({:?})", self.definition.name)]
pub struct FnTool {
    definition: ToolDefinition,
    replay_safe: bool,
    function: Box<Function>,
}

impl FnTool {
    /// Creates a tool whose schema is derived from `A`. A string output is shown to the model as it is, and
    /// any other output as JSON.
    pub fn new<A, O, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(ToolContext, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        O: Serialize,
        F: Future<Output = Result<O, BoxError>> + Send + 'static,
    {
        let function = move |arguments: Arguments<'_>, cx| {
            let call = arguments.parse().map(|arguments| function(cx, arguments));
            async move {
                let output = call?.await?;
                Ok(match serde_json::to_value(output)? {
                    Value::String(text) => text,
                    other => other.to_string(),
                })
            }
            .boxed()
        };
        Self {
            definition: ToolDefinition::of::<A>(name, description),
            replay_safe: false,
            function: Box::new(function),
        }
    }

    /// Marks the tool as [idempotent](Tool::replay_safe).
    pub fn safe_to_replay(self) -> Self {
        Self { replay_safe: true, ..self }
    }
}

#[async_trait]
impl Tool for FnTool {
    fn definition(&self) -> ToolDefinition {
        self.definition.clone()
    }

    fn replay_safe(&self) -> bool {
        self.replay_safe
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        (self.function)(arguments, cx.clone()).await
    }
}
