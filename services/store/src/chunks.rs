//! Deduplicates large values. Each is stored as a list of content-defined chunks, which are kept
//! by their hash, so a value that is repeated or barely changed adds little.
//!
//! A list is [`MAGIC`], a depth and the hashes. A long list is itself chunked, one level deeper.
//!
//! Invariant: a chunk is deleted only if no value referred to it when a garbage collection began,
//! and no write has used it since.

use std::borrow::Cow;
use std::collections::HashSet;

use fastcdc::v2020::FastCDC;
use rocksdb::WriteBatch;

use crate::chunk_collector::Mark;
use crate::error::{Result, damaged};
use crate::keys::{self, CHUNKS, EVENTS, INDEXES, RUNS};
use crate::{Store, StoreError};

const MAGIC: &[u8] = b"\xbe\x1aC\xff";
/// Below this, RocksDB's compression of whole blocks finds the repeats.
const MIN_CHUNKED_BYTES: usize = 32 << 10;
const MAX_LIST_BYTES: usize = 2 << 10;
const HASH_BYTES: usize = 32;
/// The average size of a chunk of a value, and of a chunk of a list, which does not compress.
const CHUNK_BYTES: [usize; 2] = [8 << 10, 2 << 10];
const MAX_CHUNK_BYTES: usize = 32 << 10;
const ZSTD_LEVEL: i32 = 3;
const DELETIONS_PER_WRITE: usize = 4096;

/// Adds values to a write batch, chunked if they are large and sealed if there is a key.
pub(crate) struct ValueWriter<'a> {
    store: &'a Store,
    pub batch: &'a mut WriteBatch,
    added: HashSet<[u8; HASH_BYTES]>,
}

impl<'a> ValueWriter<'a> {
    /// The caller must hold the collector's lock until the batch is written.
    pub fn new(store: &'a Store, batch: &'a mut WriteBatch) -> Self {
        Self { store, batch, added: HashSet::new() }
    }

    /// Every value with users' data goes through here. It is read back with [`Store::unpack`].
    pub fn put(&mut self, family: &str, key: &[u8], value: &[u8]) -> Result<()> {
        let packed = match value.len() {
            ..MIN_CHUNKED_BYTES => Cow::from(value),
            _ => {
                let mut list = self.chunk(value, CHUNK_BYTES[0])?;
                let mut depth = 0;
                while list.len() > MAX_LIST_BYTES {
                    list = self.chunk(&list, CHUNK_BYTES[1])?;
                    depth += 1;
                }
                [MAGIC, &[depth], &list].concat().into()
            }
        };
        self.batch.put_cf(self.store.family(family), key, self.store.keys.seal(packed));
        Ok(())
    }

    /// Adds the chunks that are new, and returns the hashes of all.
    fn chunk(&mut self, bytes: &[u8], average: usize) -> Result<Vec<u8>> {
        let store = self.store;
        let mut list = Vec::new();
        let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL).map_err(damaged)?;
        for cut in FastCDC::new(bytes, average / 4, average, average * 4) {
            let content = &bytes[cut.offset..cut.offset + cut.length];
            let hash = store.keys.hash(content);
            list.extend(hash);
            if let Some(used) = &mut *store.collector.used() {
                used.insert(mark(&hash));
            }
            if self.added.insert(hash)
                && store.db.get_pinned_cf(store.family(CHUNKS), hash)?.is_none()
            {
                let compressed = compressor.compress(content).map_err(damaged)?;
                self.batch.put_cf(store.family(CHUNKS), hash, store.keys.seal(compressed));
            }
        }
        Ok(list)
    }
}

