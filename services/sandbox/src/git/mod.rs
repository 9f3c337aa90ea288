//! `git_open`, `git_diff` and `git_commit`, and the reading of a workspace's base.
//!
//! Git runs outside the sandbox, so only its plumbing is used, and never on a working tree: no
//! hook, filter or diff driver ever gets a workspace's content.

mod commit;
mod diff;
mod objects;
mod open;
mod refs;
mod repository;
mod scratch;
mod stage;

use belay_protocol::workspace::Base;

use crate::call::Call;
use crate::error::{Code, Result};

pub use commit::commit;
pub use diff::diff;
pub use objects::{Blobs, Mode};
pub use open::open;
pub use refs::{resolve_merge_base, resolve_ref};
pub use repository::Repository;
pub use scratch::remove_abandoned_stages;

/// Returns the repository and the commit that the workspace was opened on.
fn base_of<'a>(call: &'a Call) -> Result<(Repository, Option<&'a str>)> {
    let Some(Base { repository, commit }) = &call.workspace.base else {
        let cause = "the workspace is not from a repository; call git_open first";
        return Err(Code::RepositoryUnavailable.because(cause));
    };
    let repository = Repository::open(repository, &call.config.project)?;
    commit.iter().try_for_each(|commit| repository.require(commit))?;
    Ok((repository, commit.as_deref()))
}
