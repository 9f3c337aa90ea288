//! What every command is given.

use belay_node::NodeConfig;

/// The options of every command, with what the binary's applications add to a node.
#[derive(Clone)]
pub struct Global {
    pub node: NodeConfig,
    /// The address of the `belay serve` that the command goes to.
    pub server: Option<String>,
    /// Whether results are printed as JSON.
    pub json: bool,
}
