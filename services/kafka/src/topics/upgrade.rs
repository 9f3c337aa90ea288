//! Removes the retention limit from input topics that Belay 0.1 created with the brokers' default.

use std::collections::BTreeSet;

use anyhow::Result;
use rdkafka::admin::{AdminOptions, AlterConfig, ConfigSource, ResourceSpecifier};

use super::spec::KEEP_FOREVER;
use super::{Admin, layout, settings_of};
use crate::{Cluster, REQUEST_TIMEOUT};

/// The only setting that Belay 0.1 gave an input topic.
const IN_SYNC_REPLICAS: (&str, &str) = ("min.insync.replicas", "2");

impl Cluster {
    /// Upgrades the input topics of a namespace that has been used and has no registry. A topic
    /// with any setting of its own, or another number of partitions, is someone else's choice and
    /// is left alone.
    pub(super) async fn upgrade_input_topics(
        &self,
        admin: &Admin,
        existing: &BTreeSet<String>,
    ) -> Result<()> {
        let prefix = self.name("");
        let is_input = |name: &&String| {
            let workflow = name.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(".in"));
            workflow.is_some_and(|workflow| !workflow.contains('.'))
        };
        for name in existing.iter().filter(is_input) {
            let mut own = settings_of(admin, name).await?;
            own.retain(|entry| entry.source == ConfigSource::DynamicTopic);
            let is_as_made = own.iter().all(|entry| {
                (entry.name.as_str(), entry.value.as_deref().unwrap_or_default())
                    == IN_SYNC_REPLICAS
            });
            if !is_as_made || layout(admin, name).await?.0 != usize::from(self.partitions()) {
                continue;
            }
            // The request replaces all of the topic's own settings.
            let kept = own.first().map(|_| &IN_SYNC_REPLICAS);
            let change = (KEEP_FOREVER.iter().chain(kept))
                .fold(AlterConfig::new(ResourceSpecifier::Topic(name)), |change, (key, value)| {
                    change.set(key, value)
                });
            let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
            for outcome in admin.alter_configs([&change], &options).await? {
                match outcome {
                    Ok(_) => {
                        self.topics.record_created(name);
                        tracing::info!("topic {name} now keeps its inputs with no time limit");
                    }
                    Err((_, cause)) => tracing::warn!(
                        "topic {name} could not be given retention.ms=-1: {cause}; set it yourself"
                    ),
                }
            }
        }
        Ok(())
    }
}
