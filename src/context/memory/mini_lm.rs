//! An embedding model that runs in this process.

mod bert;
mod hub;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokenizers::Tokenizer;
use tokio::sync::OnceCell;

use self::bert::Bert;
use super::Embedder;
use crate::{BoxError, async_trait};

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";

/// The model was made for 256 tokens, of which these two mark the start and the end.
const WINDOW: usize = 254;
const START: u32 = 101;
const END: u32 = 102;

/// The English embedding model sentence-transformers/all-MiniLM-L6-v2, run on this machine's processor.
///
/// It is loaded on first use. A text that is longer than its window is read in parts, and all of them count.
#[derive(derive_more::Debug)]
#[debug("MiniLm({:?})", self.dir)]
pub struct MiniLm {
    dir: PathBuf,
    hub: Option<String>,
    model: OnceCell<Arc<Model>>,
}

struct Model {
    tokenizer: Tokenizer,
    bert: Bert,
}

impl MiniLm {
    /// Where the model is published.
    pub const HUB: &str = "https://huggingface.co";

    /// From a directory that has this model's `tokenizer.json` and `model.safetensors`.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), hub: None, model: OnceCell::new() }
    }

    /// If the directory lacks those files, fetches them (91 MB) from [`HUB`](Self::HUB) or a mirror of it. They
    /// are of a fixed revision, and are checked against its digests.
    pub fn fetch_from(self, hub: impl Into<String>) -> Self {
        Self { hub: Some(hub.into()), ..self }
    }

    async fn load(&self) -> Result<Arc<Model>, BoxError> {
        if let Some(hub) = &self.hub {
            hub::fetch_missing(hub, &self.dir).await?;
        }
        let dir = self.dir.clone();
        tokio::task::spawn_blocking(move || Model::load(&dir).map(Arc::new)).await?
    }
}

#[async_trait]
impl Embedder for MiniLm {
    fn name(&self) -> &str {
        MODEL
    }

    fn threshold(&self) -> f32 {
        0.25
    }

    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>, BoxError> {
        let model = self.model.get_or_try_init(|| self.load()).await?;
        let mut vectors = Vec::new();
        // One at a time, so that none is padded and a dropped call soon stops.
        for text in texts {
            let model = Arc::clone(model);
            let text = text.clone();
            vectors.push(tokio::task::spawn_blocking(move || model.embed(&text)).await??);
        }
        Ok(vectors)
    }
}

impl Model {
    fn load(dir: &Path) -> Result<Self, BoxError> {
        let explain =
            |name, error: BoxError| format!("{} cannot be loaded: {error}", dir.join(name).display());
        let mut tokenizer = Tokenizer::from_file(dir.join(TOKENIZER)).map_err(|it| explain(TOKENIZER, it))?;
        tokenizer.with_padding(None).with_truncation(None)?;
        Ok(Self { tokenizer, bert: Bert::load(&dir.join(WEIGHTS)).map_err(|it| explain(WEIGHTS, it))? })
    }

    /// Returns the mean over all tokens, normalized to unit length.
    fn embed(&self, text: &str) -> Result<Vec<f32>, BoxError> {
        let encoding = self.tokenizer.encode_fast(text, false)?;
        let tokens = encoding.get_ids();
        let parts = tokens.len().div_ceil(WINDOW).max(1);
        let mut sum = vec![0.0; bert::WIDTH];
        for part in 0..parts {
            let window = &tokens[tokens.len() * part / parts..tokens.len() * (part + 1) / parts];
            let states = self.bert.forward(&[&[START], window, &[END]].concat())?;
            sum.iter_mut().zip(states.sum(0)?.to_vec1::<f32>()?).for_each(|(sum, number)| *sum += number);
        }
        let length = sum.iter().map(|number| number * number).sum::<f32>().sqrt();
        Ok(sum.iter().map(|number| number / length).collect())
    }
}
