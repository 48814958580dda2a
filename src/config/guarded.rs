//! What agents are kept from.

use std::path::{Path, PathBuf};

use super::{Config, FILE_NAME};
use crate::store::Sqlite;
use crate::tools::Workspace;

/// Below the home folder. They are out of reach anyway, unless the workspace or an opened folder holds them.
const CREDENTIALS: [&str; 12] = [
    ".ssh",
    ".aws",
    ".gnupg",
    ".kube",
    ".docker",
    ".netrc",
    ".git-credentials",
    ".npmrc",
    ".pypirc",
    ".config/gh",
    ".config/gcloud",
    ".cargo/credentials.toml",
];

impl Config {
    /// An agent that could write a config, or git's, could lift its own limits or have a command run unasked.
    pub fn guarded_workspace(&self, store: &Path) -> Workspace {
        let secrets = self.secrets();
        let holds_key = |config: &&PathBuf| {
            std::fs::read_to_string(config)
                .is_ok_and(|text| secrets.iter().any(|key| key.len() >= 8 && text.contains(key)))
        };
        let configs: Vec<_> =
            self.source.file().map(Into::into).into_iter().chain(Self::users_file()).collect();
        let opened: Vec<_> =
            self.sandbox.read.iter().chain(&self.sandbox.write).map(|path| self.path(path)).collect();
        let credentials =
            std::env::home_dir().into_iter().flat_map(|home| CREDENTIALS.map(|name| home.join(name)));
        let hidden = Sqlite::files(store)
            .into_iter()
            .chain(crate::state::home())
            .chain(self.secret_files())
            .chain(store.parent().map(super::token_file))
            .chain(store.parent().map(super::keys_folder).filter(|folder| folder.exists()))
            .chain(store.parent().map(super::memory::index_folder))
            .chain(configs.iter().filter(holds_key).cloned());
        let hidden =
            hidden.chain(credentials.filter(|path| !opened.iter().any(|open| open.starts_with(path))));
        let state = store.parent().into_iter().flat_map(|state| [state.into(), state.join("worktrees")]);
        // Hiding covers only what exists. As a read-only path, the state home cannot be created either.
        let absent_home = crate::state::home().ok().filter(|home| !home.exists());
        let read_only = configs.iter().cloned().chain(state).chain(absent_home).chain(self.scripts());
        let workspace = Workspace::new(".").read_only_name(FILE_NAME).read_only_name(".git");
        hidden.fold(read_only.fold(workspace, Workspace::read_only), Workspace::hide)
    }
}
