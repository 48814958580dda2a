//! What git finds in a command's home.

use std::io;
use std::path::{Path, PathBuf};

use super::repository::Repository;
use super::{Bounds, environment};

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
