//! Finding the project that a directory belongs to, and any state that it left elsewhere.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::layout::{Error, LOCAL_DIR, Project};
use super::record::{Identity, Record, all_records};
use super::workspaces::may_be_an_agents;
use crate::{git, project};

pub(crate) struct Discovery {
    pub(crate) project: Project,
    /// The project's state, if that is not yet in its default state directory.
    pub(crate) inherited: Option<Inherited>,
    /// The `.broodline` directories on the way that are not trusted.
    pub(crate) ignored: Vec<(PathBuf, Distrust)>,
}

pub(crate) enum Inherited {
    /// A `.broodline` in the project.
    Local(PathBuf),
    /// A `.broodline` that is a link or a mount point. The user has already put it elsewhere, so it stays.
    Linked(PathBuf),
    /// The state directory that the project had under its earlier name.
    Renamed(PathBuf),
}

/// Why a `.broodline` may be a stranger's or an agent's, with forged approvals, jobs or a token.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Distrust {
    #[error("it appeared after the project's state had left the workspace")]
    Late,
    #[error("git tracks it")]
    Tracked,
    #[error("git cannot say whether it came with the repository ({0})")]
    Unchecked(std::io::Error),
    #[error("it belongs to another user")]
    Foreign,
}

/// The project is the nearest directory, from `start` up, that has state, a file named `config_name` or a `.git`. With none
/// of those it is `start`.
pub(crate) fn discover(start: &Path, config_name: &str) -> Result<Discovery, Error> {
    let mut ignored = Vec::new();
    for dir in project::enclosing_dirs(start) {
        let project = Project::at(&dir)?;
        let has_state = project.state_dir.exists();
        let mut inherited = if has_state { None } else { earlier_state_dir(&dir)?.map(Inherited::Renamed) };
        let local = dir.join(LOCAL_DIR);
        if local.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            let checked = if has_state || inherited.is_some() { Err(Distrust::Late) } else { check(&local) };
            match checked {
                Ok(()) if is_link_or_mount(&local) => inherited = Some(Inherited::Linked(local)),
                Ok(()) => inherited = Some(Inherited::Local(local)),
                Err(reason) => ignored.push((local, reason)),
            }
        }
        if has_state || inherited.is_some() || dir.join(config_name).exists() || dir.join(".git").exists() {
            return Ok(Discovery { project, inherited, ignored });
        }
    }
    Ok(Discovery { project: Project::at(start)?, inherited: None, ignored })
}

/// The project whose state was moved out of this `.broodline`, and where that state is now. A service that still names the
/// old directory must find its store, and not begin an empty one.
pub(crate) fn follow_move(dir: &Path) -> Option<(Project, PathBuf)> {
    if !dir.ends_with(LOCAL_DIR) {
        return None;
    }
    let root = std::path::absolute(dir).ok()?.parent()?.canonicalize().ok()?;
    let project = Project::at(&root).ok()?;
    let state_dir = if project.state_dir.exists() {
        project.state_dir.clone()
    } else {
        earlier_state_dir(&root).ok()??
    };
    let record = Record::read(&state_dir)?;
    (record.was_local && !record.is_displaced_at(&root)).then_some((project, state_dir))
}

fn earlier_state_dir(root: &Path) -> Result<Option<PathBuf>, Error> {
    let Some(identity) = Identity::of(root) else { return Ok(None) };
    let mut found = None;
    for (state_dir, record) in all_records()? {
        let old_root = Path::new(&record.path);
        // A bind mount shows one directory at two paths, and the state stays with the first.
        let has_left = old_root.is_symlink() || Identity::of(old_root) != Some(identity);
        if record.identity == Some(identity) && has_left {
            if Project::at(old_root)?.state_dir == state_dir {
                return Ok(Some(state_dir));
            }
            // It was set aside when another directory took the old path.
            found = Some(state_dir);
        }
    }
    Ok(found)
}

fn check(local: &Path) -> Result<(), Distrust> {
    let metadata = local.symlink_metadata().map_err(Distrust::Unchecked)?;
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(Distrust::Foreign);
    }
    if may_be_an_agents(local) {
        return Err(Distrust::Late);
    }
    if git::is_tracked(local).map_err(Distrust::Unchecked)? {
        return Err(Distrust::Tracked);
    }
    Ok(())
}

fn is_link_or_mount(dir: &Path) -> bool {
    let device = |path: &Path| path.metadata().map(|metadata| metadata.dev()).ok();
    dir.is_symlink() || device(dir) != dir.parent().and_then(device)
}
