//! What the classifier sees of a text: its words, their pieces, tags, and its embedding.

use crate::vectors::Vector;

/// Pieces of words survive bad spelling, and words that were run together or cut off.
const PIECE_CHARS: std::ops::RangeInclusive<usize> = 2..=5;
const MAX_WORDS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Features {
    /// Words and their pairs, their pieces, their beginnings, and tags. Each is sorted, with no repeats.
    pub(crate) groups: [Vec<u64>; 4],
    pub(crate) embedding: Option<Vector>,
}

/// FNV-1a. It is stored, so it must be the same in every build.
pub fn fingerprint(text: &str) -> u64 {
    extend(0xcbf2_9ce4_8422_2325, text)
}

fn extend(hash: u64, text: &str) -> u64 {
    text.bytes().fold(hash, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

impl Features {
    /// `readings` are the text's words in one or more spellings.
    pub fn new(readings: &[Vec<String>], tags: &[String]) -> Self {
        let [word, piece, head, first, tag] = ["w:", "p:", "h:", "f:", "t:"].map(fingerprint);
        let mut whole = Vec::new();
        let mut pieces = Vec::new();
        let mut heads = Vec::new();
        for words in readings.iter().map(|words| &words[..words.len().min(MAX_WORDS)]) {
            whole.extend(words.iter().map(|one| extend(word, one)));
            whole.extend(words.windows(2).map(|pair| extend(word, &pair.join(" "))));
            heads.extend(words.iter().map(|one| extend(head, &format!("{one:.4}"))));
            heads.extend(words.first().map(|one| extend(first, &format!("{one:.4}"))));
            for padded in words.iter().map(|one| format!(" {one:.30} ")) {
                let edges: Vec<_> =
                    padded.char_indices().map(|(at, _)| at).chain([padded.len()]).collect();
                let spans =
                    PIECE_CHARS.flat_map(|chars| edges.iter().zip(edges.iter().skip(chars)));
                pieces.extend(spans.map(|(from, to)| extend(piece, &padded[*from..*to])));
            }
        }
        let mut groups = [whole, pieces, heads, tags.iter().map(|one| extend(tag, one)).collect()];
        for group in &mut groups {
            group.sort_unstable();
            group.dedup();
        }
        Self { groups, embedding: None }
    }

    /// A classifier's examples and questions must all have an embedding of one model, or none.
    pub fn with(self, embedding: Option<Vector>) -> Self {
        Self { embedding, ..self }
    }
}
