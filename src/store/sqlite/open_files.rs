//! Detecting that the store's files have been deleted or replaced.
//!
//! SQLite keeps writing to a file that no longer has a name, and the next process would find none of that.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::error::Error;

/// The database and its write-ahead log, as they were when the store was opened. SQLite keeps both for as long as
/// any connection is open.
#[derive(Debug)]
pub(super) struct OpenFiles(Vec<(PathBuf, FileId)>);

#[derive(Debug, PartialEq)]
struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn of(path: &Path) -> io::Result<Option<Self>> {
        match path.metadata() {
            Ok(metadata) => Ok(Some(Self { device: metadata.dev(), inode: metadata.ino() })),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

impl OpenFiles {
    pub(super) fn new(database: &Path) -> io::Result<Self> {
        let mut files = Vec::new();
        for path in [database.to_owned(), super::beside(database, "-wal")] {
            if let Some(id) = FileId::of(&path)? {
                files.push((path, id));
            }
        }
        Ok(Self(files))
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        for (path, id) in &self.0 {
            if FileId::of(path)?.as_ref() != Some(id) {
                return Err(Error::Replaced);
            }
        }
        Ok(())
    }
}
