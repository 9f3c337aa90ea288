//! What the classifier sees of a text: its words, their pieces, tags, and its embedding.

use crate::vectors::Vector;

/// Character n-grams survive bad spelling, and words that were run together or cut off.
const NGRAM_CHARS: std::ops::RangeInclusive<usize> = 2..=5;
const MAX_WORDS: usize = 64;

/// The hashed features of one text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Features {
    /// The groups are words and word pairs, character n-grams, word prefixes, and tags. Each is
    /// sorted and has no repeats.
    pub(crate) groups: [Vec<u64>; 4],
    pub(crate) embedding: Option<Vector>,
}

/// Hashes a text with FNV-1a. The hash is stored, so it must be the same in every build.
pub fn fingerprint(text: &str) -> u64 {
    extend(0xcbf2_9ce4_8422_2325, text)
}

fn extend(hash: u64, text: &str) -> u64 {
    text.bytes().fold(hash, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// A labelled text to learn from.
#[derive(Clone, Copy)]
pub struct Example<'a> {
    /// What the classifier sees of the text.
    pub features: &'a Features,
    /// The label that the text should get.
    pub label: &'a str,
    /// It counts as this many examples in training, and as one in cross-validation.
    pub weight: usize,
}

impl Features {
    /// Extracts the features of a text, given its words in one or more spellings.
    pub fn new(spellings: &[Vec<String>], tags: &[String]) -> Self {
        let [word, ngram, prefix, first, tag] = ["w:", "p:", "h:", "f:", "t:"].map(fingerprint);
        let mut whole = Vec::new();
        let mut ngrams = Vec::new();
        let mut prefixes = Vec::new();
        for words in spellings.iter().map(|words| &words[..words.len().min(MAX_WORDS)]) {
            whole.extend(words.iter().map(|one| extend(word, one)));
            whole.extend(words.windows(2).map(|pair| extend(word, &pair.join(" "))));
            prefixes.extend(words.iter().map(|one| extend(prefix, &format!("{one:.4}"))));
            prefixes.extend(words.first().map(|one| extend(first, &format!("{one:.4}"))));
            for padded in words.iter().map(|one| format!(" {one:.30} ")) {
                let edges: Vec<_> =
                    padded.char_indices().map(|(at, _)| at).chain([padded.len()]).collect();
                let spans =
                    NGRAM_CHARS.flat_map(|chars| edges.iter().zip(edges.iter().skip(chars)));
                ngrams.extend(spans.map(|(from, to)| extend(ngram, &padded[*from..*to])));
            }
        }
        let mut groups =
            [whole, ngrams, prefixes, tags.iter().map(|one| extend(tag, one)).collect()];
        for group in &mut groups {
            group.sort_unstable();
            group.dedup();
        }
        Self { groups, embedding: None }
    }

    /// Adds the text's embedding. A classifier's texts must all have one from the same model, or
    /// none.
    pub fn with(self, embedding: Option<Vector>) -> Self {
        Self { embedding, ..self }
    }
}
