//! Sends each large value of a run to the brokers once, however many records hold it.
//!
//! A large record is cut into content-defined chunks. Those that this process has not yet seen for
//! the same run go to the topic `values` in packs, and a list of places takes the record's place.
//! A process learns of chunks by reading them too, so a worker does not send back what it was given.
//!
//! Each pack has a random key, which only the lists hold. So a pack is as private as the records
//! that refer to it, and is erased with them.
//!
//! Invariant: a pack is durable before any record refers to it, and no record refers to a pack that
//! was more than [`SHARED_FOR_MS`] old when the record was written.

mod memory;
mod pack;
pub(crate) mod state;
mod topic;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use belay_orchestrator::now_ms;
use belay_protocol::Millis;
use fastcdc::v2020::FastCDC;
use serde::{Deserialize, Serialize};

use crate::{Cluster, lock, wire};
use memory::chunk_hash;
use pack::{Chunks, Pack};

pub(crate) const TOPIC: &str = "values";
/// Below this, a round trip to the brokers costs more than a copy.
pub(crate) const MIN_SHARED_BYTES: usize = 128 << 10;
pub(crate) const SHARED_FOR_MS: Millis = 86_400_000;
const CHUNK_BYTES: usize = 8 << 10;
/// This starts a [`List`], which follows as JSON.
const MAGIC: &[u8] = b"\xbe\x1aV\xff";

/// Stands for a record.
#[derive(Serialize, Deserialize)]
struct List {
    /// The run or the thread that the packs belong to.
    owner: String,
    packs: Vec<Pack>,
    /// Each is an index into `packs`, the number of a chunk there, and a count of chunks.
    stretches: Vec<(usize, usize, usize)>,
}

/// Where a chunk of a record is: in a pack that exists, or in the one with this number among those
/// that are still to be written.
#[derive(Clone)]
enum Home {
    Old(Arc<Pack>),
    New(usize),
}

impl Cluster {
    /// Returns a list in place of a large record, and `None` for any other. It blocks until the
    /// chunks are durable.
    pub(crate) fn share_values(&self, owner: &str, record: &[u8]) -> Result<Option<Vec<u8>>> {
        if record.len() < MIN_SHARED_BYTES {
            return Ok(None);
        }
        let cuts = FastCDC::new(record, CHUNK_BYTES / 4, CHUNK_BYTES, CHUNK_BYTES * 4);
        let chunks = cuts.map(|cut| &record[cut.offset..cut.offset + cut.length]);
        let mut new = Vec::<Chunks>::new();
        let mut added = HashMap::new();
        let mut places = Vec::new();
        let oldest_ms = now_ms() - SHARED_FOR_MS;
        self.check_values_topic();
        for chunk in chunks {
            let hash = chunk_hash(owner, chunk);
            let known = lock(&self.values.memory).find(&hash);
            places.push(match known.filter(|(pack, _)| pack.written_at_ms > oldest_ms) {
                Some((pack, number)) => (Home::Old(pack), number),
                None => added.entry(hash).or_insert_with(|| add(chunk, &mut new)).clone(),
            });
        }

        let written = self.write_packs(owner, &new)?;
        for (pack, chunks) in written.iter().zip(new) {
            self.remember(owner, pack, Arc::new(chunks));
        }
        let places = places.iter().map(|(home, number)| match home {
            Home::Old(pack) => (&**pack, *number),
            Home::New(index) => (&written[*index], *number),
        });
        Ok(Some([MAGIC, &serde_json::to_vec(&List::of(owner, places))?].concat()))
    }

    /// Returns the record that a list stands for, and any other bytes as they are. It is `None` if
    /// the packs are gone, since waiting would not help.
    pub(crate) fn with_values(&self, bytes: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let list = bytes.strip_prefix(MAGIC).and_then(|list| serde_json::from_slice(list).ok());
        let Some(List { owner, packs, stretches }) = list else { return Ok(Some(bytes)) };
        self.check_values_topic();
        let mut reader = topic::PackReader::new(self);
        let mut record = Vec::new();
        for (index, first, count) in stretches {
            let Some(pack) = packs.get(index) else { return Ok(None) };
            let cached = lock(&self.values.memory).chunks_of(pack);
            let chunks = match cached {
                Some(chunks) => chunks,
                None => {
                    let Some(chunks) = reader.read(pack)?.map(Arc::new) else { return Ok(None) };
                    self.remember(&owner, pack, chunks.clone());
                    chunks
                }
            };
            match chunks.stretch(first, count) {
                Some(bytes) if record.len() + bytes.len() <= wire::MAX_WHOLE_BYTES => {
                    record.extend_from_slice(bytes);
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(record))
    }

    /// Drops the values that this process holds in memory.
    pub(crate) fn forget_values(&self) {
        lock(&self.values.memory).forget_chunks();
    }

    fn remember(&self, owner: &str, pack: &Pack, chunks: Arc<Chunks>) {
        let hashes = chunks.iter().map(|chunk| chunk_hash(owner, chunk)).collect();
        lock(&self.values.memory).add(pack, hashes, chunks);
    }

    /// A topic that has been made again has none of the packs that are remembered.
    fn check_values_topic(&self) {
        if lock(&self.values.memory).start_over_unless(self.topics.id(&self.name(TOPIC))) {
            lock(&self.values.idle_readers).clear();
        }
    }
}

/// Whether a record is a list, and so needs packs to be read.
pub(crate) fn is_list(record: &[u8]) -> bool {
    record.starts_with(MAGIC)
}

/// Puts a chunk into the last of the new packs, or into another if that is full.
fn add(chunk: &[u8], packs: &mut Vec<Chunks>) -> (Home, usize) {
    if packs.last().is_none_or(|last| !last.has_room_for(chunk)) {
        packs.push(Chunks::default());
    }
    let index = packs.len() - 1;
    (Home::New(index), packs[index].push(chunk))
}

impl List {
    fn of<'a>(owner: &str, places: impl Iterator<Item = (&'a Pack, usize)>) -> Self {
        let mut list = Self { owner: owner.to_owned(), packs: Vec::new(), stretches: Vec::new() };
        let mut indexes = HashMap::new();
        for (pack, number) in places {
            let index = *indexes.entry(&pack.key).or_insert_with(|| {
                list.packs.push(pack.clone());
                list.packs.len() - 1
            });
            match list.stretches.last_mut() {
                Some((last, first, count)) if *last == index && *first + *count == number => {
                    *count += 1;
                }
                _ => list.stretches.push((index, number, 1)),
            }
        }
        list
    }
}
