//! Decides whether the sandbox caused a file error that a command reports.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkouts::{Checkouts, is_vacant, moved};
use super::mount_plan::{Access, MountPlan};
use crate::sandbox::paths::{read_small_file, resolve};

/// What one command could reach.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub(crate) plan: Arc<MountPlan>,
    /// Whether it had mounts and a network of its own. Otherwise Landlock confined it.
    pub(crate) has_namespaces: bool,
    /// Whether it shared its loopback interface with the session's background commands.
    pub(crate) shares_loopback: bool,
    /// Its temporary directory, at the path that it saw.
    pub(crate) temp_dir: PathBuf,
}

/// The error that a command got for a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FileError {
    NotFound,
    /// A file could not be made, since its directory was not found.
    DirNotFound,
    Denied,
    ReadOnly,
    Busy,
    /// A script could not start, since the interpreter on its first line was not found.
    InterpreterNotFound,
}

/// The sandbox rule that blocked access to a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Obstacle {
    /// The path is outside everything that was granted.
    OutOfReach,
    /// The path is hidden inside a granted directory.
    Hidden,
    ReadOnly,
    /// The directory cannot be moved or removed, since it contains a guarded file.
    Pinned,
    /// The path is in a checkout that the worktree was made from, and no mount covers it.
    InOrigin,
    /// Only the main checkout has the path, and the worktree does not.
    NotInWorktree,
    /// The directory is the top of a worktree's overlay, so it cannot be moved or removed.
    Overlay,
}

impl View {
    /// Returns the resolved path and the rule that would cause this error for it, if there is one. `path` is absolute.
    pub(crate) fn obstacle(&self, path: &Path, error: FileError) -> Option<(PathBuf, Obstacle)> {
        let mut path = resolve(path).ok()?;
        if let Some(worktree) = &self.plan.worktree {
            if self.has_namespaces && worktree.can_cover() {
                path = worktree.own_path(&path);
            }
            if let Some(obstacle) = self.obstacle_in(worktree, &path, error) {
                return Some((path.strip_prefix(&self.plan.root).unwrap_or(&path).into(), obstacle));
            }
        }
        if error == FileError::InterpreterNotFound {
            let is_visible = self.plan.access(&path) != Access::Hidden;
            let interpreter = interpreter_of(&path).filter(|_| is_visible)?;
            return self.obstacle(&interpreter, FileError::NotFound);
        }
        let obstacle = match self.plan.access(&path) {
            Access::Write => {
                (error == FileError::Busy && self.plan.pinned.contains(&path)).then_some(Obstacle::Pinned)
            }
            Access::Read => self.refuses_change(&path, error).then_some(Obstacle::ReadOnly),
            Access::Hidden if self.plan.entry_for(&path).is_some() => {
                (error != FileError::NotFound || path.exists()).then_some(Obstacle::Hidden)
            }
            Access::Hidden => self.blocks(&path, error).then_some(Obstacle::OutOfReach),
        };
        Some((path, obstacle?))
    }

    fn obstacle_in(&self, worktree: &Checkouts, path: &Path, error: FileError) -> Option<Obstacle> {
        if worktree.origin_of(path).is_some() {
            return (self.plan.access(path) == Access::Hidden && path.exists()).then_some(Obstacle::InOrigin);
        }
        let in_main = moved(path, &worktree.own, worktree.main()).filter(|path| path.exists())?;
        // Outside the sandbox, an overlay is an empty directory.
        let nearest = path.ancestors().find(|above| above.exists())?;
        match error {
            FileError::NotFound if nearest != path && !is_vacant(nearest) => Some(Obstacle::NotInWorktree),
            FileError::Busy if in_main.is_dir() && is_vacant(path) => Some(Obstacle::Overlay),
            _ => None,
        }
    }

    fn refuses_change(&self, path: &Path, error: FileError) -> bool {
        match error {
            FileError::ReadOnly => self.has_namespaces,
            FileError::Busy => self.has_namespaces && self.plan.paths.contains_key(path),
            FileError::Denied => {
                !self.has_namespaces && is_allowed_outside(path, rustix::fs::Access::WRITE_OK)
            }
            FileError::NotFound | FileError::DirNotFound | FileError::InterpreterNotFound => false,
        }
    }

    fn blocks(&self, path: &Path, error: FileError) -> bool {
        if path.starts_with("/proc") {
            return false;
        }
        if !self.has_namespaces {
            return error == FileError::Denied
                && !path.starts_with(&self.temp_dir)
                && is_allowed_outside(path, rustix::fs::Access::READ_OK);
        }
        // The directories that lead to a mount are there, though empty and read-only.
        let is_missing_inside = |path: &Path| {
            path.exists()
                && path != self.temp_dir
                && !self.plan.has_entries_below(path)
                && !path.starts_with("/dev")
        };
        match error {
            FileError::NotFound => is_missing_inside(path),
            FileError::DirNotFound => path.parent().is_some_and(is_missing_inside),
            FileError::ReadOnly => true,
            FileError::Denied | FileError::Busy | FileError::InterpreterNotFound => false,
        }
    }
}

/// Whether this process has that access to the file, or may create the file if it does not exist.
fn is_allowed_outside(path: &Path, access: rustix::fs::Access) -> bool {
    if path.exists() {
        return rustix::fs::access(path, access).is_ok();
    }
    let dir = path.ancestors().find(|above| above.exists());
    dir.is_some_and(|dir| rustix::fs::access(dir, rustix::fs::Access::WRITE_OK).is_ok())
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    Some(read_small_file(script)?.strip_prefix("#!")?.split_whitespace().next()?.into())
}
