//! A worktree and the checkouts that it stands in for. A path in any of those names the worktree's own file.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use crate::sandbox::error::PathError;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, PartialEq, serde::Deserialize, serde::Serialize)]
pub(crate) struct Checkouts {
    /// The top of the worktree.
    pub(crate) own: PathBuf,
    /// The checkout that it was made from, and so on. The last is the user's main checkout.
    pub(crate) origins: Vec<PathBuf>,
    /// The paths in the origins that remain theirs: the config's scripts, and what the user has opened and the worktree lacks.
    #[serde(skip)]
    pub(crate) shared: Vec<PathBuf>,
}

impl Checkouts {
    pub(crate) fn main(&self) -> &Path {
        self.origins.last().unwrap_or(&self.own)
    }

    /// Whether the worktree can be mounted over its origins. One that lies inside an origin would cover itself.
    pub(crate) fn can_cover(&self) -> bool {
        !self.origins.iter().any(|origin| self.own.starts_with(origin))
    }

    /// The origin whose file this is, unless it is shared.
    pub(crate) fn origin_of(&self, path: &Path) -> Option<&Path> {
        if self.shared.iter().chain([&self.own]).any(|top| path.starts_with(top)) {
            return None;
        }
        self.origins.iter().find(|origin| path.starts_with(origin)).map(PathBuf::as_path)
    }

    /// The worktree's counterpart of a path in an origin. Any other path stays as it is.
    pub(crate) fn own_path(&self, path: &Path) -> PathBuf {
        self.origin_of(path).and_then(|origin| moved(path, origin, &self.own)).unwrap_or_else(|| path.into())
    }

    /// Follows the links in an absolute path as a command in the worktree would, for which the origins are covered.
    /// `reach` gives the path by which this process gets at a file.
    pub(crate) fn resolve(
        &self,
        path: &Path,
        reach: impl Fn(&Path) -> PathBuf,
    ) -> Result<PathBuf, PathError> {
        let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let mut pending = reversed(path);
        let mut reached = PathBuf::new();
        let mut links = 0;
        while let Some(part) = pending.pop() {
            if part == "." {
                continue;
            }
            if part == ".." {
                if !reach(&reached).is_dir() {
                    return Err(PathError::MissingParent);
                }
                if reached == self.own && self.can_cover() {
                    reached = self.main().into();
                }
                reached.pop();
                continue;
            }
            reached.push(part);
            if self.origins.contains(&reached) {
                let whole = reached.join(pending.iter().rev().collect::<PathBuf>());
                if self.origin_of(&whole) == Some(reached.as_path()) {
                    reached.clone_from(&self.own);
                }
            }
            if let Ok(target) = reach(&reached).read_link() {
                links += 1;
                if links > MAX_LINKS {
                    return Err(io::Error::from(rustix::io::Errno::LOOP).into());
                }
                reached.pop();
                pending.extend(reversed(&target));
            }
        }
        Ok(self.own_path(&reached))
    }

    /// Replaces each whole path of an origin in this text, and the start of each longer one, with the worktree's.
    /// `is_wanted` gets the text before and after the origin's path.
    pub(crate) fn replace_in(&self, text: &str, is_wanted: impl Fn(&str, &Path, &str) -> bool) -> String {
        let is_in_name = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.');
        let tops: Vec<_> =
            [&self.own].into_iter().chain(&self.origins).filter_map(|top| top.to_str()).collect();
        let mut replaced = String::with_capacity(text.len());
        let mut rest = text;
        while let Some(start) = rest.find('/') {
            replaced += &rest[..start];
            rest = &rest[start..];
            let found = tops.iter().find_map(|top| {
                Some((*top, rest.strip_prefix(*top)?))
                    .filter(|(_, after)| !replaced.ends_with(is_in_name) && !after.starts_with(is_in_name))
            });
            let (kept, after) = found.unwrap_or(("/", &rest[1..]));
            if found.is_some() && is_wanted(&replaced, Path::new(kept), after) {
                replaced += &self.own.to_string_lossy();
            } else {
                replaced += kept;
            }
            rest = after;
        }
        replaced + rest
    }
}

/// Where `path` would be if the directory `from`, which holds it, were at `to`.
pub(crate) fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
}

/// Whether nothing is at this path but, perhaps, an empty mount point.
pub(crate) fn is_vacant(path: &Path) -> bool {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => path.read_dir().is_ok_and(|mut entries| entries.next().is_none()),
        Ok(found) => found.is_file() && found.len() == 0,
        Err(_) => true,
    }
}
