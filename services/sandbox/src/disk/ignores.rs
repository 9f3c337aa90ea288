//! Decides which of a command's new files are ignored.

use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::path;

const CACHES: [&str; 4] = ["__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"];

/// The rules of one folder's `.gitignore`, and of those above it.
#[derive(Clone, Default)]
pub struct Ignores(Option<Rc<Level>>);

struct Level {
    /// The folder's path, which ends with a slash unless it is the root.
    folder: String,
    rules: Gitignore,
    above: Ignores,
}

/// Whether the name is that of a tool's cache, which is dropped without a note.
pub fn is_cache(name: &str) -> bool {
    CACHES.contains(&name)
}

impl Ignores {
    pub fn with_rules(&self, folder: &str, text: &str) -> Self {
        let mut rules = GitignoreBuilder::new(".");
        for line in text.trim_start_matches('\u{feff}').lines() {
            // Git also skips an invalid pattern.
            let _ = rules.add_line(None, line);
        }
        let rules = rules.build().unwrap_or_else(|_| Gitignore::empty());
        Self(Some(Rc::new(Level { folder: path::join(folder, ""), rules, above: self.clone() })))
    }

    /// The nearest `.gitignore` with a rule that matches the path decides.
    pub fn is_ignored(&self, path: &str, is_folder: bool) -> bool {
        let levels = std::iter::successors(self.0.as_ref(), |level| level.above.0.as_ref());
        let mut verdicts = levels.map(|it| it.rules.matched(&path[it.folder.len()..], is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}
