//! The rest of the workspace: the files that git does not ignore, other than a batch's own items and outputs.
//!
//! A command may read any of them without naming it, so an item that ran one depends on them all. Everything here blocks.

use std::fmt::Write as _;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use broodline::Timestamp;

use super::inputs::{self, Files, MAX_WALKED_FILES, short_hash};
use super::output;

/// A larger file is known by its length and its time.
const MAX_HASHED_BYTES: u64 = 1 << 20;
/// The hexadecimal digits of one hash.
const DIGITS: usize = 16;

/// The hashes of each file's name and content, sorted.
#[derive(Default)]
pub(super) struct Manifest(Vec<(u64, u64)>);

/// How the workspace differs from an earlier manifest.
#[derive(Default)]
pub(super) struct Scan {
    pub(super) manifest: Manifest,
    /// When each new or changed file was changed.
    pub(super) changes: Vec<Timestamp>,
    pub(super) has_removals: bool,
    /// New files that hold what `map` printed, as through `tee`. They are left out.
    pub(super) reports: Vec<PathBuf>,
}

/// The hashes of the names of a batch's own items and outputs.
#[derive(Default)]
pub(super) struct BatchFiles(Vec<u64>);

impl BatchFiles {
    pub(super) fn add(&mut self, files: &Files, name: &str) {
        self.0.push(short_hash(files.name_of(files.real_path(name))));
    }
}

impl Manifest {
    pub(super) fn parse(stored: &str) -> Self {
        let hash = |digits: &[u8]| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let entries = stored.as_bytes().chunks_exact(2 * DIGITS);
        Self(entries.filter_map(|entry| Some((hash(&entry[..DIGITS])?, hash(&entry[DIGITS..])?))).collect())
    }

    pub(super) fn to_stored(&self) -> String {
        let mut stored = String::new();
        for (name, content) in &self.0 {
            let _ = write!(stored, "{name:0DIGITS$x}{content:0DIGITS$x}");
        }
        stored
    }

    fn content_of(&self, name: u64) -> Option<u64> {
        self.0.binary_search_by_key(&name, |entry| entry.0).ok().map(|index| self.0[index].1)
    }

    /// Compares the workspace with this manifest. The new one leaves out files that changed after `until`. It gives
    /// `None` if there are too many files.
    pub(super) fn scan(
        &self,
        files: &Files,
        mut batch: BatchFiles,
        until: Option<Timestamp>,
    ) -> Option<Scan> {
        batch.0.extend(files.skipped.iter().map(|path| short_hash(files.name_of(path))));
        batch.0.sort_unstable();
        let is_of_batch = |name: u64| batch.0.binary_search(&name).is_ok();
        let mut scan = Scan::default();
        for entry in files.walk(&files.root).build().flatten() {
            let name = short_hash(files.name_of(entry.path()));
            let Some(metadata) = entry.path().metadata().ok().filter(|it| it.is_file() && !is_of_batch(name))
            else {
                continue;
            };
            let changed_at = inputs::changed_at(&metadata);
            if until.is_some_and(|until| changed_at > until) {
                continue;
            }
            let is_hashed = metadata.len() <= MAX_HASHED_BYTES && !entry.path_is_symlink();
            let digest = if is_hashed { inputs::digest_of_file(entry.path()).ok() } else { None };
            let content = short_hash(digest.unwrap_or_else(|| inputs::stamp(&metadata)));
            let earlier = self.content_of(name);
            if earlier.is_none() && is_report(entry.path()) {
                scan.reports.push(entry.into_path());
                continue;
            }
            if earlier != Some(content) {
                scan.changes.push(changed_at);
            }
            scan.manifest.0.push((name, content));
            if scan.manifest.0.len() > MAX_WALKED_FILES {
                return None;
            }
        }
        scan.manifest.0.sort_unstable();
        scan.has_removals =
            self.0.iter().any(|(name, _)| !is_of_batch(*name) && scan.manifest.content_of(*name).is_none());
        Some(scan)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn is_report(path: &Path) -> bool {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(4_096).read_to_end(&mut start)).is_ok()
        && output::is_start_of_report(&String::from_utf8_lossy(&start))
}
