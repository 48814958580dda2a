//! Enforces the limits on files and bytes during writing, since the sizes that an archive declares may be false.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{InstallError, InstallOptions};

pub(super) struct SizeLimit<'a> {
    options: &'a InstallOptions,
    files: u64,
    bytes: u64,
}

impl<'a> SizeLimit<'a> {
    pub(super) fn new(options: &'a InstallOptions) -> Self {
        Self { options, files: 0, bytes: 0 }
    }

    pub(super) fn count_file(&mut self) -> Result<(), InstallError> {
        self.files += 1;
        let max = self.options.max_files;
        if self.files > max { Err(InstallError::TooManyFiles(max)) } else { Ok(()) }
    }

    /// Writes `content` to `file`, keeping only the executable bit of `mode`. Errors refer to `name`.
    pub(super) fn fill(
        &mut self,
        mut file: &File,
        content: impl Read,
        mode: u32,
        name: &Path,
    ) -> Result<(), InstallError> {
        let max = self.options.max_bytes;
        let mut content = content.take((max - self.bytes).saturating_add(1));
        self.bytes += io::copy(&mut content, &mut file).map_err(InstallError::at(name))?;
        if self.bytes > max {
            return Err(InstallError::TooManyBytes(max));
        }
        let mode = if mode & 0o100 == 0 { 0o644 } else { 0o755 };
        file.set_permissions(Permissions::from_mode(mode)).map_err(InstallError::at(name))
    }
}
