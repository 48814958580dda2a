//! The errors of a memory search.

use std::io;
use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

use super::Notes;
use crate::BoxError;

/// Why a search could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The query is blank.
    #[error("the query is empty")]
    EmptyQuery,
    /// The query is longer than [`Notes::MAX_QUERY_CHARS`].
    #[error("the query is longer than {} characters", Notes::MAX_QUERY_CHARS)]
    LongQuery,
    /// This workspace cannot be opened, or has more notes than can be indexed.
    #[error("the notes in {} cannot be searched: {}", .0.display(), .1)]
    Workspace(PathBuf, io::Error),
    /// The index in this directory cannot be read or written.
    #[error("the memory index in {} cannot be used ({}); check that the directory has room and can be written", .0.display(), .1)]
    Index(PathBuf, BoxError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum IndexError {
    #[error(transparent)]
    Workspace(io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error(transparent)]
    Thread(#[from] tokio::task::JoinError),
    #[error("it is damaged, or from another version")]
    Unreadable,
}

impl IndexError {
    /// Whether rebuilding the index would fix this. A full disk must not cause the embeddings to be discarded.
    pub(super) fn is_corruption(&self) -> bool {
        match self {
            Self::Sql(error) => matches!(
                error.sqlite_error_code(),
                None | Some(
                    ErrorCode::DatabaseCorrupt
                        | ErrorCode::NotADatabase
                        | ErrorCode::ConstraintViolation
                        | ErrorCode::Unknown
                )
            ),
            Self::Unreadable => true,
            Self::Workspace(_) | Self::Io(_) | Self::Thread(_) => false,
        }
    }

    pub(super) fn explain(self, workspace: &Path, index_dir: &Path) -> Error {
        match self {
            Self::Workspace(error) => Error::Workspace(workspace.into(), error),
            error => Error::Index(index_dir.into(), error.into()),
        }
    }
}
