//! The git folders that belong to a workspace, which may lie outside it.
//!
//! A command can write `.git`, so nothing that it says is taken on trust: it would open any folder that it named.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// What git runs or obeys, unasked, when the user next runs it outside the sandbox.
const OBEYED: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];
const MAX_POINTER_BYTES: u64 = 4_096;

pub(crate) struct Repository {
    /// The checkout that holds the workspace, and for a worktree the main one too.
    pub(super) checkouts: Vec<PathBuf>,
    /// Where the objects and the branches are.
    pub(super) common: PathBuf,
    /// The part of that which is this checkout's alone.
    pub(super) own: PathBuf,
    pub(super) obeyed: Vec<PathBuf>,
}

impl Repository {
    pub(crate) fn of(workspace: &Path) -> Option<Self> {
        // A home that is a repository of dotfiles is no project.
        let home = std::env::home_dir().unwrap_or_default();
        let above =
            workspace.ancestors().take_while(|folder| *folder == workspace || !home.starts_with(folder));
        let (top, found) =
            above.filter_map(|top| Some((top, top.join(".git").symlink_metadata().ok()?))).next()?;
        let dot_git = top.join(".git");
        let (own, common) = if found.is_dir() { (dot_git.clone(), dot_git.clone()) } else { linked(top)? };
        if !common.join("objects").is_dir() || common.join("commondir").exists() {
            return None;
        }
        let mut obeyed: Vec<_> =
            [&own, &common].into_iter().flat_map(|folder| OBEYED.map(|name| folder.join(name))).collect();
        obeyed.extend(found.is_file().then_some(dot_git));
        let main = common.parent().filter(|main| common.ends_with(".git") && !home.starts_with(main));
        Some(Self { checkouts: [top].into_iter().chain(main).map(Into::into).collect(), common, own, obeyed })
    }

    /// The branch that is checked out. A repository that keeps its refs in a reftable has a placeholder here.
    #[cfg(feature = "context")]
    pub(crate) fn branch(&self) -> Option<String> {
        let head = pointer(&self.own.join("HEAD"))?;
        head.strip_prefix("ref: refs/heads/").filter(|name| *name != ".invalid").map(Into::into)
    }
}

/// The own and the common git folder of a worktree that is known to its repository, or of a submodule.
fn linked(top: &Path) -> Option<(PathBuf, PathBuf)> {
    let own = top.join(pointer(&top.join(".git"))?.strip_prefix("gitdir: ")?).canonicalize().ok()?;
    if top.ancestors().skip(1).any(|above| own.starts_with(above.join(".git/modules"))) {
        return Some((own.clone(), own));
    }
    let points_back = own.join(pointer(&own.join("gitdir"))?).canonicalize().ok()? == top.join(".git");
    let common = own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?.to_owned();
    (points_back && !own.starts_with(top)).then_some((own, common))
}

/// The start of a small regular file that a command may have written.
pub(super) fn pointer(file: &Path) -> Option<String> {
    file.symlink_metadata().ok().filter(|it| it.is_file())?;
    Some(io::read_to_string(File::open(file).ok()?.take(MAX_POINTER_BYTES)).ok()?.trim_end().into())
}
