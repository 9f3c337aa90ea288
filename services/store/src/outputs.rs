//! The latest good output for each input of a contract with `stale_ok`.
//!
//! Invariant: on every node, an output is deleted by the write that makes its run a summary.
//!
//! The store keeps one output for each reuse key, but a shared log keeps one in each partition's
//! snapshots. So each partition lists its outputs by run, and records its latest for each key.

use belay_core::{Event, Fact, Run};
use belay_protocol::Millis;
use rocksdb::WriteBatch;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::Store;
use crate::chunks::ValueWriter;
use crate::error::{Result, damaged};
use crate::keys::{self, INDEXES};
use crate::search::partitions;
use crate::store::{decode, encode, split_timed_id};

/// The run id under which outputs from format 1 are listed, since their run is not known. Each run
/// that becomes a summary expires a few of those that are older than itself.
const UNKNOWN_RUN: &str = "";
const UNKNOWN_PER_RUN: usize = 32;

/// An output that a partition's snapshots must drop.
pub struct ExpiredOutput {
    pub reuse_key: String,
    /// The size of the largest output that the partition has had under this key.
    pub max_bytes: usize,
    at_ms: Millis,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Latest {
    at_ms: Millis,
    max_bytes: usize,
}

/// The changes to one partition's outputs that are not yet written.
#[derive(Default)]
pub(crate) struct StagedOutputs {
    pub added: Vec<Event>,
    pub expired: Vec<ExpiredOutput>,
    /// The entries to take off the lists.
    unlisted: Vec<Box<[u8]>>,
    /// The last entry taken from the list of [`UNKNOWN_RUN`].
    unknown_through: Option<Vec<u8>>,
}

impl StagedOutputs {
    /// Expires the outputs of a run that has become a summary.
    pub fn expire(&mut self, store: &Store, partition: u16, run: &Run) -> Result<()> {
        self.added.retain(|event| event.run_id != run.id);
        for (owner, limit) in [(run.id.as_str(), usize::MAX), (UNKNOWN_RUN, UNKNOWN_PER_RUN)] {
            let list = keys::outputs_of(partition, owner);
            let start = self.unknown_through.clone().filter(|_| owner == UNKNOWN_RUN);
            for entry in store.scan(INDEXES, &list, start.map(keys::after).as_deref()).take(limit) {
                let key = entry?.0;
                let (at_ms, reuse_key) = split_timed_id(&key[list.len()..])?;
                if owner == UNKNOWN_RUN {
                    if at_ms > run.updated_at_ms {
                        break;
                    }
                    self.unknown_through = Some(key.to_vec());
                }
                let latest = store.latest_output(partition, reuse_key)?;
                if let Some(Latest { max_bytes, .. }) = latest.filter(|it| it.at_ms <= at_ms) {
                    let reuse_key = reuse_key.to_owned();
                    self.expired.push(ExpiredOutput { reuse_key, max_bytes, at_ms });
                }
                self.unlisted.push(key);
            }
        }
        Ok(())
    }

    /// If any have expired, the caller must block other writes, since one might bring a newer
    /// output.
    pub fn write(self, store: &Store, partition: u16, writer: &mut ValueWriter) -> Result<()> {
        self.unlisted.iter().for_each(|key| writer.batch.delete(key));
        for ExpiredOutput { reuse_key, at_ms, .. } in &self.expired {
            writer.batch.delete(keys::latest_output(partition, reuse_key));
            if store.output_time(reuse_key)?.is_some_and(|kept_ms| kept_ms <= *at_ms) {
                writer.batch.delete(keys::last_good(reuse_key));
            }
        }
        self.added.iter().try_for_each(|event| store.keep_output(partition, event, writer))
    }
}

impl Store {
    /// Stores the event's output, if it has one for `stale_ok` and there is no newer one.
    pub(crate) fn keep_output(
        &self,
        partition: u16,
        event: &Event,
        writer: &mut ValueWriter,
    ) -> Result<()> {
        let Fact::StepSucceeded { output, reuse_key: Some(reuse_key), .. } = &event.fact else {
            return Ok(());
        };
        let new = Latest { at_ms: event.at_ms, max_bytes: output.text().len() };
        self.list_output(partition, &event.run_id, reuse_key, new, writer.batch)?;
        if self.output_time(reuse_key)?.is_none_or(|kept_ms| kept_ms <= event.at_ms) {
            writer.put(INDEXES, &keys::last_good(reuse_key), &encode(&(output, event.at_ms)))?;
        }
        Ok(())
    }

