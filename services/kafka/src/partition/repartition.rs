//! Raises the number of partitions, while no node runs.
//!
//! A journal in a topic of its own has two entries. The plan says where the old log ends. The second
//! says where the copies are, and only after it is anything deleted. So each step can be repeated.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use belay_core::avro::EVENTS;
use belay_orchestrator::replica::repartition::{
    Contents, Copied, KeptOutput, begin_with, cut, readdress,
};
use belay_orchestrator::replica::{Read, SharedLog, Stream, restore, restore_history};
use belay_store::Store;
use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::log::KafkaLog;
use super::logs;
use crate::topics::widen::{JOURNAL, TopicShape};
use crate::transaction::{Destination, TransactionalProducer};
use crate::{Cluster, POLL, REQUEST_TIMEOUT, group, metadata, retry_at_startup};

/// All waiting commands are moved in one transaction. A killed node's last one must expire first.
const PATIENCE: Duration = Duration::from_secs(600);
const PLAN: &str = "plan";
const COPIES: &str = "copies";
const OUTPUT: &str = "output";
const ERASABLE_OUTPUT: &str = "erasable output";

#[derive(Serialize, Deserialize)]
struct Plan {
    partitions: u16,
    /// The offset of the last commit that counts, in each old partition.
    cuts: Vec<i64>,
    snapshots: TopicShape,
}

/// Each new partition's copy, and the offset of its next command.
type Copies = Vec<(Copied, i64)>;

#[derive(Default)]
struct Entries {
    plan: Option<Plan>,
    copies: Option<Copies>,
    outputs: Vec<KeptOutput>,
}

struct Journal<'a> {
    cluster: &'a Cluster,
    topic: String,
    transactions: TransactionalProducer,
}

/// Gives the namespace the partitions that the settings name, and returns how many it had. `scratch`
/// is an empty store, and `note` is told of each step.
pub async fn repartition(cluster: &Cluster, scratch: Store, note: &dyn Fn(&str)) -> Result<usize> {
    let scratch = Arc::new(scratch);
    block_in_place(|| cluster.check_connection())?;
    // The shared client lasts only while it is held.
    let _client = cluster.metadata_client()?;
    retry_at_startup(async || attempt(cluster, &scratch, note).await).await
}

async fn attempt(cluster: &Cluster, scratch: &Arc<Store>, note: &dyn Fn(&str)) -> Result<usize> {
    let admin = cluster.admin()?;
    let wanted = cluster.partitions();
    let found = block_in_place(|| cluster.partitions_now())?;
    ensure!(
        found <= usize::from(wanted),
        "the namespace has {found} partitions, and the settings say {wanted}; the number can only \
         be raised"
    );
    if block_in_place(|| cluster.id_now(JOURNAL))?.is_none() {
        if found == usize::from(wanted) {
            return Ok(found);
        }
        block_in_place(|| cluster.require_rest())?;
        cluster.add_partitions(&admin, true).await?;
        // This deletes nothing, and fails now if the brokers would refuse it at the end.
        block_in_place(|| cluster.delete_before(&[((cluster.name("events"), 0), 0)].into()))?;
    }
    cluster.create_journal(&admin).await?;
    let journal = block_in_place(|| Journal::take_over(cluster))?;
    let Entries { plan, copies, .. } = block_in_place(|| journal.read())?;

    let plan = match plan {
        Some(plan) => plan,
        None if found == usize::from(wanted) => {
            return cluster.delete_topic(&admin, JOURNAL).await.map(|()| found);
        }
        None => {
            note("Reading the log");
            let snapshots = cluster.shape_of(&admin, "snapshots").await?;
            let cuts = match block_in_place(|| close_log(cluster, scratch, found)) {
                Ok(cuts) => cuts,
                Err(cause) => {
                    block_in_place(|| journal.check())?;
                    cluster.delete_topic(&admin, JOURNAL).await?;
                    return Err(cause.context("the partitions are left as they were"));
                }
            };
            let plan = Plan { partitions: wanted, cuts, snapshots };
            block_in_place(|| {
                journal.transactions.begin();
                journal.commit(PLAN, &serde_json::to_vec(&plan)?)
            })?;
            plan
        }
    };
    ensure!(
        plan.partitions == wanted,
        "an earlier attempt must be finished first; set `partitions = {}` under [kafka] in belay.toml",
        plan.partitions
    );
    if copies.is_none() {
        cluster.add_partitions(&admin, false).await?;
        block_in_place(|| copy(&journal, scratch, &plan.cuts, note))?;
    }

    note("Replacing the snapshots");
    let Entries { copies, outputs, .. } = block_in_place(|| journal.read())?;
    let copies = copies.context("the journal lacks its last entry")?;
    cluster.make_again(&admin, "snapshots", &plan.snapshots).await?;
    block_in_place(|| {
        for (log, (copied, next_command)) in logs(cluster).zip(&copies) {
            journal.check()?;
            begin_with(&log, *copied, *next_command, outputs.iter())?;
        }
        note("Deleting the old events");
        let firsts = (0..).zip(&copies).map(|(at, it)| ((cluster.name("events"), at), it.0.first));
        cluster.delete_before(&firsts.collect())
    })?;
    cluster.delete_topic(&admin, JOURNAL).await?;
    Ok(plan.cuts.len())
}

/// Ends each old partition with a commit, and checks that all before it can be copied.
fn close_log(cluster: &Cluster, scratch: &Arc<Store>, partitions: usize) -> Result<Vec<i64>> {
    let cuts = logs(cluster).take(partitions).map(|log| cut(&log, scratch, log.partition));
    let cuts: Vec<_> = cuts.collect::<Result<_>>()?;
    read_log(cluster, scratch, &cuts)?;
    for log in logs(cluster).take(partitions) {
        let end = end_of_commands(&log)?;
        each_waiting_command(&log, scratch, end, &mut |bytes| readdress(bytes, &[]).map(drop))?;
    }
    Ok(cuts)
}

