use std::io;
use std::path::{Component, Path, PathBuf};

/// What one session may reach. Every path but the root is absolute, with its links followed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bounds {
    pub(crate) root: PathBuf,
    pub(crate) readable: Vec<PathBuf>,
    pub(crate) writable: Vec<PathBuf>,
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) read_only: Vec<PathBuf>,
    pub(crate) read_only_names: Vec<String>,
}

impl Bounds {
    pub(crate) fn resolved(path: &Path) -> PathBuf {
        resolved_or_as_given(path)
    }

    pub(super) fn real_root(&self) -> Result<PathBuf, String> {
        self.root
            .canonicalize()
            .map_err(|error| format!("the workspace {} cannot be opened: {error}", self.root.display()))
    }

    pub(super) fn hides(&self, path: &Path) -> bool {
        self.hidden.iter().any(|hidden| is_within(path, hidden))
    }

    /// A workspace may itself lie in a read-only folder, as a worktree does in the state folder.
    pub(super) fn read_only_for<'a>(&'a self, root: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        self.read_only.iter().filter(move |path| !root.starts_with(path))
    }

    pub(super) fn has_read_only_name(&self, relative: &Path) -> bool {
        self.read_only_names.iter().any(|name| relative.iter().any(|part| part.eq_ignore_ascii_case(name)))
    }
}

/// Letter case is ignored, since the file system may ignore it.
pub(super) fn is_within(path: &Path, top: &Path) -> bool {
    let (path, top) = (path.as_os_str().as_encoded_bytes(), top.as_os_str().as_encoded_bytes());
    path.split_at_checked(top.len()).is_some_and(|(start, rest)| {
        matches!(rest.first(), None | Some(b'/')) && start.eq_ignore_ascii_case(top)
    })
}

pub(super) fn resolved_or_as_given(path: &Path) -> PathBuf {
    std::path::absolute(path).and_then(|path| resolve(&path)).unwrap_or_else(|_| path.into())
}

/// Follows every link in the part of an absolute path that exists.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()).unwrap_or(path);
    let mut resolved = existing.canonicalize()?;
    for part in path.components().skip(existing.components().count()) {
        match part {
            Component::Normal(name) => resolved.push(name),
            _ => return Err(io::Error::new(io::ErrorKind::NotFound, "a folder before `..` does not exist")),
        }
    }
    Ok(resolved)
}
