//! File access on the other host. Each operation is a short shell script that needs GNU tools.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::client::Client;
use crate::sandbox::access::policy::PathPolicy;
use crate::sandbox::error::PathError;
use crate::sandbox::files::SandboxFile;
use crate::sandbox::process::shell::quoted;

/// A file is copied to this machine to be read, so its size is limited.
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_LISTING_BYTES: u64 = 64 << 20;

/// Prints the workspace, the kind of `$p`, the resolved part of it that exists, and the rest.
const RESOLVE: &str = r#"kind=none; [ -e "$p" ] && kind=other; [ -f "$p" ] && kind=file; [ -d "$p" ] && kind=directory; rest=
while [ ! -e "$p" ] && [ ! -L "$p" ]; do rest="${p##*/}/$rest"; p=${p%/*}; p=${p:-/}; done
real=$(readlink -f -- "$p") && printf '%s\0' "$(pwd -P)" "$kind" "$real" "$rest""#;

/// Replaces `$p` atomically. The size check keeps a broken connection from leaving a truncated file.
const REPLACE: &str = r#"draft="${p%/*}/.$$.tmp"; trap 'rm -f -- "$draft"' EXIT; mkdir -p -- "${p%/*}" || exit
if [ -e "$p" ]; then [ -f "$p" ] && [ -w "$p" ] && cp -p -- "$p" "$draft" || { echo this is not a regular file that can be written >&2; exit 1; }; fi
cat > "$draft" && [ "$(wc -c < "$draft")" -eq "$size" ] && mv -f -- "$draft" "$p""#;

const FILES: &str = r#"git --literal-pathspecs ls-files -z --cached --others --exclude-standard -- "$name" 2>/dev/null || find "$name" -name .git -prune -o -type f -print0"#;

struct SshFile {
    client: Client,
    absolute: PathBuf,
    name: PathBuf,
    kind: PathBuf,
    is_read_only: bool,
}

pub(super) fn locate(
    client: Client,
    policy: &PathPolicy,
    path: &str,
) -> Result<Box<dyn SandboxFile>, PathError> {
    if path.contains('\0') {
        return Err(PathError::HasNul);
    }
    let script = format!("p={}; {RESOLVE}", word(&Path::new(".").join(path)));
    let [root, kind, real, rest] =
        client.run_script(&script, &[], names)?.try_into().map_err(|_| PathError::BadRemoteReply)?;
    if rest.components().any(|part| part == Component::ParentDir) {
        return Err(PathError::MissingParent);
    }
    let absolute: PathBuf = real.join(rest).components().collect();
    let outside = |_| PathError::OutsideRemote(root.clone());
    let name = absolute.strip_prefix(&root).map_err(outside)?.to_owned();
    Ok(Box::new(SshFile { client, is_read_only: policy.has_read_only_name(&name), absolute, name, kind }))
}

fn word(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}

fn names(printed: &mut impl BufRead) -> io::Result<Vec<PathBuf>> {
    printed.take(MAX_LISTING_BYTES).split(0).map(|name| Ok(OsStr::from_bytes(&name?).into())).collect()
}

impl SshFile {
    fn script(&self, script: &str) -> String {
        format!("p={}; name={}; {script}", word(&self.absolute), word(&Path::new(".").join(&self.name)))
    }

    fn run(&self, script: &str, input: &[u8]) -> io::Result<()> {
        self.client.run_script(&self.script(script), input, |_| Ok(()))
    }
}

impl SandboxFile for SshFile {
    fn path(&self) -> &Path {
        &self.absolute
    }

    fn name(&self) -> &Path {
        &self.name
    }

    fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    fn is_dir(&self) -> bool {
        self.kind == Path::new("directory")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.client.run_script(&self.script(r#"ls -1Ap -- "$p""#), &[], |printed| {
            printed.take(MAX_LISTING_BYTES).lines().collect()
        })
    }

    fn open(&self) -> io::Result<File> {
        if self.is_dir() || self.kind == Path::new("other") {
            return Err(io::Error::other("this is not a regular file"));
        }
        let mut copy = tempfile::tempfile()?;
        let script = self.script(r#"cat -- "$p""#);
        let length = self
            .client
            .run_script(&script, &[], |content| io::copy(&mut content.take(MAX_FILE_BYTES + 1), &mut copy))?;
        if length > MAX_FILE_BYTES {
            return Err(io::Error::other(format!(
                "a file on another host may have at most {MAX_FILE_BYTES} bytes; use exec"
            )));
        }
        copy.rewind().map(|()| copy)
    }

    /// This lock covers all of that host's files, and only excludes sessions on this machine.
    fn lock_dir(&self) -> io::Result<Option<File>> {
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
        let found = self.client.run_script(&self.script(FILES), &[], names)?;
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
        let names = self.files()?.filter(|name| wanted(name));
        let list: Vec<u8> =
            names.flat_map(|name| [b"./", name.as_os_str().as_bytes(), b"\0"].concat()).collect();
        // A file that git still lists may be gone, which is no failure.
        let pack = "tar -cf - --no-recursion --hard-dereference --null -T - 2>/dev/null; [ $? -le 2 ]";
        self.client.run_script(pack, &list, |archive| {
            for entry in tar::Archive::new(archive).entries()? {
                let mut entry = entry?;
                let name: PathBuf =
                    entry.path()?.components().filter(|part| *part != Component::CurDir).collect();
                if entry.header().entry_type().is_file() && !visit(&name, &mut entry) {
                    break;
                }
            }
            Ok(())
        })
    }
}
