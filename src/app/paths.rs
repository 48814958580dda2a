//! The files in a state directory that hold secrets or private text, and that tools must therefore not see.

use std::path::{Path, PathBuf};

pub(super) fn token_file(state_dir: &Path) -> PathBuf {
    state_dir.join("token")
}

/// Where an import puts key files. Tools cannot see this directory, whether or not the config names its files.
pub fn keys_dir(state_dir: &Path) -> PathBuf {
    state_dir.join("keys")
}

pub(super) fn memory_index_dir(state_dir: &Path) -> PathBuf {
    state_dir.join("memory-index")
}
