//! Scores every passage with a weight of 0.7 for vector similarity and 0.3 for keywords, each on a scale from 0 to
//! 1.
//!
//! BM25 is summed here from FTS5's postings. FTS5's own `bm25()` has no upper bound to scale by, and gives no
//! weight to a word that half of the passages have, which with two passages is every word.

use std::sync::Arc;

use super::chunks::{FULL_SIZE, Passage};
use super::error::IndexError;
use super::index::Index;
use super::search::MIN_SCORE;
use super::vectors::Vector;
use super::{Hit, Search};

const VECTOR_WEIGHT: f32 = 0.7;
/// BM25's constants: how soon a word's repeats stop counting, and how much a passage's size counts.
const K1: f32 = 1.2;
const B: f32 = 0.5;
/// A word is rare if no more passages than this have it.
const RARE: usize = 5;
/// Once this many occurrences are read, the query's more common words are ignored, since they weigh the least.
const MAX_OCCURRENCES: usize = 200_000;

/// An embedded query, with what is needed to score passages against it.
pub(super) struct VectorQuery {
    pub(super) space: Arc<str>,
    pub(super) query: Vector,
    pub(super) threshold: f32,
}

#[derive(Clone, Copy)]
struct Keywords {
    /// The normalized BM25 score, which is 1 for a full-size passage that has each query word once.
    share: f32,
    /// How many passages have the rarest of the query's words that this one has.
    rarity: u32,
}

struct Match {
    id: i64,
    score: f32,
    /// The score before any boost, which breaks ties between boosted passages.
    blend: f32,
    rarity: u32,
}

/// Returns the hits, and the number of further passages that match.
pub(super) fn rank(
    index: &mut Index,
    query: &str,
    vector_query: Option<&VectorQuery>,
    options: Search,
) -> Result<(Vec<Hit>, usize), IndexError> {
    let passages = index.passages()?;
    let keywords = bm25(index, &passages, query)?;
    let similarity =
        vector_query.map(|vector_query| vector_query.similarity(index, &passages)).transpose()?;

    let score = |(position, Keywords { share, rarity }): (usize, Keywords)| {
        let keyword_score = if share > 0.0 { share.tanh() } else { 0.0 };
        let blend = similarity.as_ref().map_or(keyword_score, |similarity| {
            VECTOR_WEIGHT * similarity[position] + (1.0 - VECTOR_WEIGHT) * keyword_score
        });
        // Embeddings handle names and codes poorly, so they must not hide what keywords alone would find.
        let is_boosted = keyword_score >= MIN_SCORE || rarity as usize <= RARE;
        let score = if is_boosted { blend.max(MIN_SCORE) } else { blend };
        let id = passages[position].id;
        (score > 0.0 && score >= options.min_score).then_some(Match { id, score, blend, rarity })
    };
    let matches: Vec<_> = keywords.into_iter().enumerate().filter_map(score).collect();
    let omitted = matches.len().saturating_sub(options.max_results);
    let hits = best(matches, options.max_results).into_iter().map(|it| index.hit(it.id, it.score));
    Ok((hits.filter_map(Result::transpose).collect::<Result<_, _>>()?, omitted))
}

/// Keeps the best matches. The last slot goes to the query's rarest word, if no better match has it.
fn best(mut matches: Vec<Match>, limit: usize) -> Vec<Match> {
    let order = |a: &Match, b: &Match| {
        b.score.total_cmp(&a.score).then(b.blend.total_cmp(&a.blend)).then(a.id.cmp(&b.id))
    };
    if matches.len() > limit {
        let (better, last, worse) = matches.select_nth_unstable_by(limit - 1, order);
        let rarest_kept = better.iter().fold(last.rarity, |rarest, it| rarest.min(it.rarity));
        let rarer = worse.iter_mut().filter(|it| limit > 1 && it.rarity < rarest_kept);
        if let Some(rarest) = rarer.min_by(|a, b| a.rarity.cmp(&b.rarity).then(order(a, b))) {
            std::mem::swap(last, rarest);
        }
        matches.truncate(limit);
    }
    matches.sort_unstable_by(order);
    matches
}

fn bm25(index: &Index, passages: &[Passage], query: &str) -> Result<Vec<Keywords>, IndexError> {
    let mut scores = vec![Keywords { share: 0.0, rarity: u32::MAX }; passages.len()];
    let mut whole = f32::MIN_POSITIVE;
    let mut read = 0;
    for term in index.terms(query)? {
        if read > 0 && read + term.occurrences > MAX_OCCURRENCES {
            break;
        }
        read += term.occurrences;
        let postings = postings(passages, &index.occurrences(&term)?);
        // A word that no passage has weighs as the rarest does.
        let weight = ((passages.len() as f32 + 1.0) / (postings.len().max(1) as f32 + 0.5)).ln();
        whole += weight;
        for &(position, count) in &postings {
            let fullness = passages[position].size as f32 / FULL_SIZE as f32;
            let score = &mut scores[position];
            score.share += weight * count * (K1 + 1.0) / (count + K1 * (1.0 - B + B * fullness));
            score.rarity = score.rarity.min(postings.len() as u32);
        }
    }
    scores.iter_mut().for_each(|score| score.share /= whole);
    Ok(scores)
}

/// Returns the position of each passage that has a word, and the word's count in it.
fn postings(passages: &[Passage], occurrences: &[i64]) -> Vec<(usize, f32)> {
    let posting = |run: &[i64]| {
        let position = passages.binary_search_by_key(&run[0], |passage| passage.id).ok()?;
        Some((position, run.len() as f32))
    };
    occurrences.chunk_by(i64::eq).filter_map(posting).collect()
}

impl VectorQuery {
    /// Scales cosines so that the embedder's threshold maps to 0.5. With no word in common, that gives the default
    /// minimum score.
    fn similarity(&self, index: &mut Index, passages: &[Passage]) -> Result<Vec<f32>, IndexError> {
        let threshold = self.threshold.clamp(0.01, 0.99);
        let above = 0.5 / (1.0 - threshold);
        let below = 0.5 / threshold.min(1.0 - threshold);
        let scale = |cosine: f32| {
            let slope = if cosine > threshold { above } else { below };
            (0.5 + (cosine - threshold) * slope).clamp(0.0, 1.0)
        };
        Ok(index.matrix(&self.space)?.cosines(passages, &self.query).map(scale).collect())
    }
}
