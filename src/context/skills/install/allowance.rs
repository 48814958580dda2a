//! The limits on what is written, counted as it is written: an archive's own figures may lie.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{InstallError, InstallOptions};

pub(super) struct Allowance<'a> {
    options: &'a InstallOptions,
    files: u64,
    bytes: u64,
}

impl<'a> Allowance<'a> {
    pub(super) fn new(options: &'a InstallOptions) -> Self {
        Self { options, files: 0, bytes: 0 }
    }

    pub(super) fn count_file(&mut self) -> Result<(), InstallError> {
        self.files += 1;
        let most = self.options.max_files;
        if self.files > most { Err(InstallError::TooManyFiles(most)) } else { Ok(()) }
    }

    /// Of the mode, only whether the file can be run is kept. Errors are given the `name`.
    pub(super) fn fill(
        &mut self,
        mut file: &File,
        content: impl Read,
        mode: u32,
        name: &Path,
    ) -> Result<(), InstallError> {
        let most = self.options.max_bytes;
        let mut content = content.take((most - self.bytes).saturating_add(1));
        self.bytes += io::copy(&mut content, &mut file).map_err(InstallError::at(name))?;
        if self.bytes > most {
            return Err(InstallError::TooManyBytes(most));
        }
        let mode = if mode & 0o100 == 0 { 0o644 } else { 0o755 };
        file.set_permissions(Permissions::from_mode(mode)).map_err(InstallError::at(name))
    }
}
