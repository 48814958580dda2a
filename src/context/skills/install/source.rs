//! Parses a source as a directory, a git URL or a registry name.

use std::path::{Path, PathBuf};

use super::InstallError;
use super::clawhub::RegistrySkill;
use super::git::Repository;

pub(super) enum Source {
    Dir(PathBuf),
    Git(Repository),
    ClawHub(RegistrySkill),
}

impl Source {
    /// A registry name never looks like a path, so a mistyped directory cannot install someone else's skill.
    pub(super) fn parse(text: &str) -> Result<Self, InstallError> {
        if Path::new(text).is_dir() {
            return Ok(Self::Dir(text.into()));
        }
        let source = Repository::parse(text.trim()).map(Self::Git);
        let source = source.or_else(|| RegistrySkill::parse(text.trim()).map(Self::ClawHub));
        source.ok_or_else(|| InstallError::UnknownSource(text.into()))
    }
}
