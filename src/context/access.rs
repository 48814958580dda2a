//! Keeps files that are hidden from the file tools out of prompts and search results.

use std::io;
use std::path::{Path, PathBuf};

use crate::tools::Workspace;

/// The file tools' rules for hidden files, applied to one workspace directory. Every method blocks on the disk.
pub(super) struct Access<'a> {
    pub(super) rules: &'a Workspace,
    /// The workspace directory, with its links resolved.
    pub(super) root: &'a Path,
    /// Directories that the user configured. They stay readable inside a hidden one, such as the state directory.
    pub(super) granted: &'a [PathBuf],
}

impl Access<'_> {
    /// Fails, with the reason that `read` would give, if `path` is hidden or cannot be checked.
    pub(super) fn check(&self, path: &Path) -> io::Result<()> {
        self.rules.locate_on_host(self.root, self.granted, path).map(drop).map_err(io::Error::other)
    }

    /// Lists the files below `path` that `find` would show. This scans for secrets once, while `check` scans for each
    /// file. A file that is missing from the list is either hidden or ignored by git.
    #[cfg(feature = "memory")]
    pub(super) fn visible_files(&self, path: &Path) -> Vec<PathBuf> {
        let Ok(directory) = self.rules.locate_on_host(self.root, self.granted, path) else {
            return Vec::new();
        };
        directory.files().map(Iterator::collect).unwrap_or_default()
    }
}
