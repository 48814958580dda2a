//! `project.json`, which says whose state a state directory holds.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::layout::{Error, Project, projects_dir, write_atomically};

const FILE_NAME: &str = "project.json";

/// Its JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    /// The project's root, as the store's sessions name it.
    pub(crate) path: String,
    pub(super) identity: Option<Identity>,
    /// When the project got this state directory.
    pub(super) since: SystemTime,
    /// Where the state directory was, until the move from there has been finished.
    pub(super) moved_from: Option<PathBuf>,
}

/// What a directory keeps when it is renamed. An inode's number is soon used again, so the time of its creation is needed too.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity {
    inode: u64,
    created: SystemTime,
}

impl Identity {
    pub(super) fn of(dir: &Path) -> Option<Self> {
        let metadata = dir.metadata().ok()?;
        Some(Self { inode: metadata.ino(), created: metadata.created().ok()? })
    }
}

impl Record {
    pub(super) fn new(root: &Path) -> Self {
        Self {
            path: root.to_string_lossy().into(),
            identity: Identity::of(root),
            since: SystemTime::now(),
            moved_from: None,
        }
    }

    pub(crate) fn read(state_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(state_dir.join(FILE_NAME)).ok()?).ok()
    }

    pub(super) fn write(&self, state_dir: &Path) -> io::Result<()> {
        write_atomically(&state_dir.join(FILE_NAME), &serde_json::to_vec(self)?)
    }

    /// Writes the record of a new state directory, and renews it for a project that was made again at the same path.
    pub(crate) fn keep_current(project: &Project) -> io::Result<()> {
        let identity = Identity::of(&project.root);
        match Self::read(&project.state_dir) {
            None => Self::new(&project.root).write(&project.state_dir),
            Some(record) if record.identity != identity => {
                Self { identity, ..record }.write(&project.state_dir)
            }
            Some(_) => Ok(()),
        }
    }
}

/// Every default state directory of this user with its record, in the order of the projects' paths.
pub(crate) fn all_records() -> Result<Vec<(PathBuf, Record)>, Error> {
    let projects = projects_dir()?;
    let entries = match fs::read_dir(&projects) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(Error::io("list", &projects))?,
    };
    let mut records: Vec<_> =
        entries.flatten().filter_map(|entry| Some((entry.path(), Record::read(&entry.path())?))).collect();
    records.sort_by(|(_, a), (_, b)| a.path.cmp(&b.path));
    Ok(records)
}
