//! A register of the directories in which agents have worked, and since when.
//!
//! A config or a `.broodline` that has changed below such a directory may be an agent's forgery. Each entry is an empty file
//! in the state home, whose modification time says when agents first worked there.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::layout::{Error, create_private_dir, home, short_hash};
use super::record::Identity;

/// Notes that agents are about to work in this directory, which must be canonical.
pub(crate) fn register_workspace(dir: &Path) -> Result<(), Error> {
    let register = register_dir()?;
    create_private_dir(&register).map_err(Error::io("create", &register))?;
    for name in entry_names(dir) {
        let entry = register.join(name);
        if let Err(error) = File::create_new(&entry)
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(Error::io("create", &entry)(error));
        }
    }
    Ok(())
}

/// Whether this file, in a subdirectory of some workspace, has changed since agents first worked there. They could then
/// have written it, and they cannot set a file's change time back.
///
/// The home directory does not count, or one run there would cast doubt on every project.
pub(crate) fn may_be_an_agents(path: &Path) -> bool {
    let (Ok(metadata), Ok(register)) = (path.symlink_metadata(), register_dir()) else { return false };
    let nanoseconds = u32::try_from(metadata.ctime_nsec()).unwrap_or(0);
    let changed = SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().unsigned_abs(), nanoseconds);
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or_default();
    let outer_dirs = path.ancestors().skip(2).filter(|dir| !home.starts_with(dir));
    outer_dirs
        .flat_map(entry_names)
        .filter_map(|name| register.join(name).metadata().ok()?.modified().ok())
        .any(|first_use| first_use <= changed)
}

fn register_dir() -> Result<PathBuf, Error> {
    Ok(home()?.join("workspaces"))
}

/// A directory is entered by its path, and by its identity so that it is still known after a rename.
fn entry_names(dir: &Path) -> Vec<String> {
    let mut names = vec![short_hash(dir.as_os_str().as_encoded_bytes())];
    names.extend(Identity::of(dir).map(|identity| identity.to_string()));
    names
}
