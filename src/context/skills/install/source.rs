//! Telling the three kinds of source apart.

use std::path::{Path, PathBuf};

use super::InstallError;
use super::clawhub::Listing;
use super::git::Repository;

pub(super) enum Source {
    Folder(PathBuf),
    Git(Repository),
    ClawHub(Listing),
}

impl Source {
    /// No name looks like a path, so a mistyped folder does not install a stranger's skill.
    pub(super) fn parse(text: &str) -> Result<Self, InstallError> {
        if Path::new(text).is_dir() {
            return Ok(Self::Folder(text.into()));
        }
        let source = Repository::parse(text.trim()).map(Self::Git);
        let source = source.or_else(|| Listing::parse(text.trim()).map(Self::ClawHub));
        source.ok_or_else(|| InstallError::UnknownSource(text.into()))
    }
}
