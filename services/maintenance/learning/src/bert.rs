//! The forward pass of a BERT encoder.
//!
//! A batch is its sentences' tokens end to end, with no padding: tickets are a few words long, and
//! padding would be most of the work.

use std::ops::Range;

use anyhow::{Result, ensure};
use ndarray::{Array1, Array2, Axis, s};
use serde::Deserialize;

use crate::linear::Linear;
use crate::weights::Weights;

/// The fields of a model's `config.json` that its forward pass needs.
#[derive(Deserialize)]
pub(crate) struct Config {
    model_type: String,
    hidden_act: String,
    pub hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    pub max_position_embeddings: usize,
    layer_norm_eps: f32,
}

struct LayerNorm {
    weight: Array1<f32>,
    bias: Array1<f32>,
    epsilon: f32,
}

impl LayerNorm {
    fn load(weights: &Weights, name: &str, config: &Config) -> Result<Self> {
        let part = |part| weights.vector(&format!("{name}.LayerNorm.{part}"), config.hidden_size);
        Ok(Self { weight: part("weight")?, bias: part("bias")?, epsilon: config.layer_norm_eps })
    }

    fn apply(&self, mut tokens: Array2<f32>) -> Array2<f32> {
        for mut token in tokens.rows_mut() {
            let width = token.len() as f32;
            token -= token.sum() / width;
            token *= (token.dot(&token) / width + self.epsilon).sqrt().recip();
        }
        tokens * &self.weight + &self.bias
    }
}

struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    attention_output: Linear,
    attention_norm: LayerNorm,
    intermediate: Linear,
    output: Linear,
    output_norm: LayerNorm,
}

impl Layer {
    fn load(weights: &Weights, number: usize, config: &Config) -> Result<Self> {
        let width = config.hidden_size;
        let intermediate_size = config.intermediate_size;
        let name = |part: &str| format!("encoder.layer.{number}.{part}");
        let linear = |part: &str, outputs, inputs| -> Result<_> {
            let weight = weights.matrix(&format!("{}.weight", name(part)), outputs, inputs)?;
            Ok(Linear::new(&weight, weights.vector(&format!("{}.bias", name(part)), outputs)?))
        };
        Ok(Self {
            query: linear("attention.self.query", width, width)?,
            key: linear("attention.self.key", width, width)?,
            value: linear("attention.self.value", width, width)?,
            attention_output: linear("attention.output.dense", width, width)?,
            attention_norm: LayerNorm::load(weights, &name("attention.output"), config)?,
            intermediate: linear("intermediate.dense", intermediate_size, width)?,
            output: linear("output.dense", width, intermediate_size)?,
            output_norm: LayerNorm::load(weights, &name("output"), config)?,
        })
    }

    fn apply(&self, tokens: Array2<f32>, sentences: &[Range<usize>], heads: usize) -> Array2<f32> {
        let [query, key, value] = [&self.query, &self.key, &self.value].map(|to| to.apply(&tokens));
        let mut attended = Array2::zeros(tokens.raw_dim());
        let width = tokens.ncols() / heads;
        for sentence in sentences {
            for head in 0..heads {
                let part = s![sentence.clone(), head * width..(head + 1) * width];
                let mut attention = query.slice(part).dot(&key.slice(part).t());
                for mut row in attention.rows_mut() {
                    let top = row.fold(f32::MIN, |top, score| top.max(*score));
                    row.mapv_inplace(|score| ((score - top) / (width as f32).sqrt()).exp());
                    row /= row.sum();
                }
                attended.slice_mut(part).assign(&attention.dot(&value.slice(part)));
            }
        }
        let tokens = self.attention_norm.apply(self.attention_output.apply(&attended) + tokens);
        let expanded = self.intermediate.apply(&tokens).mapv_into(gelu);
        self.output_norm.apply(self.output.apply(&expanded) + tokens)
    }
}

/// Computes GELU with formula 7.1.28 of Abramowitz and Stegun for erf, which is good to 3e-7 and
/// vectorises.
fn gelu(x: f32) -> f32 {
    const TERMS: [f32; 6] =
        [4.30638e-5, 2.765672e-4, 1.520143e-4, 9.270527e-3, 4.228201e-2, 7.052308e-2];
    let z = (x.abs() * std::f32::consts::FRAC_1_SQRT_2).min(6.0);
    let sum = 1.0 + TERMS.iter().fold(0.0, |sum, term| (sum + term) * z);
    0.5 * (x + x.abs() * (1.0 - sum.powi(16).recip()))
}

/// A loaded BERT encoder.
pub(crate) struct Bert {
    pub config: Config,
    /// The table of words is most of a multilingual model, so its rows are read as needed.
    weights: Weights,
    /// These are the position embeddings, with that of the first token type added to each.
    positions: Array2<f32>,
    embedding_norm: LayerNorm,
    layers: Vec<Layer>,
}

impl Bert {
    pub fn load(config: Config, weights: Weights) -> Result<Self> {
        let width = config.hidden_size;
        let heads = config.num_attention_heads;
        ensure!(
            config.model_type == "bert" && config.hidden_act == "gelu",
            "it is a `{}` model with `{}`, and only `bert` with `gelu` is supported",
            config.model_type,
            config.hidden_act
        );
        ensure!(heads > 0 && width.is_multiple_of(heads), "its heads do not divide its width");
        let places = config.max_position_embeddings;
        let positions = weights.matrix("embeddings.position_embeddings.weight", places, width)?
            + weights.row("embeddings.token_type_embeddings.weight", 0, width)?;
        let layers = (0..config.num_hidden_layers).map(|n| Layer::load(&weights, n, &config));
        let layers = layers.collect::<Result<_>>()?;
        let embedding_norm = LayerNorm::load(&weights, "embeddings", &config)?;
        Ok(Self { config, weights, positions, embedding_norm, layers })
    }

    /// Returns a vector for each sentence: that of its first token, or else the sum over its
    /// tokens.
    pub fn encode(&self, batch: &[Vec<u32>], by_first_token: bool) -> Result<Vec<Array1<f32>>> {
        let width = self.config.hidden_size;
        let mut tokens = Array2::zeros((0, width));
        let mut sentences = Vec::new();
        for sentence in batch {
            sentences.push(tokens.nrows()..tokens.nrows() + sentence.len());
            for (id, position) in sentence.iter().zip(self.positions.rows()) {
                let name = "embeddings.word_embeddings.weight";
                tokens
                    .push_row((self.weights.row(name, *id as usize, width)? + position).view())?;
            }
        }
        let heads = self.config.num_attention_heads;
        let tokens = self.layers.iter().fold(self.embedding_norm.apply(tokens), |tokens, layer| {
            layer.apply(tokens, &sentences, heads)
        });
        let pooled = sentences.into_iter().map(|Range { start, end }| {
            let end = if by_first_token { end.min(start + 1) } else { end };
            tokens.slice(s![start..end, ..]).sum_axis(Axis(0))
        });
        Ok(pooled.collect())
    }
}
