//! The `workflow` tool, by which a root starts a script as its child.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::script::spawn_worker;
use super::{Input, Library, Script};
use crate::{Arguments, BoxError, Budget, Tool, ToolContext, ToolDefinition, async_trait};

const DESCRIPTION: &str = "Run a JavaScript script that starts many subagents, at no cost in your turns. \
    What it returns is sent to you when it ends. It begins with `export const meta = {name, description}`, and may \
    await and return. agent(prompt, {label, phase, schema, model, check, worktree, merge}) gives text, an object if \
    there is a JSON Schema, or null on failure. parallel([() => ...]) awaits all. \
    pipeline(items, ...stages) takes each item through stages (previous, item, index). Also phase(title), log(text), \
    args, sleep(ms). It has no files, imports, clock or randomness.";

/// The `workflow` tool, from [`Workflows::tool`](super::Workflows::tool). Only a root that may spawn has it.
#[derive(Clone, Debug)]
pub struct WorkflowTool {
    library: Library,
    max_agents: Option<u32>,
}

/// The unlisted fields are those that models know from Claude Code's tool.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct WorkflowArguments {
    script: Option<String>,
    /// A saved workflow, in place of script
    name: Option<String>,
    #[schemars(extend("x-unlisted" = true))]
    script_path: Option<String>,
    #[schemars(with = "Option<Map<String, Value>>")]
    args: Option<Value>,
    #[schemars(extend("x-unlisted" = true))]
    fresh: Option<bool>,
}

impl WorkflowTool {
    /// The tool's name.
    pub const NAME: &str = "workflow";

    pub(super) fn new(library: Library, max_agents: Option<u32>) -> Self {
        Self { library, max_agents }
    }
}

#[async_trait]
impl Tool for WorkflowTool {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<WorkflowArguments>(Self::NAME, DESCRIPTION)
    }

    /// The child is stored with the call's result, so an interrupted call has started nothing.
    fn replay_safe(&self) -> bool {
        true
    }

    fn spawns(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let WorkflowArguments { script, name, script_path, args, fresh } = arguments.parse()?;
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let (library, workspace) = self.library.of(cx.session());
        let script = match (given(script_path), given(script), given(name)) {
            (Some(path), ..) => library.open(&workspace, &path).await?,
            (_, Some(source), _) => Script::new("workflow.js", &source),
            (.., Some(name)) => library.find(&workspace, &name).await?,
            _ => return Err("Give a `script`, or the `name` of a saved workflow.".into()),
        };
        let mut input = Input::new(script, args.map(|args| args.to_string()).as_deref()).await?;
        input.fresh = fresh == Some(true);
        let mut budget = Budget::default();
        budget.max_agents = self.max_agents;
        let child = cx.start_child(spawn_worker(&cx.supervisor(), &input).budget(budget)).await?;
        Ok(json!({"status": "accepted", "runId": child.id, "childSessionKey": child.key}).to_string())
    }
}
