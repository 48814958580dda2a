//! A checkout of a git repository, and the questions about its commits and refs that are safe to ask on the host.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::command::{Command, host_program, path_of};
use super::error::Error;
use super::record::Record;
use crate::sandbox::Repository;

/// All its paths are absolute, with their links resolved.
#[derive(Clone, Debug)]
pub(crate) struct Checkout {
    pub(crate) top: PathBuf,
    /// The directory with its `HEAD` and its index.
    pub(crate) git_dir: PathBuf,
    /// The git directory with the objects and the user's branches.
    pub(crate) common_dir: PathBuf,
    /// The directory that it, or the checkout around it, was found from.
    pub(crate) workspace: PathBuf,
    /// The top of the checkout around it if it is [nested](Self::nested), and otherwise its own.
    pub(crate) root: PathBuf,
}

impl Checkout {
    /// The checkout that holds this directory.
    pub(crate) async fn find(dir: &Path) -> Result<Self, Error> {
        let workspace = dir.canonicalize().map_err(Error::io("open", dir))?;
        let [top, git_dir, common_dir] = match Repository::of(&workspace) {
            Some(found) => [found.checkouts[0].clone(), found.own, found.common],
            None => discover(&workspace)
                .await
                .map_err(|cause| Error::NoRepository { dir: dir.into(), cause: cause.to_string() })?,
        };
        Ok(Self { root: top.clone(), top, git_dir, common_dir, workspace })
    }

    /// The repository at this path below the top, if one is there. An agent may have written its `.git`, so one that
    /// points to some other repository of the user's does not count.
    pub(crate) async fn nested(&self, path: impl AsRef<Path>) -> Option<Self> {
        let top = self.top.join(path);
        let recorded = Record::read(&self.root).ok().flatten().and_then(|record| {
            let part = record.parts.into_iter().find(|part| self.root.join(&part.path) == top)?;
            part.is_present(&self.root).then_some((part.git_dir, part.common_dir))
        });
        let (git_dir, common_dir) = match recorded {
            Some(dirs) => dirs,
            None => {
                top.canonicalize().ok().filter(|real| *real == top)?;
                let found = Repository::of(&top).filter(|found| found.checkouts[0] == top)?;
                (found.own == found.common).then_some((found.own, found.common))?
            }
        };
        Some(Self { top, git_dir, common_dir, ..self.clone() })
    }

    /// Prepares a command that runs on the host, with this checkout's `HEAD`, index and refs but no working files.
    pub(crate) fn git(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        Command::on_host(&self.git_dir, &self.root, arguments)
    }

    /// Like [`git`](Self::git), but with the user's refs, which a worktree does not share.
    pub(crate) fn shared(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        Command::on_host(&self.common_dir, &self.root, arguments)
    }

    /// The same repository, with the user's `HEAD` and refs.
    pub(crate) fn users(&self) -> Self {
        Self { git_dir: self.common_dir.clone(), ..self.clone() }
    }

    pub(crate) async fn resolve(&self, revision: &str) -> Result<Option<String>, Error> {
        self.git(["rev-parse", "--verify", "--quiet", "--end-of-options", revision]).answer().await
    }

    /// `None` before the first commit.
    pub(crate) async fn head(&self) -> Result<Option<String>, Error> {
        self.resolve("HEAD").await
    }

    pub(crate) async fn has_commit(&self, id: &str) -> Result<bool, Error> {
        Ok(self.resolve(&format!("{id}^{{commit}}")).await?.is_some())
    }

    pub(crate) async fn tree_of(&self, commit: &str) -> Result<String, Error> {
        self.git(["rev-parse", "--verify", &format!("{commit}^{{tree}}")]).text().await
    }

    /// A commit counts as its own ancestor.
    pub(crate) async fn is_ancestor(&self, ancestor: &str, commit: &str) -> Result<bool, Error> {
        Ok(ancestor == commit
            || self.git(["merge-base", "--is-ancestor", ancestor, commit]).answer().await?.is_some())
    }

    pub(crate) async fn merge_base(&self, one: &str, other: &str) -> Result<Option<String>, Error> {
        if one == other { Ok(Some(one.into())) } else { self.git(["merge-base", one, other]).answer().await }
    }

    pub(crate) async fn commit_tree(
        &self,
        tree: &str,
        parents: &[&str],
        message: &str,
    ) -> Result<String, Error> {
        self.commit_command(tree, parents, message).text().await
    }

    pub(super) fn commit_command(&self, tree: &str, parents: &[&str], message: &str) -> Command {
        let parents = parents.iter().flat_map(|parent| ["-p", *parent]);
        self.git(["commit-tree", tree].into_iter().chain(parents)).input(format!("{}\n", message.trim_end()))
    }

    /// The object that each ref below these prefixes points to, by its full name.
    pub(super) async fn refs(&self, prefixes: &[&str]) -> Result<BTreeMap<String, String>, Error> {
        let list = self.git([&["for-each-ref", "--format=%(refname) %(objectname)"], prefixes].concat());
        let listed = list.text().await?;
        let pairs = listed.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs.map(|(name, id)| (name.into(), id.into())).collect())
    }

    /// Sets a ref that only one session writes. A lock on it that outlasts git's wait was therefore left by a crash.
    pub(super) async fn set_ref(&self, name: &str, id: &str) -> Result<(), Error> {
        let set = self.git(["update-ref", name, id]).bytes().await;
        if set.is_err() && fs::remove_file(self.common_or_own().join(format!("{name}.lock"))).is_ok() {
            return self.git(["update-ref", name, id]).bytes().await.map(drop);
        }
        set.map(drop)
    }

    /// Deletes such a ref. Git would lock all the packed refs for that, and a crash would leave the user with the lock, so
    /// it is asked only if the ref is not just a file.
    pub(super) async fn delete_ref(&self, name: &str) -> Result<(), Error> {
        let dir = self.common_or_own();
        for file in [dir.join(name), dir.join(format!("{name}.lock")), dir.join("logs").join(name)] {
            if file.canonicalize().is_ok_and(|real| real == file) {
                fs::remove_file(&file).map_err(Error::io("remove", &file))?;
            }
        }
        if self.resolve(name).await?.is_some() {
            self.git(["update-ref", "-d", name]).bytes().await?;
        }
        Ok(())
    }

    /// Whether its branches and its stash are apart from the user's.
    pub(crate) fn has_own_refs(&self) -> bool {
        self.git_dir != self.common_dir && !self.git_dir.join("commondir").exists()
    }

    fn common_or_own(&self) -> &Path {
        if self.has_own_refs() { &self.git_dir } else { &self.common_dir }
    }
}

/// Asks git for the layouts that the sandbox does not accept, such as a separate git directory.
async fn discover(dir: &Path) -> Result<[PathBuf; 3], crate::BoxError> {
    let mut command = host_program(dir)?;
    command.current_dir(dir);
    command.args(["rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"]);
    let output = command.output().await?;
    let paths: Vec<_> = output.stdout.trim_ascii_end().split(|byte| *byte == b'\n').map(path_of).collect();
    paths.try_into().map_err(|_| String::from_utf8_lossy(&output.stderr).trim().into())
}
