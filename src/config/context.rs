//! `[prompt]` and `[skills]`.

use std::path::Path;

use serde::Deserialize;

use super::Config;
use super::values::{one_or_many, variable};
use crate::context::{Bootstrap, Skills, WorkspacePrompt};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PromptTable {
    max_file_chars: Option<usize>,
    max_total_chars: Option<usize>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SkillsTable {
    #[serde(deserialize_with = "one_or_many")]
    extra_folders: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    disable: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    allow_bundled: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    config_paths: Vec<String>,
    pub registry: Option<String>,
    max_candidates: Option<usize>,
    max_per_source: Option<usize>,
    max_in_menu: Option<usize>,
    max_menu_chars: Option<usize>,
    max_file_bytes: Option<usize>,
}

impl Config {
    pub fn skills(&self, state: &Path) -> Skills {
        let table = &self.skills;
        let skills = Skills::default()
            .state_folder(std::path::absolute(state).unwrap_or(state.into()))
            .extra_folders(table.extra_folders.iter().map(|folder| self.path(folder)))
            .disable(&table.disable)
            .allow_bundled(&table.allow_bundled)
            .config_paths(&table.config_paths)
            .variables(self.exec.pass_env.iter().filter(|name| variable(name).is_some()))
            .variables(["PATH", "HOME"]);
        let skills = std::env::home_dir().into_iter().fold(skills, Skills::home_folder);
        let skills = table.max_candidates.into_iter().fold(skills, Skills::max_candidates);
        let skills = table.max_per_source.into_iter().fold(skills, Skills::max_per_source);
        let skills = table.max_in_menu.into_iter().fold(skills, Skills::max_in_menu);
        let skills = table.max_menu_chars.into_iter().fold(skills, Skills::max_menu_chars);
        table.max_file_bytes.into_iter().fold(skills, Skills::max_file_bytes)
    }

    pub(super) fn workspace_prompt(&self, state: &Path) -> Result<WorkspacePrompt, String> {
        let bootstrap =
            self.prompt.max_file_chars.into_iter().fold(Bootstrap::default(), Bootstrap::max_file_chars);
        let bootstrap = self.prompt.max_total_chars.into_iter().fold(bootstrap, Bootstrap::max_total_chars);
        let mut prompt = WorkspacePrompt::new(".").bootstrap(bootstrap).skills(self.skills(state));
        for (name, folder) in
            self.agents.iter().filter_map(|(name, table)| Some((name, self.path(table.folder.as_ref()?))))
        {
            if !folder.is_dir() {
                return Err(format!("[agents.{name}] folder: {} is not a folder", folder.display()));
            }
            prompt = prompt.agent_folder(name, folder);
        }
        Ok(prompt)
    }
}
