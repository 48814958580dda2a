//! The bubblewrap backend: `bwrap` runs each command in its own namespaces, with only the planned paths mounted.

use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;

use super::mounts::{Mount, Pins, TEMP_DIR};
use super::session_dir::SessionDirs;
use super::{Backend, Probe, mounts};
use crate::sandbox::environment;
use crate::sandbox::process::group::ProcessGroup;
use crate::sandbox::process::shell::{BOOTSTRAP, Shell};
use crate::sandbox::process::{Invocation, SandboxedShell, shell};
use crate::{BoxError, async_trait};

const ISOLATION: [&str; 5] = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"];
const OWN_DIRS: [&str; 4] = ["--proc", "/proc", "--dev", "/dev"];

#[derive(Debug, Default)]
pub(crate) struct Bubblewrap(SessionDirs);

/// Checks that `bwrap` can make a sandbox. This does blocking I/O.
pub(super) fn check(workspace: &Path) -> Result<(), BoxError> {
    let mut bwrap = std::process::Command::new(environment::trusted_program("bwrap", workspace)?);
    bwrap.args(ISOLATION).args(["--ro-bind", "/", "/"]).args(OWN_DIRS).args(["/bin/sh", "-c", ":"]);
    let output = bwrap.env_clear().stdin(Stdio::null()).output()?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).trim().into()) }
}

#[async_trait]
impl Backend for Bubblewrap {
    fn name(&self) -> Option<&'static str> {
        Some("bubblewrap")
    }

    async fn probe(&self, workspace: &Path) -> Result<Probe, BoxError> {
        let workspace = workspace.to_owned();
        tokio::task::spawn_blocking(move || check(&workspace)).await??;
        Ok(Probe { backend: "bubblewrap", gaps: mounts::GAPS, can_mask: true })
    }

    async fn open(&self, invocation: &Invocation) -> Result<SandboxedShell, BoxError> {
        let prepared = self.0.prepare(invocation, true).await?;
        let mut bwrap = Command::new(environment::trusted_program("bwrap", &prepared.plan.root)?);
        bwrap.env_clear().args(ISOLATION).args(invocation.has_network.then_some("--share-net"));
        let with_mounts = move || prepared.mounts(Pins::Visible).map(|mounts| (prepared, mounts));
        let (prepared, mounts) = tokio::task::spawn_blocking(with_mounts).await??;
        for mount in mounts {
            add(&mut bwrap, &mount);
        }
        bwrap.args(["--chdir", "/"]).args(BOOTSTRAP);
        let group = ProcessGroup::new().await?;
        let shell = Shell::ready(shell::spawn(group.add(&mut bwrap))?).await?;
        Ok(prepared.into_shell(group, shell, Path::new(TEMP_DIR), invocation))
    }
}

fn add(bwrap: &mut Command, mount: &Mount) {
    match mount {
        Mount::Bind { source, target, is_writable } => {
            bwrap.arg(if *is_writable { "--bind-try" } else { "--ro-bind-try" }).args([source, target])
        }
        Mount::Mask { source, target } => bwrap.arg("--ro-bind").args([source, target]),
        Mount::Empty(path) => bwrap.arg("--tmpfs").arg(path),
        Mount::Locked(path) => {
            bwrap.args(["--perms", "0000", "--tmpfs"]).arg(path).arg("--remount-ro").arg(path)
        }
        Mount::Link { link, leads_to } => bwrap.arg("--symlink").args([leads_to, link]),
        // `/proc/sys` is read-only because root can change kernel settings without any capability.
        Mount::Proc => bwrap.args(["--proc", "/proc", "--ro-bind-try", "/proc/sys", "/proc/sys"]),
        Mount::Dev => bwrap.args(["--dev", "/dev"]),
        Mount::Seal(path) => bwrap.arg("--remount-ro").arg(path),
    };
}
