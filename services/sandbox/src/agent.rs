//! Serves the tools, with a workspace in each call and its changes in each result.

use std::io;

use belay_protocol::workspace::Workspace;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::call::{Answer, Call};
use crate::error::{Code, Result};
use crate::{ToolConfig, execute, files, find, git};

pub fn serve(config: ToolConfig) -> io::Result<()> {
    belay_protocol::agent::serve(|input: Value, request| -> Result<Value> {
        let workspace = Option::<Workspace>::deserialize(&request.workspace);
        let workspace = workspace.map_err(io::Error::from)?.unwrap_or_default();
        let call = Call { config: &config, key: request.key.clone(), workspace };
        let Answer { output, changes } = dispatch(&call, input)?;
        if !changes.is_empty() {
            request.set_workspace_changes(json!(changes));
        }
        Ok(output)
    })
}

fn dispatch(call: &Call, input: Value) -> Result<Answer> {
    match call.config.tool.as_str() {
        "read_file" => files::read(call, arguments(input)?),
        "write_file" => files::write(call, arguments(input)?),
        "edit_file" => files::edit(call, arguments(input)?),
        "list_files" => find::list(call, arguments(input)?),
        "search_files" => find::search(call, arguments(input)?),
        "execute_shell" => execute::shell(call, arguments(input)?),
        "execute_python_code" => execute::python(call, arguments(input)?),
        "git_open" => git::open(call, arguments(input)?),
        "git_diff" => git::diff(call, arguments(input)?),
        "git_commit" => git::commit(call, arguments(input)?),
        other => Err(io::Error::other(format!("there is no built-in tool `{other}`")).into()),
    }
}

fn arguments<T: DeserializeOwned>(input: Value) -> Result<T> {
    serde_json::from_value(input).map_err(|cause| Code::InvalidArgument.because(cause))
}
