//! Moving a state directory whole, so that a crash at any point loses nothing.
//!
//! The directory's record first gets `moved_from`. One rename then puts the directory, or a synced copy of it, in its new
//! place. Whoever next finds `moved_from` there finishes the move, and each step of that may be repeated.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use super::layout::{
    Error, LOCAL_DIR, Project, STORE_FILE, WORKTREES_DIR, create_private_dir, home, projects_dir,
};
use super::record::Record;
use crate::store::{Sqlite, StoreError};
use crate::{git, worktrees};

/// Makes `source` the project's state directory. Returns `false` if it has one by now, as when another process was first.
pub(crate) fn move_into(source: &Path, project: &Project) -> Result<bool, Error> {
    let _lock = lock()?;
    if project.state_dir.exists() {
        return Ok(false);
    }
    ensure_unused(source)?;
    let record = match source.parent() {
        Some(root) if source.ends_with(LOCAL_DIR) => Record { was_local: true, ..Record::new(root) },
        _ => Record::read(source).unwrap_or_else(|| Record::new(&project.root)),
    };
    let moved = Record { moved_from: Some(source.into()), ..record }.write(source).and_then(|()| {
        match fs::rename(source, &project.state_dir) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => copy(source, &project.state_dir),
            renamed => renamed,
        }
    });
    moved
        .and_then(|()| File::open(project.state_dir.join(".."))?.sync_all())
        .map_err(Error::io("move", source))?;
    Ok(true)
}

/// Finishes a move, if there is one to finish: removes the original of a copy, and corrects the paths that the store and
/// git have for the project and its worktrees.
pub(crate) fn finish_move(project: &Project) -> Result<(), Error> {
    let unfinished = || Record::read(&project.state_dir).filter(|record| record.moved_from.is_some());
    if unfinished().is_none() {
        return Ok(());
    }
    let _lock = lock()?;
    let Some(record) = unfinished() else { return Ok(()) };
    let source = record.moved_from.clone().unwrap_or_default();
    remove_original(&source, &record).map_err(Error::io("remove", &source))?;

    // State that was set aside still names the directory that it was used in, and not `source`.
    let old = Project::at(Path::new(&record.path))?;
    let moves = [
        (&*source, &*project.state_dir),
        (&*old.state_dir, &*project.state_dir),
        (&*old.root, &*project.root),
    ];
    let entries = fs::read_dir(project.state_dir.join(WORKTREES_DIR)).into_iter().flatten().flatten();
    for worktree in entries.map(|entry| entry.path()).filter(|dir| dir.join(".git").exists()) {
        let repaired = match worktrees::repair(&worktree, &moves) {
            Ok(false) => git::repair_worktree(&worktree, &project.root),
            repaired => repaired.map(drop).map_err(io::Error::other),
        };
        if let Err(error) = repaired {
            tracing::warn!(worktree = %worktree.display(), %error, "a worktree has lost its repository");
        }
    }
    let store = project.state_dir.join(STORE_FILE);
    if store.exists() {
        Sqlite::relocate(store, &moves)?;
    }
    let done = Record { was_local: record.was_local, ..Record::new(&project.root) }.write(&project.state_dir);
    done.map_err(Error::io("write to", &project.state_dir))
}

/// Renames the project's state directory out of the way, if it has one, and returns its new path.
pub(crate) fn set_aside(project: &Project) -> Result<Option<PathBuf>, Error> {
    let _lock = lock()?;
    if !project.state_dir.exists() {
        return Ok(None);
    }
    rename_aside(project).map(Some)
}

/// Sets the state at this project's path aside if it is another project's, which finds it there at its next command.
pub(crate) fn set_aside_if_displaced(project: &Project) -> Result<Option<PathBuf>, Error> {
    let is_displaced =
        || Record::read(&project.state_dir).is_some_and(|record| record.is_displaced_at(&project.root));
    if !is_displaced() {
        return Ok(None);
    }
    let _lock = lock()?;
    is_displaced().then(|| rename_aside(project)).transpose()
}

fn rename_aside(project: &Project) -> Result<PathBuf, Error> {
    ensure_unused(&project.state_dir)?;
    let aside =
        project.state_dir.with_added_extension(format!("replaced-{}", nanoseconds(SystemTime::now())));
    fs::rename(&project.state_dir, &aside).map_err(Error::io("move", &project.state_dir))?;
    Ok(aside)
}

fn lock() -> Result<File, Error> {
    let (projects, path) = (projects_dir()?, home()?.join("lock"));
    create_private_dir(&projects).map_err(Error::io("create", &projects))?;
    let file = File::create(&path).map_err(Error::io("create", &path))?;
    file.lock().map_err(Error::io("lock", &path))?;
    Ok(file)
}

/// A damaged store moves too, and whichever command opens it reports the damage.
pub(crate) fn ensure_unused(state_dir: &Path) -> Result<(), Error> {
    let store = state_dir.join(STORE_FILE);
    if store.exists() && matches!(Sqlite::ensure_unused(store), Err(StoreError::Unavailable(_))) {
        return Err(Error::InUse(state_dir.into()));
    }
    Ok(())
}

fn copy(source: &Path, destination: &Path) -> io::Result<()> {
    // It has a directory of its own, so that half a copy is never listed as a project.
    let staging = destination.with_added_extension("copying");
    remove_if_present(&staging)?;
    create_private_dir(&staging)?;
    let draft = staging.join("state");
    let output = Command::new("/bin/cp").arg("-RPp").arg(source).arg(&draft).output()?;
    if !output.status.success() {
        remove_if_present(&staging)?;
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    rustix::fs::sync();
    fs::rename(draft, destination)?;
    fs::remove_dir(staging)
}

/// The original has the same record as its copy. It is renamed first, so that no part of it is ever left under its old name.
fn remove_original(source: &Path, record: &Record) -> io::Result<()> {
    let trash = source.with_added_extension(format!("moved-{}", nanoseconds(record.since)));
    if Record::read(source)
        .is_some_and(|its| (its.since, &its.moved_from) == (record.since, &record.moved_from))
    {
        fs::rename(source, &trash)?;
    }
    remove_if_present(&trash)
}

fn remove_if_present(dir: &Path) -> io::Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn nanoseconds(time: SystemTime) -> u128 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos()
}
