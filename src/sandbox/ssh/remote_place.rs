//! A file on the other host. Each operation is a short script, for GNU's tools.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::Ssh;
use crate::BoxError;
use crate::sandbox::{Bounds, Place, quoted};

/// A file is copied here to be read.
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_LISTING_BYTES: u64 = 64 << 20;

/// Prints the workspace, what `$p` is, the part of it that exists with its links followed, and the rest.
const RESOLVE: &str = r#"kind=none; [ -e "$p" ] && kind=other; [ -f "$p" ] && kind=file; [ -d "$p" ] && kind=folder; rest=
while [ ! -e "$p" ] && [ ! -L "$p" ]; do rest="${p##*/}/$rest"; p=${p%/*}; p=${p:-/}; done
real=$(readlink -f -- "$p") && printf '%s\0' "$(pwd -P)" "$kind" "$real" "$rest""#;

/// A draft that is short, as when the link broke, never takes the file's place.
const REPLACE: &str = r#"draft="${p%/*}/.$$.tmp"; trap 'rm -f -- "$draft"' EXIT; mkdir -p -- "${p%/*}" || exit
if [ -e "$p" ]; then [ -f "$p" ] && [ -w "$p" ] && cp -p -- "$p" "$draft" || { echo this is not a regular file that can be written >&2; exit 1; }; fi
cat > "$draft" && [ "$(wc -c < "$draft")" -eq "$size" ] && mv -f -- "$draft" "$p""#;

const FILES: &str = r#"git --literal-pathspecs ls-files -z --cached --others --exclude-standard -- "$name" 2>/dev/null || find "$name" -name .git -prune -o -type f -print0"#;

struct RemotePlace {
    ssh: Ssh,
    absolute: PathBuf,
    name: PathBuf,
    kind: PathBuf,
    is_read_only: bool,
}

pub(super) fn locate(ssh: Ssh, bounds: &Bounds, path: &str) -> Result<Box<dyn Place>, BoxError> {
    if path.contains('\0') {
        return Err("a path cannot hold a NUL character".into());
    }
    let script = format!("p={}; {RESOLVE}", word(&Path::new(".").join(path)));
    let [root, kind, real, rest] =
        ssh.converse(&script, &[], names)?.try_into().map_err(|_| "the other host gave no path")?;
    if rest.components().any(|part| part == Component::ParentDir) {
        return Err("a folder before `..` does not exist".into());
    }
    let absolute: PathBuf = real.join(rest).components().collect();
    let outside = |_| format!("this is outside the workspace, {}", root.display());
    let name = absolute.strip_prefix(&root).map_err(outside)?.to_owned();
    Ok(Box::new(RemotePlace { ssh, is_read_only: bounds.has_read_only_name(&name), absolute, name, kind }))
}

fn word(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}

fn names(printed: &mut impl BufRead) -> io::Result<Vec<PathBuf>> {
    printed.take(MAX_LISTING_BYTES).split(0).map(|name| Ok(OsStr::from_bytes(&name?).into())).collect()
}

impl RemotePlace {
    fn script(&self, script: &str) -> String {
        format!("p={}; name={}; {script}", word(&self.absolute), word(&Path::new(".").join(&self.name)))
    }

    fn run(&self, script: &str, input: &[u8]) -> io::Result<()> {
        self.ssh.converse(&self.script(script), input, |_| Ok(()))
    }
}

impl Place for RemotePlace {
    fn path(&self) -> &Path {
        &self.absolute
    }

    fn name(&self) -> &Path {
        &self.name
    }

    fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    fn is_folder(&self) -> bool {
        self.kind == Path::new("folder")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.ssh.converse(&self.script(r#"ls -1Ap -- "$p""#), &[], |printed| {
            printed.take(MAX_LISTING_BYTES).lines().collect()
        })
    }

    fn open(&self) -> io::Result<File> {
        if self.is_folder() || self.kind == Path::new("other") {
            return Err(io::Error::other("this is not a regular file"));
        }
        let mut copy = tempfile::tempfile()?;
        let script = self.script(r#"cat -- "$p""#);
        if self
            .ssh
            .converse(&script, &[], |content| io::copy(&mut content.take(MAX_FILE_BYTES + 1), &mut copy))?
            > MAX_FILE_BYTES
        {
            return Err(io::Error::other(format!(
                "a file on another host may have at most {MAX_FILE_BYTES} bytes; use exec"
            )));
        }
        copy.rewind().map(|()| copy)
    }

    /// Only against the siblings on this machine, and for all of that host's files at once.
    fn lock_folder(&self) -> io::Result<Option<File>> {
        let lock = File::open(std::env::home_dir().unwrap_or_else(std::env::temp_dir)).ok();
        lock.map(|lock| lock.lock().map(|()| lock)).transpose()
    }

    fn replace(&self, content: &[u8]) -> io::Result<()> {
        self.run(&format!("size={}; {REPLACE}", content.len()), content)
    }

    fn remove(&self) -> io::Result<()> {
        self.run(r#"rm -- "$p""#, &[])
    }

    fn rename(&self, to: &Path) -> io::Result<()> {
        self.run(&format!(r#"to={}; mkdir -p -- "${{to%/*}}" && mv -- "$p" "$to""#, word(to)), &[])
    }

    fn files(&self) -> io::Result<Box<dyn Iterator<Item = PathBuf> + '_>> {
        let found = self.ssh.converse(&self.script(FILES), &[], names)?;
        let mut files: Vec<_> =
            found.iter().map(|name| name.strip_prefix(".").unwrap_or(name).to_owned()).collect();
        files.sort();
        Ok(Box::new(files.into_iter()))
    }

    fn read_files(
        &self,
        wanted: &dyn Fn(&Path) -> bool,
        visit: &mut dyn FnMut(&Path, &mut dyn Read) -> bool,
    ) -> io::Result<()> {
        let list: Vec<u8> = self
            .files()?
            .filter(|name| wanted(name))
            .flat_map(|name| [b"./", name.as_os_str().as_bytes(), b"\0"].concat())
            .collect();
        // A file that git still lists may be gone, which is no failure.
        self.ssh.converse(
            "tar -cf - --no-recursion --hard-dereference --null -T - 2>/dev/null; [ $? -le 2 ]",
            &list,
            |archive| {
                for entry in tar::Archive::new(archive).entries()? {
                    let mut entry = entry?;
                    let name = entry
                        .path()?
                        .components()
                        .filter(|part| *part != Component::CurDir)
                        .collect::<PathBuf>();
                    if entry.header().entry_type().is_file() && !visit(&name, &mut entry) {
                        break;
                    }
                }
                Ok(())
            },
        )
    }
}
