//! Finding the project that a directory belongs to, and any state that it left elsewhere.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::layout::{Error, LOCAL_DIR, Project};
use super::record::{Identity, Record, all_records};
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

fn earlier_state_dir(root: &Path) -> Result<Option<PathBuf>, Error> {
    let Some(identity) = Identity::of(root) else { return Ok(None) };
    for (state_dir, record) in all_records()? {
        let old_root = Path::new(&record.path);
        // A bind mount shows one directory at two paths, and the state stays with the first.
        let has_left = old_root.is_symlink() || Identity::of(old_root) != Some(identity);
        if record.identity == Some(identity) && has_left && Project::at(old_root)?.state_dir == state_dir {
            return Ok(Some(state_dir));
        }
    }
    Ok(None)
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

/// Whether this file, in a subdirectory of some project, has changed since that project got its state. Its agents could
/// then have written it, and they cannot set a file's change time back.
///
/// The home directory does not count, or one run there would cast doubt on every project.
pub(crate) fn may_be_an_agents(path: &Path) -> bool {
    let Ok(metadata) = path.symlink_metadata() else { return false };
    let nanoseconds = u32::try_from(metadata.ctime_nsec()).unwrap_or(0);
    let changed = SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().unsigned_abs(), nanoseconds);
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or_default();
    let outer_dirs = path.ancestors().skip(2).filter(|dir| !home.starts_with(dir));
    let mut records = outer_dirs.filter_map(|dir| Record::read(&Project::at(dir).ok()?.state_dir));
    records.any(|record| record.since <= changed)
}

fn is_link_or_mount(dir: &Path) -> bool {
    let device = |path: &Path| path.metadata().map(|metadata| metadata.dev()).ok();
    dir.is_symlink() || device(dir) != dir.parent().and_then(device)
}
