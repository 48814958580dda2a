//! The git folders that belong to a workspace, which may lie outside it.
//!
//! A command can write `.git`, so nothing that it says is taken on trust: it would open any folder that it named.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Bounds, environment};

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

fn pointer(file: &Path) -> Option<String> {
    file.symlink_metadata().ok().filter(|it| it.is_file())?;
    Some(io::read_to_string(File::open(file).ok()?.take(MAX_POINTER_BYTES)).ok()?.trim_end().into())
}

/// Gives a command's home the parts of the user's git config that shape a commit, and none of its credentials.
pub(super) fn furnish(home: &Path, bounds: &Bounds) -> io::Result<()> {
    let workspace = bounds.real_root().map_err(io::Error::other)?;
    let mut config = "[user]\nname = Broodline\nemail = broodline@localhost\n".to_owned();
    let users_home = std::env::home_dir().unwrap_or_default();
    let mut excludes = std::env::var_os("XDG_CONFIG_HOME")
        .map_or(users_home.join(".config"), PathBuf::from)
        .join("git/ignore");
    for (key, value) in
        settings(&workspace).unwrap_or_default().lines().filter_map(|line| line.split_once(' '))
    {
        match key.split_once('.') {
            Some((_, "excludesfile")) => {
                excludes = users_home.join(value.strip_prefix("~/").unwrap_or(value))
            }
            Some((section, name)) => {
                config += &format!("[{section}]\n{name} = \"{}\"\n", value.replace(['"', '\\'], ""))
            }
            None => {}
        }
    }
    // A hidden file is a device inside, which `git add` would stop at.
    let top = Repository::of(&workspace).map_or(workspace, |mut repository| repository.checkouts.remove(0));
    let hidden = bounds
        .hidden
        .iter()
        .filter_map(|path| Some(format!("\n/{}", path.strip_prefix(&top).ok()?.display())));
    let ignored: String = std::fs::read_to_string(excludes).into_iter().chain(hidden).collect();
    std::fs::create_dir_all(home.join(".config/git"))?;
    std::fs::write(home.join(".config/git/ignore"), ignored)?;
    std::fs::write(home.join(".gitconfig"), config)
}

/// From the workspace, since an `includeIf` may go by where that is.
fn settings(workspace: &Path) -> Option<String> {
    let wanted = r"^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|excludesfile))$";
    let mut git = std::process::Command::new(environment::trusted_program("git", workspace).ok()?);
    git.args(["config", "--global", "--includes", "--get-regexp", wanted]).current_dir(workspace);
    String::from_utf8(git.output().ok()?.stdout).ok()
}
