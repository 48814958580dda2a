//! Files on this machine, which every back end but SSH shares with its commands.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write as _};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::Dir;
use rustix::fs::{Mode, OFlags};

use super::bounds::{is_within, resolve};
use super::place::OUTSIDE;
use super::{Bounds, Place, Repository};
use crate::BoxError;

const SECRET: &str = "this is hidden as a secret; the user can open it by naming it in `[sandbox] read`";

struct LocalPlace {
    /// Opening through this cannot leave the folder that is granted, even if a link changes after the check.
    folder: Dir,
    top: PathBuf,
    relative: PathBuf,
    absolute: PathBuf,
    root: PathBuf,
    is_in_writable_folder: bool,
    bounds: Bounds,
}

pub(super) fn locate(bounds: &Bounds, path: &str) -> Result<Box<dyn Place>, BoxError> {
    let root = bounds.real_root()?;
    let absolute = match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => resolve(&home.join(rest))?,
        None if is_plain(&root, path) => root.join(path).components().collect(),
        None => resolve(&root.join(path))?,
    };
    let writable = [&root].into_iter().chain(&bounds.writable).map(|top| (top, true));
    let (top, is_in_writable_folder) = writable
        .chain(bounds.readable.iter().map(|top| (top, false)))
        .find(|(top, _)| absolute.starts_with(top))
        .ok_or_else(|| format!("this is outside the workspace, {}; {OUTSIDE}", root.display()))?;
    let is_hidden_by = |hidden: &PathBuf| bounds.is_hidden_by(hidden, &root, &absolute);
    if bounds.hidden.iter().any(is_hidden_by) {
        return Err("this is not open to agents".into());
    }
    if bounds.secrets.covering(bounds, &root, Path::new(path), &absolute).iter().any(is_hidden_by) {
        return Err(SECRET.into());
    }
    let top = top.parent().filter(|_| *top != root && !top.is_dir()).unwrap_or(top).to_owned();
    let relative = Path::new(".").join(absolute.strip_prefix(&top)?);
    let folder = Dir::open_ambient_dir(&top, cap_std::ambient_authority())?;
    Ok(Box::new(LocalPlace {
        folder,
        top,
        relative,
        absolute,
        root,
        is_in_writable_folder,
        bounds: bounds.clone(),
    }))
}

/// Whether this path exists below `root` and goes through no link, so that there is nothing to resolve.
fn is_plain(root: &Path, path: &str) -> bool {
    let mut reached = root.to_owned();
    // A file system may take other letters for the same, and only resolving spells them one way.
    path.is_ascii()
        && Path::new(path).components().all(|part| {
            reached.push(part);
            matches!(part, Component::Normal(_))
                && reached.symlink_metadata().is_ok_and(|it| !it.is_symlink())
        })
}

impl LocalPlace {
    /// The path was resolved before it was checked. So a link on it now is one that a command has swapped in since,
    /// perhaps to a hidden file, and none is followed.
    fn open_folder(&self, relative: &Path, is_made: bool) -> io::Result<Dir> {
        let mut folder = self.folder.try_clone()?;
        for name in relative.iter().filter(|name| *name != ".") {
            if is_made
                && let Err(error) = folder.create_dir(name)
                && error.kind() != io::ErrorKind::AlreadyExists
            {
                return Err(error);
            }
            folder = Dir::from_std_file(open_unless_link(&folder, name, OFlags::DIRECTORY)?);
        }
        Ok(folder)
    }

    /// The folder that holds a file, and the file's name in it.
    fn open_parent<'a>(&self, relative: &'a Path, is_made: bool) -> io::Result<(Dir, &'a OsStr)> {
        let (parent, name) = relative.parent().zip(relative.file_name()).ok_or_else(not_regular)?;
        Ok((self.open_folder(parent, is_made)?, name))
    }

    /// Opening a pipe or a device could block for ever.
    fn open_at(&self, relative: &Path) -> io::Result<File> {
        let (folder, name) = self.open_parent(relative, false)?;
        if !folder.symlink_metadata(name)?.is_file() {
            return Err(not_regular());
        }
        open_unless_link(&folder, name, OFlags::NONBLOCK)
    }
}

fn open_unless_link(folder: &Dir, name: &OsStr, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::empty())?.into())
}

fn not_regular() -> io::Error {
    io::Error::other("this is not a regular file")
}

impl Place for LocalPlace {
    fn path(&self) -> &Path {
        &self.absolute
    }

    fn name(&self) -> &Path {
        self.absolute.strip_prefix(&self.root).unwrap_or(&self.absolute)
    }

