//! A group is the events of one run in one commit, each in Avro and prefixed with its length.

use belay_core::Event;
use belay_core::avro::EVENTS;

use crate::error::{Result, damaged};

/// The usual size of a group in which one step ends and another begins.
const USUAL_BYTES: usize = 1024;
/// A large commit is stored in pieces of about this size, so that one event is cheap to read.
const EVENTS_PER_PIECE: usize = 64;
const BYTES_PER_PIECE: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Group {
    pub bytes: Vec<u8>,
    pub count: usize,
    pub last_seq: i64,
    /// The last sequence number and the end offset of each full piece.
    cuts: Vec<(i64, usize)>,
}

impl Group {
    pub fn push(&mut self, seq: i64, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        if start == 0 {
            self.bytes.reserve(USUAL_BYTES);
        }
        let (cut_seq, cut) = self.cuts.last().copied().unwrap_or((seq - 1 - self.count as i64, 0));
        if self.last_seq - cut_seq >= EVENTS_PER_PIECE as i64 && start > 0
            || start - cut >= BYTES_PER_PIECE
        {
            self.cuts.push((self.last_seq, start));
        }
        self.bytes.extend([0; 4]);
        write(&mut self.bytes);
        let length = (self.bytes.len() - start - 4) as u32;
        self.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
        self.count += 1;
        self.last_seq = seq;
    }

    /// Returns the pieces from the one that holds `from_seq` on, each with its last sequence
    /// number.
    pub fn pieces(&self, from_seq: i64) -> impl Iterator<Item = (i64, &[u8])> {
        let (before, cuts) = self.cuts.split_at(self.cuts.partition_point(|it| it.0 < from_seq));
        let mut start = before.last().map_or(0, |(_, end)| *end);
        let last = (self.count > 0 && self.last_seq >= from_seq)
            .then_some((self.last_seq, self.bytes.len()));
        let ends = cuts.iter().copied().chain(last);
        ends.map(move |(last_seq, end)| {
            (last_seq, &self.bytes[std::mem::replace(&mut start, end)..end])
        })
    }
}

/// Splits a group into encoded events. A truncated one comes last, and then fails to decode.
pub(crate) fn split(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let framed = rest.split_first_chunk().and_then(|(length, after)| {
            after.split_at_checked(u32::from_le_bytes(*length) as usize)
        });
        let (event, after) = framed.or((!rest.is_empty()).then_some((rest, &[][..])))?;
        rest = after;
        Some(event)
    })
}

/// Decodes every event of a group.
pub fn decode(group: &[u8]) -> impl Iterator<Item = Result<Event>> {
    split(group).map(|bytes| EVENTS.decode(bytes).map_err(damaged))
}

/// Decodes up to `limit` events from `from_seq` on, and returns each with its size.
pub(crate) fn decode_range(
    group: &[u8],
    from_seq: i64,
    limit: usize,
) -> Result<Vec<(Event, usize)>> {
    let mut events = split(group);
    let sized = |bytes: &[u8]| Ok((EVENTS.decode(bytes).map_err(damaged)?, bytes.len()));
    let Some(first): Option<(Event, _)> = events.next().map(sized).transpose()? else {
        return Ok(Vec::new());
    };
    let rest = events.skip((from_seq - first.0.seq - 1).max(0) as usize).map(sized);
    let first = (first.0.seq >= from_seq).then_some(Ok(first));
    first.into_iter().chain(rest).take(limit).collect()
}
