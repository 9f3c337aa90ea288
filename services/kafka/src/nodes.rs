//! The nodes of a cluster, and whether they all have the same project.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use belay_protocol::Millis;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How long nodes may have different projects before that no longer counts as a rollout.
const ROLLOUT_TIME: Duration = Duration::from_secs(15 * 60);

/// What a node publishes about itself in the registry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeInfo {
    pub id: String,
    pub host: String,
    pub roles: Vec<String>,
    pub belay_version: String,
    pub project_version: String,
    pub started_at_ms: Millis,
    /// The id of the latest erasure after which it has purged its data folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purged: Option<String>,
}

/// Logs a message when the nodes have different versions of the project.
#[derive(Default)]
pub(crate) struct VersionCheck {
    versions: usize,
    warned_at: Option<Instant>,
}

impl VersionCheck {
    pub fn run(&mut self, nodes: &[NodeInfo], now_ms: Millis) {
        let first_seen = first_seen(nodes);
        let before = std::mem::replace(&mut self.versions, first_seen.len());
        if outlasts_rollout(&first_seen, now_ms) {
            if self.warned_at.is_none_or(|at| at.elapsed() > ROLLOUT_TIME) {
                self.warned_at = Some(Instant::now());
                tracing::warn!(
                    "the nodes have had different project versions for over {} minutes, so an \
                     input's result depends on the node that takes it: {}; give every node the same \
                     files, and restart those that had others",
                    ROLLOUT_TIME.as_secs() / 60,
                    listing(nodes)
                );
            }
        } else if self.versions > before.max(1) {
            tracing::info!(
                "the nodes have different project versions, as during a rollout: {}",
                listing(nodes)
            );
        }
    }
}

/// Returns the start time of the oldest node with each project version, earliest first.
fn first_seen(nodes: &[NodeInfo]) -> Vec<Millis> {
    let mut by_version = BTreeMap::new();
    for node in nodes {
        let first = by_version.entry(&node.project_version).or_insert(node.started_at_ms);
        *first = node.started_at_ms.min(*first);
    }
    let mut times: Vec<_> = by_version.into_values().collect();
    times.sort_unstable();
    times
}

/// Whether the versions have differed for too long, counted from when the second one appeared.
fn outlasts_rollout(first_seen: &[Millis], now_ms: Millis) -> bool {
    first_seen.get(1).is_some_and(|since| now_ms - since > ROLLOUT_TIME.as_millis() as Millis)
}

fn listing(nodes: &[NodeInfo]) -> String {
    let describe =
        |node: &NodeInfo| format!("{} on {} has {}", node.id, node.host, node.project_version);
    nodes.iter().map(describe).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_counts_from_the_first_node_of_the_second_version() {
        for (started, expected) in [
            (&[("a", 0), ("a", 1)][..], false),
            (&[("a", 0), ("b", 50)], false),
            (&[("a", 0), ("b", 40)], true),
            (&[("b", 59), ("a", 0), ("b", 40)], true),
            (&[("a", 0), ("b", 40), ("c", 59)], true),
        ] {
            let node = |(version, minute): &(&str, Millis)| NodeInfo {
                purged: None,
                id: String::new(),
                host: String::new(),
                roles: Vec::new(),
                belay_version: String::new(),
                project_version: (*version).to_owned(),
                started_at_ms: minute * 60_000,
            };
            let nodes: Vec<_> = started.iter().map(node).collect();
            assert_eq!(outlasts_rollout(&first_seen(&nodes), 3_600_000), expected, "{started:?}");
        }
    }
}
