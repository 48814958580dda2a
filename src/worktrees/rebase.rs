//! Moves a worktree's change onto a new base, and marks its conflicts in the files.

use std::collections::BTreeSet;
use std::io::{BufRead as _, BufReader, Read as _};
use std::path::PathBuf;

use super::error::Error;
use super::folder::Folder;
use super::git::Git;
use super::git_dir;
use super::three_way::SIDES;
use super::tree::open_plain;

/// Git merges no larger file.
const MAX_MARKED_BYTES: u64 = 1 << 30;

impl Folder {
    /// Leaves the change uncommitted on `base`, and returns the files that have conflicts. `message` is for any work that
    /// is not committed yet.
    pub(super) async fn move_onto(
        &mut self,
        git: &Git<'_>,
        base: &str,
        message: &str,
    ) -> Result<Vec<PathBuf>, Error> {
        if self.record.parts[0].base != base {
            let work = self.commit(git, message).await?;
            let mut conflicts = BTreeSet::from_iter(self.unresolved());
            for (part, base) in self.commits_in(base).await? {
                let checkout = self.checkout(part);
                let merged = git.merge_trees(&checkout, &work[&part].start, &base, &work[&part].tip).await?;
                let head = checkout.committed_part_of(&base).await?;
                let part = &mut self.record.parts[part];
                conflicts
                    .extend(merged.conflicts.iter().map(|path| part.path.join(path).display().to_string()));
                (part.head, part.base, part.tip, part.moving_to) = (head, base, None, Some(merged.tree));
            }
            self.record.conflicts = conflicts;
            self.write_record()?;
            self.finish_move(git).await?;
        } else if self.record.parts[0].tip.is_some() {
            // The session has worked on this base, so this is no repeat of a move.
            return Ok(self.unresolved().into_iter().map(PathBuf::from).collect());
        }
        Ok(self.record.conflicts.iter().map(PathBuf::from).collect())
    }

    /// Writes the files of a move that is recorded, if there is one.
    pub(super) async fn finish_move(&mut self, git: &Git<'_>) -> Result<(), Error> {
        let mut has_moved = false;
        for part in 0..self.record.parts.len() {
            let Some(tree) = self.record.parts[part].moving_to.take() else { continue };
            let base = &self.record.parts[part].base;
            git_dir::reclaim(&self.checkout(part))?;
            self.write_files(git, part, &tree).await?;
            self.set_head(part, base).await?;
            self.keep_alive(part, base).await?;
            has_moved = true;
        }
        if has_moved { self.write_record() } else { Ok(()) }
    }

    /// The files that still have the markers of a conflict. After a move, the labels tell them from text that only looks
    /// like one.
    pub(super) fn unresolved(&self) -> Vec<String> {
        let has_marker = |path: &str, labels: &[&str]| {
            let is_marker = |line: Vec<u8>| {
                let line = String::from_utf8_lossy(&line);
                (line.starts_with("<<<<<<<") || line.starts_with(">>>>>>>"))
                    && labels.iter().any(|label| line.contains(*label))
            };
            open_plain(&self.top.join(path)).is_ok_and(|file| {
                BufReader::new(file.take(MAX_MARKED_BYTES)).split(b'\n').map_while(Result::ok).any(is_marker)
            })
        };
        let moved = self.record.conflicts.iter().filter(|path| has_marker(path, &SIDES));
        let stopped = self.record.unmerged.iter().filter(|path| has_marker(path, &[" "]));
        BTreeSet::from_iter(moved.chain(stopped).cloned()).into_iter().collect()
    }
}
