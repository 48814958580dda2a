//! Checking whether a failure that a command reports can be the sandbox's doing.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::bounds::resolve;
use super::layout::{Access, Layout};
use super::repository::pointer;

/// What one command could reach.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub(super) layout: Arc<Layout>,
    /// Whether it had mounts and a network of its own. Otherwise Landlock confined it.
    pub(crate) has_namespaces: bool,
    /// Whether it shared its loopback interface with the session's background commands.
    pub(crate) shares_loopback: bool,
    /// Its temporary folder, as it knew it.
    pub(super) temporary: PathBuf,
}

/// The error that a command got for a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FileError {
    NotFound,
    /// A file could not be made, since its folder was not found.
    FolderNotFound,
    Denied,
    ReadOnly,
    Busy,
    /// A script could not start, since the interpreter on its first line was not found.
    InterpreterNotFound,
}

/// What the sandbox did with a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Obstacle {
    /// It is outside all that the command was given.
    OutOfReach,
    /// It is hidden inside a folder that the command was given.
    Hidden,
    ReadOnly,
    /// It is a folder that cannot be moved or removed, since it holds something guarded.
    Pinned,
}

impl View {
    /// The rule that gives this error for this absolute path, if there is one, with the path resolved.
    pub(crate) fn obstacle(&self, path: &Path, error: FileError) -> Option<(PathBuf, Obstacle)> {
        let path = resolve(path).ok()?;
        if error == FileError::InterpreterNotFound {
            let is_visible = self.layout.access(&path) != Access::Hidden;
            let interpreter = interpreter_of(&path).filter(|_| is_visible)?;
            return self.obstacle(&interpreter, FileError::NotFound);
        }
        let obstacle = match self.layout.access(&path) {
            Access::Write => {
                (error == FileError::Busy && self.layout.pinned.contains(&path)).then_some(Obstacle::Pinned)
            }
            Access::Read => self.refuses_change(&path, error).then_some(Obstacle::ReadOnly),
            Access::Hidden if self.layout.entry_for(&path).is_some() => {
                (error != FileError::NotFound || path.exists()).then_some(Obstacle::Hidden)
            }
            Access::Hidden => self.keeps_out(&path, error).then_some(Obstacle::OutOfReach),
        };
        Some((path, obstacle?))
    }

    fn refuses_change(&self, path: &Path, error: FileError) -> bool {
        match error {
            FileError::ReadOnly => self.has_namespaces,
            FileError::Busy => self.has_namespaces && self.layout.paths.contains_key(path),
            FileError::Denied => {
                !self.has_namespaces && is_allowed_outside(path, rustix::fs::Access::WRITE_OK)
            }
            FileError::NotFound | FileError::FolderNotFound | FileError::InterpreterNotFound => false,
        }
    }

    fn keeps_out(&self, path: &Path, error: FileError) -> bool {
        if path.starts_with("/proc") {
            return false;
        }
        if !self.has_namespaces {
            return error == FileError::Denied
                && !path.starts_with(&self.temporary)
                && is_allowed_outside(path, rustix::fs::Access::READ_OK);
        }
        // The folders that lead to a mount are there, though empty and read-only.
        let is_missing_inside = |path: &Path| {
            path.exists()
                && path != self.temporary
                && !self.layout.has_entries_below(path)
                && !path.starts_with("/dev")
        };
        match error {
            FileError::NotFound => is_missing_inside(path),
            FileError::FolderNotFound => path.parent().is_some_and(is_missing_inside),
            FileError::ReadOnly => true,
            FileError::Denied | FileError::Busy | FileError::InterpreterNotFound => false,
        }
    }
}

/// Whether this process may do so to the file, or for one that does not exist, may make it.
fn is_allowed_outside(path: &Path, access: rustix::fs::Access) -> bool {
    if path.exists() {
        return rustix::fs::access(path, access).is_ok();
    }
    let folder = path.ancestors().find(|above| above.exists());
    folder.is_some_and(|folder| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok())
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    Some(pointer(script)?.strip_prefix("#!")?.split_whitespace().next()?.into())
}
