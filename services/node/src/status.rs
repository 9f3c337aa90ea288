//! What a process says of itself and of its cluster: whether it is ready, and each node's project.

use std::sync::Arc;

use belay_kafka::{Cluster, NodeInfo};
use belay_orchestrator::{Supervisor, now_ms};

use crate::config::Roles;
use crate::node::Node;

/// A handle on a service's readiness, and on the nodes that it knows of.
#[derive(Clone)]
pub struct NodeStatus {
    pub(super) own: NodeInfo,
    pub(super) supervisor: Supervisor,
    pub(super) node: Option<Arc<Node>>,
    pub(super) cluster: Option<Cluster>,
}

impl NodeStatus {
    /// Why this process should be sent no requests, if there is a reason.
    pub fn problem(&self) -> Option<String> {
        let is_behind = self.node.as_ref().is_some_and(|node| !node.is_ready());
        (self.supervisor.is_leaving().then(|| "stopping".to_owned()))
            .or_else(|| self.cluster.as_ref()?.problem())
            .or_else(|| is_behind.then(|| "catching up with the log".to_owned()))
    }

    /// Describes this node.
    pub fn own(&self) -> NodeInfo {
        let mut own = self.own.clone();
        // An embedded node takes up changed files.
        if let Some(node) = self.node.as_ref() {
            own.project_version = node.project().version();
        }
        own
    }

    /// The nodes that are up, oldest first, this one among them.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        let mut nodes = self.cluster.as_ref().map(Cluster::nodes).unwrap_or_default();
        if nodes.iter().all(|node| node.id != self.own.id) {
            nodes.push(self.own());
        }
        nodes
    }
}

/// Describes a node that is starting now.
pub(super) fn describe(id: String, project_version: String, roles: Option<&Roles>) -> NodeInfo {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let roles = roles.iter().flat_map(|it| &it.roles);
    NodeInfo {
        purged: None,
        id,
        host: host.trim().to_owned(),
        roles: roles.map(|role| role.name().to_owned()).collect(),
        belay_version: env!("CARGO_PKG_VERSION").to_owned(),
        project_version,
        started_at_ms: now_ms(),
    }
}
