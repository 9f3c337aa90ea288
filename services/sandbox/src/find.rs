//! `list_files` and `search_files`.

use belay_protocol::workspace::Entry;
use regex::Regex;
use serde::Deserialize;
use serde_json::json;

use crate::call::{Answer, Call};
use crate::error::{Code, Result};
use crate::files::{MAX_FILE_BYTES, not_found};
use crate::text_file::TextFile;
use crate::tree::{Node, Tree};
use crate::truncate;

const MAX_LINE_BYTES: usize = 300;
/// The bytes that JSON adds to each path of a list, and to each match.
const PATH_OVERHEAD: usize = 3;
const MATCH_OVERHEAD: usize = 36;

type Found<'a> = (&'a str, &'a Node);

#[derive(Deserialize)]
pub struct List {
    path: Option<String>,
}

#[derive(Deserialize)]
pub struct Search {
    pattern: String,
    path: Option<String>,
}

pub struct Listing {
    pub files: Vec<String>,
    pub total: usize,
    pub truncated: bool,
}

pub fn list(call: &Call, List { path }: List) -> Result<Answer> {
    let tree = Tree::of(&call.workspace, &call.config.project)?;
    let path = tree.resolve(&path.unwrap_or_default())?;
    let Listing { files, total, truncated } = listing(&tree, &path, call.max_output_bytes())?;
    Ok(json!({"files": files, "total": total, "truncated": truncated}).into())
}

/// Expands folders a level at a time, the smallest first, for as long as they fit. A large project
/// therefore still shows its whole structure.
pub fn listing(tree: &Tree, path: &str, max_bytes: usize) -> Result<Listing> {
    let nodes = at_or_below(tree, path)?;
    let mut depth = crate::path::join(path, "").matches('/').count();
    let mut level = rows(&nodes, depth);
    let mut spent = cost(&level);
    let mut done = Vec::new();
    while !level.is_empty() {
        depth += 1;
        let (folders, files): (Vec<_>, _) = level.drain(..).partition(|row| !row.hides.is_empty());
        done.extend(files);
        let mut folders: Vec<_> =
            folders.into_iter().map(|it| (rows(it.hides, depth), it)).collect();
        folders.sort_by_cached_key(|(within, _)| cost(within));
        for (within, folder) in folders {
            let if_opened = spent + cost(&within) - folder.cost();
            if if_opened <= max_bytes {
                spent = if_opened;
                level.extend(within);
            } else {
                done.push(folder);
            }
        }
    }

    let truncated = spent > max_bytes || done.iter().any(|row| !row.hides.is_empty());
    done.sort_by(|a, b| a.label.cmp(&b.label));
    while spent > max_bytes
        && let Some(last) = done.pop()
    {
        spent -= last.cost();
    }
    let files = done.into_iter().map(|row| row.label).collect();
    Ok(Listing { files, total: nodes.len(), truncated })
}

struct Row<'a> {
    label: String,
    /// The nodes that the row stands for, if it is a folder that has not been expanded.
    hides: &'a [Found<'a>],
}

impl Row<'_> {
    fn cost(&self) -> usize {
        self.label.len() + PATH_OVERHEAD
    }
}

fn cost(rows: &[Row]) -> usize {
    rows.iter().map(Row::cost).sum()
}

/// Returns a row for each file and each folder that is `depth` folders down.
fn rows<'a>(nodes: &'a [Found], depth: usize) -> Vec<Row<'a>> {
    let folder = |path: &'a str| path.match_indices('/').nth(depth).map(|(end, _)| &path[..=end]);
    let row = |group: &'a [Found]| {
        let (label, hides) = match (folder(group[0].0), group[0]) {
            (Some(folder), _) => (folder.to_owned(), group),
            (_, (path, Node::Entry(Entry::Link(target)))) => {
                (format!("{path} -> {target}"), &[][..])
            }
            (_, (path, node)) if node.is_folder() => (format!("{path}/"), &[][..]),
            (_, (path, _)) => (path.to_owned(), &[][..]),
        };
        Row { label, hides }
    };
    nodes.chunk_by(|a, b| folder(a.0).is_some() && folder(a.0) == folder(b.0)).map(row).collect()
}

pub fn search(call: &Call, Search { pattern, path }: Search) -> Result<Answer> {
    let pattern = Regex::new(&pattern).map_err(|cause| {
        Code::InvalidArgument
            .because(format!("{cause}\nPut \\ before any of ()[]{{}}.*+?|^$ to match it"))
    })?;
    let tree = Tree::of(&call.workspace, &call.config.project)?;
    let path = tree.resolve(&path.unwrap_or_default())?;
    let mut matches = Vec::new();
    let mut spent = 0;
    let mut truncated = false;
    'files: for (path, node) in at_or_below(&tree, &path)? {
        let Some((bytes, _)) = node.as_file() else { continue };
        if bytes > MAX_FILE_BYTES {
            truncated = true;
            continue;
        }
        let Some(TextFile { text, .. }) = TextFile::decode(tree.content(node)?) else { continue };
        for (line, number) in text.lines().zip(1..) {
            let Some(found) = pattern.find(line) else { continue };
            let excerpt = excerpt(line, found.start());
            spent += path.len() + excerpt.len() + MATCH_OVERHEAD;
            if spent > call.max_output_bytes() {
                truncated = true;
                break 'files;
            }
            matches.push(json!({"path": path, "line": number, "text": excerpt}));
        }
    }
    Ok(json!({"matches": matches, "truncated": truncated}).into())
}

fn excerpt(line: &str, at: usize) -> String {
    if line.len() <= MAX_LINE_BYTES {
        return line.to_owned();
    }
    let start = truncate::head(line, at.saturating_sub(MAX_LINE_BYTES / 3)).len();
    format!("…{}…", truncate::head(&line[start..], MAX_LINE_BYTES))
}

fn at_or_below<'a>(tree: &'a Tree, path: &'a str) -> Result<Vec<Found<'a>>> {
    if tree.is_folder(path) {
        return Ok(tree.below(path).collect());
    }
    Ok(vec![(path, tree.get(path).ok_or_else(|| not_found(path))?)])
}
