//! Reads `maintenance.toml`, of which the sensors and the ticket agents each take their part.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

pub const NAME: &str = "maintenance.toml";

#[derive(Debug, PartialEq)]
pub struct Mistake {
    pub line: usize,
    /// It never quotes the line, which may hold a secret.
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

/// Empty if the project has no such file.
pub fn read(project: &Path) -> Result<String> {
    let bytes = match std::fs::read(project.join(NAME)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        bytes => bytes.with_context(|| format!("{NAME} cannot be read"))?,
    };
    Ok(belay_records::unicode_text(&bytes, NAME)?)
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Mistake> {
    toml::from_str(text).map_err(|error| {
        Mistake::at(text, error.span().map_or(0, |span| span.start), error.message())
    })
}
