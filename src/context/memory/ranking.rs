//! Scores every passage: 0.7 for its meaning and 0.3 for its words, each on a fixed scale from 0 to 1.
//!
//! BM25 is summed here from FTS5's postings. FTS5's own `bm25()` has no upper bound to scale by, and gives no
//! weight to a word that half of the passages have, which with two passages is every word.

use std::sync::Arc;

use super::chunks::FULL_SIZE;
use super::error::Fault;
use super::index::{Index, Passage};
use super::search::MIN_SCORE;
use super::vectors::Vector;
use super::{Hit, Search};

const MEANING_WEIGHT: f32 = 0.7;
/// BM25's constants: how soon a word's repeats stop counting, and how much a passage's size counts.
const K1: f32 = 1.2;
const B: f32 = 0.5;
/// A word is rare if no more passages than this have it.
const RARE: usize = 5;
/// Once this many occurrences are read, the query's commoner words are left out. They weigh the least.
const MAX_OCCURRENCES: usize = 200_000;

/// A query as an embedder understood it.
pub(super) struct Meaning {
    pub(super) space: Arc<str>,
    pub(super) query: Vector,
    pub(super) threshold: f32,
}

#[derive(Clone, Copy)]
struct Keywords {
    /// 1 is for a full passage that has each word of the query once.
    share: f32,
    /// How many passages have the rarest of the query's words that this one has.
    rarity: u32,
}

struct Match {
    id: i64,
    score: f32,
    /// The score before any lift, which orders those that were lifted.
    blend: f32,
    rarity: u32,
}

/// The hits, and how many more passages match.
pub(super) fn rank(
    index: &mut Index,
    query: &str,
    meaning: Option<&Meaning>,
    options: Search,
) -> Result<(Vec<Hit>, usize), Fault> {
    let passages = index.passages()?;
    let keywords = bm25(index, &passages, query)?;
    let closeness = meaning.map(|meaning| meaning.closeness(index, &passages)).transpose()?;

    let score = |(position, Keywords { share, rarity }): (usize, Keywords)| {
        let by_words = if share > 0.0 { share.tanh() } else { 0.0 };
        let blend = closeness.as_ref().map_or(by_words, |closeness| {
            MEANING_WEIGHT * closeness[position] + (1.0 - MEANING_WEIGHT) * by_words
        });
        // An embedder makes little of a name or a code, and must not sink what keywords alone would find.
        let is_lifted = by_words >= MIN_SCORE || rarity as usize <= RARE;
        let score = if is_lifted { blend.max(MIN_SCORE) } else { blend };
        (score > 0.0 && score >= options.min_score).then(|| Match {
            id: passages[position].id,
            score,
            blend,
            rarity,
        })
    };
    let matches: Vec<_> = keywords.into_iter().enumerate().filter_map(score).collect();
    let omitted = matches.len().saturating_sub(options.max_results);
    let hits = best(matches, options.max_results).into_iter().map(|it| index.hit(it.id, it.score));
    Ok((hits.filter_map(Result::transpose).collect::<Result<_, _>>()?, omitted))
}

/// The last of several seats is kept for the query's rarest word, if no better match has it.
fn best(mut matches: Vec<Match>, seats: usize) -> Vec<Match> {
    let order = |a: &Match, b: &Match| {
        b.score.total_cmp(&a.score).then(b.blend.total_cmp(&a.blend)).then(a.id.cmp(&b.id))
    };
    if matches.len() > seats {
        let (better, last, worse) = matches.select_nth_unstable_by(seats - 1, order);
        let rarest_seated = better.iter().fold(last.rarity, |rarest, it| rarest.min(it.rarity));
        let rarer = worse.iter_mut().filter(|it| seats > 1 && it.rarity < rarest_seated);
        if let Some(rarest) = rarer.min_by(|a, b| a.rarity.cmp(&b.rarity).then(order(a, b))) {
            std::mem::swap(last, rarest);
        }
        matches.truncate(seats);
    }
    matches.sort_unstable_by(order);
    matches
}

fn bm25(index: &Index, passages: &[Passage], query: &str) -> Result<Vec<Keywords>, Fault> {
    let mut scores = vec![Keywords { share: 0.0, rarity: u32::MAX }; passages.len()];
    let (mut whole, mut read) = (f32::MIN_POSITIVE, 0);
    for term in index.terms(query)? {
        if read > 0 && read + term.occurrences > MAX_OCCURRENCES {
            break;
        }
        read += term.occurrences;
        let holders = holders(passages, &index.occurrences(&term)?);
        // A word that no passage has weighs as the rarest does.
        let weight = ((passages.len() as f32 + 1.0) / (holders.len().max(1) as f32 + 0.5)).ln();
        whole += weight;
        for &(position, count) in &holders {
            let fullness = passages[position].size as f32 / FULL_SIZE as f32;
            let score = &mut scores[position];
            score.share += weight * count * (K1 + 1.0) / (count + K1 * (1.0 - B + B * fullness));
            score.rarity = score.rarity.min(holders.len() as u32);
        }
    }
    scores.iter_mut().for_each(|score| score.share /= whole);
    Ok(scores)
}

/// The position of each passage that has a word, and how often it has it.
fn holders(passages: &[Passage], occurrences: &[i64]) -> Vec<(usize, f32)> {
    let holder = |run: &[i64]| {
        let position = passages.binary_search_by_key(&run[0], |passage| passage.id).ok()?;
        Some((position, run.len() as f32))
    };
    occurrences.chunk_by(i64::eq).filter_map(holder).collect()
}

impl Meaning {
    /// Puts the embedder's threshold at 0.5, which with no word in common is the default minimum score.
    fn closeness(&self, index: &mut Index, passages: &[Passage]) -> Result<Vec<f32>, Fault> {
        let threshold = self.threshold.clamp(0.01, 0.99);
        let (above, below) = (0.5 / (1.0 - threshold), 0.5 / threshold.min(1.0 - threshold));
        let scale = |cosine: f32| {
            let slope = if cosine > threshold { above } else { below };
            (0.5 + (cosine - threshold) * slope).clamp(0.0, 1.0)
        };
        Ok(index.matrix(&self.space)?.cosines(passages, &self.query).map(scale).collect())
    }
}
