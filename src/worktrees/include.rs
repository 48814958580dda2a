//! Copies the ignored files that `.worktreeinclude` names into a new worktree.
//!
//! The file has the syntax of `.gitignore`, and the meaning that Claude Code gives it: a file is copied if it matches and
//! git ignores it.

use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::checkout::Checkout;
use super::error::Error;
use super::git::Git;
use super::protected::Secrets;
use super::tree::open_plain;
use crate::sandbox::worktree;

const FILE_NAME: &str = ".worktreeinclude";
const MAX_BYTES: u64 = 1 << 20;

struct Patterns {
    compiled: Gitignore,
    /// The directories that each pattern names before its first wildcard, and whether they count from the top.
    dirs: Vec<(PathBuf, bool)>,
}

/// `ignored` is what git ignores in `source`, relative to its top.
pub(super) async fn copy(
    git: &Git<'_>,
    source: &Checkout,
    ignored: &[PathBuf],
    target: &Checkout,
) -> Result<(), Error> {
    let file = source.top.join(FILE_NAME);
    let Some(patterns) = Patterns::read(&file).map_err(Error::io("read", &file))? else { return Ok(()) };
    let (from, to, ignored) = (source.top.clone(), target.top.clone(), ignored.to_vec());
    let mut hidden = git.policy_at(&source.workspace).hidden;
    hidden.retain(|path| !from.starts_with(path));
    let copy = move || {
        // The worktree gets these anyway, without what was built from the source's code.
        hidden
            .extend(ignored.iter().map(|path| from.join(path)).filter(|path| worktree::is_dependency(path)));
        patterns.copy(&from, ignored, &hidden, &to)
    };
    let copied =
        tokio::task::spawn_blocking(copy).await?.map_err(Error::io("copy the files named in", &file))?;

    // An agent can write the list, so it must not get to read a copy of what it could not read before.
    let was_hidden = Secrets::hidden_in(git, &source.workspace).await?;
    let is_hidden = Secrets::hidden_in(git, &target.workspace).await?;
    for path in copied {
        let copy = target.top.join(&path);
        if was_hidden.contains(&source.top.join(&path)) && !is_hidden.contains(&copy) {
            std::fs::remove_file(&copy).map_err(Error::io("remove", &copy))?;
        }
    }
    Ok(())
}

impl Patterns {
    fn read(file: &Path) -> io::Result<Option<Self>> {
        let mut bytes = Vec::new();
        match file.canonicalize().and_then(|real| open_plain(&real)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?,
        };
        if bytes.len() as u64 > MAX_BYTES {
            return Err(io::Error::other("it is over the limit of 1 MiB"));
        }
        let mut text = String::new();
        crate::text::decode_stream(&bytes[..]).read_to_string(&mut text)?;
        let mut builder = GitignoreBuilder::new(".");
        let mut dirs = Vec::new();
        for (index, line) in text.lines().enumerate() {
            let invalid = |_| io::Error::other(format!("line {} is not a valid pattern", index + 1));
            builder.add_line(None, line).map_err(invalid)?;
            let line = line.trim_end().trim_end_matches('/');
            if line.contains('/') && !line.starts_with(['#', '!']) {
                let anywhere = line.strip_prefix("**/");
                let names = anywhere.unwrap_or(line).trim_start_matches('/').split('/');
                dirs.push((
                    names.take_while(|name| !name.contains(['*', '?', '['])).collect(),
                    anywhere.is_none(),
                ));
            }
        }
        Ok(Some(Self { compiled: builder.build().map_err(io::Error::other)?, dirs }))
    }

    /// An ignored directory may be huge, so it is searched only if a pattern names it. `.env` alone does not find one in
    /// `node_modules`.
    fn leads_into(&self, dir: &Path) -> bool {
        self.dirs.iter().any(|(named, is_from_top)| match named.iter().next() {
            _ if *is_from_top => named.starts_with(dir) || dir.starts_with(named),
            Some(first) => dir.iter().any(|name| name == first),
            None => false,
        })
    }

    /// Returns the regular files that it copied. No link is followed out of either directory.
    fn copy(
        &self,
        from: &Path,
        mut pending: Vec<PathBuf>,
        hidden: &[PathBuf],
        to: &Path,
    ) -> io::Result<Vec<PathBuf>> {
        let source = Dir::open_ambient_dir(from, cap_std::ambient_authority())?;
        let target = Dir::open_ambient_dir(to, cap_std::ambient_authority())?;
        let mut copied = Vec::new();
        while let Some(path) = pending.pop() {
            let Ok(metadata) = source.symlink_metadata(&path) else { continue };
            let is_named = self.compiled.matched_path_or_any_parents(&path, metadata.is_dir()).is_ignore();
            if hidden.iter().any(|top| from.join(&path).starts_with(top)) {
                continue;
            } else if metadata.is_dir() && (is_named || self.leads_into(&path)) {
                for entry in source.read_dir(&path)? {
                    pending.push(path.join(entry?.file_name()));
                }
            } else if is_named && target.symlink_metadata(&path).is_err() {
                target.create_dir_all(Path::new(".").join(path.with_file_name("")))?;
                if metadata.is_symlink() {
                    target.symlink_contents(source.read_link_contents(&path)?, &path)?;
                } else if metadata.is_file() {
                    source.copy(&path, &target, &path)?;
                    copied.push(path);
                }
            }
        }
        Ok(copied)
    }
}
