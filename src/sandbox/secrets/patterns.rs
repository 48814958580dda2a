//! The user's patterns for what to hide, in the syntax of `.gitignore`, and the directories that they start from.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::sandbox::git::repository::Repository;

#[derive(Clone, Debug, Default)]
pub(super) struct Patterns {
    pub(super) lines: Vec<String>,
    compiled: Option<Gitignore>,
    /// A directory that they start from besides the workspace, such as that of the config.
    pub(super) anchor: Option<PathBuf>,
}

/// The patterns as they apply to one tree.
pub(super) struct Matcher<'a> {
    compiled: Option<&'a Gitignore>,
    /// The workspace, or its counterpart in this tree.
    pub(super) base: PathBuf,
    /// The top of the tree. Commands can read all of a repository, so the patterns start there too.
    top: PathBuf,
    /// A directory, with the path that the patterns know it by.
    anchor: Option<(PathBuf, PathBuf)>,
}

impl Patterns {
    pub(super) fn add(&mut self, pattern: &str) -> Result<(), ignore::Error> {
        let pattern = pattern.trim();
        self.lines.push(pattern.strip_prefix("./").map_or(pattern.into(), |rest| format!("/{rest}")));
        let mut builder = GitignoreBuilder::new(".");
        builder.allow_unclosed_class(false);
        for line in &self.lines {
            builder.add_line(None, line)?;
        }
        self.compiled = Some(builder.build()?);
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.compiled.is_none()
    }

    /// The patterns for the tree at `top`. In a worktree they start from the anchor's counterpart.
    pub(super) fn matcher(&self, top: &Path, base: PathBuf) -> Matcher<'_> {
        let anchor = self.anchor.as_ref().filter(|_| !self.is_empty());
        let anchor =
            anchor.map(|anchor| counterpart(anchor, top).unwrap_or((anchor.clone(), PathBuf::new())));
        Matcher { compiled: self.compiled.as_ref(), base, top: top.into(), anchor }
    }
}

/// Where the anchor is for the checkout at `top`, if it lies in that repository or above its main checkout.
fn counterpart(anchor: &Path, top: &Path) -> Option<(PathBuf, PathBuf)> {
    let repository = Repository::of(top).filter(|it| it.checkouts[0] == top)?;
    match Repository::of(anchor).filter(|own| own.common == repository.common) {
        Some(own) => Some((top.join(anchor.strip_prefix(&own.checkouts[0]).ok()?), PathBuf::new())),
        None => Some((top.into(), repository.checkouts.last()?.strip_prefix(anchor).ok()?.into())),
    }
}

impl Matcher<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.compiled.is_none()
    }

    pub(super) fn matches(&self, path: &Path, is_dir: bool) -> bool {
        let Some(compiled) = self.compiled else { return false };
        let matches_from = |start| {
            path.strip_prefix(start).is_ok_and(|relative| compiled.matched(relative, is_dir).is_ignore())
        };
        let leads_to_workspace = self.base.starts_with(path);
        if matches_from(&self.base)
            || (self.top != self.base && !leads_to_workspace && matches_from(&self.top))
        {
            return true;
        }
        let Some((anchor, prefix)) = &self.anchor else { return false };
        let Ok(relative) = path.strip_prefix(anchor).map(|relative| prefix.join(relative)) else {
            return false;
        };
        // A walk enters the directories on the way to the workspace even if they match, so their entries match instead.
        if path.parent().is_some_and(|parent| self.base.starts_with(parent)) {
            compiled.matched_path_or_any_parents(relative, is_dir).is_ignore()
        } else {
            compiled.matched(relative, is_dir).is_ignore()
        }
    }
}
