//! Asking git which files it tracks. Where git is missing or fails, nothing counts as tracked, so nothing is exposed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::PLACEHOLDER;
use super::names::open_regular_file;
use super::walk::Stamp;
use crate::sandbox::{Repository, environment};

/// A command may have made the repository, so git runs no program that its config names.
const OPTIONS: [&str; 5] =
    ["--literal-pathspecs", "-c", "core.fsmonitor=false", "-c", "protocol.allow=never"];
/// A pipe in the place of one of git's files would block it for ever.
const TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_PATHS_PER_CALL: usize = 500;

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
    /// Those of these files and folders that are in the index, or hold something that is.
    pub(super) fn listed(&self, paths: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        self.filter(paths, Question::IsListed)
    }

    /// Those of these files that are in the index, unless a command added them while they were hidden.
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

/// Git's index as it was before a command, to find the files that a checkout could not update.
///
/// Git replaces its index by renaming, so an open file keeps the old content, and git is asked only after a change.
pub(in crate::sandbox) struct IndexSnapshot {
    checkout: PathBuf,
    path: PathBuf,
    file: File,
    watched: Vec<PathBuf>,
}

impl IndexSnapshot {
    /// Watches these files and directories, which commands cannot change.
    pub(in crate::sandbox) fn take<'a>(
        root: &Path,
        paths: impl Iterator<Item = &'a PathBuf>,
    ) -> Option<Self> {
        let repository = Repository::of(root)?;
        let checkout = repository.checkouts.into_iter().next()?;
        let path = repository.own.join("index");
        let relative = paths.filter_map(|path| path.strip_prefix(&checkout).ok());
        let watched = relative.filter(|path| !path.starts_with(".git")).map(PathBuf::from).collect();
        Some(Self { file: open_regular_file(&path)?, checkout, path, watched })
    }

    /// The watched files whose entries have changed in the index, and which now differ from those entries. It blocks.
    pub(in crate::sandbox) fn files_left_behind(&self) -> BTreeSet<PathBuf> {
        let mut files = self.files_with_changed_entries().unwrap_or_default();
        files.retain(|(file, is_listed)| if *is_listed { !is_unchanged(file) } else { file.exists() });
        files.into_iter().map(|(file, _)| file).collect()
    }

    /// Each comes with whether the index still lists it.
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
            let mut command = command(&self.checkout)?;
            command.args(["ls-files", "--stage", "-z", "--"]).args(batch).env("GIT_INDEX_FILE", index);
            let listed = output(command)?;
            let listed = String::from_utf8_lossy(&listed);
            let pairs = listed.split('\0').filter_map(|entry| entry.split_once('\t'));
            entries.extend(pairs.map(|(object, file)| (file.into(), object.into())));
        }
        Some(entries)
    }
}

/// Whether the index has exactly what this file holds.
pub(super) fn is_unchanged(file: &Path) -> bool {
    let Some(checkout) = checkout_of(file) else { return false };
    let mut object = OsStr::new(":0:").to_owned();
    object.push(file.strip_prefix(checkout).unwrap_or(file));
    git(checkout, [OsStr::new("cat-file"), OsStr::new("blob"), &object]).is_some_and(|staged| {
        file.metadata().is_ok_and(|it| it.is_file() && it.len() == staged.len() as u64)
            && std::fs::read(file).is_ok_and(|content| content == staged)
    })
}

fn checkout_of(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|folder| folder.join(".git").exists())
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
    let listed = git(checkout, command.iter().map(OsStr::new).chain(relative))?;
    let names = listed.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    Some(names.map(|name| checkout.join(OsStr::from_bytes(name))).collect())
}

fn git<'a>(checkout: &Path, arguments: impl IntoIterator<Item = &'a OsStr>) -> Option<Vec<u8>> {
    let mut command = command(checkout)?;
    command.args(arguments);
    output(command)
}

fn command(checkout: &Path) -> Option<Command> {
    let mut command = Command::new(environment::trusted_program("git", checkout).ok()?);
    command.current_dir(checkout).args(OPTIONS).env_clear().env("GIT_NO_LAZY_FETCH", "1");
    command.envs(environment::named(|name| ["HOME", "XDG_CONFIG_HOME"].contains(&name)));
    Some(command)
}

/// What git prints, unless it fails. `git grep` exits with 1 when it lists nothing.
fn output(mut command: Command) -> Option<Vec<u8>> {
    let mut output = tempfile::tempfile().ok()?;
    command.stdin(Stdio::null()).stdout(output.try_clone().ok()?).stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let started = Instant::now();
    while child.try_wait().ok()?.is_none() {
        if started.elapsed() > TIMEOUT {
            child.kill().ok()?;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    child.wait().ok()?.code().filter(|code| *code <= 1)?;
    let mut printed = Vec::new();
    output.rewind().and_then(|()| output.read_to_end(&mut printed)).ok()?;
    Some(printed)
}
