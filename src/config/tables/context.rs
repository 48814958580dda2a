//! `[prompt]`, `[skills]` and `[memory]`: what agents read from their workspace.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::values::Names;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PromptTable {
    /// The most characters to take from one bootstrap file.
    pub(crate) max_file_chars: Option<usize>,
    /// The most characters to take from the bootstrap files of one directory.
    pub(crate) max_total_chars: Option<usize>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SkillsTable {
    /// More directories to search.
    pub(crate) extra_folders: Names,
    /// The skills to leave out.
    pub(crate) disable: Names,
    /// The bundled skills to offer.
    pub(crate) allow_bundled: Names,
    /// The config paths that a skill may require.
    pub(crate) config_paths: Names,
    /// The URL of a registry other than ClawHub.
    pub(crate) registry: Option<String>,
    /// The most directories to look at below one root.
    pub(crate) max_candidates: Option<usize>,
    /// The most skills from one source.
    pub(crate) max_per_source: Option<usize>,
    /// The most skills to list in the prompt.
    pub(crate) max_in_menu: Option<usize>,
    /// The most characters in that list.
    pub(crate) max_menu_chars: Option<usize>,
    /// The most bytes in one SKILL.md.
    pub(crate) max_file_bytes: Option<usize>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MemoryTable {
    /// The embedding model, as PROVIDER/MODEL, or `local` for one in this process.
    pub(crate) embeddings: Option<String>,
    /// The cosine similarity above which texts count as related.
    pub(crate) threshold: Option<f32>,
    /// The directory of the local model's files.
    pub(crate) model_folder: Option<String>,
    /// Whether to put the best matches after a root's task.
    pub(crate) recall: bool,
    /// Whether a root writes memory files before a compaction.
    pub(crate) save_before_compaction: bool,
}

impl MemoryTable {
    /// The embedding model, if it is a provider's.
    pub(crate) fn remote_embeddings(&self) -> Option<&str> {
        self.embeddings.as_deref().filter(|name| !name.trim().eq_ignore_ascii_case("local"))
    }
}
