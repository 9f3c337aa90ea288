//! Keeps addresses and headers, which may hold secrets, out of diagnostics.
//!
//! It works on the text of a file, because a file with an error may not parse.

use super::{Diagnostic, SourceFile};

const SENSITIVE_KEYS: [&str; 6] = ["url", "http", "https", "headers", "mcp", "env"];

/// Removes the quoted text from each diagnostic that is on a sensitive line of one of these files.
pub fn hide_secrets(found: &mut [Diagnostic], files: &[SourceFile]) {
    for diagnostic in found {
        let mut files = files.iter();
        if files
            .any(|file| file.path == diagnostic.file && is_sensitive(&file.text, diagnostic.line))
        {
            diagnostic.snippet.clear();
            // A value of the wrong type is quoted, as in `found string "…"`.
            if diagnostic.cause.starts_with("found ")
                && let Some(quote) = diagnostic.cause.find(['"', '`'])
            {
                diagnostic.cause = diagnostic.cause[..quote].trim_end().to_owned();
            }
        }
    }
}

/// Whether the line, or one that it is indented under, has one of the sensitive keys.
fn is_sensitive(text: &str, number: usize) -> bool {
    let lines: Vec<_> = text.lines().take(number).filter(|line| !line.trim().is_empty()).collect();
    let mut depth = usize::MAX;
    let mut enclosing = lines.into_iter().rev().filter(|line| {
        let indent = line.len() - line.trim_start().len();
        // A list may be indented no further than its key.
        let indent = indent + usize::from(line.trim_start().starts_with("- "));
        let encloses = indent < depth;
        depth = depth.min(indent);
        encloses
    });
    enclosing.any(|line| {
        line.split(|c: char| !c.is_alphanumeric()).any(|word| SENSITIVE_KEYS.contains(&word))
    })
}
