//! The record headers by which the records of one transaction can be found again.

use std::collections::BTreeSet;

use belay_orchestrator::now_ms;
use belay_protocol::Millis;
use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use serde::{Deserialize, Serialize};

use crate::headers;

/// The header on every record, whose value is `PRODUCER.TRANSACTION.RECORD`.
const TAG: &str = "belay-txn-1";
/// The header on a transaction's last record, whose value is a [`Manifest`].
const MANIFEST: &str = "belay-end-1";

/// Whether a header has the name of one of those above.
pub(crate) fn is_tag(name: &str) -> bool {
    [TAG, MANIFEST].iter().any(|own| own.eq_ignore_ascii_case(name))
}

/// When a transaction began, and where it wrote.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub began_ms: Millis,
    /// The topics that the transaction wrote to, without the namespace.
    pub topics: BTreeSet<String>,
    /// The whole names of the topics outside the namespace that it wrote to.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub foreign: BTreeSet<String>,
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
        Self { namespace, producer, transaction: 0, records: 0, manifest: Manifest::default() }
    }

    pub fn begin(&mut self) {
        self.transaction += 1;
        self.records = 0;
        self.manifest = Manifest { began_ms: now_ms(), ..Manifest::default() };
    }

    pub fn next(&mut self, topic: &str, is_last: bool) -> OwnedHeaders {
        let (listed, topic) = match topic.strip_prefix(&self.namespace) {
            Some(own) => (&mut self.manifest.topics, own),
            None => (&mut self.manifest.foreign, topic),
        };
        if !listed.contains(topic) {
            listed.insert(topic.to_owned());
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
        let (transaction, number) =
            str::from_utf8(headers::last(record, TAG)?).ok()?.rsplit_once('.')?;
        Some(Self {
            producer: transaction.split_once('.')?.0,
            transaction,
            record: number.parse().ok()?,
        })
    }
}

impl Manifest {
    pub fn on(record: &impl Message) -> Option<Self> {
        serde_json::from_slice(headers::last(record, MANIFEST)?).ok()
    }
}
