//! The contracts that every project has without writing them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use belay_spec::chat::MODEL_AGENT;
use belay_spec::plan::{PUBLISH_AGENT, SpecError};

use super::{Diagnostic, Folder, Library, SourceFile};

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        vec![$(SourceFile {
            path: concat!("built-in/", $name, ".yaml").to_owned(),
            text: include_str!(concat!("../builtin/", $name, ".yaml")).to_owned(),
        }),*]
    };
}

/// The contracts behind actions, which a project cannot replace.
const RESERVED: [&str; 2] = [MODEL_AGENT, PUBLISH_AGENT];

static FILES: LazyLock<Vec<SourceFile>> = LazyLock::new(|| {
    files![
        "belay-model",
        "belay-publish",
        "edit_file",
        "execute_python_code",
        "execute_shell",
        "git_commit",
        "git_diff",
        "git_open",
        "list_files",
        "read_file",
        "search_files",
        "write_file",
    ]
});

/// Adds the built-in contracts, and returns their names. A project's own contract or workflow with
/// the same name replaces a built-in tool.
pub(super) fn add_contracts(
    library: &mut Library,
    found: &mut Vec<Diagnostic>,
) -> BTreeSet<String> {
    for (document, contract) in RESERVED.iter().filter_map(|it| library.contracts.files.get(*it)) {
        let cause = format!("`{}` is Belay's own", contract.name);
        found.push(document.locate(SpecError::new("/name", cause, "rename it")));
    }
    let mut builtins = Folder::read(&FILES, found).files;
    builtins.retain(|name, _| {
        let is_taken = !RESERVED.contains(&name.as_str()) && library.workflows.names.contains(name);
        !is_taken && library.contracts.names.insert(name.clone())
    });
    let names = builtins.keys().cloned().collect();
    library.contracts.files.extend(builtins);
    names
}

/// Whether this is one of the built-in tools that work on a run's workspace.
pub fn is_workspace_tool(builtin: &str) -> bool {
    !RESERVED.contains(&builtin)
        && FILES.iter().any(|file| file.path == format!("built-in/{builtin}.yaml"))
}
