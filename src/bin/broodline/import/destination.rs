//! Where an import writes, and how the new config refers to those paths.

use std::path::{Path, PathBuf};

use super::error::Error;

/// The directory, beside the config, that holds copied workspaces and skills.
pub(super) const COPIES: &str = "from-openclaw";

#[derive(Clone)]
pub(crate) struct Destination {
    pub(crate) config: PathBuf,
    state: PathBuf,
    /// The state directory as a config names it.
    state_as_named: PathBuf,
}

impl Destination {
    pub(crate) fn new(config: &Path, state: &Path, state_as_named: &Path) -> Result<Self, Error> {
        // A config that is a symlink has its paths relative to the symlink.
        let config = std::path::absolute(config).map_err(Error::of(config))?;
        let directory = resolve(config.parent().unwrap_or(&config))?;
        Ok(Self {
            config: directory.join(config.file_name().unwrap_or_default()),
            state: resolve(state)?,
            state_as_named: resolve(state_as_named)?,
        })
    }

    pub(super) fn directory(&self) -> &Path {
        self.config.parent().unwrap_or(&self.config)
    }

    pub(super) fn keys(&self) -> PathBuf {
        broodline::app::keys_dir(&self.state)
    }

    pub(super) fn keys_in_config(&self) -> Result<String, Error> {
        self.path_in_config(&broodline::app::keys_dir(&self.state_as_named))
    }

    /// Returns the path as the config names it, which is relative if it is below the config's directory.
    pub(super) fn path_in_config(&self, path: &Path) -> Result<String, Error> {
        let text = path.strip_prefix(self.directory()).unwrap_or(path).to_str();
        let text = text.ok_or_else(|| Error::new(path, "this path is not UTF-8; rename it"))?;
        Ok(if text.is_empty() { "." } else { text }.into())
    }

    pub(super) fn check_is_outside(&self, source: &Path) -> Result<(), Error> {
        for path in [&self.config, &self.state, &self.directory().join(COPIES)] {
            if resolve(path)?.starts_with(source) {
                let cause =
                    "this is in the directory to import, which must not change; run the command in another";
                return Err(Error::new(path, cause));
            }
        }
        Ok(())
    }

    pub(super) fn display(&self, path: &Path) -> String {
        let here = std::env::current_dir().unwrap_or_default();
        path.strip_prefix(here).unwrap_or(path).display().to_string()
    }
}

/// Makes a path absolute, and resolves symlinks in as much of it as exists.
fn resolve(path: &Path) -> Result<PathBuf, Error> {
    let path = std::path::absolute(path).map_err(Error::of(path))?;
    let real = path.ancestors().find_map(|start| {
        Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?).components().collect())
    });
    Ok(real.unwrap_or(path))
}
