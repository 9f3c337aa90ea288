//! An error in a file, as it is shown to the user.

use std::fmt;

use belay_protocol::text::shorten;
use schemars::JsonSchema;
use serde::Serialize;

use super::SourceFile;

const MAX_SNIPPET_BYTES: usize = 160;

/// An error with its position, its cause and its fix. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Diagnostic {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub cause: String,
    pub fix: String,
    /// The text of the line that has the error.
    pub snippet: String,
}

impl Diagnostic {
    /// Creates a diagnostic that quotes its line from the file.
    pub fn new(
        file: &SourceFile,
        (line, column): (usize, usize),
        cause: String,
        fix: String,
    ) -> Self {
        let line = line.max(1);
        let column = column.max(1);
        let text = file.text.lines().nth(line - 1).unwrap_or("");
        // These characters look like a plain space, and YAML fails on one only at the next line.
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
