//! The index folder, and who may touch an index when.
//!
//! Every use of an index holds a lock on a file beside it. So no process finds SQLite busy, and a damaged
//! index can be removed while others have it open.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::error::Fault;
use super::index::Index;

/// Each worktree is a workspace, and an open index holds its vectors in memory.
const MAX_OPEN: usize = 8;
const LOCK_POLL: Duration = Duration::from_millis(20);

pub(super) struct Shelf {
    folder: PathBuf,
    /// The most recently used last.
    slots: parking_lot::Mutex<Vec<Arc<Slot>>>,
}

/// The place of one workspace's index.
pub(super) struct Slot {
    path: PathBuf,
    /// With the inode that it has open.
    index: Arc<tokio::sync::Mutex<Option<(Index, u64)>>>,
}

impl Shelf {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, slots: parking_lot::Mutex::default() }
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn slot(&self, workspace: &Path) -> Arc<Slot> {
        let name = sha1_smol::Sha1::from(workspace.as_os_str().as_encoded_bytes()).hexdigest();
        let path = self.folder.join(name).with_extension("db");
        let mut slots = self.slots.lock();
        let slot = match slots.iter().position(|slot| slot.path == path) {
            Some(position) => slots.remove(position),
            None => Arc::new(Slot { path, index: Arc::default() }),
        };
        if slots.len() == MAX_OPEN {
            slots.remove(0);
        }
        slots.push(Arc::clone(&slot));
        slot
    }
}

impl Slot {
    pub(super) fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Runs `job` off the async threads, and removes an index that it finds damaged. The job runs even if
    /// the caller is dropped, since it may carry embeddings that were paid for.
    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&mut Index) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let slot = Arc::clone(self);
        let queued = tokio::spawn(async move {
            let mut open = Arc::clone(&slot.index).lock_owned().await;
            tokio::task::spawn_blocking(move || {
                let alone = slot.lock_file("lock")?;
                alone.lock()?;
                let result = slot.current(&mut open).and_then(job);
                if result.as_ref().is_err_and(Fault::is_damage) {
                    *open = None;
                    fs::remove_file(&slot.path)?;
                }
                result
            })
            .await
        });
        queued.await??
    }

    /// Waits until no other search, in any process, is embedding this index's passages, so that none is paid
    /// for twice. The turn lasts as long as the file is kept.
    pub(super) async fn turn_to_embed(
        self: &Arc<Self>,
        is_late: impl Fn() -> bool,
    ) -> Result<Option<File>, Fault> {
        let slot = Arc::clone(self);
        let turn = tokio::task::spawn_blocking(move || slot.lock_file("embedding")).await??;
        loop {
            match turn.try_lock() {
                Ok(()) => return Ok(Some(turn)),
                Err(TryLockError::WouldBlock) if is_late() => return Ok(None),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
    }

    /// Opens the index afresh if its file has been removed or replaced.
    fn current<'a>(&self, open: &'a mut Option<(Index, u64)>) -> Result<&'a mut Index, Fault> {
        let inode = || fs::metadata(&self.path).map(|metadata| metadata.ino());
        let current = match open.take().filter(|(_, opened)| inode().is_ok_and(|inode| inode == *opened)) {
            Some(current) => current,
            None => (Index::open(&self.path)?, inode()?),
        };
        let (index, _) = open.insert(current);
        index.catch_up()?;
        Ok(index)
    }

    fn lock_file(&self, extension: &str) -> io::Result<File> {
        if let Some(folder) = self.path.parent() {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        File::options().create(true).append(true).open(self.path.with_extension(extension))
    }
}
