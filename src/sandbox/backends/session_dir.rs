//! Prepares a command for the backends that run on this machine: its mount plan, its environment, and its session's
//! temporary directory.

use std::any::Any;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use tempfile::TempDir;

use super::cover;
use super::git_home::GitHome;
use super::mounts::{self, Mount, Pins};
use super::weak_cache::WeakCache;
use crate::sandbox::access::mount_plan::{Access, MountPlan};
use crate::sandbox::access::policy::PathPolicy;
use crate::sandbox::access::protected_files::{ProtectedFiles, RestoreGuard};
use crate::sandbox::access::toolchains::{TOOLCHAINS, Toolchains};
use crate::sandbox::access::view::View;
use crate::sandbox::environment::{self, Variables};
use crate::sandbox::process::group::ProcessGroup;
use crate::sandbox::process::shell::Shell;
use crate::sandbox::process::{Invocation, SandboxedShell};
use crate::sandbox::secrets::names::PLACEHOLDER;
use crate::sandbox::worktree::environment::Environment;
use crate::{BoxError, Lease};

/// The part of a session's directory that its commands write to. It holds `home`, which stands in for the user's.
const TEMP_DIR: &str = "tmp";
/// The part that commands can only read, so that this process can write there without following a planted link.
const READ_ONLY_DIR: &str = "shown";
const PLACEHOLDER_FILE: &str = "placeholder";

#[derive(Debug, Default)]
pub(super) struct SessionDirs {
    dirs: WeakCache<String, SessionDir>,
    protected_files: Arc<ProtectedFiles>,
}

struct SessionDir {
    /// The directory's path, with its links resolved.
    path: PathBuf,
    git: GitHome,
    _removal: TempDir,
}

pub(super) struct PreparedRun {
    pub(super) plan: MountPlan,
    /// Commands see only the parts of it that are mounted.
    pub(super) dir: PathBuf,
    environment: Option<Arc<Environment>>,
    can_mask: bool,
    restore_guard: Arc<RestoreGuard>,
    pub(super) keep_alive: Arc<dyn Any + Send + Sync>,
}

impl SessionDirs {
    pub(super) async fn prepare(
        &self,
        invocation: &Invocation,
        can_mask: bool,
    ) -> Result<PreparedRun, BoxError> {
        let (owner, lease) = (invocation.session.to_string(), invocation.lease.as_ref());
        self.prepare_for(owner, lease, invocation, Some(&TOOLCHAINS), can_mask).await
    }

    /// Commands with the same `owner` share a directory. `toolchains` is `None` for a container, which has its own.
    pub(super) async fn prepare_for(
        &self,
        owner: String,
        lease: Option<&Lease>,
        invocation: &Invocation,
        toolchains: Option<&'static LazyLock<Toolchains>>,
        can_mask: bool,
    ) -> Result<PreparedRun, BoxError> {
        let policy = invocation.policy.clone();
        let make = async { tokio::task::spawn_blocking(move || make_dir(&policy)).await? };
        let (dir, keep_alive) = self.dirs.get(owner, lease, make).await?;
        let policy = invocation.policy.clone();
        let protected_files = Arc::clone(&self.protected_files);
        let environment = invocation.environment.clone();
        let make_plan = move || {
            let mut plan = MountPlan::of(&policy, toolchains.map(LazyLock::force))?;
            plan.paths.insert(dir.path.join(READ_ONLY_DIR), Access::Read);
            if let Some(layout) = environment.as_ref().map(|it| &it.layout) {
                plan.paths.extend([(layout.readable(), Access::Read), (layout.writable(), Access::Write)]);
            }
            dir.git.write_excludes(&plan, &policy.secrets.authored.paths())?;
            let restore_guard = protected_files.take(&plan, can_mask);
            Ok(PreparedRun { plan, dir: dir.path.clone(), environment, can_mask, restore_guard, keep_alive })
        };
        tokio::task::spawn_blocking(make_plan).await?
    }
}

impl PreparedRun {
    pub(super) fn temp_dir(&self) -> PathBuf {
        self.dir.join(TEMP_DIR)
    }

    /// The command's mounts, in order. This does blocking I/O.
    pub(super) fn mounts(&self, pins: Pins) -> std::io::Result<Vec<Mount>> {
        let mounts = mounts::list(&self.plan, &self.temp_dir(), &self.dir.join(PLACEHOLDER_FILE), pins);
        match &self.environment {
            Some(environment) => cover::apply(mounts, environment),
            None => Ok(mounts),
        }
    }

    /// Completes the shell that the backend started. `seen_as` is the temporary directory's path inside the sandbox.
    pub(super) fn into_shell(
        self,
        group: ProcessGroup,
        shell: Shell,
        seen_as: &Path,
        invocation: &Invocation,
    ) -> SandboxedShell {
        let mut variables: Variables = environment::inherited();
        // These name directories outside the sandbox. Without them, programs use defaults below the new home.
        variables.retain(|(name, _)| !name.starts_with("XDG_") && name != "GOPATH");
        variables.extend(TOOLCHAINS.variables.iter().cloned());
        let own = [("TMPDIR", seen_as.to_owned()), ("HOME", seen_as.join("home"))];
        variables.extend(own.map(|(name, path)| (name.into(), path.to_string_lossy().into())));
        SandboxedShell {
            group,
            shell,
            variables,
            data_limit: invocation.quota.memory,
            restore_guard: Some(self.restore_guard),
            keep_alive: Some(self.keep_alive),
            view: Some(View {
                plan: Arc::new(self.plan),
                has_namespaces: self.can_mask,
                shares_loopback: false,
                temp_dir: seen_as.into(),
            }),
        }
    }
}

fn make_dir(policy: &PathPolicy) -> Result<SessionDir, BoxError> {
    let private = fs::Permissions::from_mode(0o700);
    let dir = tempfile::Builder::new().prefix("broodline-").permissions(private).tempdir()?;
    let path = dir.path().canonicalize()?;
    fs::create_dir(path.join(READ_ONLY_DIR))?;
    fs::write(path.join(PLACEHOLDER_FILE), PLACEHOLDER)?;
    let excludes_file = path.join(READ_ONLY_DIR).join("gitignore");
    let git = GitHome::create(&path.join(TEMP_DIR).join("home"), excludes_file, &policy.real_root()?)?;
    Ok(SessionDir { path, git, _removal: dir })
}
