//! BERT's forward pass, in this model's shape, for one sequence with no padding.

use std::path::Path;

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{LayerNorm, Linear, VarBuilder, layer_norm, linear};

use crate::BoxError;

pub(super) const WIDTH: usize = 384;
const INNER_WIDTH: usize = 1_536;
const HEADS: usize = 12;
const LAYERS: usize = 6;
const VOCABULARY: usize = 30_522;
const POSITIONS: usize = 512;
const EPSILON: f64 = 1e-12;

pub(super) struct Bert {
    words: Tensor,
    /// With the embedding of the first segment added, since there is no other.
    positions: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    merge: Linear,
    merge_norm: LayerNorm,
    widen: Linear,
    narrow: Linear,
    narrow_norm: LayerNorm,
}

impl Bert {
    pub(super) fn load(file: &Path) -> std::result::Result<Self, BoxError> {
        let weights = VarBuilder::from_buffered_safetensors(std::fs::read(file)?, DType::F32, &Device::Cpu)?;
        if weights.contains_tensor(&format!("encoder.layer.{LAYERS}.output.dense.weight")) {
            return Err(format!("it has more than {LAYERS} layers, so it is another model").into());
        }
        let table = |name, rows| weights.get((rows, WIDTH), &format!("embeddings.{name}_embeddings.weight"));
        let layers = (0..LAYERS).map(|number| Layer::load(&weights.pp("encoder.layer").pp(number)));
        Ok(Self {
            words: table("word", VOCABULARY)?,
            positions: table("position", POSITIONS)?.broadcast_add(&table("token_type", 2)?.get(0)?)?,
            norm: layer_norm(WIDTH, EPSILON, weights.pp("embeddings.LayerNorm"))?,
            layers: layers.collect::<Result<_>>()?,
        })
    }

    /// Returns one row of hidden states for each token.
    pub(super) fn forward(&self, tokens: &[u32]) -> Result<Tensor> {
        let words = self.words.embedding(&Tensor::new(tokens, &Device::Cpu)?)?;
        let states = self.norm.forward(&(words + self.positions.narrow(0, 0, tokens.len())?)?)?;
        self.layers.iter().try_fold(states, |states, layer| layer.forward(&states))
    }
}

impl Layer {
    fn load(weights: &VarBuilder<'_>) -> Result<Self> {
        Ok(Self {
            query: linear(WIDTH, WIDTH, weights.pp("attention.self.query"))?,
            key: linear(WIDTH, WIDTH, weights.pp("attention.self.key"))?,
            value: linear(WIDTH, WIDTH, weights.pp("attention.self.value"))?,
            merge: linear(WIDTH, WIDTH, weights.pp("attention.output.dense"))?,
            merge_norm: layer_norm(WIDTH, EPSILON, weights.pp("attention.output.LayerNorm"))?,
            widen: linear(WIDTH, INNER_WIDTH, weights.pp("intermediate.dense"))?,
            narrow: linear(INNER_WIDTH, WIDTH, weights.pp("output.dense"))?,
            narrow_norm: layer_norm(WIDTH, EPSILON, weights.pp("output.LayerNorm"))?,
        })
    }

    fn forward(&self, states: &Tensor) -> Result<Tensor> {
        let states = self.merge_norm.forward(&(self.merge.forward(&self.attend(states)?)? + states)?)?;
        let inner = self.widen.forward(&states)?.gelu_erf()?;
        self.narrow_norm.forward(&(self.narrow.forward(&inner)? + states)?)
    }

    fn attend(&self, states: &Tensor) -> Result<Tensor> {
        let tokens = states.dim(0)?;
        let head_width = WIDTH / HEADS;
        let by_head = |projection: &Linear| {
            projection.forward(states)?.reshape((tokens, HEADS, head_width))?.transpose(0, 1)?.contiguous()
        };
        let query = (by_head(&self.query)? / (head_width as f64).sqrt())?;
        let attention = candle_nn::ops::softmax_last_dim(&query.matmul(&by_head(&self.key)?.t()?)?)?;
        attention.matmul(&by_head(&self.value)?)?.transpose(0, 1)?.reshape((tokens, WIDTH))
    }
}
