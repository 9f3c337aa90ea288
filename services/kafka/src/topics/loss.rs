//! Decides what the deletion of each topic means for a node.

use std::collections::BTreeSet;

use anyhow::Result;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use crate::{Cluster, REQUEST_TIMEOUT, metadata, offload, registry};

/// An error that stops the node. Retrying would not help, and continuing could repeat or lose work.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fatal {
    #[error(
        "topic {0} was deleted, or no longer holds the log that it held. Going on could do finished \
         work again, so Belay stops. Keep every data folder, which may be the last copy of the runs; \
         restore the topic, or start afresh with another --namespace"
    )]
    LogLost(String),
    #[error(
        "topic {0} was deleted, and with it the commands that were waiting, so this node stops. The \
         runs and the data folder are whole; start the node again, and it goes on"
    )]
    CommandsLost(String),
    #[error(
        "the partitions of this namespace are being raised. Wait for `belay repartition` to finish, \
         or run it again if it was interrupted"
    )]
    Repartitioning,
    #[error("{0}")]
    Unsuitable(String),
}

impl Cluster {
    /// Returns the error with which a running node stops if it loses this topic, if it must stop.
    pub(super) fn fatal_loss(&self, topic: &str) -> Option<Fatal> {
        match topic.strip_prefix(&self.name(""))? {
            "events" => Some(Fatal::LogLost(topic.to_owned())),
            // Callers and workers would wait forever for replies to the commands that were lost.
            "commands" => Some(Fatal::CommandsLost(topic.to_owned())),
            _ => None,
        }
    }

    /// Describes what was lost with a topic, for the warning of a node that continues.
    pub(super) fn consequence_of_loss(&self, topic: &str) -> &'static str {
        match topic.strip_prefix(&self.name("")).unwrap_or(topic) {
            "commands" | offload::TOPIC => {
                "The input topics are read again, and unanswered tasks are sent again. Repeat any \
                 command over HTTP that had no answer"
            }
            "snapshots" => {
                "The orchestrators fill it again; keep their data folders until they have"
            }
            "controls" | crate::deltas::TOPIC | crate::peers::TOPIC | registry::TOPIC => {
                "No work is lost"
            }
            crate::values::TOPIC => {
                "The log has lost its large values. Keep the data folders, which are their last copy"
            }
            crate::erasure::KEYS_TOPIC => {
                "A running orchestrator writes it again. If none has, keep the data folders, which \
                 are the last copy of the runs that have a subject"
            }
            "escalations" => "Alerts that were not sent yet are lost; the inbox has every request",
            "rejected" => "The rejections that it held are lost",
            name if name.starts_with("tasks.") => "The tasks that it held are sent again",
            name if name.ends_with(".in") => {
                "Inputs that were not read yet are lost; send them again"
            }
            _ => "The results that it held are lost there; `belay runs --json` has them",
        }
    }

    /// Whether a node has worked in this namespace. It is an error if `events` is empty while a
    /// topic that is only written together with it has records.
    pub(super) fn has_been_used(&self, existing: &BTreeSet<String>) -> Result<bool> {
        let metadata_client = self.metadata_client()?;
        let has_records = |topic: &String| {
            let all = metadata::of_topic(metadata_client.client(), topic, REQUEST_TIMEOUT)?;
            let ends = metadata::offsets(&metadata_client, &all, Offset::End, REQUEST_TIMEOUT)?;
            anyhow::Ok(ends.values().any(|end| *end > 0))
        };
        let events = self.name("events");
        let snapshots = self.name("snapshots");
        let tasks = self.tasks_topic("");
        let mut has_traces = false;
        // These topics are checked before `events`, since another node may be writing its first
        // records.
        for topic in existing.iter().filter(|name| **name == snapshots || name.starts_with(&tasks))
        {
            has_traces = has_traces || has_records(topic)?;
        }
        match has_records(&events)? {
            false if has_traces => Err(Fatal::LogLost(events).into()),
            has_log => Ok(has_log || has_records(&self.name("commands"))?),
        }
    }
}
