//! The options and results of a search.

use std::fmt;
use std::time::Duration;

pub(super) const MIN_SCORE: f32 = 0.35;
const MAX_RESULTS: usize = 25;
const MAX_SKIPPED_SHOWN: usize = 3;

/// The options of a search.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "SearchOptions")]
pub struct Search {
    pub(super) max_results: usize,
    pub(super) min_score: f32,
    pub(super) embed_for: Duration,
}

impl Default for Search {
    fn default() -> Self {
        Self { max_results: 6, min_score: MIN_SCORE, embed_for: Duration::from_secs(30) }
    }
}

impl Search {
    /// Sets the maximum number of hits, clamped to between 1 and 25. Default: 6.
    pub fn max_results(self, count: usize) -> Self {
        Self { max_results: count.clamp(1, MAX_RESULTS), ..self }
    }

    /// Sets the minimum score. Default: 0.35, which a passage reaches by containing one rare word of the query.
    pub fn min_score(self, min_score: f32) -> Self {
        Self { min_score, ..self }
    }

    /// Sets how long a search may spend embedding new passages before it falls back to keywords. The next search
    /// continues from there. Default: 30 s.
    pub fn embed_for(self, embed_for: Duration) -> Self {
        Self { embed_for, ..self }
    }
}

/// The result of a search. It displays as `memory_search` shows it to a model.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
#[doc(alias = "SearchResults")]
pub struct Found {
    /// The hits, best first.
    pub hits: Vec<Hit>,
    /// How many more passages reached the minimum score.
    pub omitted: usize,
    /// Why vector search was not used, if it was not.
    pub keyword_only: Option<KeywordOnly>,
    /// The files and directories that could not be searched.
    pub skipped: Vec<Skipped>,
}

/// A passage of a note.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("[{file}, lines {first_line}-{last_line}, score {score:.2}]\n{text}")]
#[non_exhaustive]
pub struct Hit {
    /// Its path within the workspace.
    pub file: String,
    /// The first line, counted from 1.
    pub first_line: usize,
    /// The last line, inclusive.
    pub last_line: usize,
    /// The relevance, from 0 to 1.
    pub score: f32,
    /// The text, in whole lines unless a line is very long.
    pub text: String,
}

/// Why a search was by keyword alone.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum KeywordOnly {
    /// There is no embedder.
    #[display("no embedding model is set")]
    NoEmbedder,
    /// The embedder failed, with this error.
    #[display("the embedding model failed: {}", _0.trim_end_matches('.'))]
    Failed(String),
    /// This many passages were still to be embedded after [`Search::embed_for`].
    #[display("{_0} passages are still to be embedded")]
    Unfinished(usize),
}

/// A file or directory that was not searched.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// Its path within the workspace.
    pub file: String,
    /// Why it was skipped.
    pub reason: String,
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<_> = self.hits.iter().map(Hit::to_string).collect();
        if parts.is_empty() {
            parts.push("No notes match.".into());
        }
        if self.omitted > 0 {
            parts.push(format!("[{} more match.]", self.omitted));
        }
        parts.extend(self.keyword_only.iter().map(|reason| format!("[Keyword search only: {reason}.]")));
        for Skipped { file, reason } in self.skipped.iter().take(MAX_SKIPPED_SHOWN) {
            parts.push(format!("[{file} was not searched: {reason}.]"));
        }
        if self.skipped.len() > MAX_SKIPPED_SHOWN {
            parts.push(format!("[Nor were {} more.]", self.skipped.len() - MAX_SKIPPED_SHOWN));
        }
        f.write_str(&parts.join("\n\n"))
    }
}
