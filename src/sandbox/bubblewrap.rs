//! Each command gets namespaces of its own, with only its layout mounted. Its processes die with its first.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;

use super::layout::Access;
use super::scratch::{Scratch, Scratches};
use super::shell::{self, BOOT, Shell};
use super::{Backend, Cell, Invocation, Probe, ProcessGroup, environment};
use crate::{BoxError, async_trait};

const ISOLATION: [&str; 5] = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"];
const OWN_FOLDERS: [&str; 4] = ["--proc", "/proc", "--dev", "/dev"];
const TEMPORARY: &str = "/tmp";
const GAPS: &str = "CPU time, disk space, or the memory of all a command's processes together";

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
        bwrap.env_clear().args(ISOLATION).args(job.has_network.then_some("--share-net")).args(OWN_FOLDERS);
        mount(&mut bwrap, &scratch);
        bwrap.args(["--remount-ro", "/", "--chdir", "/"]).args(BOOT);
        let group = ProcessGroup::new().await?;
        let shell = Shell::ready(shell::spawn(group.admit(&mut bwrap))?).await?;
        Ok(scratch.into_cell(group, shell, Path::new(TEMPORARY), job))
    }
}

fn mount(bwrap: &mut Command, Scratch { layout, folder, .. }: &Scratch) {
    bwrap.arg("--bind").arg(folder).arg(TEMPORARY);
    // The way to a mount must not lead through folders that a command could swap for links.
    let in_temporary =
        layout.paths.keys().chain(layout.links.keys()).filter(|path| path.starts_with(TEMPORARY));
    let mut sealed: BTreeSet<_> = in_temporary
        .filter_map(|path| path.ancestors().find(|above| above.parent() == Some(TEMPORARY.as_ref())))
        .collect();
    sealed.retain(|top| !layout.paths.contains_key(*top) && !layout.links.contains_key(*top));
    for top in &sealed {
        bwrap.arg("--tmpfs").arg(top);
    }
    for (path, access) in &layout.paths {
        match access {
            Access::Write => bwrap.arg("--bind").args([path, path]),
            Access::Read => bwrap.arg("--ro-bind").args([path, path]),
            Access::Hidden if path.is_dir() => {
                sealed.insert(path);
                bwrap.arg("--tmpfs").arg(path)
            }
            Access::Hidden => bwrap.args(["--ro-bind", "/dev/null"]).arg(path),
        };
    }
    for (link, target) in &layout.links {
        bwrap.arg("--symlink").args([target, link]);
    }
    for path in sealed {
        bwrap.arg("--remount-ro").arg(path);
    }
}
