use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::workspace::{CHANGE_GRACE, Workspace, read_text};
use crate::{Arguments, BoxError, Tool, ToolContext, ToolDefinition, async_trait};

/// `edit {path, edits: [{oldText, newText}]}`: replaces passages of a file, all of them or none.
#[derive(Debug)]
pub struct Edit(Workspace);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Parameters {
    path: String,
    edits: Vec<Replacement>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Replacement {
    /// Must occur exactly once
    old_text: String,
    new_text: String,
}

impl Edit {
    /// Edits within this workspace.
    pub fn new(workspace: Workspace) -> Self {
        Self(workspace)
    }
}

#[async_trait]
impl Tool for Edit {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>("edit", "Replace exact passages of a file.")
    }

    fn grace(&self) -> Duration {
        CHANGE_GRACE
    }

    fn sandbox(&self) -> Option<String> {
        self.0.sandbox_name()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let Parameters { path, edits } = arguments.parse()?;
        let done = format!("Replaced {} passage(s) in {path}.", edits.len());
        let edited = self.0.change(cx, path, move |place| {
            let edited =
                apply(&read_text(place)?, &edits).map_err(|fault| format!("{fault}; nothing was changed"))?;
            Ok(edited.into_bytes())
        });
        edited.await.map(|()| done)
    }
}

/// Every passage is sought in the file as it was, so that one edit cannot feed another.
fn apply(text: &str, edits: &[Replacement]) -> Result<String, String> {
    // Models write LF whatever the file has.
    let uses_crlf = text.split_once('\n').is_some_and(|(first_line, _)| first_line.ends_with('\r'));
    let as_in_file = |passage: &str| {
        let passage = passage.replace("\r\n", "\n");
        if uses_crlf { passage.replace('\n', "\r\n") } else { passage }
    };
    let mut found = Vec::new();
    for (index, edit) in edits.iter().enumerate() {
        let old = Some(as_in_file(&edit.old_text))
            .filter(|old| text.contains(old))
            .unwrap_or(edit.old_text.clone());
        match (text.find(&old), text.rfind(&old)) {
            _ if old.is_empty() => return Err(format!("edits[{index}].oldText is empty")),
            (Some(first), Some(last)) if first == last => found.push((first..first + old.len(), index)),
            (Some(_), _) => {
                return Err(format!("edits[{index}].oldText occurs more than once, so give more of it"));
            }
            (None, _) => {
                return Err(format!("edits[{index}].oldText is not in the file, so read the file again"));
            }
        }
    }
    if found.is_empty() {
        return Err("edits is empty".into());
    }
    found.sort_by_key(|(range, _)| range.start);
    let (mut edited, mut copied) = (String::new(), 0);
    for (range, index) in found {
        edited += text.get(copied..range.start).ok_or(format!("edits[{index}] overlaps another"))?;
        edited += &as_in_file(&edits[index].new_text);
        copied = range.end;
    }
    Ok(edited + &text[copied..])
}
