//! Undoes the changes to guarded files that a backend cannot prevent.
//!
//! No mount can cover a file that does not exist yet, and Landlock cannot protect one inside a writable directory. So
//! these files are recorded before a command, and restored after it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::mount_plan::{Access, MountPlan};
use super::policy::AGENT_CONFIGS;
use crate::sandbox::git::index::IndexSnapshot;
use crate::sandbox::paths::is_real;

const MAX_BYTES: u64 = 1 << 20;
const CONFIG_EXTENSIONS: [&str; 6] = ["json", "jsonc", "toml", "yaml", "yml", "xml"];

/// The snapshots in use. Overlapping commands share the first one's, or a later one would record another's changes.
#[derive(Debug, Default)]
pub(crate) struct ProtectedFiles(Mutex<HashMap<PathBuf, Weak<FileSnapshot>>>);

/// What is needed to check and restore the guarded files after one command.
pub(crate) struct RestoreGuard {
    snapshots: Vec<Arc<FileSnapshot>>,
    /// The masked files, each with its inode when the command started.
    masks: Vec<(PathBuf, u64)>,
    index: Option<IndexSnapshot>,
}

#[derive(Debug)]
struct FileSnapshot {
    path: PathBuf,
    /// The paths below it that the user has made writable.
    opened: Vec<PathBuf>,
    /// The state of the path, and of the hooks and configs in it.
    states: Mutex<BTreeMap<PathBuf, FileState>>,
}

#[derive(Clone, Debug, PartialEq)]
enum FileState {
    Absent,
    File(Vec<u8>, fs::Permissions),
    Link(PathBuf),
    Dir,
    Other,
}

impl ProtectedFiles {
    /// Records the guarded files that the backend cannot protect. This does blocking I/O.
    pub(crate) fn take(&self, plan: &MountPlan, can_mask: bool) -> Arc<RestoreGuard> {
        let mut live = self.0.lock();
        live.retain(|_, snapshot| snapshot.strong_count() > 0);
        let unmasked = plan.guarded.iter().filter(|path| !can_mask || plan.access(path) == Access::Write);
        let mut snapshots = Vec::new();
        for path in unmasked {
            let shared = live.get(path).and_then(Weak::upgrade);
            let snapshot = shared.unwrap_or_else(|| Arc::new(FileSnapshot::take(path, plan)));
            live.insert(path.clone(), Arc::downgrade(&snapshot));
            snapshots.push(snapshot);
        }
        Arc::new(RestoreGuard {
            snapshots,
            masks: if can_mask { plan.masks() } else { Vec::new() },
            index: IndexSnapshot::take(&plan.root, plan.hidden().chain(&plan.guarded)),
        })
    }
}

impl RestoreGuard {
    /// Restores what has changed, and returns a warning for each file. The changed file is kept beside the original,
    /// since the change may have been the user's.
    pub(crate) fn restore(&self) -> String {
        let mut warnings = String::new();
        for (path, inode) in &self.masks {
            if path.metadata().is_ok_and(|now| now.ino() != *inode) {
                tracing::warn!(
                    "{} was saved while a command ran, which could reach it from then on",
                    path.display()
                );
            }
        }
        for warning in self.snapshots.iter().flat_map(|snapshot| snapshot.restore()) {
            tracing::warn!("{warning}");
            warnings += &format!("\n[{warning}.]\n");
        }
        for path in self.index.iter().flat_map(IndexSnapshot::files_left_behind) {
            let warning = format!("git could not update {}, which agents cannot change", path.display());
            tracing::warn!("{warning}; `git restore` brings it up to date");
            warnings += &format!(
                "\n[Warning: {warning}. It now differs from git's index, so `git commit -a` or `git add -A` would commit \
                 its old content. Commit other files by name, and ask the user to run `git restore` on this one.]\n"
            );
        }
        warnings
    }
}

impl FileSnapshot {
    fn take(path: &Path, plan: &MountPlan) -> Self {
        let writable =
            plan.paths.iter().filter(|(_, access)| **access == Access::Write).map(|(path, _)| path);
        let opened = writable.filter(|below| below.starts_with(path) && *below != path).cloned().collect();
        Self { path: path.into(), opened, states: Mutex::new(snapshot_tree(path)) }
    }

    /// Restores each path that has changed, and returns a warning for it.
    fn restore(&self) -> Vec<String> {
        let before = self.states.lock();
        let mut paths: BTreeSet<_> =
            snapshot_tree(&self.path).into_keys().chain(before.keys().cloned()).collect();
        paths.retain(|path| !self.opened.iter().any(|opened| path.starts_with(opened)));
        let mut warnings = Vec::new();
        for path in paths {
            let was = before.get(&path).unwrap_or(&FileState::Absent);
            if file_state(&path) == *was || !path.parent().is_some_and(is_real) {
                continue;
            }
            let aside = path.with_added_extension(format!("{:.8}.refused", uuid::Uuid::new_v4().to_string()));
            let backup =
                fs::rename(&path, &aside).map(|()| format!("; the change is in {}", aside.display()));
            let result = match restore_file(&path, was) {
                Ok(()) if *was == FileState::Dir => "what it held cannot be restored",
                Ok(()) => "was put back",
                Err(_) => "could not be put back",
            };
            let backup = backup.unwrap_or_default();
            warnings.push(format!("{} is read-only for agents, and {result}{backup}", path.display()));
        }
        warnings
    }
}

/// The state of a guarded path, and of the files in it through which a program could be run.
fn snapshot_tree(path: &Path) -> BTreeMap<PathBuf, FileState> {
    let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths = vec![path.to_owned()];
    // A link in the place of its directory would lead to another file.
    paths.extend(path.parent().filter(|parent| parent.is_symlink()).map(PathBuf::from));
    if path.ends_with("hooks") {
        // Git runs no hook whose name has a dot.
        paths.extend(entries(path).filter(|hook| hook.extension().is_none()));
    } else if AGENT_CONFIGS.iter().any(|name| path.ends_with(name)) {
        // Other files are skipped, since such a directory may be large and its own program writes to it.
        let is_config = |file: &PathBuf| {
            file.extension().is_some_and(|it| CONFIG_EXTENSIONS.iter().any(|config| it == *config))
        };
        let hooks = path.join("hooks");
        paths.extend(entries(path).filter(is_config).chain(entries(&hooks)).chain([hooks.clone()]));
    }
    paths.into_iter().map(|path| (path.clone(), file_state(&path))).collect()
}

fn file_state(path: &Path) -> FileState {
    match path.symlink_metadata() {
        Err(_) => FileState::Absent,
        Ok(it) if it.is_dir() => FileState::Dir,
        Ok(it) if it.is_file() && it.len() <= MAX_BYTES => {
            fs::read(path).map_or(FileState::Other, |content| FileState::File(content, it.permissions()))
        }
        Ok(_) => fs::read_link(path).map_or(FileState::Other, FileState::Link),
    }
}

fn restore_file(path: &Path, was: &FileState) -> std::io::Result<()> {
    match was {
        FileState::Absent => Ok(()),
        FileState::File(content, mode) => {
            let mut file = fs::File::create_new(path)?;
            file.set_permissions(mode.clone())?;
            std::io::Write::write_all(&mut file, content)
        }
        FileState::Link(target) => std::os::unix::fs::symlink(target, path),
        FileState::Dir => fs::create_dir(path),
        FileState::Other => Err(std::io::ErrorKind::Unsupported.into()),
    }
}
