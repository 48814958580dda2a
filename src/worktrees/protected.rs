//! The paths of a checkout that agents may not see or change, and that therefore stay out of their commits.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::checkout::Checkout;
use super::error::Error;
use super::git::Git;
use crate::sandbox::{self, PathPolicy};

/// The guarded configs, the hidden paths and a worktree's environment. Every path here is absolute.
pub(super) struct Protected {
    guarded: Vec<PathBuf>,
    opened: Vec<PathBuf>,
}

/// The secrets in a checkout, as absolute paths.
pub(super) struct Secrets(BTreeSet<PathBuf>);

impl Protected {
    pub(super) fn of(git: &Git<'_>, checkout: &Checkout) -> Self {
        let policy = git.policy_at(&checkout.workspace);
        let root = &checkout.root;
        let mut guarded = policy.named_read_only_paths(&checkout.workspace);
        guarded.extend(policy.named_read_only_paths(root));
        guarded.extend(policy.read_only.iter().chain(&policy.hidden).cloned());
        guarded.extend(sandbox::worktree::provided(root).iter().map(|path| root.join(path)));
        guarded.retain(|path| !checkout.workspace.starts_with(path));
        Self { guarded: guarded.iter().map(|path| folded(path)).collect(), opened: policy.writable }
    }

    /// Whether this path is a guarded one, lies in one, or would take the place of a directory that holds one.
    pub(super) fn covers(&self, path: &Path) -> bool {
        let is_opened = |guarded: &Path| {
            self.opened.iter().any(|it| path.starts_with(it) && folded(it).starts_with(guarded))
        };
        let path = folded(path);
        self.guarded.iter().any(|it| (path.starts_with(it) || it.starts_with(&path)) && !is_opened(it))
    }
}

/// The file system may ignore letter case.
fn folded(path: &Path) -> PathBuf {
    path.as_os_str().to_ascii_lowercase().into()
}

impl Secrets {
    /// All that look like secrets, even those that an agent wrote or that the user lets agents read.
    pub(super) async fn all_in(git: &Git<'_>, checkout: &Checkout) -> Result<Self, Error> {
        let mut policy = git.policy_at(&checkout.workspace);
        policy.opened.clear();
        let authored = policy.secrets.authored.paths();
        let mut secrets = Self::scan(policy).await?;
        secrets.0.extend(authored);
        Ok(secrets)
    }

    /// Those that agents in this directory cannot read.
    pub(super) async fn hidden_in(git: &Git<'_>, workspace: &Path) -> Result<Self, Error> {
        Self::scan(git.policy_at(workspace)).await
    }

    async fn scan(policy: PathPolicy) -> Result<Self, Error> {
        let scan = move || {
            let found = policy.secrets.find(policy.scan_scope(&policy.root));
            let hidden = policy.hidden.iter().filter(|hidden| !policy.root.starts_with(hidden));
            Self(found.keys().chain(hidden).cloned().collect())
        };
        Ok(tokio::task::spawn_blocking(scan).await?)
    }

    pub(super) fn contains(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.0.contains(above))
    }
}
