//! Sends commands to the owners of runs, outside any transaction. A duplicate does no harm.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use belay_orchestrator::replica::records::versioned;
use belay_orchestrator::{Envelope, Message};
use belay_spec::Plan;
use rdkafka::client::DefaultClientContext;
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::types::RDKafkaErrorCode;
use tokio::task::block_in_place;

use crate::client::KafkaClient;
use crate::{Cluster, RETRY_PAUSE, values};

/// A producer for the commands topic.
#[derive(Clone)]
pub struct Sender {
    cluster: Cluster,
    topic: String,
    producer: Arc<KafkaClient<FutureProducer>>,
    never_gives_up: bool,
}

impl Sender {
    /// Creates a sender. Without `give_up_after`, each message waits for the brokers indefinitely.
    pub fn new(cluster: &Cluster, give_up_after: Option<Duration>) -> Result<Self> {
        let timeout_ms = give_up_after.unwrap_or_default().as_millis().to_string();
        let mut config = cluster.producer_config();
        config.set("message.timeout.ms", timeout_ms);
        // Messages that arrive while a request is in flight are batched, and none waits otherwise.
        config.set("linger.ms", "0").set("max.in.flight", "1");
        let producer = Arc::new(cluster.create(config, DefaultClientContext)?);
        Ok(Self {
            cluster: cluster.clone(),
            topic: cluster.name("commands"),
            producer,
            never_gives_up: give_up_after.is_none(),
        })
    }

    /// Sends the definitions to every partition and waits for them, so that any later start follows
    /// them.
    pub async fn define(&self, plans: impl Iterator<Item = &Plan>) -> Result<()> {
        let mut acks = Vec::new();
        for plan in plans {
            let payload = versioned(&Message::Define(plan.definition().clone()));
            for partition in 0..self.cluster.partitions() {
                acks.push(self.enqueue(partition, (plan.hash(), None), &payload).await?);
            }
        }
        futures_util::future::try_join_all(acks).await.map(drop)
    }

    /// Delivers a command [directly](crate::direct) if possible, and returns once it is durable.
    /// The command must be harmless to repeat, and its order must not matter.
    pub async fn deliver(&self, envelope: Envelope) -> Result<()> {
        let partition = self.cluster.partition_of(&envelope.run_id);
        if !self.cluster.direct_queues[usize::from(partition)].deliver(&envelope).await {
            self.send(envelope).await?.await?;
        }
        Ok(())
    }

    /// Queues a command behind those sent before it, and returns a future for its acknowledgement.
    pub async fn send(
        &self,
        envelope: Envelope,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        let run_id = envelope.run_id.clone();
        let owner = envelope.owner_of_values().to_owned();
        self.enqueue(
            self.cluster.partition_of(&run_id),
            (&run_id, Some(&owner)),
            &versioned(&Message::from(envelope)),
        )
        .await
    }

    /// A definition belongs to no run, and so has no `owner` to share its values with.
    async fn offload<'a>(&self, owner: Option<&str>, payload: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let is_large = payload.len() >= values::MIN_SHARED_BYTES;
        let offload = || match owner.filter(|_| is_large) {
            Some(owner) => self.cluster.payload_of(owner, payload.to_vec()).map(Cow::from),
            None => self.cluster.offload(payload, &self.cluster.keys),
        };
        loop {
            match if is_large { block_in_place(offload) } else { offload() } {
                Err(cause) if self.never_gives_up => {
                    tracing::warn!("a large report is sent again: {cause:#}")
                }
                outcome => return outcome,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn enqueue(
        &self,
        partition: u16,
        (key, owner): (&str, Option<&str>),
        payload: &[u8],
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        let payload = &*self.offload(owner, payload).await?;
        let delivery = loop {
            let record =
                FutureRecord::to(&self.topic).partition(partition.into()).key(key).payload(payload);
            match self.producer.send_result(record) {
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {}
                sent => {
                    break sent
                        .map_err(|(error, _)| error)
                        .context("Kafka did not take the command")?;
                }
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        };
        Ok(async {
            delivery
                .await?
                .map(drop)
                .map_err(|(error, _)| anyhow!("Kafka did not take the command: {error}"))
        })
    }
}
