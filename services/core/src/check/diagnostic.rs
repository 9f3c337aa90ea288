//! One mistake in a file: its place, its cause and the fix.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::SourceFile;
use crate::failure::shorten;

const MAX_SNIPPET_BYTES: usize = 160;
const MAX_CHOICES: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Diagnostic {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub cause: String,
    pub fix: String,
    /// The text of the line.
    pub snippet: String,
}

impl Diagnostic {
    pub fn new(
        file: &SourceFile,
        (line, column): (usize, usize),
        cause: String,
        fix: String,
    ) -> Self {
        let line = line.max(1);
        let column = column.max(1);
        let text = file.text.lines().nth(line - 1).unwrap_or("");
        // These look like a plain space, and YAML stumbles on one only at the next line.
        let mut near = file.text.lines().zip(1..=line).skip(line.saturating_sub(2));
        let fix = match near.find(|(text, _)| text.contains(['\u{a0}', '\u{3000}'])) {
            Some((_, at)) => format!("line {at} has a no-break or wide space; retype it, or {fix}"),
            None => fix,
        };
        let snippet = shorten(text.replace(char::is_control, " "), MAX_SNIPPET_BYTES);
        Self { file: file.path.clone(), line, column, cause, fix, snippet }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, column, cause, fix, snippet } = self;
        writeln!(f, "{file}:{line}: {cause}")?;
        if !snippet.trim().is_empty() && *column <= snippet.chars().count() {
            writeln!(f, "{line:>6} | {snippet}\n       | {:>column$}", "^")?;
        }
        write!(f, "  fix: {fix}")
    }
}

/// Offers the name closest to a wrong one, or else lists them.
pub fn choose_among<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: BTreeSet<_> = known.into_iter().collect();
    let wrong = shorten(wrong.to_lowercase(), MAX_SNIPPET_BYTES);
    let distances =
        known.iter().map(|name| (strsim::osa_distance(&wrong, &name.to_lowercase()), name));
    match distances.min() {
        None => "there are none".to_owned(),
        Some((edits, name)) if edits <= wrong.chars().count().div_ceil(3) => {
            format!("did you mean `{name}`?")
        }
        Some(_) => {
            let more = if known.len() > MAX_CHOICES { ", …" } else { "" };
            let listed: Vec<_> = known.into_iter().take(MAX_CHOICES).collect();
            format!("choose one of {}{more}", listed.join(", "))
        }
    }
}

/// The choice that was most likely meant, if serde's complaint is of one that it does not know.
pub(super) fn meant_choice(complaint: &str) -> Option<&str> {
    let mut quoted = complaint.strip_prefix("unknown variant ")?.split('`').skip(1).step_by(2);
    let wrong = shorten(quoted.next()?.to_lowercase(), MAX_SNIPPET_BYTES);
    quoted.min_by_key(|choice| strsim::osa_distance(&wrong, choice))
}

/// Turns serde's complaint about a value into a cause and a fix.
pub fn explain(complaint: &str) -> (String, String) {
    let quoted: Vec<_> = complaint.split('`').skip(1).step_by(2).collect();
    let choices = |wrong| choose_among(wrong, quoted[1..].iter().copied());
    match quoted.first() {
        Some(key) if complaint.starts_with("unknown field") => (
            format!("unknown key `{key}`"),
            format!("check its indentation and spelling: {}", choices(key)),
        ),
        Some(word) if complaint.starts_with("unknown variant") => {
            (format!("`{word}` is not a choice here"), choices(word))
        }
        Some(key) if complaint.starts_with("missing field") => {
            (format!("`{key}` is missing"), format!("add `{key}`"))
        }
        _ => match complaint.split_once(", expected ") {
            Some((found, wanted)) => {
                let found = found.split_once(": ").map_or(found, |(_, found)| found);
                let found = found.replace("unit value", "nothing").replace("sequence", "a list");
                (format!("found {found}"), format!("write {} here", plain_words(wanted)))
            }
            None => {
                let (cause, fix) =
                    complaint.split_once("; ").unwrap_or((complaint, "correct the value"));
                (cause.to_owned(), fix.to_owned())
            }
        },
    }
}

fn plain_words(expected: &str) -> &str {
    match expected {
        "a sequence" => "a list",
        "a nonzero u16" => "a whole number from 1 to 65535",
        "a nonzero u32" => "a whole number above 0",
        "u32" | "i64" => "a whole number",
        "f64" => "a number",
        "a string" => "text, in quotes if need be,",
        other if other.starts_with("struct ") => "keys and values",
        other => other,
    }
}
