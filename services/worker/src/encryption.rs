//! Which of a worker's processes get the keys of `[storage]`.
//!
//! Invariant: a key travels only in the environment, and only to Belay's own code that stores data.

use belay_encryption::{INHERITED_KEYS, Keys};
use belay_spec::Runner;
use tokio::process::Command;

/// The storage keys, as a worker passes them on.
#[derive(Clone, Default)]
pub struct Encryption {
    pub keys: Keys,
    /// The variable that the keys came from.
    pub key_env: Option<String>,
}

impl Encryption {
    /// Gives a command the keys or withholds them. Call it once the rest of the environment is set.
    pub(crate) fn apply(&self, command: &mut Command, runner: &Runner, calls_models: bool) {
        if let Some(variable) = &self.key_env {
            if runner.env.contains(variable) {
                tracing::warn!(
                    "{variable} holds the storage key, which no agent is given; remove it from \
                     `run.env`, and give the agent a secret of its own"
                );
            }
            command.env_remove(variable);
        }
        // The sandbox's tools run commands that a model chose.
        let is_builtin_agent =
            runner.builtin.as_deref().is_some_and(|name| !belay_sandbox::TOOLS.contains(&name));
        if is_builtin_agent || calls_models {
            command.env(INHERITED_KEYS, self.keys.expose());
        }
    }
}
