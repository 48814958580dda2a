//! The files that differ between two states of a directory, in its submodules too, and what stands in their way.

use std::collections::HashSet;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Directory;
use super::journal::{Replacement, Staging};
use crate::worktrees::checkout::Checkout;
use crate::worktrees::command::{fields, path_of};
use crate::worktrees::error::Error;
use crate::worktrees::protected::Protected;
use crate::worktrees::tree::{Difference, Entry, TempIndex};

pub(super) struct Plan {
    parts: Vec<Part>,
    /// The submodules whose changes are not a matter of files.
    unwritable: Vec<Obstacle>,
}

/// The changed files of one repository.
struct Part {
    checkout: Checkout,
    /// Its path from the top of the outermost checkout.
    prefix: PathBuf,
    state: String,
    files: Vec<Difference>,
}

#[derive(Clone, Debug)]
pub(super) struct Obstacle {
    pub(super) path: PathBuf,
    cause: Cause,
}

#[derive(Clone, Copy, Debug)]
enum Cause {
    Untracked,
    Overlooked,
    Protected,
    OutsideWorkspace,
    SubmoduleAddedOrRemoved,
    SubmoduleUnpopulated,
}

impl Obstacle {
    pub(super) fn overlaps(&self, path: &Path) -> bool {
        self.path.starts_with(path) || path.starts_with(&self.path)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.display();
        match self.cause {
            Cause::Untracked => {
                write!(f, "it would overwrite {path}, which git ignores or which is a secret")
            }
            Cause::Overlooked => write!(
                f,
                "it changes {path}, which is outside the sparse checkout or has edits that git is told to overlook"
            ),
            Cause::Protected => write!(f, "it changes {path}, which agents may not change"),
            Cause::OutsideWorkspace => write!(f, "it changes {path}, which is outside the workspace"),
            Cause::SubmoduleAddedOrRemoved => {
                write!(f, "it adds or removes the submodule {path}, which only a merge into a branch can do")
            }
            Cause::SubmoduleUnpopulated => {
                write!(f, "it moves the submodule {path}, which is not checked out or lacks the commit")
            }
        }
    }
}

impl Plan {
    pub(super) async fn new(checkout: &Checkout, head: &str, state: &str) -> Result<Self, Error> {
        let mut plan = Self { parts: Vec::new(), unwritable: Vec::new() };
        let mut pending = vec![(checkout.clone(), PathBuf::new(), head.to_owned(), state.to_owned())];
        while let Some((checkout, prefix, head, state)) = pending.pop() {
            let differences = checkout.diff(&head, &state).await?.into_iter();
            let (submodules, files): (Vec<_>, Vec<_>) =
                differences.partition(|it| it.old.iter().chain(&it.new).any(Entry::is_gitlink));
            for Difference { path, old, new } in submodules {
                let cause = match old.filter(Entry::is_gitlink).zip(new.filter(Entry::is_gitlink)) {
                    Some((old, new)) => match checkout.nested(&path).await {
                        Some(submodule) if submodule.has_commit(&new.id).await? => {
                            pending.push((submodule, prefix.join(path), old.id, new.id));
                            continue;
                        }
                        _ => Cause::SubmoduleUnpopulated,
                    },
                    None => Cause::SubmoduleAddedOrRemoved,
                };
                plan.unwritable.push(Obstacle { path: prefix.join(path), cause });
            }
            plan.parts.push(Part { checkout, prefix, state, files });
        }
        Ok(plan)
    }

    /// Each changed file, with its path from the top of the outermost checkout.
    fn files(&self) -> impl Iterator<Item = (PathBuf, &Difference)> {
        self.parts.iter().flat_map(|part| part.files.iter().map(|file| (part.prefix.join(&file.path), file)))
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.files().map(|(path, _)| path)
    }

    pub(super) fn replacements(&self) -> Vec<Replacement> {
        let replacement = |(path, file): (PathBuf, &Difference)| Replacement {
            path,
            has_old: file.old.is_some(),
            has_new: file.new.is_some(),
        };
        self.files().map(replacement).collect()
    }

    /// The first thing that keeps the plan from being carried out. The paths in `vetted` are not looked at.
    pub(super) async fn obstacle(
        &self,
        directory: &Directory<'_>,
        vetted: &HashSet<PathBuf>,
    ) -> Result<Option<Obstacle>, Error> {
        if let Some(obstacle) =
            self.unwritable.first().cloned().or_else(|| self.obstacle_on_disk(directory, vetted))
        {
            return Ok(Some(obstacle));
        }
        for part in &self.parts {
            if let Some(path) = part.first_edited(directory, vetted).await? {
                return Ok(Some(Obstacle { path, cause: Cause::Overlooked }));
            }
        }
        Ok(None)
    }

