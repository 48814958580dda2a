//! The mounts that give a command its view of the machine, in the order in which they are made.
//!
//! The built-in namespaces and bubblewrap carry out the same plan.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::layout::{Access, Cover, Layout};

/// Where a command finds its session's temporary folder.
pub(super) const TEMPORARY: &str = "/tmp";

pub(super) enum Mount {
    /// Shows a file or folder of this machine at `target`.
    Bind {
        source: PathBuf,
        target: PathBuf,
        is_writable: bool,
    },
    /// Shows a read-only file in place of one that exists.
    Mask {
        source: PathBuf,
        target: PathBuf,
    },
    /// An empty folder in memory, which later mounts can be made in until it is sealed.
    Empty(PathBuf),
    /// An empty folder that cannot be entered.
    Locked(PathBuf),
    Link {
        link: PathBuf,
        leads_to: PathBuf,
    },
    /// A `/proc` for the command's own processes.
    Proc,
    /// A `/dev` with the harmless devices, and terminals and shared memory of its own.
    Dev,
    /// Makes one mount read-only, and leaves those below it as they are.
    Seal(PathBuf),
}

/// How the [pinned](Layout::pinned) folders are mounted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pins {
    /// A file cannot be renamed across a mount, so `git mv` into or out of a pinned folder fails.
    Visible,
    /// Under a second mount of the writable folder, where they still hold and no path crosses them. This is safe only
    /// if the command cannot make a mount namespace of its own, in which it could drop the lower layer.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    Covered,
}

/// `temporary` becomes `/tmp`, and `placeholder` stands in for the files that are covered with a blank.
pub(super) fn plan(layout: &Layout, temporary: &Path, placeholder: &Path, pins: Pins) -> Vec<Mount> {
    let root = Path::new("/");
    let mut mounts = Vec::new();
    let mut sealed = BTreeSet::new();
    match layout.paths.get(root) {
        Some(access) => show(layout, root, *access, pins, &mut mounts),
        None => sealed.extend([root]),
    }
    mounts.extend([
        Mount::Proc,
        Mount::Dev,
        Mount::Bind { source: temporary.into(), target: TEMPORARY.into(), is_writable: true },
    ]);
    // The way to a mount must not lead through folders that a command could swap for links.
    for top in unmounted_tops_in_temporary(layout) {
        mounts.push(Mount::Empty(top.into()));
        sealed.insert(top);
    }
    for (path, access) in layout.paths.iter().filter(|(path, _)| *path != root) {
        match (access, layout.cover(path)) {
            (Access::Read | Access::Write, _) => show(layout, path, *access, pins, &mut mounts),
            (Access::Hidden, Cover::Denied) if path.is_dir() && !layout.has_entries_below(path) => {
                mounts.push(Mount::Locked(path.clone()));
            }
            (Access::Hidden, _) if path.is_dir() => {
                mounts.push(Mount::Empty(path.clone()));
                sealed.insert(path);
            }
            (Access::Hidden, Cover::Blank) => {
                mounts.push(Mount::Mask { source: placeholder.into(), target: path.clone() });
            }
            // Masks allow no devices, so opening this one is refused.
            (Access::Hidden, Cover::Denied) => {
                mounts.push(Mount::Mask { source: "/dev/null".into(), target: path.clone() });
            }
        }
    }
    for (link, leads_to) in &layout.links {
        mounts.push(Mount::Link { link: link.clone(), leads_to: leads_to.clone() });
    }
    mounts.extend(sealed.into_iter().map(|path| Mount::Seal(path.into())));
    mounts
}

fn show(layout: &Layout, path: &Path, access: Access, pins: Pins, mounts: &mut Vec<Mount>) {
    let bind = |path: &Path| Mount::Bind {
        source: path.into(),
        target: path.into(),
        is_writable: access == Access::Write,
    };
    mounts.push(bind(path));
    let pinned: Vec<_> = layout.pinned.iter().filter(|pin| layout.entry_for(pin) == Some(path)).collect();
    mounts.extend(pinned.iter().map(|pin| bind(pin)));
    if pins == Pins::Covered && !pinned.is_empty() {
        mounts.push(bind(path));
    }
}

/// The folders directly in `/tmp` that only lead to something which is mounted.
fn unmounted_tops_in_temporary(layout: &Layout) -> BTreeSet<&Path> {
    let paths = layout.paths.keys().chain(layout.links.keys());
    paths
        .filter_map(|path| path.ancestors().find(|above| above.parent() == Some(Path::new(TEMPORARY))))
        .filter(|top| !layout.paths.contains_key(*top) && !layout.links.contains_key(*top))
        .filter(|_| !layout.paths.contains_key(Path::new(TEMPORARY)))
        .collect()
}
