//! The [`Embedder`] trait, and the validation of its output.

use super::vectors::{MAX_DIMENSIONS, Vector};
use crate::{BoxError, async_trait};

pub(super) const BATCH_SIZE: usize = 32;

/// Turns texts into vectors, which point the same way if the texts mean the same.
///
/// # Contract
///
/// - A call has 1 to 32 texts, none blank. A note's have up to 1,600 characters, and a query up to
///   [`MAX_QUERY_CHARS`](super::Notes::MAX_QUERY_CHARS). One that is too long for the model is cut or
///   split, not refused.
/// - It gives one vector for each text, in order. All have the same size, up to 8,192, and any length.
/// - An error makes that search one by keyword, and the next search tries again. The error's text is
///   shown to the model, so it must hold no key.
/// - It sets its own timeouts, and must not block its thread. The future may be dropped at any point.
#[async_trait]
pub trait Embedder: Send + Sync + 'static {
    /// Vectors are stored under this name. It stays the same across restarts, and differs between any
    /// two models whose vectors cannot be compared.
    fn name(&self) -> &str;

    /// The cosine similarity, between 0 and 1, above which this model's texts are related. A passage that
    /// shares no word with the query needs this much for the default minimum score.
    fn threshold(&self) -> f32 {
        0.3
    }

    /// Embeds one batch.
    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>, BoxError>;
}

/// Embeds one batch, and checks that the result meets the trait's contract.
pub(super) async fn embed(
    embedder: &dyn Embedder,
    texts: &[String],
    dimensions: Option<usize>,
) -> Result<Vec<Vector>, BoxError> {
    if texts.is_empty() {
        return Ok(Vec::new());
    }
    let vectors = embedder.embed(texts).await?;
    if vectors.len() != texts.len() {
        return Err(format!("it gave {} vectors for {} texts", vectors.len(), texts.len()).into());
    }
    for vector in &vectors {
        let size = vector.len();
        if !(1..=MAX_DIMENSIONS).contains(&size) {
            return Err(
                format!("it gave a vector of {size} numbers, and 1 to {MAX_DIMENSIONS} are allowed").into()
            );
        } else if let Some(before) = dimensions.filter(|before| *before != size) {
            return Err(format!("it gave a vector of {size} numbers after one of {before}").into());
        } else if !vector.iter().all(|number| number.is_finite()) {
            return Err("it gave a number that is not finite".into());
        }
    }
    Ok(vectors.iter().map(|vector| Vector::new(vector)).collect())
}
