//! Locating and copying the directories of workspaces and skills. One inside the state directory is copied, so that
//! no agent ever writes there. Any other is the user's own, and is used where it is.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use crate::import::destination::{COPIES, Destination};
use crate::import::error::Error;
use crate::import::report::Report;
use crate::import::source::state_dir::{StateDir, file_name};

const UNREADABLE: &str = "you may not read it";

pub(crate) struct Workspaces<'a> {
    source: &'a StateDir,
    to: &'a Destination,
    pub(crate) copies: Vec<DirectoryCopy>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Directory {
    pub(crate) path: PathBuf,
    /// The path as the config names it.
    pub(crate) in_config: String,
}

#[derive(PartialEq)]
pub(crate) struct DirectoryCopy {
    /// The source, or `None` to create an empty directory.
    from: Option<PathBuf>,
    pub(crate) to: PathBuf,
    /// Directories that tools must not read, which are left out of the copy.
    private: Vec<PathBuf>,
}

impl<'a> Workspaces<'a> {
    pub(crate) fn new(source: &'a StateDir, to: &'a Destination) -> Self {
        Self { source, to, copies: Vec::new() }
    }

    pub(crate) fn find(&mut self, given: &str) -> Result<Option<Directory>, Error> {
        let found = self.source.locate(given);
        match found.strip_prefix(&self.source.path) {
            _ if !found.is_dir() => Ok(None),
            Ok(within) if within != Path::new("") => self.copy(Some(found.clone()), within).map(Some),
            _ => Ok(Some(Directory { in_config: self.to.path_in_config(&found)?, path: found })),
        }
    }

    pub(crate) fn exists(&self, given: &str) -> bool {
        self.source.locate(given).is_dir()
    }

    /// A missing workspace is created empty, since the current directory may hold files that its agent never had.
    pub(crate) fn workspace(
        &mut self,
        given: Option<String>,
        default_name: &str,
        report: &mut Report,
    ) -> Result<Option<Directory>, Error> {
        let found = self.find(given.as_deref().unwrap_or(default_name))?;
        if let Some(other) = given.as_deref().and_then(|given| self.source.shadowed(given)) {
            let reason = "the directory to import has its own of that name, which is taken";
            report.skip(format!("the workspace {}", other.display()), reason);
        }
        if found.is_some() || !self.source.has_config {
            return Ok(found);
        }
        // Another agent may have the directory of that name.
        let name =
            if self.exists(default_name) { format!("{default_name}-new") } else { default_name.into() };
        let empty = self.copy(None, Path::new(&name))?;
        report.remark(format!("{} starts empty.", empty.in_config));
        if let Some(given) = given {
            let reason = format!("there is no such directory; put its files in {}", empty.in_config);
            report.skip(format!("the workspace {given}"), reason);
        }
        Ok(Some(empty))
    }

    pub(crate) fn sources(&self) -> Vec<PathBuf> {
        self.copies.iter().filter_map(|copy| copy.from.clone()).collect()
    }

    fn copy(&mut self, from: Option<PathBuf>, within: &Path) -> Result<Directory, Error> {
        let path = self.to.directory().join(COPIES).join(within);
        if self.copies.iter().all(|copy| copy.to != path) {
            let private = self.source.private_directories();
            self.copies.push(DirectoryCopy { from, to: path.clone(), private });
            // Sorting lets a nested directory be copied as part of the outer one.
            self.copies.sort_by(|one, other| one.to.cmp(&other.to));
        }
        Ok(Directory { in_config: self.to.path_in_config(&path)?, path })
    }
}

impl DirectoryCopy {
    /// Copies under a temporary name and then renames, so that a copy which exists is complete.
    pub(crate) fn create(&self, report: &mut Report) -> Result<(), Error> {
        let parent = self.to.parent().unwrap_or(&self.to);
        let failed = Error::of(&self.to);
        DirBuilder::new().recursive(true).mode(0o700).create(parent).map_err(&failed)?;
        let temporary = tempfile::Builder::new().prefix(".copying").tempdir_in(parent).map_err(&failed)?;
        if let Some(from) = &self.from {
            self.copy_contents(from, temporary.path(), report)?;
        }
        fs::rename(temporary.path(), &self.to).map_err(failed)
    }

    fn copy_contents(&self, from: &Path, into: &Path, report: &mut Report) -> Result<(), Error> {
        let private = self.private.clone();
        let is_within_private = private.iter().any(|directory| from.starts_with(directory));
        let mut walk = ignore::WalkBuilder::new(from);
        walk.standard_filters(false)
            .filter_entry(move |entry| private.iter().all(|directory| directory != entry.path()));
        for entry in walk.build().skip(1) {
            let entry = match entry {
                Err(error) if error.io_error().is_some_and(is_denied) => {
                    report.skip(error, UNREADABLE);
                    continue;
                }
                entry => entry.map_err(Error::of(from))?,
            };
            let path = entry.path();
            if is_within_private && entry.depth() == 1 && holds_keys(path) {
                report.skip(path.display(), "it may hold keys, which tools must not read");
                continue;
            }
            let to = into.join(path.strip_prefix(from).map_err(Error::of(path))?);
            let copied = match entry.file_type() {
                Some(kind) if kind.is_dir() => fs::create_dir(to),
                Some(kind) if kind.is_file() => fs::copy(path, to).map(drop),
                Some(kind) if kind.is_symlink() => {
                    link_target(path, from, &self.to).and_then(|target| symlink(target, to))
                }
                _ => {
                    report.skip(path.display(), "it is not a file, a directory or a link");
                    continue;
                }
            };
            match copied {
                Ok(()) => {}
                Err(error) if is_denied(&error) => report.skip(path.display(), UNREADABLE),
                Err(error) => {
                    let cause = format!("cannot copy it to {}: {error}", self.to.display());
                    return Err(Error::new(path, cause));
                }
            }
        }
        Ok(())
    }
}

/// Whether this file, in an agent's own directory, may hold keys.
fn holds_keys(path: &Path) -> bool {
    let name = file_name(path).to_lowercase();
    (name.starts_with("auth") && name.contains(".json"))
        || ["models.json", "openclaw-agent.sqlite"].iter().any(|start| name.starts_with(start))
}

fn is_denied(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

/// Returns a symlink's target in the copy. One inside the directory moves with it, and one outside stays as it is.
fn link_target(link: &Path, from: &Path, to: &Path) -> io::Result<PathBuf> {
    let written = fs::read_link(link)?;
    let Ok(real) = link.canonicalize() else { return Ok(written) };
    Ok(match real.strip_prefix(from) {
        Ok(_) if written.is_relative() => written,
        Ok(within) => to.join(within),
        Err(_) if written.is_relative() => real,
        Err(_) => written,
    })
}
