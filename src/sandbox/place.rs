use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub(super) const OUTSIDE: &str = "the user can open other folders by `[sandbox] read` and `write`";

/// A path that has been checked, wherever its files are. Every method may block.
pub(crate) trait Place: Send {
    /// Absolute, with its links followed.
    fn path(&self) -> &Path;

    /// As a model would write it: from the workspace, if it is in there.
    fn name(&self) -> &Path;

    fn is_read_only(&self) -> bool;

    fn is_folder(&self) -> bool;

    /// The names in this folder, a folder's with a `/` at its end.
    fn list(&self) -> io::Result<Vec<String>>;

    /// The regular file, or a copy of it.
    fn open(&self) -> io::Result<File>;

    /// Held from the look at a file to its replacement, against siblings in any process.
    fn lock_folder(&self) -> io::Result<Option<File>>;

    /// A reader, or a crash, finds the old content or the new, never a part.
    fn replace(&self, content: &[u8]) -> io::Result<()>;

    fn remove(&self) -> io::Result<()>;

    /// `to` is the [`path`](Self::path) of another place.
    fn rename(&self, to: &Path) -> io::Result<()>;

    /// The [names](Self::name) of the files at or below it that git does not ignore, in order.
    fn files(&self) -> io::Result<Box<dyn Iterator<Item = std::path::PathBuf> + '_>>;

    /// Shows each of those that is `wanted` to `visit`, for as long as that says to go on.
    fn read_files(
        &self,
        wanted: &dyn Fn(&Path) -> bool,
        visit: &mut dyn FnMut(&Path, &mut dyn Read) -> bool,
    ) -> io::Result<()>;
}