    fn obstacle_on_disk(&self, directory: &Directory<'_>, vetted: &HashSet<PathBuf>) -> Option<Obstacle> {
        let Checkout { top, workspace, .. } = &directory.checkout;
        let protected = Protected::of(&directory.git, &directory.checkout);
        let removed = self.files().filter(|(_, file)| file.new.is_none());
        let removed: HashSet<_> = removed.map(|(path, _)| folded(&path)).collect();
        self.files().filter(|(path, _)| !vetted.contains(path)).find_map(|(path, file)| {
            let absolute = top.join(&path);
            if protected.covers(&absolute) || path.starts_with(Staging::dir()) {
                Some(Obstacle { path, cause: Cause::Protected })
            } else if directory.is_confined && !absolute.starts_with(workspace) {
                Some(Obstacle { path, cause: Cause::OutsideWorkspace })
            } else if file.old.is_none() {
                occupant(top, &path, &removed).map(|path| Obstacle { path, cause: Cause::Untracked })
            } else {
                None
            }
        })
    }

    /// Writes the new files to the staging directory, through the repository's filters.
    pub(super) async fn stage(&self, directory: &Directory<'_>) -> Result<(), Error> {
        for part in &self.parts {
            let written = part.files.iter().filter(|file| file.new.is_some());
            let paths: Vec<u8> =
                written.flat_map(|file| [file.path.as_os_str().as_bytes(), b"\0"].concat()).collect();
            if paths.is_empty() {
                continue;
            }
            let index = TempIndex::empty(&part.checkout)?;
            part.checkout.git(["read-tree", &part.state]).index(index.path()).bytes().await?;
            let dir = directory.checkout.top.join(Staging::new_files()).join(&part.prefix);
            let prefix = format!("--prefix={}/", dir.components().as_path().display());
            let mut command = directory.git.run(&part.checkout, ["checkout-index", "-z", "--stdin", &prefix]);
            // Git prefers the attributes in the working files to those in the index, so it is shown none that are outdated.
            if part.files.iter().any(|file| file.path.ends_with(".gitattributes")) {
                command = command.env("GIT_WORK_TREE", directory.checkout.top.join(Staging::dir()));
            }
            command.index(index.path()).input(paths).bytes().await?;
        }
        Ok(())
    }
}

impl Part {
    /// The first file that is not as the old state has it. A snapshot trusts the index, which the user can tell to overlook
    /// a file, so this reads each one.
    async fn first_edited(
        &self,
        directory: &Directory<'_>,
        vetted: &HashSet<PathBuf>,
    ) -> Result<Option<PathBuf>, Error> {
        let existing =
            self.files.iter().filter(|it| it.old.is_some() && !vetted.contains(&self.prefix.join(&it.path)));
        let entries: Vec<_> = existing.map(|file| (file.path.clone(), file.old.clone())).collect();
        if entries.is_empty() {
            return Ok(None);
        }
        let index = TempIndex::empty(&self.checkout)?;
        index.edit(&entries).await?;
        let list = directory.git.run(&self.checkout, ["ls-files", "--modified", "-z"]);
        let modified = list.option("core.ignoreStat=false").index(index.path()).bytes().await?;
        Ok(fields(&modified).next().map(|path| self.prefix.join(path_of(path))))
    }
}

/// What would be lost if a file were created at this path: one that is there, in a directory there, or where it needs a
/// directory. Those that the landing removes do not count.
fn occupant(top: &Path, path: &Path, removed: &HashSet<PathBuf>) -> Option<PathBuf> {
    let is_dir = |path: &Path| top.join(path).symlink_metadata().ok().map(|metadata| metadata.is_dir());
    let outermost_first: Vec<_> = path.ancestors().collect();
    for above in outermost_first.into_iter().rev() {
        if !is_dir(above)? {
            return (!removed.contains(&folded(above))).then(|| above.into());
        }
    }
    let mut entries = std::fs::read_dir(top.join(path)).into_iter().flatten().flatten();
    entries.find_map(|entry| occupant(top, &path.join(entry.file_name()), removed))
}

/// On a file system that ignores letter case, a file that is renamed only in case would seem to be in its own way.
fn folded(path: &Path) -> PathBuf {
    if cfg!(target_os = "macos") { path.as_os_str().to_ascii_lowercase().into() } else { path.into() }
}
