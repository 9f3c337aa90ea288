//! What one node can ask another's store, and how questions and answers are written.
//!
//! A new question is a type that implements [`Query`], and its name in [`Question::answer`].

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use belay_protocol::Json;
use belay_store::{Store, StoreError};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Result, archive, lists, prefetch, runs};

/// Partitions an id as Kafka's Java client and `murmur2_random` do.
pub fn partition_of(id: &str, partitions: u16) -> u16 {
    if partitions == 1 {
        return 0;
    }
    let hash = murmur2::murmur2(id.as_bytes(), murmur2::KAFKA_SEED) & 0x7fff_ffff;
    (hash % u32::from(partitions)) as u16
}

/// The partitions that a store is to answer for. It may have others too.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scope {
    partitions: Vec<u16>,
    /// How many partitions the log has.
    total: u16,
}

impl Scope {
    /// Chooses some of `total` partitions.
    pub fn new(mut partitions: Vec<u16>, total: u16) -> Self {
        partitions.sort_unstable();
        Self { partitions, total }
    }

    /// Lists the partitions in order.
    pub fn partitions(&self) -> &[u16] {
        &self.partitions
    }

    /// Whether an id is in one of the partitions.
    pub fn contains(&self, id: &str) -> bool {
        self.partitions.len() == usize::from(self.total)
            || self.partitions.binary_search(&partition_of(id, self.total)).is_ok()
    }
}

/// One kind of question.
pub(super) trait Query: Serialize + DeserializeOwned {
    const NAME: &str;
    type Answer: Serialize + DeserializeOwned;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer>;
}

/// A [`Query`] on its way to another node.
#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    name: String,
    body: Json,
}

/// The errors of a store that callers tell apart.
#[derive(Serialize, Deserialize)]
enum Failure {
    HistoryPending(String),
    OnlySummary(String),
    Other(String),
}

impl Question {
    pub(super) fn of<Q: Query>(query: &Q) -> Self {
        Self { name: Q::NAME.to_owned(), body: Json::of(query) }
    }

    /// Reads the answer from a store, and encodes it or the failure.
    pub fn answer(&self, store: &Store, scope: &Scope) -> Vec<u8> {
        let answers = [
            Self::answer_as::<archive::HasArchived>,
            Self::answer_as::<archive::PackedHistories>,
            Self::answer_as::<archive::Summaries>,
            Self::answer_as::<lists::LiveRuns>,
            Self::answer_as::<lists::OpenRequests>,
            Self::answer_as::<lists::QueuedRuns>,
            Self::answer_as::<lists::Rows>,
            Self::answer_as::<lists::Schedules>,
            Self::answer_as::<lists::Search>,
            Self::answer_as::<lists::ThreadTimes>,
            Self::answer_as::<lists::WaitingRuns>,
            Self::answer_as::<prefetch::Histories>,
            Self::answer_as::<runs::Definition>,
            Self::answer_as::<runs::Events>,
            Self::answer_as::<runs::LastGood>,
            Self::answer_as::<runs::OneRun>,
            Self::answer_as::<runs::Positions>,
            Self::answer_as::<runs::Lines>,
            Self::answer_as::<runs::Threads>,
        ];
        answers.iter().find_map(|answer| answer(self, store, scope)).unwrap_or_else(|| {
            let cause = format!("it does not know `{}`; give every node the same Belay", self.name);
            encode::<()>(Err(Failure::Other(cause)))
        })
    }

    fn answer_as<Q: Query>(&self, store: &Store, scope: &Scope) -> Option<Vec<u8>> {
        let query: Q =
            (self.name == Q::NAME).then(|| serde_json::from_str(self.body.text()))?.ok()?;
        Some(encode(query.answer(store, scope).map_err(|error| match error {
            StoreError::HistoryPending(run_id) => Failure::HistoryPending(run_id),
            StoreError::OnlySummary(run_id) => Failure::OnlySummary(run_id),
            other => Failure::Other(other.to_string()),
        })))
    }
}

fn encode<T: Serialize>(answer: std::result::Result<T, Failure>) -> Vec<u8> {
    serde_json::to_vec(&answer).expect("answers have only string and number keys")
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let answer = serde_json::from_slice(bytes);
    answer.unwrap_or_else(|cause| Err(Failure::Other(cause.to_string()))).map_err(|failure| {
        match failure {
            Failure::HistoryPending(run_id) => StoreError::HistoryPending(run_id),
            Failure::OnlySummary(run_id) => StoreError::OnlySummary(run_id),
            Failure::Other(cause) => {
                StoreError::Unavailable(format!("another node could not answer: {cause}"))
            }
        }
    })
}

/// Bytes, which an answer holds in Base64.
pub(super) struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}
