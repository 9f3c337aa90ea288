//! Makes any record fit a broker with Kafka's default size limit, and encrypts it if there is a
//! key.
//!
//! A large record is compressed. Where one owner writes a partition, the record is split into
//! consecutive fragments. Where several writers share one, the record goes to the `parts` topic,
//! and a pointer takes its place.

use std::borrow::Cow;
use std::io::Read;

use anyhow::{Result, ensure};
use belay_protocol::MAX_VALUE_BYTES;
use belay_store::{Keys, StoreError};

/// The largest value of one record. It leaves room in 1 MB for the key and Kafka's own framing.
pub(crate) const MAX_BYTES: usize = 950_000;
/// The largest value before it is split. A compensation's input holds two values, and its task has
/// a checkpoint too.
pub(crate) const MAX_WHOLE_BYTES: usize = 4 * MAX_VALUE_BYTES;
/// The largest record that a producer accepts. Only a feed's records may be this large.
pub(crate) const MAX_FEED_RECORD_BYTES: usize = 4 << 20;
/// The largest input record. Spaces and escapes can make JSON a few times its compact size.
pub(crate) const MAX_INPUT_RECORD_BYTES: usize = 3 * MAX_VALUE_BYTES;
/// An upper bound on the bytes that encryption adds.
const SEAL_BYTES: usize = 64;
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// Starts a fragment. Its number and the count of fragments follow, in four bytes each.
const FRAGMENT_MAGIC: &[u8] = b"\xbe\x1aP\xff";
const FRAGMENT_HEADER_BYTES: usize = 12;

/// Compresses a value if it is large, and encrypts it. The result may still be too large for one
/// record.
pub(crate) fn pack<'a>(bytes: &'a [u8], keys: &Keys) -> Result<Cow<'a, [u8]>> {
    Ok(keys.seal(if fits(bytes) {
        Cow::from(bytes)
    } else {
        zstd::bulk::compress(bytes, 1)?.into()
    }))
}

fn fits(unpacked: &[u8]) -> bool {
    unpacked.len() + SEAL_BYTES <= MAX_BYTES - FRAGMENT_HEADER_BYTES
}

/// Reverses [`pack`]. Damaged bytes are returned as they are, for the reader to treat like any
/// malformed record. Only a missing key is an error, since the record may be intact.
pub(crate) fn unpack(bytes: Vec<u8>, keys: &Keys) -> Result<Vec<u8>, StoreError> {
    let opened = match keys.open(&bytes).map_err(StoreError::from) {
        Ok(Cow::Owned(opened)) => opened,
        Ok(Cow::Borrowed(_)) | Err(StoreError::Damaged(_)) => bytes,
        Err(error) => return Err(error),
    };
    Ok(opened.starts_with(ZSTD_MAGIC).then(|| decompress(&opened).ok()).flatten().unwrap_or(opened))
}

fn decompress(compressed: &[u8]) -> Result<Vec<u8>> {
    let mut whole = Vec::new();
    zstd::Decoder::new(compressed)?.take(MAX_WHOLE_BYTES as u64 + 1).read_to_end(&mut whole)?;
    ensure!(whole.len() <= MAX_WHOLE_BYTES);
    Ok(whole)
}

/// Splits a packed value into fragments that each fit a record. A value that fits is left as it is.
pub(crate) fn fragments(packed: &[u8]) -> impl ExactSizeIterator<Item = Cow<'_, [u8]>> {
    let fragments = packed.chunks(MAX_BYTES - FRAGMENT_HEADER_BYTES);
    let count = fragments.len() as u32;
    fragments.enumerate().map(move |(number, fragment)| match count {
        1 => fragment.into(),
        _ => [FRAGMENT_MAGIC, &(number as u32).to_le_bytes(), &count.to_le_bytes(), fragment]
            .concat()
            .into(),
    })
}

/// Joins fragments into the packed value again.
#[derive(Default)]
pub(crate) struct Reassembler {
    bytes: Vec<u8>,
    next: u32,
}

impl Reassembler {
    /// Takes the next record, and returns a packed value once it is complete. Fragments out of
    /// order are dropped, since compaction leaves some behind from a snapshot that was replaced.
    pub fn take(&mut self, record: &[u8]) -> Option<Vec<u8>> {
        let header = record.strip_prefix(FRAGMENT_MAGIC).and_then(|rest| {
            let (number, rest) = rest.split_first_chunk()?;
            let (count, fragment) = rest.split_first_chunk()?;
            Some((u32::from_le_bytes(*number), u32::from_le_bytes(*count), fragment))
        });
        let Some((number, count, fragment)) = header else {
            *self = Self::default();
            return Some(record.to_vec());
        };
        if number == 0 || number != self.next {
            *self = Self::default();
        }
        if number == self.next {
            self.bytes.extend(fragment);
            self.next += 1;
        }
        (self.next == count).then(|| std::mem::take(self).bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_any_size_arrives_whole_past_the_remains_of_another() {
        let mut noise = vec![0; 3_000_000];
        blake3::Hasher::new().finalize_xof().fill(&mut noise);
        for keys in [Keys::default(), Keys::parse(&"ab".repeat(32)).unwrap()] {
            let old = pack(&noise[1..], &keys).unwrap();
            let old: Vec<_> = fragments(&old).collect();
            for size in [1, MAX_BYTES - 100, MAX_BYTES, noise.len()] {
                let packed = pack(&noise[..size], &keys).unwrap();
                let records: Vec<_> = [0, 2, 3, 0]
                    .iter()
                    .map(|n| old[*n].clone())
                    .chain(fragments(&packed))
                    .collect();
                assert!(records.iter().all(|record| record.len() <= MAX_BYTES));
                let mut reassembler = Reassembler::default();
                let whole = records.iter().filter_map(|record| reassembler.take(record));
                assert!(
                    whole.map(|bytes| unpack(bytes, &keys).unwrap()).eq([&noise[..size]]),
                    "{size}"
                );
            }
        }
    }
}
