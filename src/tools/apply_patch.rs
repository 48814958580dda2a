mod hunks;
mod parse;

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use self::parse::Operation;
use super::text_file::TextFile;
use super::workspace::{CHANGE_GRACE, Change, PlanError, Workspace};
use crate::sandbox::Place;
use crate::{Arguments, BoxError, Tool, ToolContext, ToolDefinition, async_trait};

/// `apply_patch {input}`: adds, changes, moves and deletes files. If any part does not fit, none is applied.
#[derive(Debug)]
pub struct ApplyPatch(Workspace);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Parameters {
    #[serde(alias = "patch")]
    input: String,
}

impl ApplyPatch {
    /// Patches within this workspace.
    pub fn new(workspace: Workspace) -> Self {
        Self(workspace)
    }
}

#[async_trait]
impl Tool for ApplyPatch {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>(
            "apply_patch",
            "Change several files: `*** Begin Patch`, `*** Add|Update|Delete File: PATH` with @@ hunks, `*** End Patch`.",
        )
    }

    fn grace(&self) -> Duration {
        CHANGE_GRACE
    }

    fn sandbox(&self) -> Option<String> {
        self.0.sandbox_name()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let Parameters { input } = arguments.parse()?;
        let patch = parse::parse(&input).map_err(|fault| format!("{fault}; nothing was changed"))?;
        let (mut paths, mut done) = (Vec::new(), String::new());
        for (path, operation) in &patch {
            paths.push(path.clone());
            done += &match operation {
                Operation::Add(_) => format!("Added {path}\n"),
                Operation::Delete => format!("Deleted {path}\n"),
                Operation::Update { move_to: None, .. } => format!("Changed {path}\n"),
                Operation::Update { move_to: Some(to), .. } => {
                    paths.push(to.clone());
                    format!("Moved {path} to {to}\n")
                }
            };
        }
        let plan = move |places: &[Box<dyn Place>]| {
            let mut changes = Vec::new();
            for (_, operation) in &patch {
                let index = changes.len();
                let refusal =
                    |fault| PlanError { index, cause: format!("{fault}; nothing was changed").into() };
                changes.extend(plan(operation, places, index).map_err(refusal)?);
            }
            Ok(changes)
        };
        self.0.change_all(cx, paths, plan).await.map(|()| done)
    }
}

/// The changes for the place of this index, and for the next if the file moves there.
fn plan(operation: &Operation, places: &[Box<dyn Place>], index: usize) -> Result<Vec<Change>, BoxError> {
    let (place, exists) =
        (places[index].as_ref(), |place: &dyn Place| place.is_folder() || place.open().is_ok());
    Ok(match operation {
        Operation::Add(_) if exists(place) => return Err("this exists, so use `*** Update File:`".into()),
        Operation::Add(content) => vec![Change::Write(content.clone().into_bytes())],
        Operation::Delete => place.open().map(|_| vec![Change::Remove])?,
        Operation::Update { move_to: Some(to), .. } if exists(places[index + 1].as_ref()) => {
            return Err(format!("{to} exists, so nothing can move there").into());
        }
        Operation::Update { move_to, hunks } => {
            let file = TextFile::read(place)?;
            let content = Change::Write(file.encode(hunks::apply(&file.text, hunks)?)?);
            move_to.iter().map(|_| Change::Move(index + 1)).chain([content]).collect()
        }
    })
}
