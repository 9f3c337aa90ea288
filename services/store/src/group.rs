//! The events of one run in one commit, stored as one value: each in Avro, after its length.

use belay_core::Event;
use belay_core::avro::EVENTS;

use crate::error::{Result, damaged};

/// Of a step that ends and one that begins, with small values.
const USUAL_BYTES: usize = 1024;

#[derive(Default)]
pub(crate) struct Group {
    pub bytes: Vec<u8>,
    pub count: usize,
    pub last_seq: i64,
}

impl Group {
    pub fn push(&mut self, seq: i64, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        if start == 0 {
            self.bytes.reserve(USUAL_BYTES);
        }
        self.bytes.extend([0; 4]);
        write(&mut self.bytes);
        let length = (self.bytes.len() - start - 4) as u32;
        self.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
        (self.count, self.last_seq) = (self.count + 1, seq);
    }
}

/// Each event, still encoded. What is cut short comes last, and then fails to decode.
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

pub fn decode(group: &[u8]) -> impl Iterator<Item = Result<Event>> {
    split(group).map(|bytes| EVENTS.decode(bytes).map_err(damaged))
}
