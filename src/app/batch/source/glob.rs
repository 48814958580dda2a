//! Listing the files of the workspace that match some globs.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use ignore::WalkBuilder;
use serde_json::Value;

use super::item::Item;
use crate::app::batch::error::{Error, RowError};

pub(in crate::app::batch) struct Globs {
    pub(super) workspace: PathBuf,
    matchers: Vec<GlobMatcher>,
}

impl Globs {
    pub(super) fn new(globs: &[String], workspace: PathBuf) -> Result<Self, Error> {
        let mut matchers = Vec::new();
        for glob in globs {
            let within = Path::new(glob).strip_prefix(&workspace).ok().and_then(Path::to_str).unwrap_or(glob);
            if within.starts_with('/') || within.split('/').any(|part| part == "..") {
                return Err(Error::GlobLeavesWorkspace { glob: glob.clone(), workspace });
            }
            match GlobBuilder::new(within.trim_start_matches("./")).literal_separator(true).build() {
                Ok(built) => matchers.push(built.compile_matcher()),
                Err(error) => {
                    return Err(Error::InvalidGlob { glob: glob.clone(), cause: error.kind().to_string() });
                }
            }
        }
        Ok(Self { workspace, matchers })
    }

    pub(super) fn patterns(&self) -> Vec<String> {
        self.matchers.iter().map(|matcher| matcher.glob().glob().into()).collect()
    }

    /// Yields each file once, glob by glob, and in the order of their names within each glob.
    pub(super) fn files(&self) -> impl Iterator<Item = Item> {
        (0..self.matchers.len()).flat_map(move |index| self.files_of(index))
    }

    fn files_of(&self, index: usize) -> impl Iterator<Item = Item> {
        let parts = Path::new(self.matchers[index].glob().glob()).iter();
        let fixed: PathBuf =
            parts.take_while(|part| !part.to_string_lossy().contains(['*', '?', '[', '{', '\\'])).collect();
        let start = self.workspace.join(fixed);
        let walk = start.exists().then(|| WalkBuilder::new(start).sort_by_file_name(Ord::cmp).build());
        walk.into_iter().flatten().filter_map(move |entry| {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    let error = Some(RowError::Unlistable { cause: error.to_string() });
                    return Some(Item { line: None, value: Value::Null, error });
                }
            };
            let path = entry.path().strip_prefix(&self.workspace).ok()?;
            let first_match = self.matchers.iter().position(|matcher| matcher.is_match(path));
            (first_match == Some(index) && entry.path().is_file()).then(|| Item {
                line: None,
                value: path.to_string_lossy().into(),
                error: path.to_str().is_none().then(|| RowError::NameNotUtf8 { path: path.into() }),
            })
        })
    }
}
