//! Search over a workspace's notes, `MEMORY.md` and `memory/**/*.md`, by meaning and by keyword.
//!
//! ```no_run
//! use broodline::context::memory::{MemoryGet, MemorySearch, Notes, Search};
//!
//! # async fn example(agent: broodline::Agent) -> Result<(), broodline::BoxError> {
//! let notes = Notes::new("workspace", "state/memory");
//! for hit in notes.search("workspace".as_ref(), "the release date", Search::default()).await?.hits {
//!     println!("{}:{}", hit.file, hit.first_line);
//! }
//! let agent = agent.tool(MemorySearch::new(notes.clone())).tool(MemoryGet::new(notes));
//! # Ok(())
//! # }
//! ```

mod chunks;
mod embedder;
mod error;
mod files;
mod hooks;
mod index;
#[cfg(feature = "local-embeddings")]
mod mini_lm;
mod ranking;
mod search;
mod shelf;
mod tools;
mod vectors;
mod words;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

pub use self::embedder::Embedder;
pub use self::error::Error;
use self::error::Fault;
use self::files::Folder;
pub use self::hooks::{Recall, SaveNotes};
#[cfg(feature = "local-embeddings")]
pub use self::mini_lm::MiniLm;
use self::ranking::Meaning;
pub use self::search::{Found, Hit, KeywordOnly, Search, Skipped};
use self::shelf::{Shelf, Slot};
pub use self::tools::{MemoryGet, MemorySearch};
use crate::Spec;
use crate::tools::Workspace;

/// The notes of any number of workspaces. Clones share what is loaded.
///
/// Each workspace has an index, which a search first brings up to date. It is only a cache: processes may
/// share it, and one that is deleted, damaged or from another version is built anew.
#[derive(Clone)]
pub struct Notes {
    workspace: PathBuf,
    rules: Workspace,
    shelf: Arc<Shelf>,
    embedder: Option<Arc<dyn Embedder>>,
}

impl Notes {
    /// A longer query is refused.
    pub const MAX_QUERY_CHARS: usize = 4_000;

    /// Nothing is opened or created until a search finds notes. The indexes hold the notes' text, so keep
    /// `index_folder` out of agents' reach, and on a local disk.
    pub fn new(default_workspace: impl Into<PathBuf>, index_folder: impl Into<PathBuf>) -> Self {
        let shelf = Arc::new(Shelf::new(index_folder.into()));
        Self { workspace: default_workspace.into(), rules: Workspace::new("."), shelf, embedder: None }
    }

    /// Leaves out the notes that `rules` hides from the file tools, and drops them from an existing index. Without this,
    /// only the secrets that every [`Workspace`] hides are left out.
    pub fn hidden_by(self, rules: Workspace) -> Self {
        Self { rules, ..self }
    }

    /// Searches by meaning too. Every note and every query is given to it.
    pub fn embedder(mut self, embedder: impl Embedder) -> Self {
        self.embedder = Some(Arc::new(embedder));
        self
    }

    /// The session's [`Workspace::SETTING`], or else the default.
    pub(crate) fn workspace_of<'a>(&'a self, session: &'a Spec) -> &'a Path {
        session.settings.get(Workspace::SETTING).map_or(&self.workspace, Path::new)
    }

    /// Finds the passages that best match `query`, which is plain text with no syntax.
    ///
    /// An embedder's failure is no error: see [`Found::keyword_only`]. Dropping the future keeps all
    /// that has been indexed and embedded so far.
    pub async fn search(&self, workspace: &Path, query: &str, options: Search) -> Result<Found, Error> {
        if query.trim().is_empty() {
            return Err(Error::EmptyQuery);
        }
        if query.chars().nth(Self::MAX_QUERY_CHARS).is_some() {
            return Err(Error::LongQuery);
        }
        let found = match self.attempt(workspace, query, options).await {
            // The damaged index has been removed.
            Err(fault) if fault.is_damage() => self.attempt(workspace, query, options).await,
            found => found,
        };
        found.map_err(|fault| fault.explain(workspace, self.shelf.folder()))
    }

