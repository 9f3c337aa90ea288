//! Packs a batch's records on the events stream into one, which can be a commit by itself.
//!
//! A batch that only has events and tasks needs no transaction. Its owner **appends** it as one
//! bundle. Nothing stops a former owner from doing so too, so such a bundle names the offset at
//! which it expects to land, and counts only there. Its writer and every reader see the same offset,
//! and so agree.
//!
//! Invariant: a bundle counts only if nothing has been written since its owner's last transaction,
//! other than that transaction's marker and the owner's own bundles. A takeover waits for that
//! marker and then writes a record, so no bundle of an earlier owner counts after it.

const MAGIC: &[u8] = b"\xbe\x1aB\xff";
/// The magic is followed by the expected offset, and each record by its length.
const HEADER_BYTES: usize = MAGIC.len() + size_of::<i64>();
/// This is in the place of that offset if the bundle is a part of a transaction.
const IN_TRANSACTION: i64 = -1;

/// The offset at which an owner's next bundle is to land. It may land one earlier, since the marker
/// that ends the owner's last transaction can come after it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ExpectedOffset(i64);

impl ExpectedOffset {
    /// Returns the offset for the first bundle after the transaction whose last record is here.
    pub fn after_transaction(last_record: i64) -> Self {
        Self(last_record + 2)
    }

    /// Returns the offset for the next bundle if one that has landed here counts, or else `None`.
    pub fn after_append(self, landed_at: i64) -> Option<Self> {
        matches!(self.0.saturating_sub(landed_at), 0 | 1).then_some(Self(self.0.saturating_add(1)))
    }
}

/// The records that have been gathered for one bundle.
#[derive(Default)]
pub struct Bundle(Vec<u8>);

impl Bundle {
    /// Whether it has no record.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a record and returns true, unless the bundle would then have more than `max_bytes`.
    pub fn push(&mut self, record: &[u8], max_bytes: usize) -> bool {
        let bytes = self.0.len().max(HEADER_BYTES);
        let fits = bytes + size_of::<u32>() + record.len() <= max_bytes;
        if fits {
            self.0.resize(bytes, 0);
            self.0.extend_from_slice(&(record.len() as u32).to_le_bytes());
            self.0.extend_from_slice(record);
        }
        fits
    }

    /// Takes the records, as a bundle for the open transaction.
    pub fn take_for_transaction(&mut self) -> Vec<u8> {
        self.take_for_append(ExpectedOffset(IN_TRANSACTION))
    }

    /// Takes the records, as a bundle that is to be appended.
    pub fn take_for_append(&mut self, at: ExpectedOffset) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.0);
        bytes.resize(bytes.len().max(HEADER_BYTES), 0);
        bytes[..MAGIC.len()].copy_from_slice(MAGIC);
        bytes[MAGIC.len()..HEADER_BYTES].copy_from_slice(&at.0.to_le_bytes());
        bytes
    }

    /// Returns the records of the bundle at this offset, which are none if it does not count. All
    /// but the last are given the offset before, so that a reader is past the bundle only with all
    /// of it. Returns `None` for anything but a whole bundle.
    pub fn open(bytes: &[u8], offset: i64) -> Option<Vec<(i64, &[u8])>> {
        let (expected, mut rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let expected = ExpectedOffset(i64::from_le_bytes(*expected));
        let counts = expected.0 == IN_TRANSACTION || expected.after_append(offset).is_some();
        let mut records = Vec::new();
        while counts && !rest.is_empty() {
            let (length, after) = rest.split_first_chunk()?;
            let (record, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            records.push((offset - i64::from(!after.is_empty()), record));
            rest = after;
        }
        Some(records)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_appended_bundle_counts_only_where_it_is_expected() {
        let mut bundle = Bundle::default();
        let pushed = [&b"one"[..], b"two", b"three"].map(|record| bundle.push(record, 30));
        assert_eq!(pushed, [true, true, false]);
        let bytes = bundle.take_for_append(ExpectedOffset::after_transaction(7));
        assert_eq!(Bundle::open(&bytes, 9), Some(vec![(8, &b"one"[..]), (9, b"two")]));
        let counts = [7, 8, 9, 10].map(|at| !Bundle::open(&bytes, at).unwrap().is_empty());
        assert_eq!(counts, [false, true, true, false]);
        assert_eq!(Bundle::open(&bytes[..bytes.len() - 1], 8), None);
    }
}
