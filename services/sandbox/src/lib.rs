//! The built-in tools that work on a run's workspace.
//!
//! Invariant: a call depends on nothing but the workspace that comes with it, and no workspace is
//! ever on the machine's disk. The file tools work on it as data. A command gets a copy in a file
//! system of its own, inside the [`jail`], which ends with the call.

mod agent;
mod call;
mod disk;
mod error;
mod execute;
mod files;
mod find;
mod git;
mod jail;
mod path;
mod settings;
mod short_list;
mod text_file;
mod tree;
mod truncate;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

pub use error::ToolError;
pub use git::{remove_abandoned_stages, resolve_merge_base, resolve_ref};
use serde::{Deserialize, Serialize};
pub use settings::Sandbox;

/// The first argument that makes the belay binary one of these tools.
pub const ARGUMENT: &str = "__sandbox";

/// The names of the tools, each of which has a built-in contract.
pub const TOOLS: [&str; 10] = [
    "read_file",
    "write_file",
    "edit_file",
    "list_files",
    "search_files",
    "execute_shell",
    "execute_python_code",
    "git_open",
    "git_diff",
    "git_commit",
];

/// The settings of a tool's process, which it gets as JSON in its second argument.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolConfig {
    /// One of [`TOOLS`].
    pub tool: String,
    pub settings: Sandbox,
    /// The data folder.
    pub data: PathBuf,
    pub project: PathBuf,
    /// The limit on the workspace as JSON, which also applies to one call's changes.
    pub max_workspace_bytes: usize,
    /// Whether the project encrypts its data, in which case no workspace file may reach a disk.
    #[serde(default)]
    pub is_data_encrypted: bool,
}

/// Serves calls until standard input closes, given the arguments after [`ARGUMENT`].
/// Call it before any thread is started.
pub fn main(mut arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let second = arguments.next().unwrap_or_default();
    let outcome = if second == jail::ENTER {
        jail::enter()
    } else {
        let config = serde_json::from_slice(second.as_encoded_bytes());
        config.map_err(std::io::Error::from).and_then(agent::serve)
    };
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|cause| {
        eprintln!("{cause}");
        ExitCode::FAILURE
    })
}
