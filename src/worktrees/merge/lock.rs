//! Locks between Broodline's processes, which the system releases when their holder dies.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(300);
const MAX_NOTE_BYTES: usize = 4096;

/// An exclusive lock on a file, in which each holder can leave a note for the next.
#[derive(Debug)]
pub(super) struct Lock(File);

impl Lock {
    /// Returns `None` if another holder has it.
    pub(super) fn try_take(path: &Path) -> io::Result<Option<Self>> {
        // A command can write in a git directory, and so could leave a link here.
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::from_raw_mode(0o666))?);
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub(super) async fn take(path: &Path) -> io::Result<Self> {
        let deadline = tokio::time::Instant::now() + TIMEOUT;
        while tokio::time::Instant::now() < deadline {
            if let Some(lock) = Self::try_take(path)? {
                return Ok(lock);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("another process holds {}", path.display())))
    }

    pub(super) fn note(&self) -> io::Result<String> {
        let mut bytes = [0; MAX_NOTE_BYTES];
        let length = self.0.read_at(&mut bytes, 0)?;
        Ok(String::from_utf8_lossy(&bytes[..length]).into())
    }

    pub(super) fn leave_note(&self, note: &str) -> io::Result<()> {
        self.0.write_all_at(note.as_bytes(), 0)?;
        self.0.set_len(note.len() as u64)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing would not be enough while a forked child still shares the descriptor.
        let _ = self.0.unlock();
    }
}
