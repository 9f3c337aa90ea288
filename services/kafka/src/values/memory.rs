//! The chunks that a process has lately written or read. Forgetting one costs only another copy, or
//! another read.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::pack::{Chunks, Pack};

/// This holds a value of the largest size.
const MAX_CACHED_BYTES: usize = 80 << 20;
/// The places of about 500 MB of values. As many more are kept from before.
const MAX_PLACES: usize = 1 << 16;

pub(super) type ChunkHash = [u8; 32];
/// A pack, and the number of a chunk in it.
type Place = (Arc<Pack>, usize);

#[derive(Default)]
pub(super) struct Memory {
    topic_id: String,
    places: HashMap<ChunkHash, Place>,
    older_places: HashMap<ChunkHash, Place>,
    /// The content of packs, by their keys.
    cached: HashMap<String, Arc<Chunks>>,
    cache_order: VecDeque<String>,
    cached_bytes: usize,
}

/// Two runs never share a chunk, or the one that is left would hold the key to an erased one's pack.
pub(super) fn chunk_hash(owner: &str, chunk: &[u8]) -> ChunkHash {
    blake3::keyed_hash(blake3::hash(owner.as_bytes()).as_bytes(), chunk).into()
}

impl Memory {
    /// Forgets everything unless it is of the topic with this id, and returns whether it did.
    pub fn start_over_unless(&mut self, topic_id: String) -> bool {
        let is_other = self.topic_id != topic_id;
        if is_other {
            *self = Self { topic_id, ..Self::default() };
        }
        is_other
    }

    pub fn find(&mut self, hash: &ChunkHash) -> Option<Place> {
        if let Some(place) = self.older_places.remove(hash) {
            self.places.entry(*hash).or_insert(place);
        }
        self.places.get(hash).cloned()
    }

    pub fn chunks_of(&self, pack: &Pack) -> Option<Arc<Chunks>> {
        self.cached.get(&pack.key).cloned()
    }

    pub fn add(&mut self, pack: &Pack, hashes: Vec<ChunkHash>, chunks: Arc<Chunks>) {
        if self.places.len() >= MAX_PLACES {
            self.older_places = std::mem::take(&mut self.places);
        }
        let shared = Arc::new(pack.clone());
        for (number, hash) in hashes.into_iter().enumerate() {
            // A read of old history must not hide a copy that is young enough to be shared.
            if self.find(&hash).is_none_or(|(known, _)| known.written_at_ms < pack.written_at_ms) {
                self.places.insert(hash, (shared.clone(), number));
            }
        }
        let bytes = chunks.size();
        if self.cached.insert(pack.key.clone(), chunks).is_none() {
            self.cache_order.push_back(pack.key.clone());
            self.cached_bytes += bytes;
        }
        while self.cached_bytes > MAX_CACHED_BYTES
            && let Some(oldest) = self.cache_order.pop_front()
        {
            self.cached_bytes -= self.cached.remove(&oldest).map_or(0, |chunks| chunks.size());
        }
    }

    pub fn forget_chunks(&mut self) {
        self.cached.clear();
        self.cache_order.clear();
        self.cached_bytes = 0;
    }
}
