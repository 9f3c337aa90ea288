//! `git_commit`

use serde::Deserialize;
use serde_json::json;

use super::repository::line_of;
use super::stage::{Objects, Stage};
use super::{Repository, base_of};
use crate::call::{Answer, Call};
use crate::error::{Code, Result};

/// This trailer holds the call's idempotency key, so that a retry recognises its own commit.
const TRAILER: &str = "Belay-Key";
const MAX_BRANCH_BYTES: usize = 240;

#[derive(Deserialize)]
pub struct Commit {
    branch: String,
    message: String,
}

pub fn commit(call: &Call, Commit { branch, message }: Commit) -> Result<Answer> {
    let (repository, parent) = base_of(call)?;
    let reference = reference(&repository, &branch)?;
    if message.trim().is_empty() || message.contains('\0') {
        return Err(Code::InvalidArgument.because("the message is blank, or holds a NUL character"));
    }
    let message = format!("{}\n\n{TRAILER}: {}\n", message.trim(), call.key);
    let taken = |how: &str| {
        Code::BranchExists.because(format!("branch {branch:?} {how}; choose another name"))
    };

    // A call that is refused leaves nothing in the repository.
    let trial = Stage::new(call, &repository, parent, Objects::Temporary)?;
    let made_already = || -> Result<Option<String>> {
        let Some(tip) = repository.line_if_any(&["show-ref", "--verify", "--hash", &reference])?
        else {
            return Ok(None);
        };
        let parent = parent.map(|parent| format!("parent {parent}\n")).unwrap_or_default();
        let found =
            String::from_utf8_lossy(&repository.run(&["cat-file", "-p", &tip], b"")?).into_owned();
        let is_ours = found.starts_with(&format!("tree {}\n{parent}author ", trial.tree))
            && found.ends_with(&message);
        if is_ours { Ok(Some(tip)) } else { Err(taken("already exists")) }
    };
    let answer = |commit: String| Ok(json!({"branch": branch, "commit": commit}).into());
    if let Some(commit) = made_already()? {
        return answer(commit);
    }
    // With no commits yet, the current branch has a name but no ref.
    let worktrees = repository.line(&["worktree", "list", "--porcelain"])?;
    if worktrees.lines().any(|line| line.strip_prefix("branch ") == Some(&reference)) {
        return Err(taken("is checked out"));
    }
    let before =
        parent.map(|parent| repository.line(&["rev-parse", &format!("{parent}^{{tree}}")]));
    if trial.tree == *before.transpose()?.as_ref().unwrap_or(&trial.empty) {
        return Err(Code::NothingToCommit.because("no file in the workspace has changed"));
    }

    let stage = Stage::new(call, &repository, parent, Objects::Kept)?;
    let author = with_an_author(repository.clone())?;
    let mut arguments = vec!["commit-tree", "--no-gpg-sign", &stage.tree];
    arguments.extend(parent.iter().flat_map(|parent| ["-p", parent]));
    let commit = line_of(&author.run(&arguments, message.as_bytes())?);
    // The empty old value makes git refuse a branch that has appeared since.
    let create = ["update-ref", "--no-deref", "-m", "belay: commit", &reference, &commit, ""];
    let reply = author.try_run(&create, b"", u64::MAX)?;
    if reply.succeeded {
        answer(commit)
    } else if let Some(commit) = made_already()? {
        answer(commit)
    } else if reply.stderr.contains("exists; cannot create") {
        Err(taken("clashes with one whose name starts the same, up to a slash"))
    } else {
        Err(repository.error(reply.stderr))
    }
}

fn reference(repository: &Repository, branch: &str) -> Result<String> {
    let reference = format!("refs/heads/{branch}");
    let is_sound = !branch.starts_with('-')
        && !branch.starts_with("refs/")
        && !matches!(branch, "HEAD" | "@")
        && !branch.contains('\0')
        && branch.len() <= MAX_BRANCH_BYTES
        && repository.line_if_any(&["check-ref-format", &reference])?.is_some();
    is_sound.then_some(reference).ok_or_else(|| {
        let cause = format!("{branch:?} cannot be a branch's name; use one such as fix/pump-alarm");
        Code::InvalidArgument.because(cause)
    })
}

/// Uses the author from git's configuration, and Belay for any part that is not set.
fn with_an_author(mut repository: Repository) -> Result<Repository> {
    for (setting, variables, otherwise) in [
        ("user.name", ["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"], "Belay"),
        ("user.email", ["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"], "belay@localhost"),
    ] {
        if repository.line_if_any(&["config", setting])?.is_none_or(|value| value.is_empty()) {
            repository =
                variables.into_iter().fold(repository, |git, it| git.with_env(it, otherwise));
        }
    }
    Ok(repository)
}
