//! The error for a file that cannot be imported.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// What is wrong with a file. It never quotes a value, since that may be a key.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map(|line| format!(", line {line}")).unwrap_or_default())]
pub(crate) struct Error {
    path: PathBuf,
    line: Option<usize>,
    cause: String,
}

impl Error {
    pub(super) fn new(path: &Path, cause: impl Display) -> Self {
        Self { path: path.into(), line: None, cause: cause.to_string() }
    }

    /// Returns a function for `map_err` that blames this path.
    pub(super) fn of<E: Display>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::new(path, cause)
    }

    pub(super) fn on_line(self, line: impl Into<Option<usize>>) -> Self {
        Self { line: line.into(), ..self }
    }
}
