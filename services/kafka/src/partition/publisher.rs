//! Encodes and writes the records of `publish` steps.
//!
//! Invariant: a record joins a transaction only if its topic is known to take it, since one that
//! the brokers refuse would fail the work of every run in the batch.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_core::publish::{Publication, PublishError};
use belay_orchestrator::OutgoingRecord;
use belay_protocol::Json;
use belay_spec::RecordFormat;
use belay_spec::expr::as_text;
use rdkafka::admin::{AdminOptions, ResourceSpecifier};
use rdkafka::types::RDKafkaErrorCode;
use serde_json::Value;

use crate::Cluster;
use crate::schema_registry::SchemaError;
use crate::shared_clients::SharedAdmin;
use crate::topics::describe::{Description, describe};
use crate::transaction::TransactionalProducer;
use crate::wire::MAX_FEED_RECORD_BYTES;

const TIMEOUT: Duration = Duration::from_secs(3);
const DESCRIBE_EVERY: Duration = Duration::from_secs(5);
/// Kafka's default limit, which is assumed if this login may not see a topic's settings.
const DEFAULT_MAX_BYTES: usize = 1_000_000;
/// The room for Kafka's framing of a record, and for the headers that Belay adds.
const FRAMING_BYTES: usize = 256;

pub(super) struct Publisher {
    cluster: Cluster,
    /// It is made for the first record, so that a project without `publish` has none.
    admin: Option<SharedAdmin>,
    topics: HashMap<String, Result<TopicRules, PublishError>>,
}

/// What a topic demands of its records.
#[derive(Clone, Copy)]
struct TopicRules {
    max_bytes: usize,
    is_compacted: bool,
    described_at: Instant,
}

impl Publisher {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, admin: None, topics: HashMap::new() }
    }

    pub fn prepare(&mut self, publication: &Publication) -> Result<OutgoingRecord, PublishError> {
        let Publication { topic, key, value, format, key_format, .. } = publication;
        let rules = self.rules_of(topic)?;
        let record = OutgoingRecord {
            topic: topic.clone(),
            key: self.encode(key, *key_format, topic, "key")?,
            value: self.encode(value, format.or(Some(RecordFormat::Json)), topic, "value")?,
            headers: publication.headers().collect(),
        };
        let bytes = record.bytes() + FRAMING_BYTES;
        let cause = if bytes > rules.max_bytes {
            format!("takes {} bytes at most, and this record has {bytes}", rules.max_bytes)
        } else if rules.is_compacted && record.key.is_none() {
            "is compacted, so each record needs a `key`".to_owned()
        } else {
            return Ok(record);
        };
        Err(PublishError::Refused(format!("topic {topic} {cause}")))
    }

    /// Adds a batch's records to its transaction.
    pub fn send<'a>(
        &mut self,
        records: impl Iterator<Item = &'a OutgoingRecord>,
        transactions: &TransactionalProducer,
    ) -> Result<()> {
        // A topic's limit is on each request, in which the client gathers many records.
        let mut gathered = HashMap::new();
        for record in records {
            let rules = self.topics.get(&record.topic).and_then(|rules| rules.as_ref().ok());
            let bytes = record.bytes() + FRAMING_BYTES;
            let so_far = gathered.get(&record.topic).copied().unwrap_or(0);
            if rules
                .is_some_and(|it| it.max_bytes < DEFAULT_MAX_BYTES && so_far + bytes > it.max_bytes)
            {
                transactions.flush()?;
                gathered.clear();
            }
            *gathered.entry(&record.topic).or_default() += bytes;
            transactions.send_record(record)?;
        }
        // A refusal holds only for its batch, since a person may mend the topic and retry at once.
        self.topics.retain(|_, rules| rules.is_ok());
        Ok(())
    }

    /// Without a format, a value is written as plain text.
    fn encode(
        &self,
        value: &Value,
        format: Option<RecordFormat>,
        topic: &str,
        part: &str,
    ) -> Result<Option<Vec<u8>>, PublishError> {
        Ok(Some(match format {
            _ if value.is_null() => return Ok(None),
            None => as_text(&Json::of(value)).into_bytes(),
            Some(RecordFormat::Json) => value.to_string().into_bytes(),
            Some(RecordFormat::Avro) => {
                let registry = self.cluster.schema_registry.as_ref().ok_or_else(|| {
                    PublishError::Refused("Avro needs [schema_registry] in belay.toml".to_owned())
                })?;
                registry.encode(&format!("{topic}-{part}"), value).map_err(|error| match error {
                    SchemaError::Unusable(cause) => PublishError::Refused(cause),
                    SchemaError::Unavailable(cause) => PublishError::Delayed(cause),
                })?
            }
        }))
    }

    fn rules_of(&mut self, topic: &String) -> Result<TopicRules, PublishError> {
        if let Some(code) = self.cluster.refusals.of(topic) {
            return Err(PublishError::Refused(format!(
                "the brokers have just refused a record for topic {topic}: {code}"
            )));
        }
        let is_old = |rules: &TopicRules| rules.described_at.elapsed() > DESCRIBE_EVERY;
        if let Some(known) = self.topics.get(topic).filter(|it| !it.as_ref().is_ok_and(is_old)) {
            return known.clone();
        }
        let rules = self.ask_for_rules(topic).unwrap_or_else(|cause| {
            Err(PublishError::Delayed(format!("topic {topic} could not be described: {cause:#}")))
        });
        self.topics.insert(topic.clone(), rules.clone());
        rules
    }

    fn ask_for_rules(&mut self, topic: &String) -> Result<Result<TopicRules, PublishError>> {
        let refuse = |cause: &str| Ok(Err(PublishError::Refused(format!("topic {topic} {cause}"))));
        if self.cluster.topics.is_needed(topic) && !topic.ends_with(".in") {
            return refuse("is written only by Belay itself; publish to another");
        }
        let admin = match &mut self.admin {
            Some(admin) => admin,
            none => none.insert(self.cluster.shared_admin()?),
        };
        match describe(admin.inner(), [topic], TIMEOUT)?.remove(topic) {
            Some(Description::Present { may_write: true, .. }) => {}
            Some(
                Description::Present { .. }
                | Description::Hidden(RDKafkaErrorCode::TopicAuthorizationFailed),
            ) => return refuse("may not be written to by this login; allow it"),
            Some(Description::Hidden(cause)) => return Err(cause.into()),
            Some(Description::Missing) | None => return refuse("does not exist; create it"),
        }
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        let resources = [ResourceSpecifier::Topic(topic)];
        let asked = admin.describe_configs(&resources, &options);
        let settings = futures_executor::block_on(asked)?.into_iter().flatten().next();
        let setting = |name| settings.as_ref()?.get(name)?.value.as_deref();
        let max_bytes = setting("max.message.bytes").and_then(|bytes| bytes.parse().ok());
        Ok(Ok(TopicRules {
            max_bytes: max_bytes.unwrap_or(DEFAULT_MAX_BYTES).min(MAX_FEED_RECORD_BYTES),
            is_compacted: setting("cleanup.policy").is_some_and(|it| it.contains("compact")),
            described_at: Instant::now(),
        }))
    }
}
