//! Cuts text to size.

/// Returns the longest prefix that fits, cut between characters.
pub fn head(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