    /// Returns when the output that is kept under this key was made.
    pub(crate) fn output_time(&self, reuse_key: &str) -> Result<Option<Millis>> {
        let kept = self.get(INDEXES, &keys::last_good(reuse_key))?;
        Ok(kept.map(|(IgnoredAny, at_ms)| at_ms))
    }

    /// Deletes the outputs that the store has only because of this partition.
    pub(crate) fn forget_outputs(&self, partition: u16) -> Result<()> {
        let mut others = partitions(&mut self.db.raw_iterator(), keys::LATEST_OUTPUTS)?;
        others.retain(|other| *other != partition);
        let list = keys::latest_output(partition, "");
        for entry in self.scan(INDEXES, &list, None) {
            let key = entry?.0;
            let reuse_key = String::from_utf8_lossy(&key[list.len()..]);
            let _no_other_write = self.collector.lock_exclusive();
            let kept_ms = self.output_time(&reuse_key)?;
            let is_from =
                |it| Ok(self.latest_output(it, &reuse_key)?.map(|it| it.at_ms) == kept_ms);
            let shared: Vec<bool> = others.iter().copied().map(is_from).collect::<Result<_>>()?;
            if is_from(partition)? && !shared.contains(&true) {
                self.db.delete(keys::last_good(&reuse_key))?;
            }
        }
        Ok(())
    }

    /// Gives each output that is kept for `stale_ok`, as an event of the run that made it. That run
    /// has an empty id if it is not known.
    pub fn kept_outputs(&self) -> impl Iterator<Item = Result<Event>> + use<'_> {
        let read = |key: &[u8]| {
            let listed = key[keys::INDEX_PREFIX_BYTES..].split_first_chunk();
            let listed = listed.and_then(|(length, rest)| {
                rest.split_at_checked(u32::from_be_bytes(*length) as usize)
            });
            let (run_id, rest) = listed.ok_or_else(|| damaged("a key cannot be read"))?;
            let (at_ms, reuse_key) = split_timed_id(rest)?;
            let kept = self.last_good(reuse_key)?.filter(|(_, kept_ms)| *kept_ms == at_ms);
            Ok(kept.map(|(output, _)| {
                let reuse_key = Some(reuse_key.to_owned());
                let fact = Fact::StepSucceeded {
                    code_hash: None,
                    step: 0,
                    output,
                    stale: false,
                    reuse_key,
                };
                Event { run_id: String::from_utf8_lossy(run_id).into(), seq: 0, at_ms, fact }
            }))
        };
        let listed = self.scan(INDEXES, keys::OUTPUTS_BY_RUN, None);
        listed.map(move |entry| read(&entry?.0)).filter_map(Result::transpose)
    }

    /// Lists the outputs of a store that has no lists yet. Their partitions are not known, so
    /// each is listed in all.
    pub(crate) fn index_legacy_outputs(&self) -> Result<()> {
        if self.db.get(keys::HAS_LISTED_OUTPUTS)?.is_some() {
            return Ok(());
        }
        let partitions = self.scan(INDEXES, keys::POSITIONS, None).count().max(1) as u16;
        for entry in self.scan(INDEXES, keys::LAST_GOOD, None) {
            let (key, stored) = entry?;
            let reuse_key = String::from_utf8_lossy(&key[keys::LAST_GOOD.len()..]);
            let read = self.unpack(&stored).and_then(|value| {
                let (IgnoredAny, at_ms) = decode(&value)?;
                Ok(Latest { at_ms, max_bytes: value.len() })
            });
            // A damaged output must not keep the whole store from opening.
            let latest = read.unwrap_or_default();
            let mut batch = WriteBatch::default();
            for partition in 0..partitions {
                self.list_output(partition, UNKNOWN_RUN, &reuse_key, latest, &mut batch)?;
            }
            self.db.write(batch)?;
        }
        Ok(self.db.put(keys::HAS_LISTED_OUTPUTS, [])?)
    }

