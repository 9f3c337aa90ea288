//! A pack is one record of `values`. It is encrypted, and inside is a zstd frame of the count of its
//! chunks, the end of each, and the chunks. The numbers have four bytes, little-endian.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use belay_protocol::Millis;
use belay_store::Keys;
use serde::{Deserialize, Serialize};

use crate::wire;

/// Even if they do not compress, this many bytes of chunks fit one record.
const MAX_PACK_BYTES: usize = 900_000;

/// Where a pack is, and how to read it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pack {
    pub partition: u16,
    pub offset: i64,
    pub written_at_ms: Millis,
    /// Its key, in Base64.
    pub key: String,
}

/// The content of a pack.
#[derive(Default)]
pub(super) struct Chunks {
    ends: Vec<u32>,
    bytes: Vec<u8>,
}

impl Chunks {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn has_room_for(&self, chunk: &[u8]) -> bool {
        self.size() + chunk.len() <= MAX_PACK_BYTES
    }

    /// Adds a chunk, and returns its number.
    pub fn push(&mut self, chunk: &[u8]) -> usize {
        self.bytes.extend_from_slice(chunk);
        self.ends.push(self.bytes.len() as u32);
        self.ends.len() - 1
    }

    /// Returns `count` chunks in a row, if the pack has them.
    pub fn stretch(&self, first: usize, count: usize) -> Option<&[u8]> {
        let start_of = |number: usize| match number.checked_sub(1) {
            Some(previous) => self.ends.get(previous).map(|end| *end as usize),
            None => Some(0),
        };
        self.bytes.get(start_of(first)?..start_of(first.checked_add(count)?)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.ends.len()).map_while(|number| self.stretch(number, 1))
    }

    pub fn seal(&self, secret: [u8; 32]) -> Result<Vec<u8>> {
        let numbers = [self.ends.len() as u32].into_iter().chain(self.ends.iter().copied());
        let mut plain: Vec<_> = numbers.flat_map(u32::to_le_bytes).collect();
        plain.extend_from_slice(&self.bytes);
        Ok(Keys::of(secret).seal(zstd::bulk::compress(&plain, 1)?).into_owned())
    }

    pub fn open(record: &[u8], key: &str) -> Option<Self> {
        let secret = BASE64_STANDARD.decode(key).ok()?.try_into().ok()?;
        let compressed = Keys::of(secret).open_sealed(record).ok()?;
        let plain = zstd::bulk::decompress(&compressed, wire::MAX_BYTES).ok()?;
        let (count, rest) = plain.split_first_chunk()?;
        let (ends, bytes) = rest.split_at_checked(u32::from_le_bytes(*count) as usize * 4)?;
        let ends = ends.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        Some(Self { ends, bytes: bytes.to_vec() })
    }
}
