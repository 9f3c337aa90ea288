//! The projects that `belay init` can write.

use std::path::{Path, PathBuf};

use include_dir::{Dir, DirEntry, include_dir};

static CODING: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../templates/coding");
static MINIMAL: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../templates/minimal");
const LEFTOVERS: [&str; 2] = [".belay", "__pycache__"];

/// Files with their paths inside a project.
pub type Files = Vec<(PathBuf, Vec<u8>)>;

/// A project that works as soon as it is written.
pub struct Template {
    pub name: &'static str,
    /// One line for the help.
    pub about: &'static str,
    pub files: fn() -> Files,
    /// What a user should try first. Lines after the first are indented by two spaces.
    pub first_commands: &'static str,
}

/// The templates that need no application.
pub(crate) const BUILT_IN: [Template; 2] = [
    Template {
        name: "minimal",
        about: "One workflow and one agent in Python",
        files: || files_of(&MINIMAL, ""),
        first_commands: "belay run hello inputs.jsonl",
    },
    Template {
        name: "coding",
        about: "A model that writes code, and one that reviews it",
        files: || files_of(&CODING, ""),
        first_commands: "belay test\n\nThen name your model in belay.toml, and your repository in task.json:\n\n  belay run code_task task.json",
    },
];

/// Lists the files of an embedded folder, as they would lie `under` a folder of the project.
pub fn files_of(dir: &Dir, under: &str) -> Files {
    let entries = dir.entries().iter().flat_map(|entry| match entry {
        // Running a template in the checkout leaves these behind, and they get built in.
        DirEntry::Dir(inner) if LEFTOVERS.iter().any(|it| inner.path().ends_with(it)) => Vec::new(),
        DirEntry::Dir(inner) => files_of(inner, under),
        DirEntry::File(file) => {
            vec![(Path::new(under).join(file.path()), file.contents().to_vec())]
        }
    });
    entries.collect()
}
