//! Which files are an agent's code, and a hash of them.
//!
//! The files are found without starting the agent, so that any command can tell whether the code
//! has changed. The hash covers their content alone, and so is the same on every machine.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use belay_spec::Runner;

pub(crate) const SOURCE_ENDINGS: [&str; 11] =
    ["py", "js", "mjs", "cjs", "ts", "mts", "rb", "sh", "pl", "php", "jar"];
const MAX_FILES: usize = 500;
/// A line that has one of these words may name another source file.
const IMPORT_WORDS: [&str; 6] =
    ["import", "from", "require", "require_relative", "source", "include"];
/// The files that stand for their folder in Python and in JavaScript.
const FOLDER_FILES: [&str; 3] = ["__init__", "__main__", "index"];

/// The source files of one agent.
pub struct AgentCode {
    pub(crate) files: BTreeSet<PathBuf>,
    digests: BTreeSet<[u8; 32]>,
}

impl AgentCode {
    /// Finds the scripts that the agent's command names, `agents/NAME.*`, and the project's files
    /// that those import. Without any script, a program inside the project is the code.
    pub fn of(agent: &str, runner: &Runner, project: &Path) -> Self {
        let mut code = Self { files: BTreeSet::new(), digests: BTreeSet::new() };
        let words = Vec::from_iter(runner.command.iter().flatten().map(|word| word.0.as_str()));
        let Some(program) = words.first() else { return code };
        let mut unread: Vec<_> = words.iter().map(|word| project.join(word)).collect();
        unread.retain(|path| is_source(path) && path.is_file());
        unread.extend(scripts_named(&project.join("agents"), agent));
        if let Some([_, module]) = words.windows(2).find(|pair| pair[0] == "-m") {
            unread.extend(modules(project, &Vec::from_iter(module.split('.'))));
        }
        if unread.is_empty() && Path::new(program).is_relative() {
            unread.push(project.join(program));
        }
        while let Some(path) = unread.pop().filter(|_| code.files.len() < MAX_FILES) {
            let Ok(path) = path.canonicalize() else { continue };
            let is_new = path.is_file() && code.files.insert(path.clone());
            let Some(content) = is_new.then(|| std::fs::read(&path).ok()).flatten() else {
                continue;
            };
            code.digests.insert(blake3::hash(&content).into());
            let text = str::from_utf8(&content).ok().filter(|_| is_source(&path));
            for names in text.into_iter().flat_map(imports) {
                let folders = path.ancestors().skip(1).take(2).chain([project]);
                let folders = folders.enumerate().filter(|(up, _)| *up != 1 || names.goes_up);
                unread.extend(folders.flat_map(|(_, folder)| modules(folder, &names.words)));
            }
        }
        code
    }

    /// Returns `None` for an agent whose code Belay cannot see, such as an HTTP service.
    pub fn hash(&self) -> Option<u32> {
        let whole = blake3::hash(Vec::from_iter(self.digests.iter().copied()).as_flattened());
        let start = whole.as_bytes().first_chunk().filter(|_| !self.digests.is_empty());
        start.copied().map(u32::from_le_bytes)
    }
}

/// A line that may import something.
struct Import<'a> {
    words: Vec<&'a str>,
    /// Whether it leads out of its file's folder.
    goes_up: bool,
}

fn imports(text: &str) -> impl Iterator<Item = Import<'_>> {
    // A line of a bundle may be megabytes long.
    const MAX_WORDS: usize = 32;
    text.lines().filter_map(|line| {
        let words = line.split(|it: char| !it.is_alphanumeric() && !"_-".contains(it));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).take(MAX_WORDS).collect();
        let is_comment = line.trim_start().starts_with(['#', '/', '*']);
        let is_import = !is_comment && words.iter().any(|word| IMPORT_WORDS.contains(word));
        is_import.then(|| Import { words, goes_up: line.contains("..") })
    })
}

/// Finds the scripts that any of these words names, in a folder or in one that an earlier word names.
fn modules(folder: &Path, words: &[&str]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for (index, word) in words.iter().enumerate().filter(|(_, it)| !IMPORT_WORDS.contains(it)) {
        found.extend(scripts_named(folder, word));
        let inner = folder.join(word);
        if inner.is_dir() {
            found.extend(FOLDER_FILES.iter().flat_map(|name| scripts_named(&inner, name)));
            found.extend(modules(&inner, &words[index + 1..]));
        }
    }
    found
}

fn scripts_named(folder: &Path, name: &str) -> Vec<PathBuf> {
    let paths = SOURCE_ENDINGS.iter().map(|ending| folder.join(format!("{name}.{ending}")));
    paths.filter(|path| path.is_file()).collect()
}

fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|it| SOURCE_ENDINGS.iter().any(|known| it == *known))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_follows_what_a_script_imports_and_nothing_else() {
        let project = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = project.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        let hash = |command: &[&str]| {
            let runner = serde_json::from_value(serde_json::json!({"command": command})).unwrap();
            AgentCode::of("judge", &runner, project.path()).hash()
        };
        assert_eq!(hash(&["/bin/cat"]), None);
        write("src/main.py", "import json, rules\nfrom lib.units import metres\n# from other\n");
        for (file, counts) in [
            ("src/rules.py", true),
            ("lib/units.py", true),
            ("lib/__init__.py", true),
            ("agents/judge.py", true),
            ("src/other.py", false),
            ("lib/unused.py", false),
            ("calls.jsonl", false),
        ] {
            let command = ["python3", "src/main.py", "calls.jsonl"];
            let before = hash(&command);
            write(file, &format!("import main  # {file}"));
            assert_eq!(hash(&command) != before, counts, "{file}");
        }
        assert_eq!(hash(&["python3", "-m", "src.main"]), hash(&["python3", "./src/main.py"]));
    }
}
