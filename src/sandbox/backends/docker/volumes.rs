//! A container's mounts, as options of `run`.
//!
//! Each is a bind mount, with a stand-in from the session's directory where a path is hidden. The engines disagree about
//! a tmpfs: Podman fills one with what it covers, and older versions cannot make it read-only.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::engine::User;
use crate::sandbox::backends::mounts::{Mount, Pins};
use crate::sandbox::backends::session_dir::PreparedRun;

/// Creates the stand-ins too, so it blocks.
pub(super) fn options(prepared: &PreparedRun, user: User) -> io::Result<Vec<String>> {
    let mut volumes = Volumes { dir: &prepared.dir, all: Vec::new() };
    for mount in prepared.mounts(Pins::Visible)? {
        match mount {
            Mount::Bind { source, target, is_writable } => volumes.add(source, target, is_writable)?,
            // A device could be opened here, since an engine has no `nodev` for a bind mount.
            Mount::Mask { source, target } if source.starts_with("/dev") => {
                let locked = prepared.dir.join("locked-file");
                unless_present(File::options().write(true).create_new(true).mode(0o000).open(&locked))?;
                volumes.add(locked, target, false)?;
            }
            Mount::Mask { source, target } => volumes.add(source, target, false)?,
            Mount::Empty(target) => {
                let empty = volumes.mirror_of(&target);
                fs::create_dir_all(&empty)?;
                volumes.add(empty, target, false)?;
            }
            Mount::Locked(target) => {
                let locked = prepared.dir.join("locked-dir");
                unless_present(DirBuilder::new().mode(0o400).create(&locked))?;
                volumes.add(locked, target, false)?;
            }
            Mount::Link { .. } | Mount::Proc | Mount::Dev | Mount::Seal(_) => {}
        }
    }
    volumes.add_name_of(user)?;
    Ok(volumes.all.iter().map(|volume| option(&volume.source, &volume.target, volume.is_writable)).collect())
}

pub(super) fn option(source: &Path, target: &Path, is_writable: bool) -> String {
    // The value is parsed as CSV.
    let field =
        |name: &str, path: &Path| format!("\"{name}={}\"", path.to_string_lossy().replace('"', "\"\""));
    let access = if is_writable { "" } else { ",readonly" };
    format!("--mount=type=bind,{},{}{access}", field("source", source), field("target", target))
}

struct Volumes<'a> {
    dir: &'a Path,
    all: Vec<Volume>,
}

struct Volume {
    source: PathBuf,
    target: PathBuf,
    is_writable: bool,
}

impl Volumes<'_> {
    /// Where this path is in a tree that holds nothing but mount points.
    fn mirror_of(&self, path: &Path) -> PathBuf {
        self.dir.join("empty").join(path.strip_prefix("/").unwrap_or(path))
    }

    fn add(&mut self, source: PathBuf, target: PathBuf, is_writable: bool) -> io::Result<()> {
        // The engine cannot create a mount point in a stand-in, which is read-only.
        let above = self.all.iter().rfind(|volume| target.starts_with(&volume.target));
        if above.is_some_and(|above| above.source == self.mirror_of(&above.target)) {
            let point = self.mirror_of(&target);
            if source.is_dir() {
                fs::create_dir_all(point)?;
            } else {
                fs::create_dir_all(point.parent().unwrap_or(&point))?;
                unless_present(File::create_new(point))?;
            }
        }
        self.all.push(Volume { source, target, is_writable });
        Ok(())
    }

    /// The image has no name for the user's id, and programs such as ssh and Node's `os.userInfo` fail without one.
    fn add_name_of(&mut self, User { uid, gid }: User) -> io::Result<()> {
        if uid == 0 {
            return Ok(());
        }
        let users = format!("root:x:0:0::/root:/bin/sh\nbroodline:x:{uid}:{gid}::/tmp/home:/bin/sh\n");
        for (name, content) in [("passwd", users), ("group", format!("root:x:0:\nbroodline:x:{gid}:\n"))] {
            let file = self.dir.join(name);
            if !file.exists() {
                fs::write(&file, content)?;
            }
            self.add(file, Path::new("/etc").join(name), false)?;
        }
        Ok(())
    }
}

fn unless_present<T>(created: io::Result<T>) -> io::Result<()> {
    match created {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
