//! Shows a worktree at the paths of the checkouts that it was made from, so that no path leads to their code.

use std::io;
use std::path::{Path, PathBuf};

use super::mounts::Mount;
use crate::sandbox::access::checkouts::{is_vacant, moved};
use crate::sandbox::worktree::environment::Environment;
use crate::sandbox::worktree::git_pointers;

/// Adds the worktree's overlays to these mounts, and repeats all of its own at each origin. This does blocking I/O.
pub(super) fn apply(mounts: Vec<Mount>, environment: &Environment) -> io::Result<Vec<Mount>> {
    let checkouts = &environment.checkouts;
    if !checkouts.can_cover() {
        return Ok(mounts);
    }
    let is_in_origin = |path: &Path| checkouts.origins.iter().any(|origin| path.starts_with(origin));
    let (mut below, mut mounts): (Vec<_>, Vec<_>) =
        mounts.into_iter().partition(|mount| mount.target().is_some_and(is_in_origin));
    below.retain(|mount| !checkouts.origins.iter().any(|origin| mount.target() == Some(origin.as_path())));
    let (shared, of_git): (Vec<_>, Vec<_>) = below
        .into_iter()
        .partition(|mount| mount.target().is_some_and(|it| checkouts.origin_of(it).is_none()));
    mounts.extend(of_git.iter().filter_map(|it| it.moved(checkouts.main(), &environment.layout.uncovered())));

    for (place, merged) in environment.overlays.iter().flat_map(|overlays| &overlays.places) {
        if !place.starts_with(&checkouts.own) || (place.is_dir() && is_vacant(place)) {
            mounts.push(Mount::Bind { source: merged.clone(), target: place.clone(), is_writable: true });
        }
    }
    let masks = git_pointers::masks(checkouts)?;
    mounts.retain(|mount| !masks.iter().any(|(file, _)| mount.target() == Some(file.as_path())));
    mounts.extend(masks.into_iter().map(|(target, source)| Mount::Mask { source, target }));
    let at = |origin: &PathBuf| {
        mounts.iter().filter_map(|it| it.moved(&checkouts.own, origin)).collect::<Vec<_>>()
    };
    let repeated: Vec<_> = checkouts.origins.iter().flat_map(at).collect();
    mounts.extend(repeated);
    mounts.extend(shared);
    // A mount point cannot be made in a directory that is already sealed.
    mounts.sort_by_key(|mount| matches!(mount, Mount::Seal(_)));
    Ok(mounts)
}

impl Mount {
    fn target(&self) -> Option<&Path> {
        match self {
            Self::Bind { target, .. } | Self::Mask { target, .. } | Self::Link { link: target, .. } => {
                Some(target)
            }
            Self::Empty(target) | Self::Locked(target) | Self::Seal(target) => Some(target),
            Self::Proc | Self::Dev => None,
        }
    }

    /// The same mount below `to`, if it is below `from`.
    fn moved(&self, from: &Path, to: &Path) -> Option<Self> {
        let target = moved(self.target()?, from, to)?;
        Some(match self {
            Self::Bind { source, is_writable, .. } => {
                Self::Bind { source: source.clone(), target, is_writable: *is_writable }
            }
            Self::Mask { source, .. } => Self::Mask { source: source.clone(), target },
            Self::Link { leads_to, .. } => Self::Link { link: target, leads_to: leads_to.clone() },
            Self::Empty(_) => Self::Empty(target),
            Self::Locked(_) => Self::Locked(target),
            Self::Seal(_) => Self::Seal(target),
            Self::Proc | Self::Dev => return None,
        })
    }
}
