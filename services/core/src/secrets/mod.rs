//! The values that `sensitive` marks, and masking them wherever they turn up.
//!
//! Masking goes by value and not by place, since expressions and agents copy a secret into other
//! fields and into longer texts. Only coincidental matches of a short secret are spared.

mod finder;
mod pointers;
mod provenance;
mod stream;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use belay_protocol::text::MASK;
use belay_protocol::{Json, StepError};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Request;
use finder::Finder;

pub(crate) use provenance::Provenance;
pub use stream::StreamMasker;

/// A set of sensitive values, which can mask them. It is cheap to clone, and free while it is
/// empty.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "StoredSecrets", into = "StoredSecrets")]
pub struct Secrets(Option<Arc<SecretSet>>);

/// The contents of a [`Secrets`] that is not empty.
#[derive(Clone, Default)]
struct SecretSet {
    values: BTreeSet<String>,
    finder: OnceLock<Finder>,
    provenance: Provenance,
}

/// How secrets are written in a snapshot.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredSecrets {
    Values(Vec<String>),
    Traced { values: Vec<String>, provenance: Provenance },
}

impl Secrets {
    /// Collects all that is at these JSON pointers of the value.
    pub fn at<'p>(pointers: impl IntoIterator<Item = &'p String>, value: &Value) -> Self {
        let mut secrets = Self::default();
        let mut provenance = Provenance::default();
        for pointer in pointers {
            pointers::gather(pointer, value, &mut |name, plain| {
                let spelling = pointers::spelling(name, plain);
                if spelling.as_deref().is_some_and(provenance::is_short) {
                    provenance.holders.insert(provenance::fingerprint(name, plain));
                }
                secrets.add(&spelling);
            });
        }
        secrets.add_provenance(&provenance);
        secrets
    }

    /// Whether there is nothing to mask.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Returns the secrets themselves, in sorted order.
    pub fn values(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(|known| &known.values)
    }

    /// Whether exactly this text is one of the secrets.
    pub fn contains(&self, value: &str) -> bool {
        self.0.as_ref().is_some_and(|known| known.values.contains(value))
    }

    /// Adds secrets, and ignores any empty text.
    pub fn add<'v>(&mut self, values: impl IntoIterator<Item = &'v String>) {
        for value in values {
            if !value.is_empty() && !self.contains(value) {
                let known = Arc::make_mut(self.0.get_or_insert_default());
                known.values.insert(value.clone());
                known.finder.take();
            }
        }
    }

    /// Returns the union of both sets, with what is known of their provenance.
    pub fn with(mut self, more: &Self) -> Self {
        self.add(more.values());
        more.provenance().into_iter().for_each(|provenance| self.add_provenance(provenance));
        self
    }

    pub(crate) fn provenance(&self) -> Option<&Provenance> {
        self.0.as_ref().map(|known| &known.provenance)
    }

    pub(crate) fn add_provenance(&mut self, more: &Provenance) {
        if let Some(known) = self.0.as_mut().filter(|_| !more.is_empty()) {
            let provenance = &mut Arc::make_mut(known).provenance;
            provenance.holders.extend(more.holders.iter().cloned());
            provenance.coincidences.extend(more.coincidences.iter().cloned());
        }
    }

    fn finder(&self) -> Option<&Finder> {
        self.0.as_ref().map(|known| known.finder.get_or_init(|| Finder::new(&known.values)))
    }

    /// Returns the secrets that occur in any of the texts.
    pub(crate) fn among(&self, texts: &[&str]) -> Vec<String> {
        let Some(finder) = self.finder() else { return Vec::new() };
        let found: BTreeSet<_> = texts.iter().flat_map(|text| finder.secrets_in(text)).collect();
        if found.is_empty() {
            return Vec::new();
        }
        let numbered = self.values().enumerate();
        numbered.filter(|(index, _)| found.contains(index)).map(|(_, it)| it.clone()).collect()
    }

    /// Replaces each secret in a text with `***`, even where it may be a coincidence.
    pub fn mask_text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let spans = self.finder().map(|finder| finder.spans(text)).unwrap_or_default();
        if spans.is_empty() {
            return text.into();
        }
        let mut masked = String::new();
        let mut done = 0;
        for span in spans {
            masked.extend([&text[done..span.start], MASK]);
            done = span.end;
        }
        (masked + &text[done..]).into()
    }

    pub(crate) fn mask_string(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.mask_text(text) {
            *text = masked;
        }
    }

    /// Masks a user's value. `name` is the key that it is under, by which a coincidence is known.
    pub(crate) fn mask_value(&self, name: &str, value: &mut Value) {
        match value {
            _ if self.is_empty() => {}
            Value::String(_) | Value::Number(_) if self.is_coincidence(name, value) => {}
            Value::String(text) => self.mask_string(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_value(name, item)),
            Value::Object(fields) => {
                for (mut key, mut field) in std::mem::take(fields) {
                    self.mask_value(&key, &mut field);
                    if key.len() >= finder::LEAST_BYTES_INSIDE_A_WORD {
                        self.mask_string(&mut key);
                    }
                    // Two keys that are masked alike must stay distinct.
                    while fields.contains_key(&key) {
                        key.push('*');
                    }
                    fields.insert(key, field);
                }
            }
            _ if pointers::spelling(name, value).is_some_and(|text| self.contains(&text)) => {
                *value = MASK.into();
            }
            _ => {}
        }
    }

    /// Masks a user's value, including its keys.
    pub fn mask_json(&self, json: Json) -> Json {
        if self.is_empty() {
            return json;
        }
        let mut value = json.value().clone();
        self.mask_value("", &mut value);
        value.into()
    }

    /// Masks an error's message.
    pub fn mask_error(&self, mut error: StepError) -> StepError {
        self.mask_string(&mut error.message);
        error
    }

    /// Masks the users' values in a request. Its other fields come from the project's files.
    pub(crate) fn mask_request(&self, mut request: Request) -> Request {
        let Request {
            request_id: _,
            kind: _,
            workflow: _,
            state: _,
            branch: _,
            original_input,
            failed_subagent: _,
            error_code: _,
            error_name: _,
            message,
            suggested_action: _,
            signal: _,
            prompt,
            group: _,
            due_at_ms: _,
        } = &mut request;
        *original_input = self.mask_json(original_input.clone());
        message.iter_mut().for_each(|text| self.mask_string(text));
        prompt.iter_mut().for_each(|text| self.mask_field("prompt", text));
        request
    }

    /// Masks a text, unless under the key `name` it is known to match only by coincidence.
    pub(crate) fn mask_field(&self, name: &str, text: &mut String) {
        if !self.is_empty() && !self.is_coincidence(name, &text.as_str().into()) {
            self.mask_string(text);
        }
    }
}

impl From<StoredSecrets> for Secrets {
    fn from(stored: StoredSecrets) -> Self {
        let (values, provenance) = match stored {
            StoredSecrets::Values(values) => (values, Provenance::default()),
            StoredSecrets::Traced { values, provenance } => (values, provenance),
        };
        let mut secrets = Self::default();
        secrets.add(&values);
        secrets.add_provenance(&provenance);
        secrets
    }
}

impl From<Secrets> for StoredSecrets {
    fn from(secrets: Secrets) -> Self {
        let values = secrets.values().cloned().collect();
        match secrets.provenance().filter(|provenance| !provenance.is_empty()).cloned() {
            Some(provenance) => Self::Traced { values, provenance },
            None => Self::Values(values),
        }
    }
}

impl PartialEq for Secrets {
    fn eq(&self, other: &Self) -> bool {
        self.values().eq(other.values()) && self.provenance() == other.provenance()
    }
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} secrets", self.values().count())
    }
}
