//! `git_diff`

use serde::Deserialize;
use serde_json::{Value, json};

use super::stage::{Objects, Stage};
use super::{Repository, base_of};
use crate::call::{Answer, Call};
use crate::error::{Code, Result};
use crate::truncate;

const MAX_DIFF_BYTES: usize = 100 << 10;
const MAX_FILES: usize = 500;

#[derive(Deserialize)]
pub struct Diff {
    base: Option<String>,
}

pub fn diff(call: &Call, Diff { base }: Diff) -> Result<Answer> {
    let (repository, commit) = base_of(call)?;
    let from = match base.filter(|name| !name.is_empty()) {
        Some(name) => Some(merge_base(&repository, commit, &name)?),
        None => commit.map(str::to_owned),
    };
    let Stage { git, tree, empty, .. } =
        &Stage::new(call, &repository, commit, Objects::Temporary)?;
    let compare = ["diff-tree", "-r", "--find-renames", "--no-ext-diff", "--no-textconv"];
    let sides = ["--ignore-submodules=none", from.as_ref().unwrap_or(empty), tree];

    let names = git.run(&[&compare[..], &["--name-status", "-z"], &sides].concat(), b"")?;
    let mut files = changed_files(&String::from_utf8_lossy(&names));
    let total_files = files.len();
    files.truncate(MAX_FILES);

    let patch = [&compare[..], &["--patch"], &sides].concat();
    let reply = git.try_run(&patch, b"", MAX_DIFF_BYTES as u64 + 1)?;
    if !reply.succeeded {
        return Err(git.error(reply.stderr));
    }
    let mut diff = String::from_utf8_lossy(&reply.output).into_owned();
    let is_cut = diff.len() > MAX_DIFF_BYTES;
    if is_cut {
        let start = truncate::head(&diff, MAX_DIFF_BYTES);
        let whole_lines = start.rsplit_once('\n').map_or(start, |(lines, _)| lines);
        diff = format!("{whole_lines}\n[… the rest of the diff is left out]\n");
    }
    let output = json!({
        "base": from, "diff": diff, "files": files, "total_files": total_files,
        "truncated": is_cut || total_files > MAX_FILES,
    });
    Ok(output.into())
}

pub(super) fn merge_base(
    repository: &Repository,
    commit: Option<&str>,
    name: &str,
) -> Result<String> {
    let other = repository.resolve(name)?.ok_or_else(|| repository.unknown_ref(name))?;
    let shared = commit.map(|commit| repository.line_if_any(&["merge-base", commit, &other]));
    shared.transpose()?.flatten().ok_or_else(|| {
        Code::UnknownRef.because(format!(
            "{name:?} shares no history with the workspace's commit; \
             if the clone is shallow, run `git fetch --unshallow`"
        ))
    })
}

fn changed_files(listing: &str) -> Vec<Value> {
    let mut fields = listing.split_terminator('\0');
    let next = || {
        let letter = fields.next()?;
        let path = fields.next()?;
        Some(match letter.chars().next()? {
            'R' => json!({"path": fields.next()?, "status": "renamed", "from": path}),
            'A' => json!({"path": path, "status": "added"}),
            'D' => json!({"path": path, "status": "deleted"}),
            _ => json!({"path": path, "status": "modified"}),
        })
    };
    std::iter::from_fn(next).collect()
}
