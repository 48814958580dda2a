//! Removes the lock files that our own git left when it was killed while it moved a branch. Anyone else's stay.

use std::io;
use std::path::Path;
use std::time::Duration;

use crate::sandbox::read_small_file;
use crate::worktrees::merge::lock::Lock;

/// A git can outlive the process that started it, and gets this long to finish.
const GRACE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Notes which ref is about to move. The note is cleared once git has exited.
pub(super) fn announce(lock: &Lock, reference: &str, new: &str) -> io::Result<()> {
    lock.leave_note(&format!("{reference} {new}"))
}

pub(super) async fn remove_stale(common_dir: &Path, lock: &Lock) -> io::Result<()> {
    let note = lock.note()?;
    let Some((reference, new)) = note.split_once(' ') else { return Ok(()) };
    for file in [format!("{reference}.lock"), "reftable/tables.list.lock".into()] {
        let file = common_dir.join(file);
        // A command can write the note, and so could make it name a file elsewhere.
        if !file.canonicalize().is_ok_and(|real| real == file && real.starts_with(common_dir)) {
            continue;
        }
        // Git creates the file, and then writes the new value to it.
        let is_ours = || read_small_file(&file).is_some_and(|value| value.is_empty() || value == new);
        let age = || file.metadata().ok()?.modified().ok()?.elapsed().ok();
        let deadline = tokio::time::Instant::now() + GRACE;
        while is_ours() && age().is_none_or(|age| age < GRACE) && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        if is_ours() {
            std::fs::remove_file(&file)?;
        }
    }
    lock.leave_note("")
}
