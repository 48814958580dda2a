//! Each command gets namespaces of its own, with only its layout mounted. Its processes die with its first.

use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;

use super::mounts::{self, Mount, Pins, TEMPORARY};
use super::scratch::Scratches;
use super::shell::{self, BOOT, Shell};
use super::{Backend, Cell, Invocation, Probe, ProcessGroup, environment};
use crate::{BoxError, async_trait};

const ISOLATION: [&str; 5] = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"];
const OWN_FOLDERS: [&str; 4] = ["--proc", "/proc", "--dev", "/dev"];
pub(super) const GAPS: &str = "CPU time, disk space, or the memory of all a command's processes together";

#[derive(Debug, Default)]
pub(super) struct Bubblewrap(Scratches);

/// It blocks.
pub(super) fn check(workspace: &Path) -> Result<(), BoxError> {
    let mut bwrap = std::process::Command::new(environment::trusted_program("bwrap", workspace)?);
    bwrap.args(ISOLATION).args(["--ro-bind", "/", "/"]).args(OWN_FOLDERS).args(["/bin/sh", "-c", ":"]);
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
        Ok(Probe { backend: "bubblewrap", gaps: GAPS, can_mask: true })
    }

    async fn open(&self, job: &Invocation) -> Result<Cell, BoxError> {
        let scratch = self.0.for_job(job, true).await?;
        let mut bwrap = Command::new(environment::trusted_program("bwrap", &scratch.layout.root)?);
        bwrap.env_clear().args(ISOLATION).args(job.has_network.then_some("--share-net"));
        for mount in
            mounts::plan(&scratch.layout, &scratch.temporary(), &scratch.placeholder(), Pins::Visible)
        {
            add(&mut bwrap, &mount);
        }
        bwrap.args(["--chdir", "/"]).args(BOOT);
        let group = ProcessGroup::new().await?;
        let shell = Shell::ready(shell::spawn(group.admit(&mut bwrap))?).await?;
        Ok(scratch.into_cell(group, shell, Path::new(TEMPORARY), job))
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
        // Root could otherwise change the kernel's settings, which takes no capability.
        Mount::Proc => bwrap.args(["--proc", "/proc", "--ro-bind-try", "/proc/sys", "/proc/sys"]),
        Mount::Dev => bwrap.args(["--dev", "/dev"]),
        Mount::Seal(path) => bwrap.arg("--remount-ro").arg(path),
    };
}
