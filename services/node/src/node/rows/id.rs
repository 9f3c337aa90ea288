//! The id of a file's record that has none of its own.

use std::fmt;

use belay_protocol::Json;

const PREFIX: &str = "row-";
const DIGEST_CHARS: usize = 20;

/// The id of such a record, written as `row-DIGEST-OCCURRENCE`. The file's name is no part of it.
pub struct RowId {
    pub(super) digest: String,
    /// Counts the file's equal records, from 1. Unlike a line number, that holds when rows are added.
    pub(super) occurrence: usize,
}

impl RowId {
    /// Makes the id of a record. `count` is given its digest, and says which occurrence of it this
    /// is.
    pub fn new(input: &Json, count: impl FnOnce(&str) -> usize) -> Self {
        let digest = shortened(&input.digest());
        Self { occurrence: count(&digest), digest }
    }

    pub(super) fn parse(id: &str) -> Option<Self> {
        let (digest, occurrence) = id.strip_prefix(PREFIX)?.split_once('-')?;
        let occurrence = occurrence.parse().ok().filter(|count| *count > 0)?;
        let row = Self { digest: digest.to_owned(), occurrence };
        (is_digest(digest) && row.to_string() == id).then_some(row)
    }
}

impl fmt::Display for RowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}-{}", self.digest, self.occurrence)
    }
}

pub(super) fn shortened(digest: &str) -> String {
    digest.chars().take(DIGEST_CHARS).collect()
}

pub(super) fn is_digest(text: &str) -> bool {
    text.len() == DIGEST_CHARS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
