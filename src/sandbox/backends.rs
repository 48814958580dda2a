//! The [`Backend`] trait, its implementations, and the parts that they share.

pub(super) mod auto;
pub(super) mod bubblewrap;
mod cover;
pub(super) mod docker;
mod git_home;
pub(super) mod host;
#[cfg(target_os = "linux")]
pub(super) mod landlock;
mod mounts;
#[cfg(target_os = "linux")]
pub(super) mod namespaces;
#[cfg(target_os = "linux")]
mod pre_exec;
mod session_dir;
pub(super) mod ssh;
mod weak_cache;

use std::path::{Path, PathBuf};

use super::access::policy::PathPolicy;
use super::error::PathError;
use super::files::{SandboxFile, local};
use super::process::{Invocation, SandboxedShell};
use super::worktree::overlays::Mounter;
use crate::{BoxError, async_trait};

/// What [`Sandbox::probe`](super::Sandbox::probe) found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Probe {
    /// The backend that commands use. For `auto`, this is the one that was chosen.
    pub backend: &'static str,
    /// What it does not enforce.
    pub gaps: &'static str,
    /// Whether it can hide a path inside a writable directory.
    pub can_mask: bool,
}

/// One way to run commands and access files.
#[async_trait]
pub(crate) trait Backend: std::fmt::Debug + Send + Sync + 'static {
    /// Returns `None` if the backend confines nothing.
    fn name(&self) -> Option<&'static str>;

    /// Checks that the backend works on this machine.
    async fn probe(&self, workspace: &Path) -> Result<Probe, BoxError>;

    /// Returns a hidden path that the backend cannot hide from commands, if there is one.
    async fn exposed(&self, _: &PathPolicy) -> Result<Option<PathBuf>, BoxError> {
        Ok(None)
    }

    /// Starts a shell in the sandbox. The shell waits for its script.
    async fn open(&self, invocation: &Invocation) -> Result<SandboxedShell, BoxError>;

    /// Makes the choice that [`mounter`](Self::mounter) depends on, if the backend is one of several.
    async fn choose(&self, _: &Path) {}

    /// How it mounts a worktree's dependencies as overlays, if it can.
    fn mounter(&self) -> Option<Mounter> {
        None
    }

    /// Whether the workspace is a directory of this machine.
    fn is_local(&self) -> bool {
        true
    }

    /// Whether commands run this machine's programs, and not those of an image or another host.
    fn uses_host_programs(&self) -> bool {
        self.is_local()
    }

    /// Checks a path that a model gave against the policy. It may block.
    fn locate(&self, policy: &PathPolicy, path: &str) -> Result<Box<dyn SandboxFile>, PathError> {
        local::locate(policy, path, self.mounter())
    }
}
