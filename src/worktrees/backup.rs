//! Keeps a copy, in the outermost repository, of the files that a session changed in the nested ones.
//!
//! The branch has only a gitlink for a submodule, and nothing for an untracked repository. Users delete those and clone
//! them again, which would take the only commit of the work with it.

use std::collections::BTreeMap;

use super::commit::Work;
use super::error::Error;
use super::folder::Folder;
use super::tree::Edit;

const MESSAGE: &str = "Files that a worktree changed in nested repositories";

impl Folder {
    pub(super) fn backup_ref(&self) -> String {
        format!("refs/broodline/nested/{}", self.top.file_name().unwrap_or_default().display())
    }

    pub(super) async fn back_up_nested(&self, work: &BTreeMap<usize, Work>) -> Result<(), Error> {
        let outermost = self.checkout(0).users();
        let mut files: Vec<Edit> = Vec::new();
        for (&part, done) in work.range(1..) {
            let mut ids = String::new();
            for difference in &done.change {
                // A repository with another hash function cannot take the object.
                if let Some(entry) = &difference.new
                    && !entry.is_gitlink()
                    && entry.id.len() == self.record.parts[0].base.len()
                {
                    ids += &format!("{}\n", entry.id);
                    files.push((self.record.parts[part].path.join(&difference.path), Some(entry.clone())));
                }
            }
            if !ids.is_empty() {
                let nested = self.checkout(part);
                let pack = nested.git(["pack-objects", "--quiet", "--stdout"]).input(ids).bytes().await?;
                outermost.git(["unpack-objects", "-q"]).input(pack).bytes().await?;
            }
        }
        if files.is_empty() {
            return Ok(());
        }
        let tree = outermost.edit_tree(&outermost.empty_tree().await?, &files).await?;
        outermost.set_ref(&self.backup_ref(), &outermost.commit_tree(&tree, &[], MESSAGE).await?).await
    }
}
