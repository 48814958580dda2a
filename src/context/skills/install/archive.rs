//! Unpacks an untrusted zip file.

use std::io::{self, Cursor, Read};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::Dir;
use zip::ZipArchive;

use super::size_limit::SizeLimit;
use super::{Download, InstallError, InstallOptions};

const MAX_PATH_BYTES: usize = 1_024;

/// Every write goes through a handle that cannot leave `top`. Links are created unchecked, and the copy step
/// validates them.
pub(super) fn unpack(download: &Download, top: &Path, options: &InstallOptions) -> Result<(), InstallError> {
    let damaged = |error| InstallError::invalid(format!("the download is not a valid zip file: {error}"));
    let mut archive = ZipArchive::new(Cursor::new(&download.zip)).map_err(damaged)?;
    std::fs::create_dir_all(top).map_err(InstallError::at(top))?;
    let top = Dir::open_ambient_dir(top, cap_std::ambient_authority()).map_err(InstallError::at(top))?;
    let mut size_limit = SizeLimit::new(options);
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(damaged)?;
        let name = entry.name().map_err(damaged)?.replace('\\', "/");
        let Some(path) = destination(&name, download.part.as_deref())?.filter(|_| !entry.is_dir()) else {
            continue;
        };
        let failed = InstallError::at(&path);
        let dirs: Vec<_> = path.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty()).collect();
        for dir in dirs.into_iter().rev().filter(|dir| !top.is_dir(dir)) {
            size_limit.count_file()?;
            top.create_dir(dir).map_err(&failed)?;
        }
        size_limit.count_file()?;
        if entry.is_symlink() {
            let target = io::read_to_string(entry.take(MAX_PATH_BYTES as u64));
            target.and_then(|target| top.symlink_contents(target, &path)).map_err(&failed)?;
        } else {
            let mode = entry.unix_mode().unwrap_or_default();
            size_limit.fill(&top.create(&path).map_err(&failed)?.into_std(), entry, mode, &path)?;
        }
    }
    Ok(())
}

/// Returns the path to unpack an entry to, or `None` if it is not wanted.
fn destination(name: &str, part: Option<&Path>) -> Result<Option<PathBuf>, InstallError> {
    let path: PathBuf = Path::new(name).components().filter(|step| *step != Component::CurDir).collect();
    if !path.components().all(|step| matches!(step, Component::Normal(_))) {
        return Err(InstallError::invalid(format!(
            "the archive's entry {name:?} leads out of its directory"
        )));
    }
    if name.len() > MAX_PATH_BYTES {
        return Err(InstallError::invalid(format!("the archive has a path of over {MAX_PATH_BYTES} bytes")));
    }
    let wanted = match part {
        Some(part) => path.iter().skip(1).collect::<PathBuf>().strip_prefix(part).ok().map(Path::to_owned),
        None => Some(path),
    };
    Ok(wanted.filter(|path| !path.as_os_str().is_empty()))
}
