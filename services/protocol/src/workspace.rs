//! The files that a run's tools work on, as data.
//!
//! Invariant: applying every logged [`Changes`] in order to an empty [`Workspace`] rebuilds it, so
//! it needs no disk to survive a restart or a move to another node.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Entries by their path from the workspace's root, with `/` as the separator. `None` is a
/// deletion.
pub type Files = BTreeMap<String, Option<Entry>>;

/// A run's files, as their differences from an optional git commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workspace {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<Base>,
    /// The files that differ from the base.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: Files,
}

/// The git commit that a workspace starts from. Its files stay in the repository.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Base {
    /// The repository's folder, either absolute or relative to the project.
    pub repository: String,
    /// The commit's id, or `None` in a repository that has no commits yet.
    pub commit: Option<String>,
}

/// The changes that one call made to a workspace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    /// If present, the workspace restarts from this base before `files` apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<Base>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: Files,
}

/// A file, a link or a folder in a workspace.
///
/// In JSON a plain text file is a string. The rest are `{"text": …, "executable": true}`,
/// `{"base64": …}`, `{"link": TARGET}` and `{"folder": true}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    File {
        content: Arc<[u8]>,
        executable: bool,
    },
    /// A symbolic link, with its target.
    Link(String),
    /// An empty folder. Any other folder is implied by its contents.
    Folder,
}

impl Workspace {
    /// Applies the changes of one call.
    pub fn apply(&mut self, changes: &Changes) {
        if changes.base.is_some() {
            *self = Self { base: changes.base.clone(), files: Files::new() };
        }
        let has_commit = self.base.as_ref().is_some_and(|base| base.commit.is_some());
        for (path, entry) in &changes.files {
            // A deletion needs to be kept only if the base may have a file to hide.
            if entry.is_some() || has_commit {
                self.files.insert(path.clone(), entry.clone());
            } else {
                self.files.remove(path);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.base.is_none() && self.files.is_empty()
    }
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.base.is_none() && self.files.is_empty()
    }
}

impl Entry {
    /// Creates a file that is not executable.
    pub fn file(content: impl AsRef<[u8]>) -> Self {
        Self::File { content: content.as_ref().into(), executable: false }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "text, or an object with `text`, `base64`, `link` or `folder`")]
enum Written<'a> {
    Plain(Cow<'a, str>),
    Text {
        text: Cow<'a, str>,
        #[serde(default)]
        executable: bool,
    },
    Binary {
        base64: String,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        executable: bool,
    },
    Link {
        link: Cow<'a, str>,
    },
    Folder {
        folder: bool,
    },
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let written = match *self {
            Self::File { ref content, executable } => {
                // Text with a NUL is written in base64, since JSON takes six bytes for each NUL.
                match str::from_utf8(content).ok().filter(|text| !text.contains('\0')) {
                    Some(text) if executable => Written::Text { text: text.into(), executable },
                    Some(text) => Written::Plain(text.into()),
                    None => Written::Binary { base64: STANDARD.encode(content), executable },
                }
            }
            Self::Link(ref target) => Written::Link { link: target.into() },
            Self::Folder => Written::Folder { folder: true },
        };
        written.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Written::deserialize(deserializer)? {
            Written::Plain(text) => Self::file(&*text),
            Written::Text { text, executable } => {
                Self::File { content: text.as_bytes().into(), executable }
            }
            Written::Binary { base64, executable } => {
                let content = STANDARD.decode(base64).map_err(serde::de::Error::custom)?;
                Self::File { content: content.into(), executable }
            }
            Written::Link { link } => Self::Link(link.into_owned()),
            Written::Folder { .. } => Self::Folder,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json, to_value};

    use super::*;

    #[test]
    fn each_kind_of_entry_is_written_and_read_back() {
        let program = |content: &[u8]| Entry::File { content: content.into(), executable: true };
        for (entry, written) in [
            (Entry::file("泵\n"), json!("泵\n")),
            (Entry::file(""), json!("")),
            (Entry::file(b"\xff"), json!({"base64": "/w=="})),
            (program(b"#!"), json!({"text": "#!", "executable": true})),
            (program(b"\0"), json!({"base64": "AA==", "executable": true})),
            (Entry::Link("../a".into()), json!({"link": "../a"})),
            (Entry::Folder, json!({"folder": true})),
        ] {
            assert_eq!(to_value(&entry).unwrap(), written);
            assert_eq!(from_value::<Entry>(written).unwrap(), entry);
        }
        assert!(from_value::<Entry>(json!({"base64": "?"})).is_err());
    }

    #[test]
    fn changes_add_up_and_a_base_starts_again() {
        let base = json!({"repository": "r", "commit": "c"});
        let mut workspace = Workspace::default();
        let mut after = |changes: Value| {
            workspace.apply(&from_value(changes).unwrap());
            to_value(&workspace).unwrap()
        };
        after(json!({"files": {"a": "1", "b": "2"}}));
        assert_eq!(after(json!({"files": {"a": null}})), json!({"files": {"b": "2"}}));
        assert_eq!(after(json!({"base": base})), json!({"base": base}));
        let hidden = json!({"base": base, "files": {"a": null}});
        assert_eq!(after(json!({"files": {"a": null}})), hidden);
    }
}
