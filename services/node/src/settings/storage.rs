//! `[storage]` in `belay.toml`

use anyhow::{Context, Result};
use belay_encryption::Keys;
use belay_spec::units::Duration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How runs are kept. By default nothing is encrypted, moved or deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Storage {
    /// The variable that holds the key for the log, the store and the archive.
    pub key_env: Option<String>,
    /// A folder, or s3://BUCKET/PREFIX.
    pub archive: Option<String>,
    /// How long after its end a run moves to the archive.
    pub archive_after: Option<Duration>,
    /// How long after its end a run's history and output are deleted, and only a summary stays.
    pub summary_after: Option<Duration>,
}

impl Storage {
    /// Reads the keys from the variable that `key_env` names.
    pub fn keys(&self) -> Result<Keys> {
        let Some(variable) = &self.key_env else { return Ok(Keys::default()) };
        Keys::parse(&std::env::var(variable).unwrap_or_default()).with_context(|| {
            format!(
                "{variable} does not hold the key that [storage] in belay.toml asks for; set it to \
                 32 bytes in hex or base64. For a new project, `openssl rand -hex 32` makes one"
            )
        })
    }

    /// Whether runs are ever archived or cut to a summary.
    pub fn has_policy(&self) -> bool {
        self.archive_after.or(self.summary_after).is_some()
    }

    /// Lists the mistakes in these settings, each as a key, a cause and a fix.
    pub(crate) fn faults(&self) -> Vec<(&'static str, &'static str, &'static str)> {
        let is_name = |name: &String| {
            name.len() < 44 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let is_place = |place: &String| match place.split_once("://") {
            Some((scheme, bucket)) => scheme == "s3" && !bucket.is_empty(),
            None => !place.is_empty(),
        };
        let times = self.archive_after.zip(self.summary_after);
        let rules = [
            (
                self.key_env.iter().all(is_name),
                "key_env",
                "`key_env` may hold the secret itself",
                "give the name of the variable that holds it",
            ),
            (
                self.archive.iter().all(is_place),
                "archive",
                "`archive` is neither a folder nor a bucket",
                "write a path, or s3://BUCKET/PREFIX",
            ),
            (
                self.archive.is_some() || self.archive_after.is_none(),
                "archive_after",
                "there is no archive for runs to move to",
                "add `archive`, with a folder or s3://BUCKET/PREFIX",
            ),
            (
                times.is_none_or(|(archive, summary)| archive.ms < summary.ms),
                "summary_after",
                "runs would be deleted before they were archived",
                "put `summary_after` above `archive_after`",
            ),
        ];
        rules
            .into_iter()
            .filter(|rule| !rule.0)
            .map(|(_, key, cause, fix)| (key, cause, fix))
            .collect()
    }
}
