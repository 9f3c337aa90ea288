//! The record headers by which the records of one transaction can be found again.

use std::collections::BTreeSet;

use belay_orchestrator::now_ms;
use belay_protocol::Millis;
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use serde::{Deserialize, Serialize};

/// The header on every record, whose value is `PRODUCER.TRANSACTION.RECORD`.
const TAG: &str = "belay-txn-1";
/// The header on a transaction's last record, whose value is a [`Manifest`].
const MANIFEST: &str = "belay-end-1";

/// When a transaction began, and where it wrote.
#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub began_ms: Millis,
    /// The topics that the transaction wrote to, without the namespace.
    pub topics: BTreeSet<String>,
}

/// Makes the headers for one producer's records.
pub(crate) struct Tagger {
    namespace: String,
    producer: u64,
    transaction: u64,
    records: u64,
    manifest: Manifest,
}

/// Identifies a record within its transaction.
pub(crate) struct RecordTag<'a> {
    pub producer: &'a str,
    /// The id of the transaction, which starts with that of its producer.
    pub transaction: &'a str,
    pub record: u64,
}

impl Tagger {
    /// Creates a tagger for a new producer. `namespace` is the prefix of every topic's name.
    pub fn new(namespace: String) -> Self {
        let producer = belay_orchestrator::random();
        let topics = BTreeSet::new();
        let manifest = Manifest { began_ms: 0, topics };
        Self { namespace, producer, transaction: 0, records: 0, manifest }
    }

    pub fn begin(&mut self) {
        self.transaction += 1;
        self.records = 0;
        self.manifest = Manifest { began_ms: now_ms(), topics: BTreeSet::new() };
    }

    pub fn next(&mut self, topic: &str, is_last: bool) -> OwnedHeaders {
        let topic = topic.strip_prefix(&self.namespace).unwrap_or(topic);
        if !self.manifest.topics.contains(topic) {
            self.manifest.topics.insert(topic.to_owned());
        }
        self.records += 1;
        let tag = format!("{:x}.{}.{}", self.producer, self.transaction, self.records);
        let headers =
            OwnedHeaders::new_with_capacity(2).insert(Header { key: TAG, value: Some(&tag) });
        if !is_last {
            return headers;
        }
        let manifest = serde_json::json!(self.manifest).to_string();
        headers.insert(Header { key: MANIFEST, value: Some(&manifest) })
    }
}

impl<'a> RecordTag<'a> {
    pub fn on(record: &'a impl Message) -> Option<Self> {
        let (transaction, number) = str::from_utf8(header(record, TAG)?).ok()?.rsplit_once('.')?;
        Some(Self {
            producer: transaction.split_once('.')?.0,
            transaction,
            record: number.parse().ok()?,
        })
    }
}

impl Manifest {
    pub fn on(record: &impl Message) -> Option<Self> {
        serde_json::from_slice(header(record, MANIFEST)?).ok()
    }
}

fn header<'a>(record: &'a impl Message, name: &str) -> Option<&'a [u8]> {
    record.headers()?.iter().find(|header| header.key == name)?.value
}
