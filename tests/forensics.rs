//! Reads all that can still be read of a project, by the formats in docs/storage.md.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use belay_encryption::{KeyTree, Keys};
use belay_orchestrator::replica::Bundle;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::rig::{PATIENCE, Project, old_key};
use crate::topics::client_config;

const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";

/// The key of the projects that set `key_env`, and how each value that it has sealed begins.
static KEY: LazyLock<Keys> = LazyLock::new(|| Keys::parse(&old_key()).unwrap());
static SEALED: LazyLock<Vec<u8>> = LazyLock::new(|| KEY.seal(Vec::new())[..8].to_vec());

/// Every record of each of the namespace's topics, committed or not, by the topic's short name.
pub fn records(p: &Project) -> BTreeMap<String, Vec<OwnedMessage>> {
    let mut config = client_config();
    config.set("group.id", "forensics").set("isolation.level", "read_uncommitted");
    config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
    let reader: BaseConsumer = config.set("auto.offset.reset", "earliest").create().unwrap();
    let mut all = TopicPartitionList::new();
    let prefix = p.topic("");
    for topic in reader.fetch_metadata(None, PATIENCE).unwrap().topics() {
        for partition in topic.partitions().iter().filter(|_| topic.name().starts_with(&prefix)) {
            all.add_partition_offset(topic.name(), partition.id(), Offset::Beginning).unwrap();
        }
    }
    reader.assign(&all).unwrap();
    let watermarks = |topic: &str, partition| reader.fetch_watermarks(topic, partition, PATIENCE);
    let mut unread = Vec::from_iter(all.elements().iter().filter_map(|it| {
        let (start, end) = watermarks(it.topic(), it.partition()).unwrap();
        (start < end).then(|| (it.topic().to_owned(), it.partition(), end))
    }));
    let deadline = Instant::now() + PATIENCE;
    let mut found = BTreeMap::<_, Vec<_>>::new();
    while !unread.is_empty() {
        assert!(Instant::now() < deadline, "these were never read: {unread:?}");
        match reader.poll(Duration::from_secs(1)) {
            // A partition that is trimmed to its end meanwhile never moves the reader's position.
            None => unread.retain(|(topic, n, end)| watermarks(topic, *n).unwrap().0 < *end),
            Some(Err(KafkaError::PartitionEOF(_))) => {}
            Some(record) => {
                let record = record.unwrap().detach();
                found.entry(record.topic()[prefix.len()..].to_owned()).or_default().push(record);
            }
        }
        let positions = reader.position().unwrap();
        unread.retain(|(topic, partition, end)| {
            positions.find_partition(topic, *partition).unwrap().offset().to_raw() < Some(*end)
        });
    }
    found
}

fn position(bytes: &[u8], part: &[u8]) -> Option<usize> {
    let mut from = 0;
    loop {
        from += bytes[from..].iter().position(|byte| *byte == part[0])?;
        if bytes[from..].starts_with(part) {
            return Some(from);
        }
        from += 1;
    }
}

/// Opens each sealed value among the bytes. None gives its length, so each length is tried.
fn unsealed(mut rest: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let values = std::iter::from_fn(move || {
        let value = &rest[position(rest, &SEALED)?..];
        let longest = position(&value[1..], &SEALED).map_or(value.len(), |next| next + 1);
        rest = &value[longest..];
        Some((0..=longest).find_map(|length| KEY.open_sealed(&value[..length]).ok()))
    });
    values.flatten()
}

/// Whether the word is in the bytes, or in a sealed value or a zstd frame anywhere among them.
fn has(bytes: &[u8], word: &str) -> bool {
    if unsealed(bytes).any(|plain| has(&plain, word)) {
        return true;
    }
    let mut rest = bytes;
    while let Some(at) = position(rest, ZSTD) {
        let mut plain = Vec::new();
        let _ = zstd::Decoder::new(&rest[at..]).unwrap().single_frame().read_to_end(&mut plain);
        if position(&plain, word.as_bytes()).is_some() {
            return true;
        }
        rest = &rest[at + 1..];
    }
    position(bytes, word.as_bytes()).is_some()
}

struct Topics {
    records: BTreeMap<String, Vec<OwnedMessage>>,
    /// Each version of the keys that is still on the brokers.
    trees: Vec<KeyTree>,
}

impl Topics {
    fn has(&self, bytes: &[u8], word: &str) -> bool {
        if bytes.starts_with(&SEALED) {
            return self.has(&KEY.open_sealed(bytes).unwrap(), word);
        }
        if let Some(bundle) = bytes.strip_prefix(b"\xbe\x1aB\xff") {
            // At the offset that it names, a bundle opens even if it did not count.
            let expected = i64::from_le_bytes(bundle[..8].try_into().unwrap());
            let records = Bundle::open(bytes, expected).unwrap();
            return records.iter().any(|(_, record)| self.has(record, word));
        }
        if let Some(envelope) = bytes.strip_prefix(b"\xbe\x1aK\xff") {
            let leaf = u64::from_le_bytes(envelope[8..16].try_into().unwrap());
            let length = u32::from_le_bytes(envelope[16..20].try_into().unwrap());
            let (stand_in, sealed) = envelope[20..].split_at(length as usize);
            let key =
                self.trees.iter().filter(|it| it.id == envelope[..8]).find_map(|it| it.key(leaf));
            return has(stand_in, word)
                || key.is_some_and(|key| self.has(&key.open_sealed(sealed).unwrap(), word));
        }
        let Some(list) = bytes.strip_prefix(b"\xbe\x1aV\xff") else { return has(bytes, word) };
        let list: Value = serde_json::from_slice(list).unwrap();
        list["packs"].as_array().unwrap().iter().any(|pack| {
            let secret = BASE64_STANDARD.decode(pack["key"].as_str().unwrap()).unwrap();
            let is_it = |it: &&OwnedMessage| {
                pack["partition"] == it.partition() && pack["offset"] == it.offset()
            };
            let sealed = self.records["values"].iter().find(is_it).unwrap().payload().unwrap();
            has(&Keys::of(secret.try_into().unwrap()).open_sealed(sealed).unwrap(), word)
        })
    }
}

/// Lists which of these folders, and on Kafka which topics, have each of the words.
pub fn places<const N: usize>(
    p: &Project,
    folders: &[&str],
    words: [&str; N],
) -> [BTreeSet<String>; N] {
    let records = if p.is_on_kafka() { records(p) } else { BTreeMap::new() };
    let tree = |it: &OwnedMessage| {
        KeyTree::from_bytes(&KEY.open(it.payload().unwrap()).unwrap()[8..]).unwrap()
    };
    let trees = records.get("keys").into_iter().flatten().map(tree).collect();
    let topics = Topics { records, trees };
    let files: Vec<_> = folders.iter().map(|folder| (*folder, p.files_in(folder))).collect();
    words.map(|word| {
        let on_brokers = topics.records.iter().filter(|(_, records)| {
            let parts = records.iter().flat_map(|it| [it.key(), it.payload()]);
            parts.flatten().any(|bytes| topics.has(bytes, word))
        });
        let on_disk = files.iter().filter(|(_, files)| files.iter().any(|bytes| has(bytes, word)));
        let on_disk = on_disk.map(|(folder, _)| (*folder).to_owned());
        on_brokers.map(|(topic, _)| topic.clone()).chain(on_disk).collect()
    })
}