impl Store {
    pub(crate) fn unpack<'a>(&self, stored: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let value = self.keys.open(stored)?;
        match self.leaves(&value, |_| {})? {
            Some(list) => Ok(self.join(&list)?.into()),
            None => Ok(value),
        }
    }

    /// Returns the hashes of a value's chunks, if it is chunked. `visit` gets the list at each
    /// depth.
    fn leaves(&self, value: &[u8], mut visit: impl FnMut(&[u8])) -> Result<Option<Vec<u8>>> {
        let Some([depth, list @ ..]) = value.strip_prefix(MAGIC) else { return Ok(None) };
        let mut list = list.to_vec();
        for _ in 0..*depth {
            visit(&list);
            list = self.join(&list)?;
        }
        visit(&list);
        Ok(Some(list))
    }

    fn join(&self, list: &[u8]) -> Result<Vec<u8>> {
        let mut joined = Vec::new();
        let mut reader = zstd::bulk::Decompressor::new().map_err(damaged)?;
        for hash in list.chunks(HASH_BYTES) {
            let stored = self.db.get_pinned_cf(self.family(CHUNKS), hash)?;
            let stored = stored.ok_or_else(|| damaged("a chunk of a large value is missing"))?;
            let content = reader.decompress(&self.keys.open(&*stored)?, MAX_CHUNK_BYTES);
            joined.extend(content.map_err(damaged)?);
        }
        Ok(joined)
    }

    /// Deletes the chunks that no value refers to, and returns how many. Writes may go on
    /// meanwhile.
    pub fn collect_chunks(&self) -> Result<u64> {
        if self.scan(CHUNKS, b"", None).next().is_none() {
            return Ok(0);
        }
        let _lock = self.collector.lock_collection();
        self.begin_collection();
        let deleted = self.marks().and_then(|marks| self.sweep(&marks));
        *self.collector.used() = None;
        deleted
    }

    fn begin_collection(&self) {
        let _lock = self.collector.lock_exclusive();
        *self.collector.used() = Some(HashSet::new());
    }

    fn marks(&self) -> Result<HashSet<Mark>> {
        let places = [
            (EVENTS, &b""[..]),
            (RUNS, b""),
            (INDEXES, keys::ALERTS),
            (INDEXES, keys::LAST_GOOD),
            (INDEXES, keys::THREADS),
        ];
        let mut marks = HashSet::new();
        for entry in places.into_iter().flat_map(|(family, prefix)| self.scan(family, prefix, None))
        {
            let note = |list: &[u8]| marks.extend(list.chunks_exact(HASH_BYTES).map(mark));
            self.leaves(&self.keys.open(&*entry?.1)?, note)?;
        }
        Ok(marks)
    }

    fn sweep(&self, marks: &HashSet<Mark>) -> Result<u64> {
        let hashes = self.scan(CHUNKS, b"", None).map(|entry| entry.map(|(hash, _)| hash));
        let mut unused =
            hashes.filter(|hash| !hash.as_ref().is_ok_and(|hash| marks.contains(&mark(hash))));
        let mut deleted = 0;
        loop {
            let some = unused
                .by_ref()
                .take(DELETIONS_PER_WRITE)
                .map(|hash| hash.map_err(StoreError::from));
            let mut some: Vec<_> = some.collect::<Result<_>>()?;
            if some.is_empty() {
                return Ok(deleted);
            }
            let _lock = self.collector.lock_exclusive();
            let mut batch = WriteBatch::default();
            let used = self.collector.used();
            some.retain(|hash| used.as_ref().is_some_and(|used| !used.contains(&mark(hash))));
            some.iter().for_each(|hash| batch.delete_cf(self.family(CHUNKS), hash));
            self.db.write(batch)?;
            deleted += some.len() as u64;
        }
    }
}

fn mark(hash: &[u8]) -> Mark {
    hash.first_chunk().copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns random text that compresses to half its length.
    fn text(seed: u8, bytes: usize) -> Vec<u8> {
        let mut noise = vec![0; bytes];
        blake3::Hasher::new().update(&[seed]).finalize_xof().fill(&mut noise);
        noise.iter().map(|byte| b'a' + byte % 16).collect()
    }

    /// Returns the bytes written.
    fn put(store: &Store, key: &[u8], value: &[u8]) -> usize {
        let mut batch = WriteBatch::default();
        ValueWriter::new(store, &mut batch).put(EVENTS, key, value).unwrap();
        let bytes = batch.size_in_bytes();
        store.db.write(batch).unwrap();
        bytes
    }

    fn get(store: &Store, key: &[u8]) -> Vec<u8> {
        let stored = store.db.get_cf(store.family(EVENTS), key).unwrap().unwrap();
        store.unpack(&stored).unwrap().into_owned()
    }

    #[test]
    fn a_small_change_to_a_large_value_adds_little() {
        let store = Store::in_memory().unwrap();
        let mut value = text(1, 3 << 20);
        assert!(put(&store, b"1", &value) < 2 << 20);
        value.insert(1 << 20, b'!');
        assert!(put(&store, b"2", &value) < 30 << 10);
        assert!(get(&store, b"2") == value);
    }

    #[test]
    fn a_collection_keeps_what_is_in_use_and_what_comes_into_use_meanwhile() {
        let store = Store::in_memory().unwrap();
        let [kept, dropped, revived] = [1, 2, 3].map(|seed| text(seed, 1 << 20));
        put(&store, b"kept", &kept);
        let chunks = || store.scan(CHUNKS, b"", None).count();
        let before = chunks();
        for value in [&dropped, &revived, &b"small".to_vec()] {
            put(&store, b"other", value);
        }
        store.begin_collection();
        let marks = store.marks().unwrap();
        put(&store, b"late", &revived);
        assert!(store.sweep(&marks).unwrap() > 0);
        assert!(get(&store, b"kept") == kept && get(&store, b"late") == revived);

        put(&store, b"late", b"small");
        store.collect_chunks().unwrap();
        assert_eq!(chunks(), before);
    }
}
