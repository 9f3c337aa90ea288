//! A workspace's files, overlaid on those of its base commit.
//!
//! Invariant: paths and links are resolved here, in memory, so none can lead to a file of the
//! host's. No node lies below another.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Bound;
use std::path::Path;

use belay_protocol::workspace::{Entry, Workspace};

use crate::error::{Code, Result};
use crate::git::{Blobs, Mode, Repository};
use crate::path::{self, WORKSPACE_ROOT};

const MAX_LINKS: usize = 40;

#[derive(Clone)]
pub enum Node {
    /// An entry whose content is in memory.
    Entry(Entry),
    /// A file of the base, which is read only when it is needed.
    Blob { id: String, bytes: u64, executable: bool },
    /// A submodule appears as an empty folder, as in a fresh clone.
    Submodule,
}

impl Node {
    /// Returns the size and the executable bit, if the node is a file.
    pub fn as_file(&self) -> Option<(u64, bool)> {
        match self {
            Self::Entry(Entry::File { content, executable }) => {
                Some((content.len() as u64, *executable))
            }
            Self::Blob { bytes, executable, .. } => Some((*bytes, *executable)),
            _ => None,
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Entry(Entry::Folder) | Self::Submodule)
    }
}

#[derive(Default)]
pub struct Tree {
    nodes: BTreeMap<String, Node>,
    blobs: Option<Blobs>,
}

impl Tree {
    pub fn of(workspace: &Workspace, project: &Path) -> Result<Self> {
        let mut tree = Self::default();
        if let Some(base) = &workspace.base
            && let Some(commit) = &base.commit
        {
            tree.add_commit(&Repository::open(&base.repository, project)?, commit)?;
        }
        for (path, entry) in &workspace.files {
            match entry {
                Some(entry) => tree.nodes.insert(path.clone(), Node::Entry(entry.clone())),
                None => tree.nodes.remove(path),
            };
        }
        let is_misplaced = |path: &&String| {
            !path::is_canonical(path) || path::ancestors(path).any(|up| tree.get(up).is_some())
        };
        match tree.nodes.keys().find(is_misplaced) {
            Some(path) => Err(io::Error::other(format!("a workspace cannot hold {path:?}")).into()),
            None => Ok(tree),
        }
    }

    fn add_commit(&mut self, repository: &Repository, commit: &str) -> Result<()> {
        let blobs = self.blobs.insert(Blobs::of(repository)?);
        for item in repository.tree_entries(commit)? {
            let node = match item.mode {
                Mode::Submodule => Node::Submodule,
                Mode::File { executable } => {
                    Node::Blob { id: item.id, bytes: item.bytes, executable }
                }
                Mode::Link => match blobs.link_target(&item)? {
                    Some(target) => Node::Entry(Entry::Link(target)),
                    None => continue,
                },
            };
            self.nodes.insert(item.path, node);
        }
        Ok(())
    }

    pub fn get(&self, path: &str) -> Option<&Node> {
        self.nodes.get(path)
    }

    /// Returns everything in the folder, at any depth.
    pub fn below(&self, folder: &str) -> impl Iterator<Item = (&str, &Node)> {
        let prefix = path::join(folder, "");
        let onward = self.nodes.range((Bound::Included(prefix.clone()), Bound::Unbounded));
        onward.map(|(path, node)| (&**path, node)).take_while(move |it| it.0.starts_with(&prefix))
    }

    pub fn is_folder(&self, path: &str) -> bool {
        path.is_empty()
            || self.get(path).is_some_and(Node::is_folder)
            || self.below(path).next().is_some()
    }

    /// Writes out the content of a file.
    pub fn copy(&self, node: &Node, to: &mut dyn Write) -> Result<()> {
        match (node, &self.blobs) {
            (Node::Entry(Entry::File { content, .. }), _) => Ok(to.write_all(content)?),
            (Node::Blob { id, .. }, Some(blobs)) => blobs.copy(id, to),
            _ => Ok(()),
        }
    }

