//! Finding the `SKILL.md` files below a folder.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::context::reading::{self, Warning};

/// How far below a root a skill may lie, in grouping folders.
const MAX_DEPTH: usize = 6;

/// Says why a resolved folder must not be entered, if it must not.
type Guard<'a> = &'a dyn Fn(&Path) -> Option<&'static str>;

/// Follows links, and enters no folder twice, whatever the roots and links that lead to it.
pub(super) struct Search<'a> {
    max_candidates: usize,
    guard: Guard<'a>,
    entered: HashSet<PathBuf>,
}

enum Holds {
    Skill(PathBuf),
    Folders(Vec<PathBuf>),
}

impl<'a> Search<'a> {
    pub(super) fn new(max_candidates: usize, guard: Guard<'a>) -> Self {
        Self { max_candidates, guard, entered: HashSet::new() }
    }

    /// Resolved locations: the shallowest first, so that a deep tree starves no skill beside it, and then by name.
    pub(super) fn below(&mut self, root: &Path, warnings: &mut Vec<Warning>) -> Vec<PathBuf> {
        if root.symlink_metadata().is_err_and(|error| reading::is_absent(&error)) {
            return Vec::new();
        }
        let (mut found, mut waiting) = (Vec::new(), VecDeque::from([(root.to_owned(), 0)]));
        for _ in 0..=self.max_candidates {
            let Some((folder, depth)) = waiting.pop_front() else { break };
            match self.enter(&folder) {
                Ok(Holds::Skill(location)) => found.push(location),
                Ok(Holds::Folders(inner)) if depth < MAX_DEPTH => {
                    waiting.extend(inner.into_iter().map(|folder| (folder, depth + 1)));
                }
                Ok(Holds::Folders(_)) => {}
                Err(error) => warnings.push(Warning::new(folder, error)),
            }
        }
        if let Some((next, _)) = waiting.front() {
            let (most, left) = (self.max_candidates, waiting.len());
            let cause =
                format!("from this folder on, {left} were not looked at: over max_candidates ({most})");
            warnings.push(Warning::new(next, cause));
        }
        found
    }

    fn enter(&mut self, folder: &Path) -> io::Result<Holds> {
        let folder = folder.canonicalize()?;
        if !self.admit(&folder)? || !folder.is_dir() {
            return Ok(Holds::Folders(Vec::new()));
        }
        let (mut files, mut inner) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            let (name, kind) = (entry.file_name(), entry.file_type()?);
            let is_hidden = name.as_encoded_bytes().starts_with(b".") || name == "node_modules";
            if is_skill_file(&name) {
                files.push(entry.path());
            } else if !is_hidden && (kind.is_dir() || kind.is_symlink()) {
                inner.push(entry.path());
            }
        }
        inner.sort();
        // Capitals sort first.
        let Some(file) = files.into_iter().min() else { return Ok(Holds::Folders(inner)) };
        if file.is_symlink() { self.follow(&file) } else { Ok(Holds::Skill(file)) }
    }

    /// A linked `SKILL.md` stands for the skill that it leads to. Any other file could be a secret.
    fn follow(&mut self, link: &Path) -> io::Result<Holds> {
        let target = link.canonicalize().ok().filter(|target| target.file_name().is_some_and(is_skill_file));
        let target =
            target.ok_or_else(|| io::Error::other("its SKILL.md is a link, and not to another SKILL.md"))?;
        let is_new = self.admit(target.parent().unwrap_or(&target))? || target.parent() == link.parent();
        Ok(if is_new { Holds::Skill(target) } else { Holds::Folders(Vec::new()) })
    }

    /// Whether this is the first time.
    fn admit(&mut self, folder: &Path) -> io::Result<bool> {
        (self.guard)(folder)
            .map_or_else(|| Ok(self.entered.insert(folder.into())), |why| Err(io::Error::other(why)))
    }
}

pub(super) fn is_skill_file(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case("SKILL.md")
}
