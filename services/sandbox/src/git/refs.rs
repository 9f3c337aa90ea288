//! Resolves refs as the git tools would if they were called now.
//!
//! Each result is `None` if the ref gives no commit, and an error if the repository cannot be read.

use std::path::Path;

use super::Repository;
use super::diff::merge_base;
use crate::error::{Code, Result, ToolError};

/// Returns the commit that `git_open` would start from.
pub fn resolve_ref(project: &Path, repository: &str, name: &str) -> Result<Option<String>> {
    Repository::open(repository, project)?.resolve(name)
}

/// Returns the commit that `git_diff` would compare a workspace on `commit` with.
pub fn resolve_merge_base(
    project: &Path,
    repository: &str,
    commit: &str,
    name: &str,
) -> Result<Option<String>> {
    match merge_base(&Repository::open(repository, project)?, Some(commit), name) {
        Err(ToolError { code: Some(Code::UnknownRef), .. }) => Ok(None),
        found => found.map(Some),
    }
}
