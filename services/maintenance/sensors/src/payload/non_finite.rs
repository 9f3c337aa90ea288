//! Python and most firmware write `NaN` and `Infinity` into JSON, which has no such numbers.

/// Quotes each non-finite number, so that it becomes one bad reading and the rest of the message is
/// read.
pub(super) fn quoted(json: &str) -> String {
    let mut repaired = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(first) = rest.chars().next() {
        let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || "+-.".contains(letter);
        let length = match first {
            '"' => string_length(rest),
            _ if is_in_word(first) => rest.find(|it| !is_in_word(it)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        let is_non_finite = token.parse::<f64>().is_ok_and(|number| !number.is_finite());
        repaired.push_str(if is_non_finite { "\"NaN\"" } else { token });
        rest = after;
    }
    repaired
}

/// Returns the length of the JSON string that `text` starts with, including its quotes.
fn string_length(text: &str) -> usize {
    let mut is_escaped = false;
    let end = text.bytes().skip(1).position(|byte| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    });
    end.map_or(text.len(), |index| index + 2)
}
