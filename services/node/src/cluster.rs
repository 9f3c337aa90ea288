//! Finds the Kafka cluster that a node's options and belay.toml name, and passes it on to agents.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;
use belay_kafka::Cluster;
use belay_protocol::feed::Brokers;
use belay_worker::KAFKA_VARIABLE;

use crate::config::NodeConfig;
use crate::project;
use crate::settings::Settings;

const NAMESPACE_VARIABLE: &str = "BELAY_NAMESPACE";

impl NodeConfig {
    /// Kafka's addresses, or None for the embedded log.
    pub fn brokers(&self, settings: &Settings) -> Option<String> {
        self.kafka.clone().or(settings.kafka.brokers.clone())
    }

    /// The cluster that holds the log, or None for the embedded log. Nothing connects yet.
    pub fn cluster(&self, settings: &Settings) -> Result<Option<Cluster>> {
        let Some(brokers) = self.brokers(settings) else { return Ok(None) };
        let mut settings = settings.kafka.clone();
        settings.namespace = self.namespace.clone().unwrap_or(settings.namespace);
        Cluster::new(brokers, settings, belay_orchestrator::unique_id(), &self.project).map(Some)
    }

    /// The log's brokers, for the feeds of a command or a built-in agent. The embedded log has none.
    pub fn feeds(&self) -> Result<Option<Arc<dyn Brokers>>> {
        Ok(self.cluster(&project::settings(self)?)?.map(|cluster| Arc::new(cluster) as _))
    }

    /// Takes the log from the worker that started this agent, if its contract lists `BELAY_KAFKA`.
    pub fn as_agent(&self) -> Self {
        let kafka = std::env::var(KAFKA_VARIABLE).ok();
        let namespace = std::env::var(NAMESPACE_VARIABLE).ok();
        Self { kafka, namespace, ..self.clone() }
    }
}

/// The environment with which a built-in agent reaches the same cluster.
pub(crate) fn agent_variables(
    Cluster { brokers, settings, .. }: &Cluster,
) -> Vec<(String, OsString)> {
    let secrets = settings.secret_variables().into_iter();
    [(KAFKA_VARIABLE, brokers), (NAMESPACE_VARIABLE, &settings.namespace)]
        .map(|(name, value)| (name.to_owned(), value.into()))
        .into_iter()
        .chain(secrets.filter_map(|name| std::env::var_os(&name).map(|value| (name, value))))
        .collect()
}