    fn list_output(
        &self,
        partition: u16,
        run_id: &str,
        reuse_key: &str,
        new: Latest,
        batch: &mut WriteBatch,
    ) -> Result<()> {
        let old = self.latest_output(partition, reuse_key)?.unwrap_or_default();
        let latest =
            Latest { at_ms: new.at_ms.max(old.at_ms), max_bytes: new.max_bytes.max(old.max_bytes) };
        batch.put(keys::latest_output(partition, reuse_key), encode(&latest));
        batch.put(
            [keys::outputs_of(partition, run_id), keys::run(new.at_ms, reuse_key)].concat(),
            [],
        );
        Ok(())
    }

    fn latest_output(&self, partition: u16, reuse_key: &str) -> Result<Option<Latest>> {
        self.get(INDEXES, &keys::latest_output(partition, reuse_key))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use belay_core::{Status, Tier};
    use belay_protocol::Json;

    use super::*;
    use crate::{Durability, WriteBuffer};

    /// Commits a run that has ended, with one output under the reuse key `k`.
    fn finish(buffer: &mut WriteBuffer, run_id: &str, at_ms: Millis) {
        let event = |seq, fact| Event { run_id: run_id.into(), seq, at_ms, fact };
        let started = Fact::RunStarted {
            workflow: "w".into(),
            definition: "d".into(),
            input: Json::null(),
            digest: "x".into(),
            source: "s".into(),
            token: None,
            arrival: 0,
        };
        let ended = Fact::RunEnded { status: Status::Succeeded, output: Json::null(), error: None };
        let events = [event(1, started), event(2, ended)];
        let mut run = buffer.take(run_id).unwrap();
        events.iter().for_each(|event| Run::apply(&mut run, event).unwrap());
        buffer.put(run_id, run, &events);
        let output = Json::of(&run_id);
        let succeeded = Fact::StepSucceeded {
            step: 1,
            output,
            stale: false,
            reuse_key: Some("k".into()),
            code_hash: None,
        };
        buffer.keep_output(&event(2, succeeded));
        buffer.write(Durability::Synced, |_| {}).unwrap();
    }

    /// Returns how many outputs the partition's snapshots drop, and whose output the store has.
    fn summarise(buffer: &mut WriteBuffer, run_id: &str) -> (usize, Option<Json>) {
        assert!(buffer.move_to(run_id, Tier::Summary).unwrap());
        let dropped = buffer.expired_outputs().len();
        buffer.write(Durability::Synced, |_| {}).unwrap();
        (dropped, buffer.store().last_good("k").unwrap().map(|(output, _)| output))
    }

    #[test]
    fn each_partition_drops_its_output_with_its_run_and_a_newer_one_stays() {
        let store = Arc::new(Store::in_memory().unwrap());
        let mut buffers = [0, 1].map(|partition| WriteBuffer::new(store.clone(), partition));
        finish(&mut buffers[0], "a", 1);
        finish(&mut buffers[0], "b", 2);
        finish(&mut buffers[1], "c", 3);
        assert_eq!(summarise(&mut buffers[0], "a"), (0, Some(Json::of(&"c"))));
        assert_eq!(summarise(&mut buffers[0], "b"), (1, Some(Json::of(&"c"))));
        assert_eq!(summarise(&mut buffers[1], "c"), (1, None));
        for list in [keys::OUTPUTS_BY_RUN, keys::LATEST_OUTPUTS] {
            assert_eq!(store.scan(INDEXES, list, None).count(), 0);
        }
    }

    #[test]
    fn an_output_from_before_the_lists_goes_with_the_first_run_that_is_no_older() {
        let store = Arc::new(Store::in_memory().unwrap());
        let mut buffer = WriteBuffer::new(store.clone(), 0);
        finish(&mut buffer, "a", 1);
        finish(&mut buffer, "b", 2);
        for list in [keys::OUTPUTS_BY_RUN, keys::LATEST_OUTPUTS, keys::HAS_LISTED_OUTPUTS] {
            store.scan(INDEXES, list, None).for_each(|it| store.db.delete(it.unwrap().0).unwrap());
        }
        store.index_legacy_outputs().unwrap();
        assert_eq!(summarise(&mut buffer, "a"), (0, Some(Json::of(&"b"))));
        assert_eq!(summarise(&mut buffer, "b"), (1, None));
    }
}
