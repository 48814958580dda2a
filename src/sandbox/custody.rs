//! Undoing what a back end cannot prevent. No mount can cover a file that is not there yet, and Landlock cannot cover
//! any inside a writable folder. So guarded files are noted before a command, and put back after it.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::bounds::AGENT_CONFIGS;
use super::layout::{Access, Layout, is_real};
use super::secrets::IndexSnapshot;

const MAX_BYTES: u64 = 1 << 20;
const CONFIG_EXTENSIONS: [&str; 6] = ["json", "jsonc", "toml", "yaml", "yml", "xml"];

/// Commands that overlap share the notes of the first, or one would note what another had changed.
#[derive(Debug, Default)]
pub(super) struct Custodies(Mutex<HashMap<PathBuf, Weak<Noted>>>);

pub(super) struct Custody {
    noted: Vec<Arc<Noted>>,
    masks: Vec<(PathBuf, u64)>,
    index: Option<IndexSnapshot>,
}

#[derive(Debug)]
struct Noted {
    path: PathBuf,
    /// What the user has opened for writing below it.
    opened: Vec<PathBuf>,
    /// Of the path, and of the hooks and configs in it.
    states: Mutex<BTreeMap<PathBuf, State>>,
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    Absent,
    File(Vec<u8>, fs::Permissions),
    Link(PathBuf),
    Folder,
    Other,
}

impl Custodies {
    /// It may block.
    pub(super) fn take(&self, layout: &Layout, can_mask: bool) -> Arc<Custody> {
        let mut held = self.0.lock();
        held.retain(|_, noted| noted.strong_count() > 0);
        let unmasked = layout.guarded.iter().filter(|path| !can_mask || layout.access(path) == Access::Write);
        let note = |path: &PathBuf| {
            let noted = held.get(path).and_then(Weak::upgrade);
            let noted = noted.unwrap_or_else(|| {
                let below =
                    layout.paths.iter().filter(|(below, _)| below.starts_with(path) && *below != path);
                let opened =
                    below.filter(|(_, access)| **access == Access::Write).map(|(below, _)| below.clone());
                Arc::new(Noted {
                    path: path.clone(),
                    opened: opened.collect(),
                    states: Mutex::new(survey(path)),
                })
            });
            held.insert(path.clone(), Arc::downgrade(&noted));
            noted
        };
        Arc::new(Custody {
            noted: unmasked.map(note).collect(),
            masks: if can_mask { layout.masks() } else { Vec::new() },
            index: IndexSnapshot::take(&layout.root, layout.hidden().chain(&layout.guarded)),
        })
    }
}

impl Custody {
    /// Gives a line for each file that it put back. The change is kept beside it, since it may have been the user's.
    pub(super) fn put_back(&self) -> String {
        let mut notes = String::new();
        for (path, inode) in &self.masks {
            if path.metadata().is_ok_and(|now| now.ino() != *inode) {
                tracing::warn!(
                    "{} was saved while a command ran, which could reach it from then on",
                    path.display()
                );
            }
        }
        for noted in &self.noted {
            let before = noted.states.lock();
            let mut paths: Vec<_> = survey(&noted.path).into_keys().chain(before.keys().cloned()).collect();
            paths.sort();
            paths.dedup();
            paths.retain(|path| !noted.opened.iter().any(|opened| path.starts_with(opened)));
            for path in paths {
                let was = before.get(&path).unwrap_or(&State::Absent);
                if state(&path) != *was && path.parent().is_some_and(is_real) {
                    let aside =
                        path.with_added_extension(format!("{:.8}.refused", uuid::Uuid::new_v4().to_string()));
                    let kept =
                        fs::rename(&path, &aside).map(|()| format!("; the change is in {}", aside.display()));
                    let verdict = match restore(&path, was) {
                        Ok(()) if *was == State::Folder => "what it held cannot be restored",
                        Ok(()) => "was put back",
                        Err(_) => "could not be put back",
                    };
                    let note = format!(
                        "{} is read-only for agents, and {verdict}{}",
                        path.display(),
                        kept.unwrap_or_default()
                    );
                    tracing::warn!("{note}");
                    notes += &format!("\n[{note}.]\n");
                }
            }
        }
        for path in self.index.iter().flat_map(IndexSnapshot::files_left_behind) {
            let note = format!("git could not update {}, which agents cannot change", path.display());
            tracing::warn!("{note}; `git restore` brings it up to date");
            notes += &format!(
                "\n[Warning: {note}. It now differs from git's index, so `git commit -a` or `git add -A` would commit \
                 its old content. Commit other files by name, and ask the user to run `git restore` on this one.]\n"
            );
        }
        notes
    }
}

fn survey(path: &Path) -> BTreeMap<PathBuf, State> {
    let entries =
        |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths = vec![path.to_owned()];
    // A link in the place of its directory would lead to another file.
    paths.extend(path.parent().filter(|parent| parent.is_symlink()).map(PathBuf::from));
    if path.ends_with("hooks") {
        // Git runs no hook whose name has a dot.
        paths.extend(entries(path).filter(|hook| hook.extension().is_none()));
    } else if AGENT_CONFIGS.iter().any(|name| path.ends_with(name)) {
        // The rest of such a folder may be large, and be written to by its own program.
        let is_config = |file: &PathBuf| {
            file.extension().is_some_and(|it| CONFIG_EXTENSIONS.iter().any(|config| it == *config))
        };
        let hooks = path.join("hooks");
        paths.extend(entries(path).filter(is_config).chain(entries(&hooks)).chain([hooks.clone()]));
    }
    paths.into_iter().map(|path| (path.clone(), state(&path))).collect()
}

fn state(path: &Path) -> State {
    match path.symlink_metadata() {
        Err(_) => State::Absent,
        Ok(it) if it.is_dir() => State::Folder,
        Ok(it) if it.is_file() && it.len() <= MAX_BYTES => {
            fs::read(path).map_or(State::Other, |content| State::File(content, it.permissions()))
        }
        Ok(_) => fs::read_link(path).map_or(State::Other, State::Link),
    }
}

fn restore(path: &Path, was: &State) -> std::io::Result<()> {
    match was {
        State::Absent => Ok(()),
        State::File(content, mode) => {
            let mut file = fs::File::create_new(path)?;
            file.set_permissions(mode.clone())?;
            std::io::Write::write_all(&mut file, content)
        }
        State::Link(target) => std::os::unix::fs::symlink(target, path),
        State::Folder => fs::create_dir(path),
        State::Other => Err(std::io::ErrorKind::Unsupported.into()),
    }
}
