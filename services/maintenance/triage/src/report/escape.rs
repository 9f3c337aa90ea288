//! Makes users' text safe to quote in a report.

const MAX_QUOTED_CHARS: usize = 300;

/// Puts a user's text on one line, with nothing in it that Markdown or HTML would act on.
pub(super) fn plain(text: &str) -> String {
    let words =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    let mut escaped = String::new();
    for (index, c) in line.chars().take(MAX_QUOTED_CHARS).enumerate() {
        if "\\`*_[]<>|~&".contains(c) || (index == 0 && "#+-=".contains(c)) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped + if line.chars().count() > MAX_QUOTED_CHARS { "…" } else { "" }
}