    pub fn content(&self, node: &Node) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.copy(node, &mut content)?;
        Ok(content)
    }

    /// Returns the canonical path that a model's path leads to, whether or not anything is there.
    pub fn resolve(&self, given: &str) -> Result<String> {
        let outside = || {
            Code::OutsideWorkspace.because(format!(
                "{given:?} leads outside the workspace; give a path within it, such as src/main.py"
            ))
        };
        let mut resolved = Vec::new();
        let mut remaining = Vec::new();
        let mut link_target = Some(given);
        for _ in 0..MAX_LINKS {
            if let Some(mut path) = link_target.take() {
                if path.starts_with('/') {
                    let within = path.strip_prefix(WORKSPACE_ROOT);
                    path = within
                        .filter(|rest| rest.is_empty() || rest.starts_with('/'))
                        .ok_or_else(outside)?;
                    resolved.clear();
                }
                remaining.extend(path.rsplit('/').filter(|name| !matches!(*name, "" | ".")));
            }
            while link_target.is_none() {
                match remaining.pop() {
                    None => return Ok(resolved.join("/")),
                    Some("..") => drop(resolved.pop().ok_or_else(outside)?),
                    Some(name) => {
                        let here = path::join(&resolved.join("/"), name);
                        if !path::is_canonical(&here) {
                            let cause = "the path is too long, or holds a NUL character";
                            return Err(Code::InvalidArgument.because(cause));
                        }
                        match self.get(&here) {
                            Some(Node::Entry(Entry::Link(target))) => link_target = Some(target),
                            Some(node) if !node.is_folder() && !remaining.is_empty() => {
                                let cause = format!("{here:?} is a file, and not a folder");
                                return Err(Code::NotAFile.because(cause));
                            }
                            _ => resolved.push(name),
                        }
                    }
                }
            }
        }
        Err(Code::InvalidArgument.because(format!("the links in {given:?} go round in a circle")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tree(files: serde_json::Value) -> Result<Tree> {
        Tree::of(&serde_json::from_value(json!({"files": files})).unwrap(), Path::new(""))
    }

    #[test]
    fn a_path_stays_within_the_workspace() {
        let tree = tree(json!({
            "a/b/f": "", "deep": {"link": "a/b"}, "a/up": {"link": ".."}, "out": {"link": "../x"},
            "root": {"link": "/"}, "loop": {"link": "loop"}, "top": {"link": WORKSPACE_ROOT},
        }));
        let tree = tree.unwrap();
        for (given, expected) in [
            ("./a//b/f", Ok("a/b/f")),
            ("/sandbox/workspace/a/new", Ok("a/new")),
            ("deep/../x", Ok("a/x")),
            ("a/up/top/deep/f", Ok("a/b/f")),
            (".", Ok("")),
            ("..", Err(Code::OutsideWorkspace)),
            ("a/up/..", Err(Code::OutsideWorkspace)),
            ("out", Err(Code::OutsideWorkspace)),
            ("root/x", Err(Code::OutsideWorkspace)),
            ("/sandbox/workspace2", Err(Code::OutsideWorkspace)),
            ("a/b/f/g", Err(Code::NotAFile)),
            ("loop", Err(Code::InvalidArgument)),
            ("a\0", Err(Code::InvalidArgument)),
        ] {
            let resolved = tree.resolve(given).map_err(|error| error.code.unwrap());
            assert_eq!(resolved, expected.map(str::to_owned), "{given}");
        }
    }

    #[test]
    fn a_workspace_that_no_tool_could_have_made_is_refused() {
        for files in
            [json!({"../x": ""}), json!({"/x": ""}), json!({"l": {"link": "/"}, "l/x": ""})]
        {
            assert!(tree(files.clone()).is_err(), "{files}");
        }
    }
}
