//! What a plan knows about how its contracts run, although their `run` is not part of it.

use super::{Agent, Plan};
use crate::Definition;

impl Agent {
    /// Leaves optional defaults to an MCP server, which can tell an omitted field from one that was
    /// sent with its default.
    pub(super) fn run_as_in(mut self, definition: &Definition) -> Self {
        if definition.mcp_tools.contains(&self.contract.name) {
            self.input.leave_defaults_to_receiver();
        }
        self
    }
}

impl Plan {
    /// Whether the contract is this built-in git tool, or wraps it.
    pub fn runs_git_tool(&self, contract: &str, tool: &str) -> bool {
        self.git_wrappers.get(contract).map_or(contract, String::as_str) == tool
    }
}
