//! The few questions that the application asks git about the user's repository.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::sandbox::environment;

/// Whether git tracks this file, or any file in this directory.
pub(crate) fn is_tracked(path: &Path) -> io::Result<bool> {
    let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else { return Ok(false) };
    if !dir.ancestors().any(|ancestor| ancestor.join(".git").exists()) {
        return Ok(false);
    }
    // The file system may ignore letter case.
    let pattern = format!(":(icase,literal){}", name.display());
    Ok(!run(dir, ["ls-files", "--", &pattern])?.is_empty())
}

pub(crate) fn has_remote(dir: &Path) -> io::Result<bool> {
    Ok(!run(dir, ["remote"])?.is_empty())
}

/// The commit that is checked out, if `dir` is the top of a repository that has one.
pub(crate) fn head_commit(dir: &Path) -> Option<String> {
    if !dir.join(".git").exists() {
        return None;
    }
    let output = run(dir, ["rev-parse", "--verify", "HEAD"]).ok()?;
    Some(String::from_utf8_lossy(&output).trim().to_owned())
}

/// Whether `dir` is surely no clone of the repository that had this commit.
pub(crate) fn lacks_commit(dir: &Path, commit: &str) -> bool {
    // Unlike `cat-file`, this succeeds for a missing object, and a partial clone does not fetch it.
    let arguments =
        ["rev-list", "--no-walk", "--ignore-missing", "--missing=allow-any", "--end-of-options", commit];
    !dir.join(".git").exists() || run(dir, arguments).is_ok_and(|listed| listed.is_empty())
}

/// Links a worktree and its repository again, after the worktree has moved and perhaps `project` too.
pub(crate) fn repair_worktree(worktree: &Path, project: &Path) -> io::Result<()> {
    let from_project = [OsStr::new("worktree"), OsStr::new("repair"), worktree.as_os_str()];
    run(worktree, ["worktree", "repair"]).or_else(|_| run(project, from_project)).map(drop)
}

/// Runs nothing that the repository provides: neither its file monitor, nor a `git` found through a relative `PATH`.
fn run(dir: &Path, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> io::Result<Vec<u8>> {
    let mut command = Command::new("git");
    command.current_dir("/").arg("-C").arg(dir).args(["-c", "core.fsmonitor=false"]).args(arguments);
    command.env_clear().envs(environment::values_of(environment::FOR_GIT)).stdin(Stdio::null());
    let output = command.output()?;
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
    }
}
