//! The things in a workspace that a result can depend on, and what they hold now. Everything here blocks.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::tools::digest_of_reader;

/// A larger file is known by its length and its time. The file tools have the same limit.
const MAX_HASHED_BYTES: u64 = 32 << 20;
/// The state of a path at which there is nothing.
pub(super) const MISSING: &str = "missing";

/// Something that a result depends on. Its JSON is stored. A path is relative to the workspace, unless it lies outside.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::app::batch) enum Input {
    /// The content of a file, the names in a directory, or the fact that nothing is there.
    Path(String),
    /// What a call of `find` or `grep` gives.
    Search { tool: String, arguments: String },
    /// Something that cannot be looked at again, such as a file on another host.
    Untraceable,
}

/// What an input holds.
pub(super) struct Observation {
    /// Equal content has an equal state.
    pub(super) state: String,
    pub(super) kind: Kind,
    /// When it last changed. For a missing file, this is when its directory did.
    pub(super) changed_at: Timestamp,
}

#[derive(PartialEq, Eq)]
pub(super) enum Kind {
    /// A file whose state is the digest that the file tools remember.
    HashedFile,
    OtherFile,
    Missing,
    /// A directory or a search.
    Collection,
}

/// The workspace of a batch.
#[derive(Clone)]
pub(in crate::app::batch) struct Files {
    /// Its canonical path.
    pub(in crate::app::batch) root: PathBuf,
    /// The paths that belong to the batch and are not inputs, such as the state directory and the file of its results.
    pub(in crate::app::batch) skipped: Vec<PathBuf>,
}

impl Files {
    /// The directory whose files a command may have read: the workspace's repository, or else the workspace.
    pub(super) fn project_root(&self) -> PathBuf {
        let top = crate::project::enclosing_dirs(&self.root).pop().filter(|top| top.join(".git").exists());
        top.unwrap_or_else(|| self.root.clone())
    }

    /// The name under which a path is recorded, given as a model or a list wrote it.
    pub(super) fn name_of(&self, path: impl AsRef<Path>) -> String {
        let path = match (path.as_ref().strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.root.join(path),
        };
        let path: PathBuf = path.components().collect();
        path.strip_prefix(&self.root).unwrap_or(&path).to_string_lossy().into_owned()
    }

    pub(super) fn real_path(&self, name: &str) -> PathBuf {
        let path = self.root.join(name);
        path.canonicalize().unwrap_or(path)
    }

    /// Returns `None` if the input cannot be examined from here.
    pub(super) fn observe(&self, input: &Input) -> Option<Observation> {
        match input {
            Input::Path(name) => Some(self.observe_path(&self.real_path(name))),
            Input::Search { tool, arguments } => {
                let result = crate::tools::repeat_search(tool, arguments, &self.root, self.skipped.clone());
                let state = result.map_or_else(|_| "failed".into(), |text| digest(&text));
                Some(Observation { state, kind: Kind::Collection, changed_at: Timestamp::now() })
            }
            Input::Untraceable => None,
        }
    }

    fn observe_path(&self, path: &Path) -> Observation {
        let Ok(metadata) = fs::metadata(path) else {
            let directory = path.ancestors().find_map(|directory| fs::metadata(directory).ok());
            let changed_at = directory.as_ref().map(changed_at).unwrap_or_default();
            return Observation { state: MISSING.into(), kind: Kind::Missing, changed_at };
        };
        // A model may name any path, so nothing outside the workspace is opened.
        let is_inside = path.starts_with(&self.root);
        let (state, kind) = if metadata.is_dir() {
            let names = if is_inside { self.digest_of_names(path).ok() } else { None };
            (names.unwrap_or_else(|| stamp(&metadata)), Kind::Collection)
        } else if !metadata.is_file() {
            return Observation {
                state: "special".into(),
                kind: Kind::OtherFile,
                changed_at: Timestamp::default(),
            };
        } else if is_inside
            && metadata.len() <= MAX_HASHED_BYTES
            && let Ok(digest) = digest_of_file(path)
        {
            (digest, Kind::HashedFile)
        } else {
            (stamp(&metadata), Kind::OtherFile)
        };
        Observation { state, kind, changed_at: changed_at(&metadata) }
    }

    fn digest_of_names(&self, directory: &Path) -> io::Result<String> {
        // A sum does not depend on the order of the names, so they need not be held and sorted.
        let mut sum = 0_u64;
        for entry in fs::read_dir(directory)? {
            let path = entry?.path();
            if !self.skipped.contains(&path) {
                sum = sum.wrapping_add(hash_u64(path.file_name().unwrap_or_default().as_encoded_bytes()));
            }
        }
        Ok(format!("directory {sum:x}"))
    }
}

/// Returns the file's ctime. Unlike the modification time, no program can set it back.
pub(super) fn changed_at(metadata: &Metadata) -> Timestamp {
    let millis = metadata.ctime().saturating_mul(1_000).saturating_add(metadata.ctime_nsec() / 1_000_000);
    Timestamp::from_millis(millis.try_into().unwrap_or(0))
}

pub(super) fn stamp(metadata: &Metadata) -> String {
    format!("{} {}.{}", metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

pub(super) fn digest_of_file(path: &Path) -> io::Result<String> {
    digest_of_reader(File::open(path)?.take(MAX_HASHED_BYTES))
}

pub(in crate::app::batch) fn digest(text: &str) -> String {
    sha1_smol::Sha1::from(text).hexdigest()
}

pub(super) fn hash_u64(bytes: impl AsRef<[u8]>) -> u64 {
    let [a, b, c, d, e, f, g, h, ..] = sha1_smol::Sha1::from(bytes).digest().bytes();
    u64::from_be_bytes([a, b, c, d, e, f, g, h])
}
