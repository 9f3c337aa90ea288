//! The topic `keys`, which holds the [`KeyTree`] of the namespace.
//!
//! Each value is the whole of what is left. To destroy keys, a node writes a value without them and
//! deletes the records before it. Values merge by keeping only the keys that all of them have, so
//! nodes need no lock. There is a second tree only if the topic was lost for a while.
//!
//! Invariant: a key is destroyed only once the log has erased its run, so no writer can still need
//! it. A reader with an older tree has more keys, and never fewer.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use belay_encryption::KeyTree;
use belay_orchestrator::unique_id;
use belay_store::{Keys, StoreError};
use rdkafka::{Message, Offset};

use crate::metadata::PartitionOffsets;
use crate::partition::RecordsGone;
use crate::scan::Scanner;
use crate::{Cluster, lock, wire};

pub(crate) const TOPIC: &str = "keys";
/// The key of a record that proposes a new tree. It counts only as the topic's first record.
const PROPOSAL: &str = "root";
const MAX_ROUNDS: usize = 8;

/// All that the topic has at one moment.
#[derive(Default)]
struct Content {
    values: Vec<Vec<KeyTree>>,
    /// Where the last value begins, if no other record follows that beginning.
    last_alone_from: Option<i64>,
    start: i64,
    end: i64,
}

impl Cluster {
    /// Returns the trees, of which the first is for new records. It makes one if there is none.
    pub(super) fn trees_for_writing(&self) -> Result<Arc<[KeyTree]>> {
        let known = lock(&self.erasures.trees).clone();
        if !known.is_empty() {
            return Ok(known);
        }
        if self.read_keys()?.end == 0 {
            self.write_keys(PROPOSAL, &[KeyTree::generate()])?;
        }
        let trees = self.learn_keys(&self.read_keys()?, &BTreeSet::new());
        ensure!(!trees.is_empty(), "topic {} has no keys; restore it", self.name(TOPIC));
        Ok(trees)
    }

    /// Returns the key of a leaf, or `None` if an erasure has destroyed it.
    pub(super) fn key_in(&self, tree_id: [u8; 8], leaf: u64) -> Result<Option<Keys>> {
        let find = |trees: &[KeyTree]| Some(trees.iter().find(|it| it.id == tree_id)?.key(leaf));
        let known = lock(&self.erasures.trees).clone();
        if let Some(key) = find(&known) {
            return Ok(key);
        }
        let advice = "start a node that was running when it was lost, or restore the topic";
        find(&self.learn_keys(&self.read_keys()?, &BTreeSet::new()))
            .ok_or_else(|| RecordsGone { topic: self.name(TOPIC), advice }.into())
    }

    /// Whether the key with this name has been destroyed, as far as this process knows.
    pub(super) fn is_erased(&self, name: &str) -> bool {
        lock(&self.erasures.trees).iter().any(|tree| tree.key(KeyTree::leaf_of(name)).is_none())
    }

    /// Reads the keys into memory, from where [`Self::restore_keys`] can write them again.
    pub(crate) fn load_keys(&self) -> Result<()> {
        self.learn_keys(&self.read_keys()?, &BTreeSet::new());
        Ok(())
    }

    /// Drops from memory the keys that other nodes have destroyed.
    pub(super) fn refresh_keys(&self) -> Result<()> {
        let has_any = !lock(&self.erasures.trees).is_empty();
        if has_any { self.load_keys() } else { Ok(()) }
    }

    /// Destroys the keys with these names. It blocks until no record has them.
    pub fn destroy_keys<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<()> {
        self.destroy_leaves(&names.map(KeyTree::leaf_of).collect())
    }

    /// Destroys the key of [`Self::protect_until_erasure`], and any that a crash has left behind.
    pub(super) fn destroy_first_key(&self) -> Result<()> {
        let trees = self.learn_keys(&self.read_keys()?, &BTreeSet::new());
        self.destroy_leaves(&trees.iter().map(KeyTree::first_leaf).collect())
    }

