//! Decodes and edits a text file, whose encoding comes from its byte order mark or from chardetng.
//!
//! Invariant: an edit changes no byte outside the passage that it replaces.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// As in git, a file is binary if it has a NUL within this many bytes of its start.
pub const SNIFF_BYTES: usize = 8000;

pub struct TextFile {
    pub text: String,
    bytes: Vec<u8>,
    encoding: &'static Encoding,
    bom_length: usize,
}

pub fn is_binary(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_none() && bytes[..bytes.len().min(SNIFF_BYTES)].contains(&0)
}

impl TextFile {
    /// Returns `None` for a binary file.
    pub fn decode(bytes: Vec<u8>) -> Option<Self> {
        if is_binary(&bytes) {
            return None;
        }
        let (encoding, bom_length) =
            Encoding::for_bom(&bytes).unwrap_or_else(|| (detect(&bytes), 0));
        let text = encoding.decode_without_bom_handling(&bytes[bom_length..]).0.into_owned();
        Some(Self { text, bytes, encoding, bom_length })
    }

    /// The name of the encoding, unless it is UTF-8.
    pub fn other_encoding(&self) -> Option<&'static str> {
        (self.encoding != UTF_8).then(|| self.encoding.name())
    }

    /// Whether saving the text unchanged would give the same bytes.
    pub fn round_trips(&self) -> bool {
        self.encode(&self.text).is_some_and(|again| again == self.bytes)
    }

    /// Returns the file with `old` replaced, or `None` if `new` cannot safely be saved in its
    /// encoding.
    pub fn replace(&self, old: &str, new: &str) -> Option<Vec<u8>> {
        let text = self.text.replacen(old, new, 1);
        let bytes = self.encode(&text)?;
        // Bytes that the passage already has are right even if the detected encoding is wrong.
        let adds_characters = new.chars().any(|c| !c.is_ascii() && !old.contains(c));
        if self.bom_length > 0 || self.encoding == UTF_8 || !adds_characters {
            return Some(bytes);
        }
        // One stray byte makes a UTF-8 file pass for another encoding, which must not be mixed in.
        let has_utf_8 = self.bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii());
        let reads_back = Self::decode(bytes.clone()).is_some_and(|saved| saved.text == text);
        (reads_back && !(has_utf_8 && self.encoding.is_single_byte())).then_some(bytes)
    }

    /// Returns `None` if the encoding lacks one of the characters.
    fn encode(&self, text: &str) -> Option<Vec<u8>> {
        let mut bytes = self.bytes[..self.bom_length].to_vec();
        // The library writes UTF-8 when it is asked for UTF-16.
        if self.encoding == UTF_16LE {
            bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes));
        } else if self.encoding == UTF_16BE {
            bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes));
        } else {
            let (encoded, _, is_lossy) = self.encoding.encode(text);
            bytes.extend_from_slice(Some(&encoded).filter(|_| !is_lossy)?);
        }
        Some(bytes)
    }
}

fn detect(bytes: &[u8]) -> &'static Encoding {
    // The detector would say the same, but too slowly for a search of a whole repository.
    if str::from_utf8(bytes).is_ok() {
        return UTF_8;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    detector.guess(None, Utf8Detection::Allow)
}
