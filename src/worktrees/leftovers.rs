//! Tells a session's ignored files that are worth keeping from those that a tool makes again.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

const CACHE_NAMES: [&str; 18] = [
    ".DS_Store",
    ".cache",
    ".coverage",
    ".eslintcache",
    ".gradle",
    ".hypothesis",
    ".mypy_cache",
    ".next",
    ".nox",
    ".parcel-cache",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
    ".turbo",
    ".venv",
    "__pycache__",
    "node_modules",
    "venv",
];
const BUILD_NAMES: [&str; 5] = ["build", "coverage", "dist", "htmlcov", "target"];
const CACHE_EXTENSIONS: [&str; 5] = ["class", "egg-info", "o", "pyc", "tsbuildinfo"];
/// Cargo and many other tools mark their directories with one of these.
const CACHE_MARKS: [&str; 3] = ["CACHEDIR.TAG", ".rustc_info.json", "pyvenv.cfg"];

/// A tool that ignores its directory from inside has git list the files in it, so the directory above counts too.
pub(super) fn is_cache(path: &Path) -> bool {
    path.extension().is_some_and(|extension| CACHE_EXTENSIONS.iter().any(|it| extension == *it))
        || path.ancestors().take(2).any(|path| {
            CACHE_NAMES.iter().any(|name| path.ends_with(name))
                || CACHE_MARKS.iter().any(|mark| path.join(mark).exists())
        })
}

pub(super) fn is_build_output(path: &Path) -> bool {
    BUILD_NAMES.iter().any(|name| path.ends_with(name))
}

/// Whether this file, or any in this directory, was written after `time`.
pub(super) fn has_changed_since(path: &Path, time: SystemTime) -> bool {
    let is_newer = |metadata: Metadata| {
        let changed = Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32);
        !metadata.is_dir() && SystemTime::UNIX_EPOCH + changed > time
    };
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => {
            let entries = ignore::WalkBuilder::new(path).standard_filters(false).build().flatten();
            entries.filter_map(|entry| entry.metadata().ok()).any(is_newer)
        }
        metadata => metadata.is_ok_and(is_newer),
    }
}
