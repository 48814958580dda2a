//! What the user should be told, although the request went ahead.

use std::path::{Path, PathBuf};

use crate::report::wording::shell_word;

/// Something that the user should be told, although the request went ahead. Its `Display` is a message for them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Warning {
    #[error("Moved this project's state from {} to {}.", from.display(), to.display())]
    StateMoved { from: PathBuf, to: PathBuf },
    #[error(
        "Another project used to be at {}, and its state is kept for it. To continue it here, run `{}`.",
        project.display(),
        adopt_command(kept_in)
    )]
    StateDisplaced { project: PathBuf, kept_in: PathBuf },
    #[error("The state that this project had until now is kept in {}.", kept_in.display())]
    StateReplaced { kept_in: PathBuf },
    #[error("the state has moved, and some paths in it are still the old ones: {cause}")]
    StateMoveUnfinished { cause: String },
    #[error("{} is ignored, because {reason}. Delete it or, if it is yours, run `{}`.", dir.display(), adopt_command(dir))]
    StateIgnored { dir: PathBuf, reason: String },
    #[error("`ulimit -n` allows {files} open files, so the lanes are narrowed to {slots} slots in all")]
    LanesNarrowed { files: u64, slots: u64 },
    #[error("no sandbox works here, so commands have none; `broodline doctor` says why")]
    NoSandbox,
    #[error("[sandbox] opens {}, which does not exist, so commands do not get it", path.display())]
    MissingSandboxPath { path: PathBuf },
    #[error("cannot fall back to `{model}`: {cause}")]
    UnusableFallback { model: String, cause: String },
    #[error("subagents cannot use `{model}`: {cause}")]
    UnusableSubagentModel { model: String, cause: String },
    #[error("the job could not use `{model}` from here: {cause}")]
    UnusableJobModel { model: String, cause: String },
    #[error("the agent `{agent}` cannot use `{model}`: {cause}")]
    UnusableAgentModel { agent: String, model: String, cause: String },
    #[error("the agent `{agent}` has no model; set `model` in the config")]
    NoAgentModel { agent: String },
}

impl Warning {
    /// Whether it only reports something that was done, and nothing is wrong.
    pub fn is_informational(&self) -> bool {
        matches!(self, Self::StateMoved { .. } | Self::StateDisplaced { .. } | Self::StateReplaced { .. })
    }
}

fn adopt_command(dir: &Path) -> String {
    format!("broodline state adopt {}", shell_word(&dir.to_string_lossy()))
}
