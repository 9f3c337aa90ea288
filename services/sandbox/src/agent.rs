//! The line protocol, with a workspace in each call and its changes in each result.

use std::io::{self, Write};

use belay_core::workspace::{Changes, Files, Workspace};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::failure::{Code, Failure, Result};
use crate::{Brief, execute, files, find, git};

pub struct Call<'a> {
    pub brief: &'a Brief,
    pub key: String,
    pub workspace: Workspace,
}

pub struct Answer {
    pub output: Value,
    pub changes: Changes,
}

impl From<Value> for Answer {
    fn from(output: Value) -> Self {
        Self { output, changes: Changes::default() }
    }
}

impl Call<'_> {
    /// The most text that an answer should hold.
    pub fn max_output_bytes(&self) -> usize {
        self.brief.settings.output.bytes as usize
    }

    /// Makes changes of these, unless they or the workspace after them would not fit in the log.
    pub fn admit(&self, files: Files) -> Option<Changes> {
        let changes = Changes { base: None, files };
        let mut after = self.workspace.clone();
        after.apply(&changes);
        let bytes = json_bytes(&after).max(json_bytes(&changes));
        (changes.is_empty() || bytes <= self.brief.max_workspace_bytes).then_some(changes)
    }

    pub fn why_not_admitted(&self) -> String {
        let limit = self.brief.max_workspace_bytes;
        format!("the workspace's new and changed files would be over their limit of {limit} bytes")
    }
}

fn json_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    r#type: String,
    id: Value,
    key: String,
    input: Value,
    workspace: Option<Workspace>,
}

pub fn serve(brief: Brief) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{}", json!({"type": "ready"}))?;
    for line in io::stdin().lines() {
        let Line { r#type, id, key, input, workspace } = serde_json::from_str(&line?)?;
        if r#type != "call" {
            continue;
        }
        let call = Call { brief: &brief, key, workspace: workspace.unwrap_or_default() };
        let reply = match dispatch(&call, input) {
            Ok(Answer { output, changes }) if changes.is_empty() => {
                json!({"type": "result", "id": id, "output": output})
            }
            Ok(Answer { output, changes }) => {
                json!({"type": "result", "id": id, "output": output, "workspace": changes})
            }
            Err(Failure { code: Some(code), message }) => {
                json!({"type": "error", "id": id, "code": code as i64, "message": message})
            }
            Err(Failure { code: None, message }) => {
                let code = belay_core::Code::Crashed as i64;
                json!({"type": "belay.fault", "id": id, "code": code, "message": message})
            }
        };
        out.write_all(format!("{reply}\n").as_bytes())?;
    }
    Ok(())
}

fn dispatch(call: &Call, input: Value) -> Result<Answer> {
    match call.brief.tool.as_str() {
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
