//! Asks git which files it tracks. If git is missing or fails, nothing counts as tracked, so no secret is exposed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::names::PLACEHOLDER;
use crate::sandbox::git::index::checkout_of;
use crate::sandbox::git::query;
use crate::sandbox::git::query::MAX_PATHS_PER_CALL;
use crate::sandbox::git::repository::Repository;
use crate::sandbox::paths::Stamp;

/// Git's answers for each checkout, which hold until its index changes.
#[derive(Debug, Default)]
pub(super) struct Tracked(Mutex<HashMap<(PathBuf, Question), Answers>>);

#[derive(Debug)]
struct Answers {
    index: Stamp,
    by_path: HashMap<PathBuf, bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Question {
    IsListed,
    HasContent,
}

impl Tracked {
    /// Returns the paths that are in the index, or contain a file that is.
    pub(super) fn listed(&self, paths: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        self.filter(paths, Question::IsListed)
    }

    /// Returns the files that are in the index, except those that a command added while they were hidden.
    pub(super) fn with_content(&self, paths: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        self.filter(paths, Question::HasContent)
    }

    fn filter(&self, paths: &BTreeSet<PathBuf>, question: Question) -> BTreeSet<PathBuf> {
        let mut by_checkout: BTreeMap<&Path, Vec<&Path>> = BTreeMap::new();
        for path in paths {
            if let Some(checkout) = checkout_of(path) {
                by_checkout.entry(checkout).or_default().push(path);
            }
        }
        let mut tracked = BTreeSet::new();
        for (checkout, paths) in by_checkout {
            let answers = self.answers(checkout, &paths, question).unwrap_or_default();
            tracked.extend(
                paths.into_iter().filter(|path| answers.get(*path) == Some(&true)).map(PathBuf::from),
            );
        }
        tracked
    }

    fn answers(
        &self,
        checkout: &Path,
        paths: &[&Path],
        question: Question,
    ) -> Option<HashMap<PathBuf, bool>> {
        let index = Stamp::of(&Repository::of(checkout)?.own.join("index").metadata().ok()?);
        let key = (checkout.to_owned(), question);
        let mut by_path = match self.0.lock().get(&key) {
            Some(answers) if answers.index == index => answers.by_path.clone(),
            _ => HashMap::new(),
        };
        let unknown: Vec<_> = paths.iter().copied().filter(|path| !by_path.contains_key(*path)).collect();
        if unknown.is_empty() {
            return Some(by_path);
        }
        for batch in unknown.chunks(MAX_PATHS_PER_CALL) {
            let listed = ask(checkout, batch, question)?;
            for path in batch {
                by_path.insert(path.into(), listed.iter().any(|file| file.starts_with(path)));
            }
        }
        let mut cache = self.0.lock();
        cache.retain(|(checkout, _), _| checkout.exists());
        cache.insert(key, Answers { index, by_path: by_path.clone() });
        Some(by_path)
    }
}

fn ask(checkout: &Path, paths: &[&Path], question: Question) -> Option<Vec<PathBuf>> {
    let command: &[&str] = match question {
        Question::IsListed => &["ls-files", "-z", "--"],
        // This lists the staged files that do not hold the placeholder, and passes over those from `git add -N`.
        Question::HasContent => &[
            "grep",
            "--cached",
            "--no-color",
            "--no-recurse-submodules",
            "--files-without-match",
            "-z",
            "-F",
            PLACEHOLDER.trim_ascii_end(),
            "--",
        ],
    };
    let relative = paths.iter().filter_map(|path| path.strip_prefix(checkout).ok()).map(Path::as_os_str);
    let listed = query::git(checkout, command.iter().map(OsStr::new).chain(relative))?;
    let names = listed.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    Some(names.map(|name| checkout.join(OsStr::from_bytes(name))).collect())
}
