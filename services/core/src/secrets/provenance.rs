//! Tells a copy of a short secret from a value that matches it by coincidence.
//!
//! A PIN of 1250 is bound to meet an amount of 1250. So for a secret that short, a run records
//! which values hold it and which only match it, each as a hash of the value and of its key. A
//! value is masked unless it is known to be a coincidence, and one that is known as both is masked.

use std::collections::BTreeSet;

use belay_protocol::json::digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Secrets, pointers};

/// What is known of where short secrets have gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Provenance {
    /// Hashes of the values that hold a short secret, and of the agents that have been given one.
    pub holders: BTreeSet<String>,
    #[serde(rename = "lookalikes")]
    pub coincidences: BTreeSet<String>,
}

impl Provenance {
    /// Reads the two lists of a `SecretsTraced` event.
    pub fn of(holders: &[String], coincidences: &[String]) -> Self {
        let set = |hashes: &[String]| hashes.iter().cloned().collect();
        Self { holders: set(holders), coincidences: set(coincidences) }
    }

    /// Whether nothing is known.
    pub fn is_empty(&self) -> bool {
        self.holders.is_empty() && self.coincidences.is_empty()
    }
}

/// Whether other data may match this secret by chance. A match with a longer one counts as a copy.
pub(super) fn is_short(secret: &str) -> bool {
    let is_a_word_or_number =
        || secret.chars().all(char::is_alphabetic) || secret.parse::<f64>().is_ok();
    secret.len() <= 5 || secret.len() <= 8 && is_a_word_or_number()
}

/// Hashes a scalar together with its key.
pub(super) fn fingerprint(name: &str, value: &Value) -> String {
    let kind = if value.is_string() { "text" } else { "number" };
    digest(&[name, kind, &pointers::spelling(name, value).unwrap_or_default()])[..16].to_owned()
}

impl Secrets {
    /// Like [`Self::at`], for a value that comes from outside. Any other match in it is a
    /// coincidence.
    pub fn in_input<'p>(pointers: impl IntoIterator<Item = &'p String>, value: &Value) -> Self {
        let mut secrets = Self::at(pointers, value);
        let coincidences = secrets.matches_in("", value);
        secrets.add_provenance(&Provenance { coincidences, ..Provenance::default() });
        secrets
    }

    pub(crate) fn has_short_ones(&self) -> bool {
        self.values().any(|secret| is_short(secret))
    }

    pub(crate) fn has_short_ones_beyond(&self, known: &Self) -> bool {
        self.values().any(|secret| is_short(secret) && !known.contains(secret))
    }

    /// Returns the fingerprints of the scalars in a value that match only short secrets.
    pub(crate) fn matches_in(&self, name: &str, value: &Value) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        each_plain_value(name, value, &mut |name, plain| {
            if self.matches_only_short_ones(name, plain) {
                found.insert(fingerprint(name, plain));
            }
        });
        found
    }

    /// Whether anything in the value would be masked.
    pub(crate) fn are_in(&self, name: &str, value: &Value) -> bool {
        let mut masked = value.clone();
        self.mask_value(name, &mut masked);
        masked != *value
    }

    pub(super) fn is_coincidence(&self, name: &str, plain: &Value) -> bool {
        let Some(known) = self.provenance().filter(|known| !known.coincidences.is_empty()) else {
            return false;
        };
        self.matches_only_short_ones(name, plain) && {
            let fingerprint = fingerprint(name, plain);
            known.coincidences.contains(&fingerprint) && !known.holders.contains(&fingerprint)
        }
    }

    fn matches_only_short_ones(&self, name: &str, plain: &Value) -> bool {
        match plain {
            Value::String(text) => {
                let found = self.among(&[text]);
                !found.is_empty() && found.iter().all(|secret| is_short(secret))
            }
            _ => pointers::spelling(name, plain)
                .is_some_and(|it| self.contains(&it) && is_short(&it)),
        }
    }
}

fn each_plain_value(name: &str, value: &Value, visit: &mut impl FnMut(&str, &Value)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| each_plain_value(name, item, visit)),
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| each_plain_value(key, field, visit));
        }
        plain => visit(name, plain),
    }
}
