//! Hybrid vector and keyword search over a workspace's notes, `MEMORY.md` and `memory/**/*.md`.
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
mod fts_tokens;
mod hooks;
mod index;
mod index_pool;
#[cfg(feature = "local-embeddings")]
mod mini_lm;
mod ranking;
mod search;
mod tools;
mod vectors;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

pub use self::embedder::Embedder;
pub use self::error::Error;
use self::error::IndexError;
use self::files::NotesDir;
pub use self::hooks::{Recall, SaveNotes};
use self::index_pool::{IndexHandle, IndexPool};
#[cfg(feature = "local-embeddings")]
pub use self::mini_lm::MiniLm;
use self::ranking::VectorQuery;
pub use self::search::{Found, Hit, KeywordOnly, Search, Skipped};
pub use self::tools::{MemoryGet, MemorySearch};
use crate::Spec;
use crate::tools::Workspace;

/// The notes of any number of workspaces. Clones share what is loaded.
///
/// Each workspace has an index, which a search first brings up to date. It is only a cache: processes may
/// share it, and one that is deleted, damaged or from another version is built anew.
#[derive(Clone, derive_more::Debug)]
#[debug("Notes({:?})", self.workspace)]
#[doc(alias = "memory")]
pub struct Notes {
    workspace: PathBuf,
    rules: Workspace,
    pool: Arc<IndexPool>,
    embedder: Option<Arc<dyn Embedder>>,
}

impl Notes {
    /// A longer query is refused.
    pub const MAX_QUERY_CHARS: usize = 4_000;

    /// Nothing is opened or created until a search finds notes. The indexes hold the notes' text, so keep
    /// `index_dir` out of agents' reach, and on a local disk.
    pub fn new(default_workspace: impl Into<PathBuf>, index_dir: impl Into<PathBuf>) -> Self {
        let pool = Arc::new(IndexPool::new(index_dir.into()));
        Self { workspace: default_workspace.into(), rules: Workspace::new("."), pool, embedder: None }
    }

    /// Leaves out the notes that `rules` hides from the file tools, and drops them from an existing index. Without this,
    /// only the secrets that every [`Workspace`] hides are left out.
    pub fn hidden_by(self, rules: Workspace) -> Self {
        Self { rules, ..self }
    }

    /// Adds vector search. Every note and every query is sent to the embedder.
    pub fn embedder(self, embedder: impl Embedder) -> Self {
        Self { embedder: Some(Arc::new(embedder)), ..self }
    }

    /// Returns the session's [`Workspace::SETTING`], or the default workspace.
    pub(crate) fn workspace_of<'a>(&'a self, session: &'a Spec) -> &'a Path {
        session.settings.get(Workspace::SETTING).map_or(&self.workspace, Path::new)
    }

    /// Finds the passages that best match `query`, which is plain text with no syntax.
    ///
    /// If the embedder fails, the search falls back to keywords: see [`Found::keyword_only`]. Dropping the future
    /// keeps everything that has been indexed and embedded so far.
    pub async fn search(&self, workspace: &Path, query: &str, options: Search) -> Result<Found, Error> {
        if query.trim().is_empty() {
            return Err(Error::EmptyQuery);
        }
        if query.chars().nth(Self::MAX_QUERY_CHARS).is_some() {
            return Err(Error::LongQuery);
        }
        let found = match self.attempt(workspace, query, options).await {
            // The corrupt index has been removed, so this attempt rebuilds it.
            Err(error) if error.is_corruption() => self.attempt(workspace, query, options).await,
            found => found,
        };
        found.map_err(|error| error.explain(workspace, &self.pool.dir))
    }

    async fn attempt(&self, workspace: &Path, query: &str, options: Search) -> Result<Found, IndexError> {
        let pool = Arc::clone(&self.pool);
        let workspace = workspace.to_owned();
        let rules = self.rules.clone();
        let look = move || {
            let dir = NotesDir::open(&workspace)?;
            let listing = dir.list(&rules)?;
            let handle = pool.handle(dir.path());
            let is_blank = listing.notes.is_empty() && !handle.exists();
            Ok::<_, IndexError>((Arc::new(dir), listing, handle, is_blank))
        };
        let (dir, listing, handle, is_blank) = tokio::task::spawn_blocking(look).await??;
        let mut found = Found { skipped: listing.skipped, ..Found::default() };
        found.keyword_only = self.embedder.is_none().then_some(KeywordOnly::NoEmbedder);
        if is_blank {
            return Ok(found);
        }

        let notes = Arc::new(listing.notes);
        let listed = Arc::clone(&notes);
        let mut stale = handle.run(move |index| index.stale(&listed)).await?;
        while !stale.is_empty() {
            let dir = Arc::clone(&dir);
            stale = handle.run(move |index| index.update_some(&dir, stale)).await?;
        }

        let mut vector_query = None;
        if let Some(embedder) = &self.embedder {
            match embed_query_and_passages(embedder.as_ref(), &handle, query, options).await? {
                Ok(embedded) => vector_query = Some(embedded),
                Err(reason) => found.keyword_only = Some(reason),
            }
        }
        let query = query.to_owned();
        handle
            .run(move |index| {
                (found.hits, found.omitted) = ranking::rank(index, &query, vector_query.as_ref(), options)?;
                // A process that hides other files may have written to the index since it was updated above.
                found.hits.retain(|hit| notes.contains_key(&hit.file));
                found.skipped.extend(index.skipped()?);
                Ok(found)
            })
            .await
    }
}

/// Embeds the query, and then every passage that has no vector yet.
async fn embed_query_and_passages(
    embedder: &dyn Embedder,
    handle: &Arc<IndexHandle>,
    query: &str,
    options: Search,
) -> Result<Result<VectorQuery, KeywordOnly>, IndexError> {
    let start = Instant::now();
    let is_past_deadline = || start.elapsed() >= options.embed_for;
    let query = match embedder::embed(embedder, &[query.to_owned()], None).await {
        Ok(mut vectors) => vectors.remove(0),
        Err(error) => return Ok(Err(KeywordOnly::Failed(error.to_string()))),
    };
    // The vector space includes the dimensions, since a server may change its model and keep the name.
    let space: Arc<str> = format!("{} {}", embedder.name(), query.dimensions()).into();
    let unembedded = || {
        let space = Arc::clone(&space);
        handle.run(move |index| index.unembedded(&space))
    };

    let left = unembedded().await?.len();
    if left > 0 {
        let Some(_lock) = handle.lock_for_embedding(is_past_deadline).await? else {
            return Ok(Err(KeywordOnly::Unfinished(left)));
        };
        let ids = unembedded().await?;
        for (number, batch) in ids.chunks(embedder::BATCH_SIZE).enumerate() {
            if number > 0 && is_past_deadline() {
                return Ok(Err(KeywordOnly::Unfinished(ids.len() - number * embedder::BATCH_SIZE)));
            }
            let batch = batch.to_vec();
            let space = Arc::clone(&space);
            let texts = handle.run(move |index| index.texts(&batch)).await?;
            let vectors = match embedder::embed(embedder, &texts, Some(query.dimensions())).await {
                Ok(vectors) => vectors,
                Err(error) => return Ok(Err(KeywordOnly::Failed(error.to_string()))),
            };
            handle.run(move |index| index.store_vectors(&space, &texts, &vectors)).await?;
        }
    }
    Ok(Ok(VectorQuery { space, query, threshold: embedder.threshold() }))
}