    async fn attempt(&self, workspace: &Path, query: &str, options: Search) -> Result<Found, Fault> {
        let (shelf, workspace) = (Arc::clone(&self.shelf), workspace.to_owned());
        let rules = self.rules.clone();
        let look = move || {
            let folder = Folder::open(&workspace)?;
            let (listing, slot) = (folder.list(&rules)?, shelf.slot(folder.path()));
            let is_blank = listing.notes.is_empty() && !slot.exists();
            Ok::<_, Fault>((Arc::new(folder), listing, slot, is_blank))
        };
        let (folder, listing, slot, is_blank) = tokio::task::spawn_blocking(look).await??;
        let mut found = Found { skipped: listing.skipped, ..Found::default() };
        found.keyword_only = self.embedder.is_none().then_some(KeywordOnly::NoEmbedder);
        if is_blank {
            return Ok(found);
        }

        let notes = Arc::new(listing.notes);
        let listed = Arc::clone(&notes);
        let mut stale = slot.run(move |index| index.stale(&listed)).await?;
        while !stale.is_empty() {
            let folder = Arc::clone(&folder);
            stale = slot.run(move |index| index.update_some(&folder, stale)).await?;
        }

        let mut meaning = None;
        if let Some(embedder) = &self.embedder {
            match understand(embedder.as_ref(), &slot, query, options).await? {
                Ok(understood) => meaning = Some(understood),
                Err(reason) => found.keyword_only = Some(reason),
            }
        }
        let query = query.to_owned();
        slot.run(move |index| {
            (found.hits, found.omitted) = ranking::rank(index, &query, meaning.as_ref(), options)?;
            // A process that hides other files may have written to the index since it was updated above.
            found.hits.retain(|hit| notes.contains_key(&hit.file));
            found.skipped.extend(index.skipped()?);
            Ok(found)
        })
        .await
    }
}

/// Embeds the query, and then whatever the index lacks for comparing it.
async fn understand(
    embedder: &dyn Embedder,
    slot: &Arc<Slot>,
    query: &str,
    options: Search,
) -> Result<Result<Meaning, KeywordOnly>, Fault> {
    let start = Instant::now();
    let is_late = || start.elapsed() >= options.embed_for;
    let query = match embedder::embed(embedder, &[query.to_owned()], None).await {
        Ok(mut vectors) => vectors.remove(0),
        Err(error) => return Ok(Err(KeywordOnly::Failed(error.to_string()))),
    };
    // With the size, since a server may change its model and keep the name.
    let space: Arc<str> = format!("{} {}", embedder.name(), query.dimensions()).into();
    let unembedded = || {
        let space = Arc::clone(&space);
        slot.run(move |index| index.unembedded(&space))
    };

    let left = unembedded().await?.len();
    if left > 0 {
        let Some(_alone) = slot.turn_to_embed(is_late).await? else {
            return Ok(Err(KeywordOnly::Unfinished(left)));
        };
        let ids = unembedded().await?;
        for (number, batch) in ids.chunks(embedder::BATCH).enumerate() {
            if number > 0 && is_late() {
                return Ok(Err(KeywordOnly::Unfinished(ids.len() - number * embedder::BATCH)));
            }
            let (batch, space) = (batch.to_vec(), Arc::clone(&space));
            let texts = slot.run(move |index| index.texts(&batch)).await?;
            let vectors = match embedder::embed(embedder, &texts, Some(query.dimensions())).await {
                Ok(vectors) => vectors,
                Err(error) => return Ok(Err(KeywordOnly::Failed(error.to_string()))),
            };
            slot.run(move |index| index.keep(&space, &texts, &vectors)).await?;
        }
    }
    Ok(Ok(Meaning { space, query, threshold: embedder.threshold() }))
}

impl fmt::Debug for Notes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notes").field("workspace", &self.workspace).finish_non_exhaustive()
    }
}
