//! Copies a skill's directory, so that the copy holds only regular files and directories.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::InstallError;
use super::size_limit::SizeLimit;
use crate::context::safe_read::{self, Warning};

const MAX_DEPTH: usize = 64;

/// A link within the source is replaced by what it leads to, and any other is left out.
pub(super) struct Copier<'a> {
    /// The source's top directory, with its links resolved.
    pub(super) top: &'a Path,
    /// Where skills are installed, which may lie within the source.
    pub(super) destination: &'a Path,
    pub(super) size_limit: SizeLimit<'a>,
    pub(super) warnings: &'a mut Vec<Warning>,
}

impl Copier<'_> {
    /// `open` holds the directories that are being copied, to which no link may lead back. It starts with `from`.
    pub(super) fn copy_dir(&mut self, from: &Path, to: &Path, open: &[&Path]) -> Result<(), InstallError> {
        if open.len() > MAX_DEPTH {
            return Err(InstallError::invalid(format!("the source's directories are over {MAX_DEPTH} deep")));
        }
        fs::create_dir_all(to).map_err(InstallError::at(to))?;
        let names = fs::read_dir(from).and_then(|all| all.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> = names.map_err(InstallError::at(from))?;
        names.sort();
        // A repository's config can name programs, which git would run in this directory.
        for name in names.into_iter().filter(|name| !name.eq_ignore_ascii_case(".git")) {
            self.size_limit.count_file()?;
            let from = from.join(&name);
            let to = to.join(&name);
            match self.resolve(&from, open) {
                Ok(real) if real == self.destination => {}
                Ok(real) if real.is_dir() => self.copy_dir(&real, &to, &[open, &[&real]].concat())?,
                Ok(real) => self.copy_file(&real, &to)?,
                Err(why) => self.warnings.push(Warning::new(from, format!("left out, as {why}"))),
            }
        }
        Ok(())
    }

    /// The error says why the path is left out.
    fn resolve(&self, path: &Path, open: &[&Path]) -> Result<PathBuf, &'static str> {
        let real = path.canonicalize().map_err(|_| "this link leads nowhere")?;
        if !real.strip_prefix(self.top).is_ok_and(|within| within.iter().all(|step| step != ".git")) {
            Err("this link leads out of the source")
        } else if open.iter().any(|dir| dir.starts_with(&real)) {
            Err("this link leads to a directory that holds it")
        } else if !real.is_dir() && !real.is_file() {
            Err("this is not a regular file")
        } else {
            Ok(real)
        }
    }

    fn copy_file(&mut self, from: &Path, to: &Path) -> Result<(), InstallError> {
        let relative = from.strip_prefix(self.top).unwrap_or(from);
        let content = safe_read::open(self.top, relative).map_err(InstallError::at(from))?;
        let mode = content.metadata().map_err(InstallError::at(from))?.permissions().mode();
        let file = File::create_new(to).map_err(InstallError::at(to))?;
        self.size_limit.fill(&file, content, mode, from)?;
        file.sync_all().map_err(InstallError::at(to))
    }
}
