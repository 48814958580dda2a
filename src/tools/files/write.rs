//! The `write` tool, which creates or replaces a whole file.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::changes::CHANGE_GRACE;
use crate::tools::aliases;
use crate::tools::text::file::TextFile;
use crate::tools::text::line_ends;
use crate::tools::workspace::Workspace;
use crate::{Arguments, BoxError, Tool, ToolContext, ToolDefinition, async_trait};

/// `write {path, content}`: creates or replaces a file, and the directories that it needs. A file that is
/// replaced keeps its encoding, its byte order mark and its line ends.
#[derive(Debug, derive_more::Constructor)]
pub struct Write {
    workspace: Workspace,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Parameters {
    path: String,
    content: String,
}

#[async_trait]
impl Tool for Write {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>("write", "Create or replace a file.")
            .alias("path", aliases::FILE)
            .alias("content", &["contents", "file_text"])
    }

    fn grace(&self) -> Duration {
        CHANGE_GRACE
    }

    fn sandbox(&self) -> Option<String> {
        self.workspace.sandbox_name()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let Parameters { path, content } = arguments.parse()?;
        let done = format!("Wrote {} bytes to {path}.", content.len());
        let written = self.workspace.change(cx, path, |target| match TextFile::to_be_replaced(target)? {
            Some(old) => replacement(&old, content),
            None => Ok(content.into_bytes()),
        });
        written.await.map(|()| done)
    }
}

fn replacement(old: &TextFile, content: String) -> Result<Vec<u8>, BoxError> {
    if !old.has_known_encoding() {
        return Err(
            "this file is not UTF-8, and writing it whole would lose the characters that you cannot see, \
            so nothing was written; use edit, which keeps them, or delete the file first"
                .into(),
        );
    }
    if old.text.contains("\r\n") {
        return old.encode(line_ends::carry_over(&old.text, &content, "\r\n"));
    }
    old.encode(content)
}
