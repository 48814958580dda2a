//! Which paths of this machine a command may read or write. Each back end turns this into its own rules.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::toolchains::Toolchains;
use super::{Bounds, Repository, virtualenv};
use crate::BoxError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Access {
    Hidden,
    Read,
    Write,
}

/// What a command finds at a hidden path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cover {
    /// An empty folder, or a file that says that it is hidden.
    Blank,
    /// Something that it cannot open.
    Denied,
}

#[derive(Debug, Default)]
pub(super) struct Layout {
    pub(super) root: PathBuf,
    /// What holds for a path holds below it, down to the next. A folder sorts before what it holds.
    pub(super) paths: BTreeMap<PathBuf, Access>,
    /// Paths by which granted folders are known, with where they lead.
    pub(super) links: BTreeMap<PathBuf, PathBuf>,
    /// The paths in writable folders that must not be changed, or created.
    pub(super) guarded: Vec<PathBuf>,
    /// The writable folders on the way to what is hidden or read-only. Each is made a mount point, which cannot be
    /// renamed and another put in its place.
    pub(super) pinned: BTreeSet<PathBuf>,
    secrets: BTreeMap<PathBuf, Cover>,
}

impl Layout {
    /// It may block. A container brings its own toolchains.
    pub(super) fn of(bounds: &Bounds, toolchains: Option<&Toolchains>) -> Result<Self, BoxError> {
        let root = bounds.real_root()?;
        let repository = Repository::of(&root);
        let secrets = BTreeMap::clone(&bounds.secrets.find(bounds, &root));
        let mut layout = Self { root: root.clone(), secrets, ..Self::default() };
        let common = repository.iter().map(|repository| &repository.common);
        for path in [&root].into_iter().chain(common).chain(&bounds.writable).filter(|path| is_real(path)) {
            layout.paths.insert(path.clone(), Access::Write);
        }
        let is_root_read_only = bounds.is_read_only_by_name(&root, &root, &root);
        if is_root_read_only {
            layout.paths.retain(|path, _| !root.starts_with(path));
            layout.paths.insert(root.clone(), Access::Read);
        }
        // A link on a part of `PATH` that is in the workspace could lead wherever an agent liked.
        let tools = toolchains.iter().flat_map(|found| &found.folders);
        let tools = tools.filter(|(_, source)| !source.starts_with(&root)).map(|(folder, _)| folder);
        let checkouts = repository.iter().flat_map(|repository| &repository.checkouts);
        tools
            .chain(checkouts)
            .chain(bounds.readable.iter().filter(|path| is_real(path)))
            .for_each(|path| layout.show(path));
        if toolchains.is_some() {
            for path in virtualenv::base_python_paths(&root, &bounds.hidden) {
                layout.show(&path);
            }
        }

        // Other checkouts are out of sight, so `git gc` would take them for gone and drop their indexes.
        if let Some(Repository { common, own, .. }) = &repository
            && !is_root_read_only
            && !bounds.writable.contains(&common.join("worktrees"))
        {
            layout.narrow(common.join("worktrees"), Access::Read);
            layout.paths.insert(own.clone(), Access::Write);
        }
        let named = bounds.named_read_only_paths(&root);
        let obeyed = repository.into_iter().flat_map(|repository| repository.obeyed);
        let read_only = bounds.read_only_for(&root).cloned().chain(named).chain(obeyed);
        let guarded: Vec<_> = read_only
            .filter(|path| layout.access(path) == Access::Write && !bounds.writable.contains(path))
            .collect();
        layout.hide(
            bounds.hidden.iter().chain(toolchains.iter().flat_map(|found| &found.secrets)),
            &bounds.readable,
        );
        for path in &guarded {
            if layout.access(path) == Access::Write {
                layout.narrow(path.clone(), Access::Read);
            }
        }
        layout.guarded = guarded;
        let pinned = std::mem::take(&mut layout.pinned).into_iter();
        layout.pinned = pinned
            .filter(|pin| !layout.paths.contains_key(pin) && layout.access(pin) == Access::Write)
            .collect();
        let links = std::mem::take(&mut layout.links).into_iter();
        layout.links = links.filter(|(link, _)| layout.access(link) == Access::Hidden).collect();
        Ok(layout)
    }

    /// The files that a mount covers, each with its inode. A mount is lost when its file is replaced from outside.
    pub(super) fn masks(&self) -> Vec<(PathBuf, u64)> {
        let is_masked = |path: &PathBuf, access| access == Access::Hidden || self.guarded.contains(path);
        let masked = self.paths.iter().filter(|(path, access)| is_masked(path, **access));
        masked.filter_map(|(path, _)| Some((path.clone(), path.metadata().ok()?.ino()))).collect()
    }

    pub(super) fn access(&self, path: &Path) -> Access {
        self.entry_for(path).map_or(Access::Hidden, |entry| self.paths[entry])
    }

    /// The entry of `paths` that holds for this path.
    pub(super) fn entry_for<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().find(|above| self.paths.contains_key(*above))
    }

    pub(super) fn has_entries_below(&self, path: &Path) -> bool {
        let mut after = self.paths.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        after.next().is_some_and(|(next, _)| next.starts_with(path))
    }

    pub(super) fn hidden(&self) -> impl Iterator<Item = &PathBuf> {
        self.paths.iter().filter(|(_, access)| **access == Access::Hidden).map(|(path, _)| path)
    }

    /// What git must leave alone: all that is hidden, and the guarded paths in which nothing is open for writing.
    pub(super) fn untouchable(&self) -> impl Iterator<Item = &PathBuf> {
        let has_opening = |guarded: &PathBuf| {
            self.paths.iter().any(|(path, access)| *access == Access::Write && path.starts_with(guarded))
        };
        self.hidden().chain(self.guarded.iter().filter(move |guarded| !has_opening(guarded)))
    }

    pub(super) fn cover(&self, hidden: &Path) -> Cover {
        self.secrets.get(hidden).copied().unwrap_or(if hidden.is_dir() {
            Cover::Blank
        } else {
            Cover::Denied
        })
    }

    /// Goes from the top down, since a hidden folder may hold a readable one, and that a hidden file.
    fn hide<'a>(&mut self, hidden: impl Iterator<Item = &'a PathBuf>, readable: &[PathBuf]) {
        let mut changes: BTreeMap<_, _> = readable.iter().map(|path| (path.clone(), Access::Read)).collect();
        changes.extend(hidden.map(|path| (path.clone(), Access::Hidden)));
        changes.extend(self.secrets.keys().map(|path| (path.clone(), Access::Hidden)));
        for (path, access) in changes {
            let is_hidden_now = self.access(&path) == Access::Hidden;
            if is_hidden_now != (access == Access::Hidden) {
                self.narrow(path, access);
            }
        }
    }

    fn show(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        if real != path && !path.ancestors().any(|above| self.links.contains_key(above)) {
            self.links.insert(path.into(), real.clone());
        }
        if self.access(&real) == Access::Hidden {
            self.paths.insert(real, Access::Read);
        }
    }

    fn narrow(&mut self, path: PathBuf, access: Access) {
        if is_real(&path) {
            let on_the_way = path.ancestors().skip(1).take_while(|above| self.access(above) == Access::Write);
            let on_the_way: Vec<_> = on_the_way.map(PathBuf::from).collect();
            self.pinned.extend(on_the_way);
            self.paths.insert(path, access);
        }
    }
}

/// Whether it exists, and no command has put a link on the way since it was resolved.
pub(super) fn is_real(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}
