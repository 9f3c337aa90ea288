//! Turns texts into embeddings, with a sentence-transformers model in a folder.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use tokenizers::{Tokenizer, TruncationParams};

use crate::bert::{Bert, Config};
use crate::features::fingerprint;
use crate::vectors::Vector;
use crate::weights::Weights;

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const WEIGHTS: &str = "model.safetensors";
/// Without this file, tokens are averaged.
pub(crate) const POOLING: &str = "1_Pooling/config.json";

const MAX_TOKENS: usize = 128;
/// A longer text would be cut off at `MAX_TOKENS` anyway, so the rest is not tokenised.
const MAX_CHARS: usize = 1000;

/// A loaded embedding model with its tokenizer.
pub struct Embedder {
    tokenizer: Tokenizer,
    bert: Bert,
    by_first_token: bool,
}

impl Embedder {
    /// Loads the model in `folder`. An error names the file that cannot be used.
    pub fn load(folder: &Path) -> Result<Self> {
        let unusable = |file: &str| format!("{} cannot be used", folder.join(file).display());
        let json = |file: &str| -> Result<Value> {
            Ok(serde_json::from_slice(&std::fs::read(folder.join(file))?)?)
        };
        let config = json(CONFIG).and_then(|config| Ok(serde_json::from_value(config)?));
        let config: Config = config.with_context(|| unusable(CONFIG))?;
        let max_length = MAX_TOKENS.min(config.max_position_embeddings);
        let bert = Weights::open(&folder.join(WEIGHTS)).and_then(|file| Bert::load(config, file));
        let bert = bert.with_context(|| unusable(WEIGHTS))?;

        let tokenizer = Tokenizer::from_file(folder.join(TOKENIZER)).and_then(|mut tokenizer| {
            let truncation = TruncationParams { max_length, ..TruncationParams::default() };
            tokenizer.with_padding(None).with_truncation(Some(truncation))?;
            Ok(tokenizer)
        });
        let tokenizer = tokenizer.map_err(|cause| anyhow!("{}: {cause}", unusable(TOKENIZER)))?;
        let by_first_token = json(POOLING).is_ok_and(|how| how["pooling_mode_cls_token"] == true);
        Ok(Self { tokenizer, bert, by_first_token })
    }

    /// Returns how many dimensions an embedding has.
    pub fn width(&self) -> usize {
        self.bert.config.hidden_size
    }

    /// Returns a hash that differs between models whose vectors cannot be compared, whatever their
    /// files are called.
    pub fn identity(&self) -> Result<u64> {
        let probe = self.embed(&["pump"])?;
        let signs = probe[0].0.iter().map(|number| if *number < 0 { '-' } else { '+' });
        Ok(fingerprint(&signs.collect::<String>()))
    }

    /// Returns an embedding for each text, in order.
    pub fn embed(&self, texts: &[&str]) -> Result<Vec<Vector>> {
        let tokenise = |text: &&str| {
            let start: String = text.chars().take(MAX_CHARS).collect();
            let tokens = self.tokenizer.encode_fast(start, true).map_err(|cause| anyhow!(cause))?;
            Ok(tokens.get_ids().to_vec())
        };
        let batch = texts.iter().map(tokenise).collect::<Result<Vec<_>>>()?;
        let encoded = self.bert.encode(&batch, self.by_first_token)?;
        Ok(encoded.iter().map(|numbers| Vector::new(&numbers.to_vec())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hub;

    /// The figures are ONNX Runtime's, for each sentence by itself. The model is downloaded once.
    #[test]
    fn cosines_match_another_runtime() {
        let name = "sentence-transformers/all-MiniLM-L6-v2";
        let folder =
            hub::cached(name).unwrap_or_else(|| hub::download(name, &mut |_, _| {}).unwrap());
        let texts = [
            "new windshield",
            "replace windscreen",
            "grease the conveyor",
            "pump shaking",
            "pump vibration high",
        ];
        let vectors = Embedder::load(&folder).unwrap().embed(&texts).unwrap();
        for (a, b, expected) in [(0, 1, 0.5839), (0, 2, 0.1339), (3, 4, 0.6765)] {
            let cosine = vectors[a].cosine(&vectors[b]);
            assert!((cosine - expected).abs() < 0.003, "{}: {cosine}", texts[b]);
        }
    }
}
