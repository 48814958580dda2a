//! The secrets in a workspace: untracked `.env` files and private keys, and what the user's patterns name.
//!
//! They come and go while agents work, so the workspace is scanned before each command and each search.

mod authored;
mod names;
mod patterns;
mod tracked;
mod walk;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::authored::Authored;
use self::patterns::Patterns;
pub(super) use self::tracked::IndexSnapshot;
use self::tracked::Tracked;
use self::walk::{Match, Walker};
use super::bounds::is_within;
use super::layout::Cover;
use super::{Bounds, Repository};

/// A command finds this in place of a secret. It is a comment in a `.env` file, so programs that load one still start.
pub(super) const PLACEHOLDER: &str =
    "# The sandbox hides this secret file. The user can open it by naming it in `[sandbox] read`.\n";

/// A state folder in a workspace may be another process's, or left from before the state moved out.
pub(super) const STATE_FOLDER: &str = ".broodline";

/// A workspace whose scan looks at more entries than this is not scanned again for every file that a tool opens.
const LARGE_TREE_FOLDERS: usize = 100;
const LARGE_TREE_SCAN_LIFETIME: Duration = Duration::from_secs(10);

/// Each hidden path, with its links followed, and what a command finds there.
pub(super) type Found = BTreeMap<PathBuf, Cover>;

#[derive(Debug, Default)]
pub(crate) struct Secrets {
    patterns: Patterns,
    pub(super) authored: Authored,
    walker: Walker,
    tracked: Tracked,
    /// A command can write to git's index and remove links, so neither may turn a known secret into an ordinary file.
    known: Mutex<BTreeSet<PathBuf>>,
    /// The scans of large trees, by their root and what was opened in them.
    recent: Mutex<HashMap<ScanKey, (Instant, Arc<Found>)>>,
}

type ScanKey = (PathBuf, Vec<PathBuf>);

/// A folder that a command sees, with the folder in it that patterns start from.
struct Tree {
    top: PathBuf,
    base: PathBuf,
}

impl Secrets {
    /// These secrets, and what one more pattern in the syntax of `.gitignore` matches.
    pub(crate) fn and_matching(&self, pattern: &str) -> Result<Self, ignore::Error> {
        let mut patterns = self.patterns.clone();
        patterns.add(pattern)?;
        Ok(Self { patterns, ..Self::default() })
    }

    /// These secrets, with the patterns also starting from this directory.
    pub(crate) fn anchored_at(&self, anchor: PathBuf) -> Self {
        let mut patterns = self.patterns.clone();
        patterns.anchor = Some(anchor);
        Self { patterns, ..Self::default() }
    }

    /// Scans the workspace and the rest of its repository. It blocks.
    pub(super) fn find(&self, bounds: &Bounds, root: &Path) -> Arc<Found> {
        let trees = trees(root);
        let mut suspects = BTreeSet::new();
        let mut named = BTreeSet::new();
        let mut folders = 0;
        for tree in &trees {
            let patterns = self.patterns.matcher(&tree.top, tree.base.clone());
            folders += self.walker.walk(&tree.top, &patterns, |path, kind| match kind {
                Match::Pattern => named.extend(path.canonicalize()),
                Match::Name => suspects.extend(names::secret_at(&path)),
                Match::Content => drop(suspects.insert(path)),
            });
        }
        for top in self.opened_below_anchor(bounds, &trees) {
            folders += self.walker.walk(top, &self.patterns.matcher(top, top.into()), |path, kind| {
                if matches!(kind, Match::Pattern) {
                    named.extend(path.canonicalize());
                }
            });
        }
        let is_open = |path: &Path| bounds.opens(path, trees.iter().map(|tree| tree.base.as_path()));
        named.retain(|path| path != root && !bounds.opened.contains(path));
        let mut found = self.untracked(suspects, &trees);
        found.retain(|path, _| !is_open(path));
        named.extend(hard_links(found.keys().chain(&named).chain(&bounds.hidden), &trees));
        named.retain(|path| !found.contains_key(path));
        let in_git = self.tracked.listed(&named);
        for path in named {
            // Git would commit a blank as a change, but leaves alone what it cannot open.
            if !in_git.contains(&path) {
                found.insert(path, Cover::Blank);
            } else if !bounds.shows_tracked {
                found.insert(path, Cover::Denied);
            }
        }

        let found = Arc::new(found);
        let mut recent = self.recent.lock();
        recent.retain(|_, (scanned, _)| scanned.elapsed() < LARGE_TREE_SCAN_LIFETIME);
        if folders > LARGE_TREE_FOLDERS && !bounds.shows_tracked {
            recent.insert((root.into(), bounds.opened.clone()), (Instant::now(), Arc::clone(&found)));
        }
        found
    }