    fn is_read_only(&self) -> bool {
        let Self { bounds, root, absolute, .. } = self;
        let mut guarded = bounds.named_read_only_paths(root);
        guarded.retain(|path| {
            !bounds.writable.iter().any(|it| absolute.starts_with(it) && it.starts_with(path))
        });
        let obeyed = Repository::of(root).into_iter().flat_map(|repository| repository.obeyed);
        guarded.extend(obeyed.filter(|path| !bounds.writable.contains(path)));
        !self.is_in_writable_folder
            || bounds.is_read_only_by_name(root, &self.top, absolute)
            || bounds.read_only_for(root).chain(&guarded).any(|path| is_within(absolute, path))
    }

    fn is_folder(&self) -> bool {
        self.folder.is_dir(&self.relative)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let name = |entry: cap_std::fs::DirEntry| {
            let mark = if entry.file_type()?.is_dir() { "/" } else { "" };
            Ok(format!("{}{mark}", entry.file_name().to_string_lossy()))
        };
        self.open_folder(&self.relative, false)?.entries()?.map(|entry| name(entry?)).collect()
    }

    fn open(&self) -> io::Result<File> {
        self.open_at(&self.relative)
    }

    /// The file itself cannot carry the lock, since it is replaced.
    fn lock_folder(&self) -> io::Result<Option<File>> {
        let folder = self.relative.parent().and_then(|parent| self.folder.open(parent).ok());
        folder.map(cap_std::fs::File::into_std).map(|folder| folder.lock().map(|()| folder)).transpose()
    }

    fn replace(&self, content: &[u8]) -> io::Result<()> {
        let old = self.folder.metadata(&self.relative).ok();
        if old.as_ref().is_some_and(|old| !old.is_file() || old.permissions().readonly()) {
            return Err(io::Error::other("this is not a regular file that can be written"));
        }
        let (folder, name) = self.open_parent(&self.relative, true)?;
        let draft = format!(".{}.tmp", uuid::Uuid::new_v4().simple());
        let written = folder.create(&draft).and_then(|mut file| {
            old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
            file.write_all(content)?;
            file.sync_all()?;
            folder.rename(&draft, &folder, name)
        });
        written.inspect_err(|_| drop(folder.remove_file(&draft)))?;
        self.bounds.secrets.authored.record_write(&self.absolute, content);
        Ok(())
    }

    fn remove(&self) -> io::Result<()> {
        let (folder, name) = self.open_parent(&self.relative, false)?;
        folder.remove_file(name)
    }

    fn rename(&self, to: &Path) -> io::Result<()> {
        let to = to.strip_prefix(&self.top).map_err(|_| io::ErrorKind::CrossesDevices)?;
        let (folder, name) = self.open_parent(&self.relative, false)?;
        let (new_folder, new_name) = self.open_parent(to, true)?;
        folder.rename(name, &new_folder, new_name)
    }

    fn files(&self) -> io::Result<Box<dyn Iterator<Item = PathBuf> + '_>> {
        self.folder.metadata(&self.relative)?;
        let secrets = self.bounds.secrets.find(&self.bounds, &self.root);
        let hidden = self.bounds.hidden.iter().chain(secrets.keys());
        let hidden: Vec<_> = hidden.filter(|hidden| is_within(hidden, &self.absolute)).cloned().collect();
        let is_in_repository = self.root.ancestors().any(|folder| folder.join(".git").exists());
        let walk = ignore::WalkBuilder::new(&self.absolute)
            .hidden(false)
            .parents(is_in_repository || self.absolute != self.root)
            .require_git(is_in_repository)
            .sort_by_file_name(Ord::cmp)
            .filter_entry(move |entry| {
                entry.file_name() != ".git" && !hidden.iter().any(|path| is_within(entry.path(), path))
            })
            .build();
        let files = walk.flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        Ok(Box::new(
            files.map(|entry| entry.path().strip_prefix(&self.root).unwrap_or(entry.path()).to_owned()),
        ))
    }

    fn read_files(
        &self,
        wanted: &dyn Fn(&Path) -> bool,
        visit: &mut dyn FnMut(&Path, &mut dyn Read) -> bool,
    ) -> io::Result<()> {
        for name in self.files()?.filter(|name| wanted(name)) {
            let absolute = self.root.join(&name);
            let file = absolute.strip_prefix(&self.top).ok().and_then(|relative| self.open_at(relative).ok());
            if file.is_some_and(|mut file| !visit(&name, &mut file)) {
                break;
            }
        }
        Ok(())
    }
}
