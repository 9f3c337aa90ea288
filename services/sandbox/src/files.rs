//! `read_file`, `write_file` and `edit_file`.

use belay_protocol::workspace::{Changes, Entry, Files};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::{Answer, Call};
use crate::error::{Code, Result, ToolError};
use crate::text_file::TextFile;
use crate::tree::{Node, Tree};
use crate::{path, truncate};

/// These tools hold a whole file in memory.
pub const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Deserialize)]
pub struct Read {
    path: String,
    // JSON Schema takes 2.0 for an integer.
    offset: Option<f64>,
    limit: Option<f64>,
}

#[derive(Deserialize)]
pub struct Write {
    path: String,
    content: String,
}

#[derive(Deserialize)]
pub struct Edit {
    path: String,
    old: String,
    new: String,
}

pub fn read(call: &Call, Read { path, offset, limit }: Read) -> Result<Answer> {
    let tree = Tree::of(&call.workspace, &call.config.project)?;
    let file = load(&tree, &tree.resolve(&path)?)?;
    let lines = file.text.split_inclusive('\n');
    let total_lines = lines.clone().count();
    let first = offset.map_or(1, |n| n as usize).max(1);
    if first > total_lines.max(1) {
        let cause = format!("{path:?} has only {total_lines} lines; give a smaller offset");
        return Err(Code::InvalidArgument.because(cause));
    }

    let mut content = String::new();
    let mut next = first;
    let room = call.max_output_bytes();
    for line in lines.skip(first - 1).take(limit.map_or(usize::MAX, |n| n as usize)) {
        if content.len() + line.len() <= room {
            content.push_str(line);
        } else if content.is_empty() {
            let start = truncate::head(line, room);
            content = format!("{start}[… {} more bytes in this line]\n", line.len() - start.len());
        } else {
            break;
        }
        next += 1;
    }
    let next_offset = (next <= total_lines).then_some(next);
    let output =
        json!({"content": content, "total_lines": total_lines, "next_offset": next_offset});
    Ok(with_encoding(output, &file).into())
}

pub fn write(call: &Call, Write { path: given, content }: Write) -> Result<Answer> {
    let tree = Tree::of(&call.workspace, &call.config.project)?;
    let path = tree.resolve(&given)?;
    if given.ends_with('/') || tree.is_folder(&path) {
        return Err(is_a_folder(&given));
    }
    let changes = save(call, &tree, &path, content.as_bytes())?;
    Ok(Answer { output: json!({"path": path, "bytes": content.len()}), changes })
}

pub fn edit(call: &Call, Edit { path, mut old, mut new }: Edit) -> Result<Answer> {
    let tree = Tree::of(&call.workspace, &call.config.project)?;
    let path = tree.resolve(&path)?;
    let file = load(&tree, &path)?;
    let text = &file.text;
    // Models write \n whatever the file has.
    let has_only_crlf = text.matches("\r\n").count() == text.matches('\n').count().max(1);
    if has_only_crlf || (!text.contains(&old) && text.contains("\r\n")) {
        [old, new] = [old, new].map(|part| part.replace("\r\n", "\n").replace('\n', "\r\n"));
    }

    let line_at = |at: usize| text[..at].matches('\n').count() + 1;
    let (Some(at), Some(last)) = (text.find(&old), text.rfind(&old)) else {
        return Err(Code::TextNotFound.because(format!(
            "{path:?} does not hold that text; read the file, and copy the passage exactly"
        )));
    };
    if at != last {
        return Err(Code::TextAmbiguous.because(format!(
            "{path:?} holds that text more than once, first at line {} and last at line {}; \
             include more of the lines around it",
            line_at(at),
            line_at(last)
        )));
    }

    let encoding = file.other_encoding().unwrap_or("UTF-8");
    if !file.round_trips() {
        return Err(Code::NotText.because(format!(
            "{path:?} is not clean {encoding}, so an edit would damage it; write it anew"
        )));
    }
    let edited = file.replace(&old, &new).ok_or_else(|| {
        Code::InvalidArgument.because(format!(
            "{path:?} was read as {encoding}, in which a character of the new text cannot safely \
             be saved; keep to ASCII, or write the file anew"
        ))
    })?;
    let changes = save(call, &tree, &path, &edited)?;
    let output = with_encoding(json!({"path": path, "line": line_at(at)}), &file);
    Ok(Answer { output, changes })
}

fn with_encoding(mut output: Value, file: &TextFile) -> Value {
    if let Some(encoding) = file.other_encoding() {
        output["encoding"] = encoding.into();
    }
    output
}

pub fn not_found(path: &str) -> ToolError {
    Code::NotFound
        .because(format!("the workspace has no {path:?}; list its files to see what it has"))
}

fn is_a_folder(path: &str) -> ToolError {
    let path = if path.is_empty() { "." } else { path };
    Code::NotAFile.because(format!("{path:?} is a folder; name a file in it"))
}

fn load(tree: &Tree, path: &str) -> Result<TextFile> {
    if tree.is_folder(path) {
        return Err(is_a_folder(path));
    }
    let node = tree.get(path).ok_or_else(|| not_found(path))?;
    if node.as_file().is_some_and(|(bytes, _)| bytes > MAX_FILE_BYTES) {
        let cause = format!("{path:?} is over {MAX_FILE_BYTES} bytes; use a command on it");
        return Err(Code::OverLimit.because(cause));
    }
    let bytes = tree.content(node)?;
    let size = bytes.len();
    TextFile::decode(bytes)
        .ok_or_else(|| Code::NotText.because(format!("{path:?} is a binary file of {size} bytes")))
}

fn save(call: &Call, tree: &Tree, path: &str, content: &[u8]) -> Result<Changes> {
    if path::is_in_git_folder(path) {
        return Err(Code::ReservedPath.because(format!("{path:?} is git's own; leave it alone")));
    }
    let limit = call.config.settings.file_size;
    if content.len() as u64 > limit.bytes {
        return Err(Code::OverLimit.because(format!("a file may not be over {limit}")));
    }
    let mut files = Files::new();
    for folder in path::ancestors(path) {
        match tree.get(folder) {
            Some(Node::Submodule) => {
                let cause = format!("{folder:?} is a submodule, which cannot be changed from here");
                return Err(Code::ReservedPath.because(cause));
            }
            Some(_empty_until_now) => drop(files.insert(folder.to_owned(), None)),
            None => {}
        }
    }
    let executable = tree.get(path).and_then(Node::as_file).is_some_and(|(_, it)| it);
    files.insert(path.to_owned(), Some(Entry::File { content: content.into(), executable }));
    call.changes_if_within_limit(files).ok_or_else(|| {
        let cause = call.limit_message();
        Code::OverLimit
            .because(format!("nothing was written, as {cause}; write less, or delete some"))
    })
}
