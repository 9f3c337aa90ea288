//! What one member sends to another's inbox, and how that is cut into records.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use belay_core::{Refusal, RunLine};
use belay_orchestrator::cluster_store::{Question, Scope};
use belay_orchestrator::{RunUpdate, random};
use belay_store::Keys;
use serde::{Deserialize, Serialize};

const PIECE_BYTES: usize = 512 << 10;
/// A message whose pieces stop coming for this long is dropped.
const PIECE_TIMEOUT: Duration = Duration::from_secs(30);

/// Where a member reads its messages.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Address {
    pub node: String,
    pub inbox: i32,
}

/// What a keeper is asked to do for some of its partitions.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Request {
    Read(Question),
    /// Asks what has changed in one partition after the commit at this offset.
    Changes {
        after: i64,
    },
    Trim {
        has_policy: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ask {
    pub id: u64,
    pub from: Address,
    pub scope: Scope,
    /// For each partition in scope, the offset that the keeper must have come to.
    pub at_least: Vec<i64>,
    pub request: Request,
}

/// The owner's word on a command whose sender does not keep its partition.
#[derive(Serialize, Deserialize)]
pub(super) struct Reply {
    pub token: String,
    pub offset: i64,
    /// It is `None` if the command is committed, and its run is not at rest yet.
    pub outcome: Option<Result<RunLine, Refusal>>,
    /// This lets the sender's watchers hear of the change before its caller does.
    pub update: Option<RunUpdate>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Ask(Ask),
    /// The answer is the message's body. It has the offset that each partition had come to, or
    /// `None` if the keeper cannot answer for them now.
    Answer {
        id: u64,
        offsets: Option<Vec<i64>>,
    },
    Reply(Box<Reply>),
    /// The body stands for a reply with a large output; see [`crate::values`].
    LargeReply,
}

impl Message {
    /// Encodes the message, a line break and the body as records, each encrypted by itself.
    pub fn records(&self, body: &[u8], keys: &Keys) -> Vec<Vec<u8>> {
        let mut whole = serde_json::to_vec(self).expect("messages have only string keys");
        whole.push(b'\n');
        whole.extend(body);
        let id = random().to_le_bytes();
        let count = (whole.len().div_ceil(PIECE_BYTES) as u32).to_le_bytes();
        let record = |(piece, number): (&[u8], u32)| {
            keys.seal([&b"P"[..], &id, &number.to_le_bytes(), &count, piece].concat()).into_owned()
        };
        whole.chunks(PIECE_BYTES).zip(0..).map(record).collect()
    }
}

/// Joins the records of messages, which may come mixed, twice and in any order.
#[derive(Default)]
pub(super) struct Pieces(HashMap<u64, (Instant, BTreeMap<u32, Vec<u8>>)>);

impl Pieces {
    /// Takes a record, and returns a message with its body once that is complete.
    pub fn take(&mut self, record: &[u8], keys: &Keys) -> Option<(Message, Vec<u8>)> {
        let opened = keys.open(record).ok()?;
        let (id, rest) = opened.strip_prefix(b"P")?.split_first_chunk()?;
        let (number, rest) = rest.split_first_chunk()?;
        let (count, piece) = rest.split_first_chunk()?;
        let id = u64::from_le_bytes(*id);
        let mut pieces = self.0.remove(&id).map(|(_, pieces)| pieces).unwrap_or_default();
        pieces.insert(u32::from_le_bytes(*number), piece.to_vec());
        self.0.retain(|_, (heard_at, _)| heard_at.elapsed() < PIECE_TIMEOUT);
        if pieces.len() < u32::from_le_bytes(*count) as usize {
            self.0.insert(id, (Instant::now(), pieces));
            return None;
        }
        let mut whole = Vec::from_iter(pieces.into_values()).concat();
        let body = whole.split_off(whole.iter().position(|byte| *byte == b'\n')? + 1);
        Some((serde_json::from_slice(&whole).ok()?, body))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_answer_arrives_whole_among_others_and_only_with_the_key() {
        let keys = Keys::parse(&"ab".repeat(32)).unwrap();
        let body = b"secret\n".repeat(PIECE_BYTES / 3);
        let [one, other] =
            [1, 2].map(|id| Message::Answer { id, offsets: None }.records(&body, &keys));
        assert!(one.iter().all(|record| record.windows(6).all(|bytes| bytes != b"secret")));
        let mixed = [&one[2], &other[0], &one[0], &one[0], &other[2], &one[1]];
        let read = |keys: &Keys| {
            let mut pieces = Pieces::default();
            Vec::from_iter(mixed.iter().filter_map(|record| pieces.take(record, keys)))
        };
        assert!(matches!(&read(&keys)[..], [(Message::Answer { id: 1, .. }, it)] if *it == body));
        assert!(read(&Keys::default()).is_empty());
    }
}
