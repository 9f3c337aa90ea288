//! One call of a tool, and its answer.

use belay_protocol::workspace::{Changes, Files, Workspace};
use serde::Serialize;
use serde_json::Value;

use crate::ToolConfig;

pub struct Call<'a> {
    pub config: &'a ToolConfig,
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
        self.config.settings.output.bytes as usize
    }

    /// Returns these files as changes, unless they or the resulting workspace would not fit in the
    /// log.
    pub fn changes_if_within_limit(&self, files: Files) -> Option<Changes> {
        let changes = Changes { base: None, files };
        let mut after = self.workspace.clone();
        after.apply(&changes);
        let bytes = json_bytes(&after).max(json_bytes(&changes));
        (changes.is_empty() || bytes <= self.config.max_workspace_bytes).then_some(changes)
    }

    pub fn limit_message(&self) -> String {
        let limit = self.config.max_workspace_bytes;
        format!("the workspace's new and changed files would be over their limit of {limit} bytes")
    }
}

fn json_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len())
}