    /// The directories outside the trees that the user has opened, and in which the patterns hold through their anchor.
    fn opened_below_anchor<'a>(&'a self, bounds: &'a Bounds, trees: &[Tree]) -> Vec<&'a Path> {
        let Some(anchor) = self.patterns.anchor.as_ref().filter(|_| !self.patterns.is_empty()) else {
            return Vec::new();
        };
        let tops =
            bounds.opened.iter().map(|opened| if anchor.starts_with(opened) { anchor } else { opened });
        tops.filter(|top| top.starts_with(anchor) && !trees.iter().any(|tree| top.starts_with(&tree.top)))
            .map(PathBuf::as_path)
            .collect()
    }

    /// The secrets that a path is, or is in. `given` is the path before its links were followed. It blocks.
    pub(super) fn covering(&self, bounds: &Bounds, root: &Path, given: &Path, real: &Path) -> Vec<PathBuf> {
        // An earlier scan can only have missed a new link from a secret's name to a file with an ordinary one.
        let is_suspect = has_secrets_name(given)
            || has_secrets_name(real)
            || names::is_key_at(real)
            || real.metadata().is_ok_and(|it| it.is_file() && it.nlink() > 1);
        let recent = self.recent.lock().get(&(root.to_owned(), bounds.opened.clone())).cloned();
        let found = match recent {
            Some((scanned, found)) if !is_suspect && scanned.elapsed() < LARGE_TREE_SCAN_LIFETIME => found,
            _ => self.find(bounds, root),
        };
        let scanned = found.keys().map(PathBuf::as_path).filter(|secret| is_within(real, secret));
        // A pattern holds for a file that does not exist yet, too.
        let named = self.named_above(root, real).filter(|named| !bounds.opened.iter().any(|it| it == named));
        scanned.chain(named).map(PathBuf::from).collect()
    }

    /// The highest folder or file on the way from the root to this path that a pattern names.
    fn named_above<'a>(&self, root: &Path, path: &'a Path) -> Option<&'a Path> {
        let repository = if self.patterns.is_empty() { None } else { Repository::of(root) };
        let top = repository.as_ref().map_or(root, |repository| &repository.checkouts[0]);
        let patterns = self.patterns.matcher(top, root.into());
        let below_root = path.ancestors().take_while(|above| *above != root && above.starts_with(root));
        below_root.filter(|above| walk::is_named(above, *above != path || path.is_dir(), &patterns)).last()
    }

    /// Those of these files that git does not track, with the secrets that earlier scans found.
    fn untracked(&self, mut suspects: BTreeSet<PathBuf>, trees: &[Tree]) -> Found {
        let known = {
            let mut known = self.known.lock();
            known.retain(|path| path.symlink_metadata().is_ok_and(|it| it.is_file()));
            known.clone()
        };
        suspects.extend(
            known.iter().filter(|path| trees.iter().any(|tree| path.starts_with(&tree.top))).cloned(),
        );
        for path in self.tracked.with_content(&suspects) {
            // No command can put a secret's content in the index, since none has seen it.
            if !known.contains(&path) || tracked::is_unchanged(&path) {
                self.known.lock().remove(&path);
                suspects.remove(&path);
            }
        }
        suspects.retain(|path| known.contains(path) || !self.authored.includes(path));
        self.known.lock().extend(suspects.iter().cloned());
        suspects.into_iter().map(|path| (path, Cover::Blank)).collect()
    }
}

/// Whether its name is one that a `.env` file or a private key could have.
pub(super) fn has_secrets_name(path: &Path) -> bool {
    path.file_name().is_some_and(names::is_suspect)
}

/// The workspace's checkout, and for a worktree the main one too.
fn trees(root: &Path) -> Vec<Tree> {
    let checkouts =
        Repository::of(root).map_or_else(|| vec![root.to_owned()], |repository| repository.checkouts);
    let prefix = root.strip_prefix(&checkouts[0]).unwrap_or(root).to_owned();
    let mut trees: Vec<_> = checkouts.into_iter().map(|top| Tree { base: top.join(&prefix), top }).collect();
    trees.dedup_by(|a, b| a.top == b.top);
    trees
}

/// Every name of those of these files that have several. Few secrets do, so this walk is rarely made.
fn hard_links<'a>(files: impl Iterator<Item = &'a PathBuf>, trees: &[Tree]) -> Vec<PathBuf> {
    let linked: Vec<_> = files
        .filter_map(|path| path.metadata().ok())
        .filter(|it| it.is_file() && it.nlink() > 1)
        .map(|it| (it.dev(), it.ino()))
        .collect();
    if linked.is_empty() {
        return Vec::new();
    }
    trees.iter().flat_map(|tree| walk::names_of(&tree.top, &linked)).collect()
}
