//! `git_open`

use belay_protocol::workspace::{Base, Changes, Workspace};
use serde::Deserialize;
use serde_json::json;

use super::Repository;
use crate::call::{Answer, Call};
use crate::error::Result;
use crate::files::MAX_FILE_BYTES;
use crate::find::{Listing, listing};
use crate::text_file::TextFile;
use crate::tree::Tree;
use crate::truncate;

const MAX_LISTING_BYTES: usize = 16 << 10;
const MAX_DOCUMENT_BYTES: usize = 8 << 10;
const DOCUMENTS: [&str; 3] = ["readme", "agents", "contributing"];
/// The folders and the endings of a document, each in order of preference.
const FOLDERS: [&str; 3] = ["", ".github/", "docs/"];
const ENDINGS: [&str; 6] = [".md", ".rst", ".txt", ".adoc", ".markdown", ""];

#[derive(Deserialize)]
pub struct Open {
    repository: String,
    r#ref: Option<String>,
}

pub fn open(call: &Call, Open { repository, r#ref }: Open) -> Result<Answer> {
    let git = Repository::open(&repository, &call.config.project)?;
    let name = r#ref.as_deref().filter(|name| !name.is_empty()).unwrap_or("HEAD");
    let commit = git.resolve(name)?;
    if commit.is_none() {
        let unborn = git.line_if_any(&["symbolic-ref", "--quiet", "--short", "HEAD"])?;
        let is_new = unborn.is_some_and(|branch| name == "HEAD" || name == branch);
        is_new.then_some(()).ok_or_else(|| git.unknown_ref(name))?;
    }
    let base = Some(Base { repository, commit: commit.clone() });
    let workspace = Workspace { base: base.clone(), ..Workspace::default() };
    let tree = Tree::of(&workspace, &call.config.project)?;

    let Listing { files, total, mut truncated } = listing(&tree, "", MAX_LISTING_BYTES)?;
    let mut documents = Vec::new();
    for name in DOCUMENTS {
        if let Some((path, text)) = document(&tree, name)? {
            truncated |= text.len() > MAX_DOCUMENT_BYTES;
            documents
                .push(json!({"path": path, "text": truncate::head(&text, MAX_DOCUMENT_BYTES)}));
        }
    }
    let output = json!({
        "commit": commit, "files": files, "total_files": total,
        "documents": documents, "truncated": truncated,
    });
    Ok(Answer { output, changes: Changes { base, ..Changes::default() } })
}

/// Finds the document with this name, and returns its path and text.
fn document<'a>(tree: &'a Tree, name: &str) -> Result<Option<(&'a str, String)>> {
    let wanted = FOLDERS.iter().flat_map(|at| ENDINGS.map(|ending| format!("{at}{name}{ending}")));
    for wanted in wanted {
        let Some((path, _)) = tree.below("").find(|it| it.0.eq_ignore_ascii_case(&wanted)) else {
            continue;
        };
        if let Some(node) = tree.resolve(path).ok().and_then(|target| tree.get(&target))
            && node.as_file().is_some_and(|(bytes, _)| bytes <= MAX_FILE_BYTES)
            && let Some(TextFile { text, .. }) = TextFile::decode(tree.content(node)?)
        {
            return Ok(Some((path, text)));
        }
    }
    Ok(None)
}
