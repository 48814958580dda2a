//! Turns a mount plan into an ordered list of mounts, which the namespaces and bubblewrap backends both carry out.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::sandbox::access::mount_plan::{Access, MountPlan};
use crate::sandbox::secrets::Mask;

/// Where a command finds its session's temporary directory.
pub(super) const TEMP_DIR: &str = "/tmp";

/// What a sandbox that is made of these mounts does not limit.
pub(super) const GAPS: &str = "CPU time, disk space, or the memory of all a command's processes together";

pub(super) enum Mount {
    /// Shows a file or directory of this machine at `target`.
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
    /// An empty tmpfs, in which later mount points can be created until it is sealed.
    Empty(PathBuf),
    /// An empty directory that cannot be entered.
    Locked(PathBuf),
    Link {
        link: PathBuf,
        leads_to: PathBuf,
    },
    /// A `/proc` for the command's own processes.
    Proc,
    /// A `/dev` with the harmless devices, and private terminals and shared memory.
    Dev,
    /// Makes one mount read-only, and leaves those below it as they are.
    Seal(PathBuf),
}

/// How the [pinned](MountPlan::pinned) directories are mounted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pins {
    /// The pins are ordinary mounts. A file cannot be renamed across a mount, so `git mv` into or out of one fails.
    Visible,
    /// The pins lie under a second mount of the writable directory, so they still prevent renames but no path crosses
    /// them. This is safe only if the command cannot create a mount namespace, in which it could drop the lower layer.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    Covered,
}

/// Lists the mounts in order. `temp_dir` becomes `/tmp`, and `placeholder` replaces each file that has a blank mask.
pub(super) fn list(plan: &MountPlan, temp_dir: &Path, placeholder: &Path, pins: Pins) -> Vec<Mount> {
    let root = Path::new("/");
    let mut mounts = Vec::new();
    let mut sealed = BTreeSet::new();
    match plan.paths.get(root) {
        Some(access) => show(plan, root, *access, pins, &mut mounts),
        None => sealed.extend([root]),
    }
    let temp_dir = Mount::Bind { source: temp_dir.into(), target: TEMP_DIR.into(), is_writable: true };
    mounts.extend([Mount::Proc, Mount::Dev, temp_dir]);
    // The path to a mount must not pass through directories that a command could replace with links.
    for top in unmounted_tops_in_temp_dir(plan) {
        mounts.push(Mount::Empty(top.into()));
        sealed.insert(top);
    }
    for (path, access) in plan.paths.iter().filter(|(path, _)| *path != root) {
        match (access, plan.mask_for(path)) {
            (Access::Read | Access::Write, _) => show(plan, path, *access, pins, &mut mounts),
            (Access::Hidden, Mask::Denied) if path.is_dir() && !plan.has_entries_below(path) => {
                mounts.push(Mount::Locked(path.clone()));
            }
            (Access::Hidden, _) if path.is_dir() => {
                mounts.push(Mount::Empty(path.clone()));
                sealed.insert(path);
            }
            (Access::Hidden, Mask::Blank) => {
                mounts.push(Mount::Mask { source: placeholder.into(), target: path.clone() });
            }
            // Masks are mounted `nodev`, so opening this one fails.
            (Access::Hidden, Mask::Denied) => {
                mounts.push(Mount::Mask { source: "/dev/null".into(), target: path.clone() });
            }
        }
    }
    for (link, leads_to) in &plan.links {
        mounts.push(Mount::Link { link: link.clone(), leads_to: leads_to.clone() });
    }
    mounts.extend(sealed.into_iter().map(|path| Mount::Seal(path.into())));
    mounts
}

fn show(plan: &MountPlan, path: &Path, access: Access, pins: Pins, mounts: &mut Vec<Mount>) {
    let is_writable = access == Access::Write;
    let bind = |path: &Path| Mount::Bind { source: path.into(), target: path.into(), is_writable };
    mounts.push(bind(path));
    let pinned: Vec<_> = plan.pinned.iter().filter(|pin| plan.entry_for(pin) == Some(path)).collect();
    mounts.extend(pinned.iter().map(|pin| bind(pin)));
    if pins == Pins::Covered && !pinned.is_empty() {
        mounts.push(bind(path));
    }
}

/// The directories directly in `/tmp` that only lead to something which is mounted.
fn unmounted_tops_in_temp_dir(plan: &MountPlan) -> BTreeSet<&Path> {
    let paths = plan.paths.keys().chain(plan.links.keys());
    paths
        .filter_map(|path| path.ancestors().find(|above| above.parent() == Some(Path::new(TEMP_DIR))))
        .filter(|top| !plan.paths.contains_key(*top) && !plan.links.contains_key(*top))
        .filter(|_| !plan.paths.contains_key(Path::new(TEMP_DIR)))
        .collect()
}
