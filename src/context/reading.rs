//! Reading text from folders that agents may have written to.

use std::fmt;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;

/// A file or folder that was passed over, or used only in part.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning {
    /// The file or folder.
    pub path: PathBuf,
    /// What is wrong with it, on one line.
    pub cause: String,
}

impl Warning {
    pub(super) fn new(path: impl Into<PathBuf>, cause: impl fmt::Display) -> Self {
        Self { path: path.into(), cause: one_line(&cause.to_string(), 1_000) }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path.to_string_lossy().replace(char::is_control, "?"), self.cause)
    }
}

/// Opens a regular file below `folder`. A link or a pipe that is swapped in after the first look can neither lead
/// elsewhere nor block.
pub(super) fn open(folder: &Path, relative: &Path) -> io::Result<File> {
    let folder = Dir::open_ambient_dir(folder, cap_std::ambient_authority())?;
    let irregular = || io::Error::other("this is not a regular file");
    let seen = folder.symlink_metadata(relative)?;
    if !seen.is_file() {
        return Err(irregular());
    }
    let flags = (OFlags::NONBLOCK | OFlags::NOFOLLOW).bits().cast_signed();
    let file = folder.open_with(relative, OpenOptions::new().read(true).custom_flags(flags))?.into_std();
    if file.metadata()?.is_file() { Ok(file) } else { Err(irregular()) }
}

/// The text with no BOM, and `\n` for every end of line.
pub(super) fn decode(bytes: &[u8]) -> io::Result<String> {
    if crate::text::is_binary(bytes) {
        return Err(io::Error::other("this is not UTF-8 text: it is binary, or UTF-16"));
    }
    Ok(crate::text::decode(bytes).text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Fit for a menu or a terminal: single spaces, no control characters, and `…` where it is cut.
pub(super) fn one_line(text: &str, max_chars: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    match line.chars().nth(max_chars) {
        Some(_) => line.chars().take(max_chars - 1).chain(['…']).collect(),
        None => line,
    }
}

pub(super) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
