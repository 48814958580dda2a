//! Counts how often each skill is read, in the store.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use super::Skill;
use crate::tools::Workspace;
use crate::{Arguments, BoxError, Error, Spec, Supervisor, Tool, ToolContext, ToolDefinition, async_trait};

/// A `read` tool that counts each reading of a `SKILL.md`, for [`Skill::reads`].
#[derive(Debug)]
pub struct CountingSkills<T>(pub T);

#[derive(Deserialize)]
struct ReadArguments {
    path: String,
    offset: Option<usize>,
}

impl Skill {
    /// Returns how often the sessions of this store have read the skill.
    pub async fn reads(&self, supervisor: &Supervisor) -> Result<u64, Error> {
        Ok(supervisor.read_note(note_name(&self.location)).await?.value()?.unwrap_or(0))
    }
}

fn note_name(location: &Path) -> String {
    format!("broodline.skill_reads/{}", location.canonicalize().as_deref().unwrap_or(location).display())
}

#[async_trait]
impl<T: Tool> Tool for CountingSkills<T> {
    fn definition(&self) -> ToolDefinition {
        self.0.definition()
    }

    fn replay_safe(&self) -> bool {
        self.0.replay_safe()
    }

    fn grace(&self) -> Duration {
        self.0.grace()
    }

    fn sandbox(&self) -> Option<String> {
        self.0.sandbox()
    }

    async fn is_unchanged(&self, session: &Spec, input: &str, state: &str) -> Option<bool> {
        self.0.is_unchanged(session, input, state).await
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let text = self.0.call(arguments, cx).await?;
        if let Ok(ReadArguments { path, offset: None | Some(0 | 1) }) = arguments.parse()
            && Path::new(&path).file_name().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md"))
        {
            let workspace = cx.session().settings.get(Workspace::SETTING).map_or(Path::new("."), Path::new);
            let in_home =
                path.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
            let name = note_name(&in_home.unwrap_or(workspace.join(&path)));
            // A failure to count must not fail the read.
            let _ =
                cx.supervisor().update_note::<u64>(&name, |note| Ok(note.value()?.unwrap_or(0) + 1)).await;
        }
        Ok(text)
    }
}
