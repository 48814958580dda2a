//! A worktree's dependencies as overlays: the origin's directory beneath, and the worktree's changes in a layer above.
//!
//! The kernel allows a layer in only one mount. So the overlays are mounted once, in a namespace of their own, and all
//! the commands and file tools that work in the worktree at a time share them.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Weak};

use cap_std::fs::Dir;
use parking_lot::Mutex;

use crate::BoxError;

/// The directories in each [`Layers::dir`]. The first and last are mount points.
pub(crate) const LAYER_DIRS: [&str; 4] = ["lower", UPPER, "work", MERGED];
pub(super) const UPPER: &str = "upper";
pub(crate) const MERGED: &str = "merged";

/// Mounts overlays in a new namespace. This does blocking I/O.
pub(crate) type Mounter = fn(&[Layers]) -> Result<Mounted, BoxError>;

/// What one overlay is made of.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct Layers {
    pub(crate) lower: PathBuf,
    pub(crate) dir: PathBuf,
}

/// The namespaces that hold some overlays, and the top of each. They last for as long as these files are open.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct Mounted {
    pub(crate) user: File,
    pub(crate) mounts: File,
    pub(crate) tops: Vec<Dir>,
}

pub(crate) struct Overlays {
    pub(crate) mounted: Mounted,
    /// Where each belongs, and its path in the namespace, in the order of [`Mounted::tops`].
    pub(crate) places: Vec<(PathBuf, PathBuf)>,
    pub(super) _slot: Arc<Slot>,
}

/// A worktree's overlays, while they are in use. Its lock is held while the worktree's environment is changed.
pub(super) type Slot = Mutex<Weak<Overlays>>;

pub(super) fn slot(worktree: &Path) -> Arc<Slot> {
    static SLOTS: LazyLock<Mutex<HashMap<PathBuf, Weak<Slot>>>> = LazyLock::new(Mutex::default);
    let mut slots = SLOTS.lock();
    slots.retain(|_, slot| slot.strong_count() > 0);
    let entry = slots.entry(worktree.into()).or_default();
    let slot = entry.upgrade().unwrap_or_default();
    *entry = Arc::downgrade(&slot);
    slot
}

impl Overlays {
    /// The place and the top of the overlay that holds this path.
    pub(crate) fn holding(&self, path: &Path) -> Option<(&Path, &Dir)> {
        let mut all = self.places.iter().zip(&self.mounted.tops);
        all.find(|((place, _), _)| path.starts_with(place)).map(|((place, _), top)| (place.as_path(), top))
    }

    /// The path by which this process gets at a file, which may be in an overlay.
    pub(crate) fn reach(&self, path: &Path) -> PathBuf {
        let through_handle = self.holding(path).and_then(|(place, top)| {
            // The final dot keeps the handle's own link from being taken for one in the overlay.
            Some(
                PathBuf::from(format!("/proc/self/fd/{}/.", top.as_raw_fd()))
                    .join(path.strip_prefix(place).ok()?),
            )
        });
        through_handle.unwrap_or_else(|| path.into())
    }
}

impl Layers {
    pub(super) fn create_dirs(&self) -> io::Result<()> {
        LAYER_DIRS.iter().try_for_each(|name| std::fs::create_dir_all(self.dir.join(name)))
    }
}
