use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::workspace::{CHANGE_GRACE, Workspace};
use crate::{Arguments, BoxError, Tool, ToolContext, ToolDefinition, async_trait};

/// `write {path, content}`: creates or replaces a file, and the folders that it needs.
#[derive(Debug)]
pub struct Write(Workspace);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Parameters {
    path: String,
    content: String,
}

impl Write {
    /// Writes within this workspace.
    pub fn new(workspace: Workspace) -> Self {
        Self(workspace)
    }
}

#[async_trait]
impl Tool for Write {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>("write", "Create or replace a file.")
    }

    fn grace(&self) -> Duration {
        CHANGE_GRACE
    }

    fn sandbox(&self) -> Option<String> {
        self.0.sandbox_name()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let Parameters { path, content } = arguments.parse()?;
        let done = format!("Wrote {} bytes to {path}.", content.len());
        self.0.change(cx, path, |_| Ok(content.into_bytes())).await?;
        Ok(done)
    }
}
