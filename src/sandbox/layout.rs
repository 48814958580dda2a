//! Which paths of this machine a command may read or write. Each back end turns this into its own rules.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::toolchains::Toolchains;
use super::{Bounds, Repository};
use crate::BoxError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Access {
    Hidden,
    Read,
    Write,
}

pub(super) struct Layout {
    pub(super) root: PathBuf,
    /// What holds for a path holds below it, down to the next. A folder sorts before what it holds.
    pub(super) paths: BTreeMap<PathBuf, Access>,
    /// Paths by which granted folders are known, with where they lead.
    pub(super) links: BTreeMap<PathBuf, PathBuf>,
    /// The paths in writable folders that must not be changed, or created.
    pub(super) guarded: Vec<PathBuf>,
}

impl Layout {
    /// It may block. A container brings its own toolchains.
    pub(super) fn of(bounds: &Bounds, toolchains: Option<&Toolchains>) -> Result<Self, BoxError> {
        let root = bounds.real_root()?;
        let repository = Repository::of(&root);
        let mut layout =
            Self { root: root.clone(), paths: BTreeMap::new(), links: BTreeMap::new(), guarded: Vec::new() };
        let common = repository.iter().map(|repository| &repository.common);
        for path in [&root].into_iter().chain(common).chain(&bounds.writable).filter(|path| is_real(path)) {
            layout.paths.insert(path.clone(), Access::Write);
        }
        // A link on a part of `PATH` that is in the workspace could lead wherever an agent liked.
        let tools = toolchains.iter().flat_map(|found| &found.folders);
        let tools = tools.filter(|(_, source)| !source.starts_with(&root)).map(|(folder, _)| folder);
        let checkouts = repository.iter().flat_map(|repository| &repository.checkouts);
        tools
            .chain(checkouts)
            .chain(bounds.readable.iter().filter(|path| is_real(path)))
            .for_each(|path| layout.show(path));

        // Other checkouts are out of sight, so `git gc` would take them for gone and drop their indexes.
        if let Some(Repository { common, own, .. }) = &repository
            && !bounds.writable.contains(&common.join("worktrees"))
        {
            layout.narrow(common.join("worktrees"), Access::Read);
            layout.paths.insert(own.clone(), Access::Write);
        }
        let named = bounds.read_only_names.iter().filter(|name| *name != ".git").map(|name| root.join(name));
        let obeyed = repository.into_iter().flat_map(|repository| repository.obeyed);
        for path in bounds.read_only_for(&root).cloned().chain(named).chain(obeyed) {
            if layout.access(&path) == Access::Write && !bounds.writable.contains(&path) {
                layout.guarded.push(path.clone());
                layout.narrow(path, Access::Read);
            }
        }
        for path in bounds.hidden.iter().chain(toolchains.iter().flat_map(|found| &found.secrets)) {
            if layout.access(path) != Access::Hidden {
                layout.narrow(path.clone(), Access::Hidden);
            }
        }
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
        path.ancestors().find_map(|above| self.paths.get(above)).copied().unwrap_or(Access::Hidden)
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

    /// The folders on the way get entries too: a mount point cannot be renamed, and another put in its place.
    fn narrow(&mut self, path: PathBuf, access: Access) {
        if is_real(&path) {
            let on_the_way = path.ancestors().skip(1).take_while(|above| self.access(above) == Access::Write);
            let on_the_way: Vec<_> = on_the_way.map(|above| (above.to_owned(), Access::Write)).collect();
            self.paths.extend(on_the_way);
            self.paths.insert(path, access);
        }
    }
}

/// Whether it exists, and no command has put a link on the way since it was resolved.
pub(super) fn is_real(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}
