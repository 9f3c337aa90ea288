//! Fits users' text into messages, events and terminals.

/// What is shown in place of a sensitive value.
pub const MASK: &str = "***";

/// Truncates text to about `max_bytes`. Messages quote users' data, which must not make an event
/// too large to log.
pub fn shorten(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        let end = (0..=max_bytes).rfind(|end| text.is_char_boundary(*end)).unwrap_or(0);
        text.truncate(end);
        text.push('…');
    }
    text
}

/// Replaces control characters, since text from tickets and agents must not control the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

/// Puts printable text on one line of at most `width` characters.
pub fn one_line(text: &str, width: usize) -> String {
    let line = printable(&text.replace(['\n', '\r', '\t'], " "));
    match line.char_indices().nth(width) {
        Some(_) => line.chars().take(width.saturating_sub(1)).chain(['…']).collect(),
        None => line,
    }
}

/// Gives a number with its noun, such as "1 run" or "2 runs".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Quotes a word so that a shell reads it back as it is.
pub fn shell_word(word: &str) -> String {
    match word.chars().all(|c| c.is_alphanumeric() || "_-:./".contains(c)) {
        true => word.to_owned(),
        false => format!("'{}'", printable(word).replace('\'', r"'\''")),
    }
}
