//! What a process says of itself and of its cluster: whether it is ready, and each node's project.

use std::sync::Arc;

use belay_core::Json;
use belay_core::check::{Project, SourceFile};
use belay_core::spec::Settings;
use belay_kafka::{Cluster, NodeInfo};
use belay_orchestrator::{Crew, now_ms};
use clap::ValueEnum;

use super::Node;
use crate::cli::Serve;

const VERSION_DIGITS: usize = 12;

#[derive(Clone)]
pub struct NodeStatus {
    pub(super) own: NodeInfo,
    pub(super) crew: Crew,
    pub(super) node: Option<Arc<Node>>,
    pub(super) cluster: Option<Cluster>,
    pub(super) agent_settings: Option<SourceFile>,
}

impl NodeStatus {
    /// Why this process should be sent no requests, if there is a reason.
    pub fn problem(&self) -> Option<String> {
        let is_behind = self.node.as_ref().is_some_and(|node| !node.is_ready());
        (self.crew.is_leaving().then(|| "stopping".to_owned()))
            .or_else(|| self.cluster.as_ref()?.problem())
            .or_else(|| is_behind.then(|| "catching up with the log".to_owned()))
    }

    pub fn own(&self) -> NodeInfo {
        let mut own = self.own.clone();
        // An embedded node takes up changed files.
        if let Some(node) = self.node.as_ref().filter(|_| self.cluster.is_none()) {
            own.project_version = project_version(&node.project(), self.agent_settings.as_ref());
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

pub(super) fn describe(id: String, project_version: String, serve: Option<&Serve>) -> NodeInfo {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let roles =
        serve.iter().flat_map(|serve| &serve.roles).filter_map(ValueEnum::to_possible_value);
    NodeInfo {
        id,
        host: host.trim().to_owned(),
        roles: roles.map(|role| role.get_name().to_owned()).collect(),
        belay_version: env!("CARGO_PKG_VERSION").to_owned(),
        project_version,
        started_at_ms: now_ms(),
    }
}

/// A hash of what can change a run's result. Comments and layout in workflows, contracts and
/// `belay.toml` do not count, and nor does `[kafka]`, where nodes may rightly differ.
pub(super) fn project_version(project: &Project, agent_settings: Option<&SourceFile>) -> String {
    let plans: Vec<_> = project.plans.values().map(|plan| plan.hash()).collect();
    let settings = Settings { kafka: Default::default(), ..project.settings.clone() };
    let agent_settings: Vec<_> = agent_settings.iter().flat_map(|file| file.text.lines()).collect();
    let mut version = Json::of(&(plans, &project.contracts, settings, agent_settings)).digest();
    version.truncate(VERSION_DIGITS);
    version
}
