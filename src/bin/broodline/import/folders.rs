//! Workspaces and skills. One inside the state folder is copied, so that no agent ever writes there. Any other is
//! the user's own, and is used where it is.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use super::home::{Home, file_name};
use super::{Destination, Fault, Report};

/// Beside the config.
pub(super) const COPIES: &str = "from-openclaw";
const UNREADABLE: &str = "you may not read it";

pub(super) struct Folders<'a> {
    home: &'a Home,
    to: &'a Destination,
    pub(super) copies: Vec<FolderCopy>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Folder {
    pub(super) path: PathBuf,
    /// As the config names it.
    pub(super) written: String,
}

#[derive(PartialEq)]
pub(super) struct FolderCopy {
    /// With none, it starts empty.
    from: Option<PathBuf>,
    pub(super) to: PathBuf,
    /// What tools must not get, should it lie within.
    private: Vec<PathBuf>,
}

impl<'a> Folders<'a> {
    pub(super) fn new(home: &'a Home, to: &'a Destination) -> Self {
        Self { home, to, copies: Vec::new() }
    }

    pub(super) fn find(&mut self, given: &str) -> Result<Option<Folder>, Fault> {
        let found = self.home.locate(given);
        match found.strip_prefix(&self.home.path) {
            _ if !found.is_dir() => Ok(None),
            Ok(within) if within != Path::new("") => self.copy(Some(found.clone()), within).map(Some),
            _ => Ok(Some(Folder { written: self.to.written(&found)?, path: found })),
        }
    }

    pub(super) fn exists(&self, given: &str) -> bool {
        self.home.locate(given).is_dir()
    }

    /// One that is missing starts empty, since the current folder may hold what its agent never had.
    pub(super) fn workspace(
        &mut self,
        given: Option<String>,
        usual: &str,
        report: &mut Report,
    ) -> Result<Option<Folder>, Fault> {
        let found = self.find(given.as_deref().unwrap_or(usual))?;
        if let Some(other) = given.as_deref().and_then(|given| self.home.passed_over(given)) {
            report.leave(
                format!("the workspace {}", other.display()),
                "the folder to import has its own of that name, which is taken",
            );
        }
        if found.is_some() || !self.home.has_config {
            return Ok(found);
        }
        // Another agent may have the folder of that name.
        let name = if self.exists(usual) { format!("{usual}-new") } else { usual.into() };
        let empty = self.copy(None, Path::new(&name))?;
        report.remark(format!("{} starts empty.", empty.written));
        if let Some(given) = given {
            let why = format!("there is no such folder; put its files in {}", empty.written);
            report.leave(format!("the workspace {given}"), why);
        }
        Ok(Some(empty))
    }

    pub(super) fn sources(&self) -> Vec<PathBuf> {
        self.copies.iter().filter_map(|copy| copy.from.clone()).collect()
    }

    fn copy(&mut self, from: Option<PathBuf>, within: &Path) -> Result<Folder, Fault> {
        let path = self.to.folder().join(COPIES).join(within);
        if self.copies.iter().all(|copy| copy.to != path) {
            self.copies.push(FolderCopy { from, to: path.clone(), private: self.home.private_folders() });
            // One that lies in another then comes with that.
            self.copies.sort_by(|one, other| one.to.cmp(&other.to));
        }
        Ok(Folder { written: self.to.written(&path)?, path })
    }
}

impl FolderCopy {
    /// It is made under another name, so that one which exists is whole.
    pub(super) fn make(&self, report: &mut Report) -> Result<(), Fault> {
        let (beside, cannot) = (self.to.parent().unwrap_or(&self.to), Fault::of(&self.to));
        DirBuilder::new().recursive(true).mode(0o700).create(beside).map_err(&cannot)?;
        let draft = tempfile::Builder::new().prefix(".copying").tempdir_in(beside).map_err(&cannot)?;
        if let Some(from) = &self.from {
            let (mut walk, private) = (ignore::WalkBuilder::new(from), self.private.clone());
            let is_within_private = private.iter().any(|folder| from.starts_with(folder));
            walk.standard_filters(false)
                .filter_entry(move |entry| private.iter().all(|folder| folder != entry.path()));
            for entry in walk.build().skip(1) {
                let entry = match entry {
                    Err(error) if error.io_error().is_some_and(is_denied) => {
                        report.leave(error, UNREADABLE);
                        continue;
                    }
                    entry => entry.map_err(Fault::of(from))?,
                };
                let (path, kind) = (entry.path(), entry.file_type());
                if is_within_private && entry.depth() == 1 && holds_keys(path) {
                    report.leave(path.display(), "it may hold keys, which tools must not read");
                    continue;
                }
                let to = draft.path().join(path.strip_prefix(from).map_err(Fault::of(path))?);
                let copied = match kind {
                    Some(kind) if kind.is_dir() => fs::create_dir(to),
                    Some(kind) if kind.is_file() => fs::copy(path, to).map(drop),
                    Some(kind) if kind.is_symlink() => {
                        target(path, from, &self.to).and_then(|target| symlink(target, to))
                    }
                    _ => {
                        report.leave(path.display(), "it is not a file, a folder or a link");
                        continue;
                    }
                };
                if copied.as_ref().is_err_and(is_denied) {
                    report.leave(path.display(), UNREADABLE);
                    continue;
                }
                copied.map_err(|error| {
                    Fault::new(path, format!("cannot copy it to {}: {error}", self.to.display()))
                })?;
            }
        }
        fs::rename(draft.path(), &self.to).map_err(cannot)
    }
}

/// Of the files in an agent's own folder.
fn holds_keys(path: &Path) -> bool {
    let name = file_name(path).to_lowercase();
    (name.starts_with("auth") && name.contains(".json"))
        || ["models.json", "openclaw-agent.sqlite"].iter().any(|start| name.starts_with(start))
}

fn is_denied(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

/// A link within the folder leads into the copy, and one that leaves it still leads where it did.
fn target(link: &Path, from: &Path, to: &Path) -> io::Result<PathBuf> {
    let written = fs::read_link(link)?;
    let Ok(real) = link.canonicalize() else { return Ok(written) };
    Ok(match real.strip_prefix(from) {
        Ok(_) if written.is_relative() => written,
        Ok(within) => to.join(within),
        Err(_) if written.is_relative() => real,
        Err(_) => written,
    })
}
