//! Measures JSON text without parsing it, since a parsed value can take many times its size.

/// Measures how long JSON text would be in compact form, without spaces between its tokens or
/// needless escapes. The text may come in pieces, and need not be valid.
#[derive(Default)]
pub struct JsonSize {
    bytes: usize,
    state: State,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    BetweenStrings,
    InString,
    AfterBackslash,
    /// The scan is inside `\uXXXX`, with this many digits read and this value so far.
    InUnicodeEscape(u8, u32),
}

impl JsonSize {
    /// Whether a whole text is longer than `max_bytes` even in compact form.
    pub fn exceeds(text: &[u8], max_bytes: usize) -> bool {
        let mut size = Self::default();
        text.len() > max_bytes && text.chunks(1 << 16).any(|piece| size.add(piece) > max_bytes)
    }

    /// Takes the next piece, and returns the size so far.
    pub fn add(&mut self, piece: &[u8]) -> usize {
        use State::{AfterBackslash, BetweenStrings, InString, InUnicodeEscape};
        for &byte in piece {
            let (state, bytes) = match (self.state, byte) {
                (BetweenStrings, b' ' | b'\t' | b'\n' | b'\r') => (BetweenStrings, 0),
                (BetweenStrings, b'"') | (AfterBackslash, b'/') => (InString, 1),
                (BetweenStrings, _) | (InString, b'"') => (BetweenStrings, 1),
                (InString, b'\\') => (AfterBackslash, 0),
                (InString, _) => (InString, 1),
                (AfterBackslash, b'u') => (InUnicodeEscape(0, 0), 0),
                (AfterBackslash, _) => (InString, 2),
                (InUnicodeEscape(digits, value), _) => {
                    let value = value * 16 + char::from(byte).to_digit(16).unwrap_or(0);
                    match digits {
                        // Each half of a surrogate pair stands for two of its four bytes.
                        3 => (InString, char::from_u32(value).map_or(2, char::len_utf8)),
                        _ => (InUnicodeEscape(digits + 1, value), 0),
                    }
                }
            };
            self.state = state;
            self.bytes += bytes;
        }
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_is_that_of_the_compact_text_however_the_text_is_cut() {
        for text in [
            "{ \"a b\" : [1, 2,\n\t3] }",
            r#""a \" b \\" "#,
            r#"["\u0041\u00e9\u8bbe\ud83d\ude00", "\/\n", "设"]"#,
        ] {
            let compact = serde_json::from_str::<serde_json::Value>(text).unwrap().to_string();
            let mut size = JsonSize::default();
            let sizes: Vec<_> = text.as_bytes().chunks(1).map(|byte| size.add(byte)).collect();
            assert_eq!(sizes.last(), Some(&compact.len()), "{text}");
            assert!(!JsonSize::exceeds(text.as_bytes(), compact.len()));
            assert!(JsonSize::exceeds(text.as_bytes(), compact.len() - 1));
        }
    }
}
