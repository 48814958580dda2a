//! A digest of the whole workspace and the rest of its repository. A command can read any file, so an item that ran one depends on them all.
//!
//! Everything here blocks.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::files::{self, Files, hash_u64};
use crate::{SessionId, Timestamp};

/// A larger file, like any that git ignores, is compared by its size and times.
const MAX_HASHED_BYTES: u64 = 1 << 20;
const MAX_HASHED_FILES: usize = 100_000;
/// A larger workspace has no snapshot, so an item that ran a command there is never reused.
const MAX_FILES: usize = 2_000_000;
/// Tools rewrite these whenever they run, and check them against the sources, so they cannot change a result.
/// Build directories are not among them, because a command may run what was built there.
const CACHES: [&str; 6] =
    [".DS_Store", ".eslintcache", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__"];
/// These change with every commit, checkout, fetch and `git add`. The rest of `.git` is left out.
const GIT_STATE: [&str; 5] = ["FETCH_HEAD", "HEAD", "index", "logs/HEAD", "packed-refs"];
const SESSION_ID_BYTES: usize = 36;

#[derive(Default)]
pub(super) struct Snapshot {
    /// A sum of hashes, so that it does not depend on the order of the walk.
    pub(super) digest: u64,
    /// The files and directories that changed recently, and when.
    pub(super) changes: Vec<(PathBuf, Timestamp)>,
    /// Recent files that hold the batch's printed results, as `tee` writes them. The digest leaves them out.
    pub(super) reports: Vec<PathBuf>,
}

impl Snapshot {
    /// Changes from `since` on are recent, and `sessions` are the batch's roots. Returns `None` if there are too many files.
    pub(super) fn take(files: &Files, since: Timestamp, sessions: &HashSet<SessionId>) -> Option<Self> {
        let in_repository = files.root.ancestors().any(|directory| directory.join(".git").exists());
        let sources = walk(files).hidden(false).parents(in_repository).require_git(in_repository).build();
        let sources: HashSet<_> =
            sources.flatten().take(MAX_HASHED_FILES).map(|entry| path_hash(entry.path())).collect();

        let mut snapshot = Self::default();
        for (count, entry) in walk(files).standard_filters(false).build().flatten().enumerate() {
            if count > MAX_FILES {
                return None;
            }
            let path = entry.path();
            let is_recent_file =
                fs::metadata(path).is_ok_and(|it| it.is_file() && files::changed_at(&it) >= since);
            if is_recent_file && mentions_any(path, sessions) {
                snapshot.reports.push(entry.into_path());
            } else {
                snapshot.add(path, !entry.path_is_symlink() && sources.contains(&path_hash(path)), since);
            }
        }
        if let Some(git) = git_directory(&files.root) {
            for name in GIT_STATE {
                snapshot.add(&git.join(name), true, since);
            }
        }
        Some(snapshot)
    }

    fn add(&mut self, path: &Path, by_content: bool, since: Timestamp) {
        let metadata = || fs::metadata(path).or_else(|_| fs::symlink_metadata(path));
        let Ok(before) = metadata() else { return };
        let state = state_of(path, &before, by_content);
        self.digest = self.digest.wrapping_add(hash_u64(format!("{:x} {state}", path_hash(path))));
        // The time is read after the content, so that an edit between the two is not missed.
        let changed_at = files::changed_at(&metadata().unwrap_or(before));
        if changed_at >= since {
            self.changes.push((path.into(), changed_at));
        }
    }
}

fn state_of(path: &Path, metadata: &Metadata, by_content: bool) -> String {
    if !metadata.is_file() {
        return fs::read_link(path).unwrap_or_default().display().to_string();
    }
    if by_content
        && metadata.len() <= MAX_HASHED_BYTES
        && let Ok(digest) = files::digest_of_file(path)
    {
        return format!("{digest} {:o}", metadata.mode());
    }
    format!("{} {}.{}", files::stamp(metadata), metadata.ctime(), metadata.ctime_nsec())
}

fn walk(files: &Files) -> WalkBuilder {
    let skipped = files.skipped.clone();
    let mut walk = WalkBuilder::new(files.project_root());
    walk.filter_entry(move |entry| {
        let name = entry.file_name();
        name != ".git" && !CACHES.iter().any(|it| name == *it) && !skipped.iter().any(|it| it == entry.path())
    });
    walk
}

/// In a linked worktree, `.git` is a file that names the directory.
fn git_directory(workspace: &Path) -> Option<PathBuf> {
    let top = workspace.ancestors().find(|directory| directory.join(".git").exists())?;
    let link = fs::read_to_string(top.join(".git")).unwrap_or_default();
    Some(top.join(link.trim().strip_prefix("gitdir: ").unwrap_or(".git")))
}

pub(super) fn path_hash(path: &Path) -> u64 {
    hash_u64(path.as_os_str().as_encoded_bytes())
}

/// Whether the start of a text file has the id of one of these sessions.
fn mentions_any(path: &Path, sessions: &HashSet<SessionId>) -> bool {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(64 << 10).read_to_end(&mut start));
    if read.is_err() || start.contains(&0) {
        return false;
    }
    start
        .split(|byte| !byte.is_ascii_hexdigit() && *byte != b'-')
        .filter(|word| word.len() == SESSION_ID_BYTES)
        .filter_map(|word| str::from_utf8(word).ok()?.parse().ok())
        .any(|id| sessions.contains(&id))
}