    /// Writes the keys that this process has to a topic that was made again.
    pub(crate) fn restore_keys(&self) -> Result<()> {
        let has_any = !lock(&self.erasures.trees).is_empty();
        if has_any { self.destroy_leaves(&BTreeSet::new()) } else { Ok(()) }
    }

    fn destroy_leaves(&self, leaves: &BTreeSet<u64>) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            let content = self.read_keys()?;
            let trees = self.learn_keys(&content, leaves);
            let is_written = content.values.last().is_some_and(|last| {
                last.len() == trees.len() && last.iter().all(|tree| trees.contains(tree))
            });
            match content.last_alone_from.filter(|_| is_written) {
                _ if trees.is_empty() => return Ok(()),
                Some(from) if from == content.start => return Ok(()),
                Some(from) => return self.delete_before(&[((self.name(TOPIC), 0), from)].into()),
                None => self.write_keys(&unique_id(), &trees)?,
            }
        }
        bail!("other nodes keep writing to {}", self.name(TOPIC))
    }

    /// Merges what the topic has with what this process has, less these leaves, and keeps that.
    fn learn_keys(&self, content: &Content, leaves: &BTreeSet<u64>) -> Arc<[KeyTree]> {
        let mut known = lock(&self.erasures.trees);
        let all = || known.iter().chain(content.values.iter().flatten());
        let destroyed = all().flat_map(KeyTree::destroyed).chain(leaves.iter().copied()).collect();
        let mut merged = Vec::<KeyTree>::new();
        for tree in all() {
            if merged.iter().all(|other| other.id != tree.id) {
                merged.push(tree.without(&destroyed));
            }
        }
        *known = merged.into();
        known.clone()
    }

    fn write_keys(&self, key: &str, trees: &[KeyTree]) -> Result<()> {
        let mut value = Vec::new();
        for bytes in trees.iter().map(KeyTree::to_bytes) {
            value.extend_from_slice(&(bytes.len() as u64).to_le_bytes());
            value.extend_from_slice(&bytes);
        }
        self.write_all(TOPIC, 0, key, wire::fragments(&self.keys.seal(value))).map(drop)
    }

    fn read_keys(&self) -> Result<Content> {
        let topic = self.name(TOPIC);
        let scanner = Scanner::of_all(self)?;
        let starts: PartitionOffsets = scanner.offsets([&(topic.clone(), 0)], Offset::Beginning)?;
        let ranges = scanner.until_the_end(starts)?;
        let range = ranges.values().next().with_context(|| format!("{topic} does not exist"))?;
        let mut content = Content { start: range.start, end: range.end, ..Content::default() };
        let mut values = Vec::new();
        let mut unfinished = HashMap::<_, wire::Reassembler>::new();
        let mut writer = (Vec::new(), 0);
        scanner.read(ranges, |record| {
            let key = record.key().unwrap_or_default().to_vec();
            content.last_alone_from = None;
            if key == PROPOSAL.as_bytes() && record.offset() > 0 {
                return;
            }
            let is_first = !unfinished.contains_key(&key);
            if writer.0 != key {
                writer = (key.clone(), if is_first { record.offset() } else { -1 });
            }
            let fragment = record.payload().unwrap_or_default();
            if let Some(value) = unfinished.entry(key).or_default().take(fragment) {
                values.push(value);
                content.last_alone_from = Some(writer.1).filter(|from| *from >= 0);
            }
        })?;
        // The records may have been deleted during the read, since a later value had replaced them.
        ensure!(content.end == 0 || !values.is_empty(), "{topic} has no whole value at present");
        for value in values {
            let trees = decode(&self.keys.open(value).map_err(StoreError::from)?);
            content.values.push(trees.with_context(|| format!("{topic} is damaged; restore it"))?);
        }
        Ok(content)
    }
}

fn decode(mut value: &[u8]) -> Option<Vec<KeyTree>> {
    let mut trees = Vec::new();
    while let Some((length, rest)) = value.split_first_chunk() {
        let (tree, rest) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        trees.push(KeyTree::from_bytes(tree)?);
        value = rest;
    }
    Some(trees)
}
