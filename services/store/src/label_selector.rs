//! The labels that a search asks for, and their spelling in a query.

use belay_core::Run;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One or more labels, as `site=oslo,urgency=high`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", inline, extend("pattern" = r"^[^=,\\]+=([^,\\]|\\.)*(,[^=,\\]+=([^,\\]|\\.)*)*$"))]
pub struct LabelSelector(Vec<(String, String)>);

/// A text that is not a label's name and value.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a label; write it as NAME=VALUE, such as urgency=high")]
pub struct InvalidLabel(String);

impl LabelSelector {
    /// A run is listed under this name with each of its subjects. No label can have it.
    pub(crate) const SUBJECT: &str = "#subject";

    /// Asks for the runs that hold the data of the subject with this hash.
    pub fn subject(hash: &str) -> Self {
        Self(vec![(Self::SUBJECT.to_owned(), hash.to_owned())])
    }

    /// Asks for all of these labels, or gives `None` if there are none.
    pub fn of(labels: Vec<(String, String)>) -> Option<Self> {
        (!labels.is_empty()).then_some(Self(labels))
    }

    /// Reads one `NAME=VALUE`, in which nothing is escaped.
    pub fn label(text: &str) -> Result<(String, String), InvalidLabel> {
        let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
        let (name, value) = parts.ok_or_else(|| InvalidLabel(text.to_owned()))?;
        Ok((name.to_owned(), value.to_owned()))
    }

    /// Returns the name and the value of each label.
    pub fn labels(&self) -> &[(String, String)] {
        &self.0
    }

    pub(crate) fn matches(&self, run: &Run) -> bool {
        self.0.iter().all(|(name, value)| match name.as_str() {
            Self::SUBJECT => run.subjects.contains_key(value),
            _ => run.labels.get(name) == Some(value),
        })
    }
}

impl TryFrom<String> for LabelSelector {
    type Error = InvalidLabel;

    fn try_from(text: String) -> Result<Self, InvalidLabel> {
        let mut labels = Vec::new();
        let mut label = String::new();
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            match character {
                ',' => labels.push(Self::label(&std::mem::take(&mut label))?),
                '\\' => label.push(characters.next().unwrap_or('\\')),
                plain => label.push(plain),
            }
        }
        labels.push(Self::label(&label)?);
        Ok(Self(labels))
    }
}

impl From<LabelSelector> for String {
    fn from(selector: LabelSelector) -> Self {
        let escaped = |(name, value): &(String, String)| {
            format!("{name}={value}").replace('\\', r"\\").replace(',', r"\,")
        };
        selector.0.iter().map(escaped).collect::<Vec<_>>().join(",")
    }
}