fn read_log(cluster: &Cluster, scratch: &Arc<Store>, cuts: &[i64]) -> Result<Contents> {
    for (log, cut) in logs(cluster).zip(cuts) {
        restore(&log, scratch, log.partition, Some(*cut))?;
        restore_history(&log, scratch, log.partition)?;
    }
    Contents::new(scratch.clone(), cuts.len() as u16)
}

fn copy(journal: &Journal, scratch: &Arc<Store>, cuts: &[i64], note: &dyn Fn(&str)) -> Result<()> {
    let Journal { cluster, transactions, .. } = journal;
    let contents = read_log(cluster, scratch, cuts)?;
    let mut copied = Vec::new();
    for log in logs(cluster) {
        note(&format!("Writing partition {} of {}", log.partition + 1, cluster.partitions()));
        journal.check()?;
        let since = cuts.get(usize::from(log.partition)).copied().unwrap_or(-1);
        copied.push(contents.copy_to(&log, since)?);
    }

    note("Moving the commands that wait");
    let ends: Vec<_> = logs(cluster).map(|log| end_of_commands(&log)).collect::<Result<_>>()?;
    let commands = cluster.name("commands");
    let addresses = cluster.partition_addresses();
    transactions.begin();
    for (log, end) in logs(cluster).zip(&ends) {
        each_waiting_command(&log, scratch, *end, &mut |bytes| {
            readdress(bytes, &addresses)?.iter().try_for_each(|(id, record)| {
                let partition = Some(cluster.partition_of(id));
                let to = Destination { topic: &commands, partition, key: Some(id) };
                transactions.send(to, &cluster.offload(record, &cluster.keys)?)
            })
        })?;
    }
    for output in contents.outputs() {
        let KeptOutput { event, is_erasable } = output?;
        let to = journal.address(if is_erasable { ERASABLE_OUTPUT } else { OUTPUT });
        transactions.send(to, &cluster.offload(&EVENTS.encode(&event), &cluster.keys)?)?;
    }
    let copies: Copies = copied.into_iter().zip(ends).collect();
    journal.commit(COPIES, &serde_json::to_vec(&copies)?).map(drop)
}

/// This is past the records of open transactions too.
fn end_of_commands(KafkaLog { cluster, partition }: &KafkaLog) -> Result<i64> {
    let topic = cluster.name("commands");
    let client = cluster.metadata_client()?;
    Ok(metadata::watermarks(client.client(), &topic, (*partition).into(), REQUEST_TIMEOUT)?.1)
}

fn each_waiting_command(
    log: &KafkaLog,
    scratch: &Store,
    end: i64,
    take: &mut dyn FnMut(Vec<u8>) -> Result<()>,
) -> Result<()> {
    let mut next = scratch.position(log.partition)?.map_or(0, |at| at.next_command);
    let mut commands = log.read(Stream::Commands, next)?;
    let mut heard_at = Instant::now();
    while next < end {
        let (offset, bytes) = match commands.next(POLL)? {
            Read::Record { offset, bytes } => (offset, bytes),
            // Its successor is rejected, as it would have been.
            Read::Unreadable { offset, cause } => (offset, cause.into_bytes()),
            Read::End | Read::Nothing => {
                ensure!(heard_at.elapsed() < PATIENCE, "the commands did not answer a read");
                next = next.max(commands.position()?);
                continue;
            }
        };
        if offset < end {
            take(bytes)?;
        }
        (next, heard_at) = (offset + 1, Instant::now());
    }
    Ok(())
}

impl<'a> Journal<'a> {
    /// Fences any other `belay repartition`.
    fn take_over(cluster: &'a Cluster) -> Result<Self> {
        let transactions = TransactionalProducer::take_over(cluster, JOURNAL, PATIENCE)?;
        Ok(Self { cluster, topic: cluster.name(JOURNAL), transactions })
    }

    fn address<'k>(&'k self, key: &'k str) -> Destination<'k> {
        Destination { topic: &self.topic, partition: Some(0), key: Some(key) }
    }

    fn commit(&self, key: &str, payload: &[u8]) -> Result<i64> {
        self.transactions.commit_with(self.address(key), payload, -1)
    }

    /// Fails if another process has taken over. Returns the offset of the record that proves it.
    fn check(&self) -> Result<i64> {
        self.transactions.begin();
        self.commit("check", b"{}")
    }

    fn read(&self) -> Result<Entries> {
        let last = self.check()?;
        let reader = self.cluster.reader(JOURNAL, 0, Offset::Beginning)?;
        let mut entries = Entries::default();
        let began = Instant::now();
        loop {
            ensure!(began.elapsed() < PATIENCE, "{} did not answer a read", self.topic);
            let Some(record) = group::record(reader.poll(POLL))? else { continue };
            let payload = record.payload().unwrap_or_default();
            match str::from_utf8(record.key().unwrap_or_default())? {
                PLAN => entries.plan = Some(serde_json::from_slice(payload)?),
                COPIES => entries.copies = Some(serde_json::from_slice(payload)?),
                key @ (OUTPUT | ERASABLE_OUTPUT) => {
                    let bytes = self.cluster.resolve_offloaded(payload)?;
                    let event = EVENTS.decode(&bytes.context("an output has lost its parts")?)?;
                    entries.outputs.push(KeptOutput { event, is_erasable: key == ERASABLE_OUTPUT });
                }
                _ if record.offset() >= last => return Ok(entries),
                _ => {}
            }
        }
    }
}
