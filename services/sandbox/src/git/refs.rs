//! What the git tools would make of a ref if they were called now.
//!
//! Each answer is None if the ref gives no commit, and an error if the repository cannot be read.

use std::path::Path;

use super::Repository;
use super::diff::merge_base;
use crate::error::{Code, ToolError};

/// The commit that `git_open` would start from.
pub fn resolve_ref(project: &Path, repository: &str, name: &str) -> Result<Option<String>, String> {
    let commit = Repository::open(repository, project).and_then(|git| git.resolve(name));
    commit.map_err(|error| error.message)
}

/// The commit that `git_diff` would compare a workspace on `commit` with.
pub fn resolve_merge_base(
    project: &Path,
    repository: &str,
    commit: &str,
    name: &str,
) -> Result<Option<String>, String> {
    match Repository::open(repository, project).and_then(|git| merge_base(&git, Some(commit), name))
    {
        Ok(shared) => Ok(Some(shared)),
        Err(ToolError { code: Some(Code::UnknownRef), .. }) => Ok(None),
        Err(error) => Err(error.message),
    }
}
