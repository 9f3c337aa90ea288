//! Reads `maintenance.toml`, of which the sensors and the ticket agents each take their part.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use belay_records::{Field, Kind, Options, Record};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The file's name in a project.
pub const NAME: &str = "maintenance.toml";

/// Something that is wrong in the file.
#[derive(Debug, PartialEq)]
pub struct Mistake {
    /// The line that it is on, counted from 1.
    pub line: usize,
    /// What is wrong, and the fix. It never quotes the line, which may hold a secret.
    pub cause: String,
}

impl Mistake {
    pub(super) fn at(text: &str, offset: usize, cause: &str) -> Self {
        let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        Self { line, cause: cause.to_owned() }
    }
}

impl std::fmt::Display for Mistake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{NAME}:{}: {}", self.line, self.cause)
    }
}

impl std::error::Error for Mistake {}

/// Returns the file's text, which is empty if the project has no such file.
pub fn read(project: &Path) -> Result<String> {
    let bytes = match std::fs::read(project.join(NAME)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        bytes => bytes.with_context(|| format!("{NAME} cannot be read"))?,
    };
    Ok(belay_records::unicode_text(&bytes, NAME)?)
}

/// Parses the keys that `T` has, and gives a mistake its line.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Mistake> {
    toml::from_str(text).map_err(|error| {
        Mistake::at(text, error.span().map_or(0, |span| span.start), error.message())
    })
}

/// Reads a table that `maintenance.toml` names, and stops at the first mistake, with its line.
/// The first `required` columns must be filled.
pub fn read_table<const N: usize>(
    project: &Path,
    file: &Path,
    columns: [&str; N],
    required: usize,
    mut take: impl FnMut([String; N]) -> Result<()>,
) -> Result<()> {
    let fields = (0..N).map(|at| Field::new(columns[at], Kind::Text, at < required)).collect();
    let unreadable = || format!("{}, which maintenance.toml names, cannot be read", file.display());
    let records =
        belay_records::open(&project.join(file), &Options { fields, ..Options::default() });
    for record in records.with_context(unreadable)? {
        let Record { line, value } = record.with_context(unreadable)?;
        let taken = value.map_err(|cause| anyhow!(cause)).and_then(|value| {
            let row = columns.map(|column| match &value[column] {
                Value::Number(number) => number.to_string(),
                cell => cell.as_str().unwrap_or_default().trim().to_owned(),
            });
            let empty = row[..required].iter().position(String::is_empty);
            empty.map_or_else(|| take(row), |at| Err(anyhow!("fill in `{}`", columns[at])))
        });
        taken.with_context(|| format!("{}:{line}", file.display()))?;
    }
    Ok(())
}
