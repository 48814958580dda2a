//! Keeps git working while a worktree covers the main checkout, which holds its git directory.
//!
//! That directory is mounted elsewhere, and each `.git` file is masked with one that points there.

use std::io;
use std::path::{Path, PathBuf};

use super::layout::Layout;
use crate::sandbox::access::checkouts::{Checkouts, moved};
use crate::sandbox::git::repository::{Repository, pointed_to};

/// Returns each `.git` file of the worktree that needs a mask, with that mask. This does blocking I/O.
pub(crate) fn masks(checkouts: &Checkouts) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let layout = Layout::of(&checkouts.own);
    let has_nested = Repository::of(&checkouts.own).is_some_and(|it| it.own.join("modules").exists());
    let mut masks = Vec::new();
    for top in if has_nested { tops_in(&checkouts.own) } else { vec![checkouts.own.clone()] } {
        let git_dir = pointed_to(&top).and_then(|dir| moved(&dir, checkouts.main(), &layout.uncovered()));
        if let Some(git_dir) = git_dir {
            let pointer = format!("gitdir: {}\n", git_dir.display());
            masks.push((top.join(".git"), layout.publish("gitdir", pointer.as_bytes())?));
        }
    }
    Ok(masks)
}

/// The worktree's top, and those of the repositories in it.
fn tops_in(worktree: &Path) -> Vec<PathBuf> {
    let walk =
        ignore::WalkBuilder::new(worktree).hidden(false).parents(false).ignore(false).build().flatten();
    let dirs = walk.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_dir()));
    dirs.map(ignore::DirEntry::into_path).filter(|dir| dir.join(".git").is_file()).collect()
}
