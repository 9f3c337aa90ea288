//! What one node can ask another's store.
//!
//! A new question is a type that implements [`Query`], and its name in [`super::Question::answer`].

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use belay_store::Store;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Result;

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
