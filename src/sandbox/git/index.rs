//! Compares files with git's index.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::query;
use super::query::MAX_PATHS_PER_CALL;
use super::repository::Repository;
use crate::sandbox::paths::{Stamp, open_regular_file};

/// Git's index as it was before a command, to find the files that a checkout could not update.
///
/// Git replaces its index by renaming, so an open file keeps the old content, and git is asked only after a change.
pub(crate) struct IndexSnapshot {
    checkout: PathBuf,
    path: PathBuf,
    file: File,
    watched: Vec<PathBuf>,
}

impl IndexSnapshot {
    /// Watches these files and directories, which commands cannot change.
    pub(crate) fn take<'a>(root: &Path, paths: impl Iterator<Item = &'a PathBuf>) -> Option<Self> {
        let repository = Repository::of(root)?;
        let checkout = repository.checkouts.into_iter().next()?;
        let path = repository.own.join("index");
        let relative = paths.filter_map(|path| path.strip_prefix(&checkout).ok());
        let watched = relative.filter(|path| !path.starts_with(".git")).map(PathBuf::from).collect();
        Some(Self { file: open_regular_file(&path)?, checkout, path, watched })
    }

    /// The watched files whose entries have changed in the index, and which now differ from those entries.
    /// This does blocking I/O.
    pub(crate) fn files_left_behind(&self) -> BTreeSet<PathBuf> {
        let mut files = self.files_with_changed_entries().unwrap_or_default();
        files.retain(|(file, is_listed)| if *is_listed { !is_unchanged(file) } else { file.exists() });
        files.into_iter().map(|(file, _)| file).collect()
    }

    /// Returns each such file, and whether the index still lists it.
    fn files_with_changed_entries(&self) -> Option<Vec<(PathBuf, bool)>> {
        if Stamp::of(&self.file.metadata().ok()?) == Stamp::of(&self.path.metadata().ok()?) {
            return None;
        }
        let mut old_index = tempfile::NamedTempFile::new().ok()?;
        std::io::copy(&mut &self.file, &mut old_index).ok()?;
        let before = self.entries(old_index.path())?;
        let after = self.entries(&self.path)?;
        let changed = before.keys().chain(after.keys()).filter(|file| before.get(*file) != after.get(*file));
        Some(changed.map(|file| (self.checkout.join(file), after.contains_key(file))).collect())
    }

    /// The mode and object id of each watched file in this index.
    fn entries(&self, index: &Path) -> Option<BTreeMap<PathBuf, String>> {
        let mut entries = BTreeMap::new();
        for batch in self.watched.chunks(MAX_PATHS_PER_CALL) {
            let mut command = query::command(&self.checkout)?;
            command.args(["ls-files", "--stage", "-z", "--"]).args(batch).env("GIT_INDEX_FILE", index);
            let listed = query::output(command)?;
            let listed = String::from_utf8_lossy(&listed);
            let pairs = listed.split('\0').filter_map(|entry| entry.split_once('\t'));
            entries.extend(pairs.map(|(object, file)| (file.into(), object.into())));
        }
        Some(entries)
    }
}

/// Whether the index has exactly what this file holds.
pub(crate) fn is_unchanged(file: &Path) -> bool {
    let Some(checkout) = checkout_of(file) else { return false };
    let mut object = OsStr::new(":0:").to_owned();
    object.push(file.strip_prefix(checkout).unwrap_or(file));
    query::git(checkout, [OsStr::new("cat-file"), OsStr::new("blob"), &object]).is_some_and(|staged| {
        file.metadata().is_ok_and(|it| it.is_file() && it.len() == staged.len() as u64)
            && std::fs::read(file).is_ok_and(|content| content == staged)
    })
}

pub(crate) fn checkout_of(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|dir| dir.join(".git").exists())
}
