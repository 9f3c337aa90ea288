//! Takes a subject's records off `escalations` and `rejected`.
//!
//! Users read these topics at their own pace. So the records of others that come before the
//! subject's last are written again before the topic is trimmed.

use anyhow::Result;
use belay_core::erasure::{subject_hash, subject_of};
use belay_protocol::Json;
use belay_spec::Catalog;
use rdkafka::message::{BorrowedMessage, Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use rdkafka::{Message, Offset};
use serde::Deserialize;

use crate::metadata::{self, PartitionOffsets};
use crate::scan::Scanner;
use crate::{Cluster, REQUEST_TIMEOUT, headers};

/// A copy has the offset of its original in this header.
const COPY_OF: &str = "belay-copy-of";
/// This header lists the alert channels that have had the original.
const SENT_TO: &str = "belay-sent-to";
/// How many records are copied at a time, which bounds the memory that they take.
const RECORDS_AT_ONCE: usize = 256;

/// What tells whose an escalation or a dead letter is.
#[derive(Deserialize)]
struct Announcement {
    run_id: Option<String>,
    original: Option<String>,
}

/// Whether a record is the copy of an alert that a channel has had.
pub(crate) fn was_sent_to(record: &impl Message, channel: &str) -> bool {
    let channels = headers::last(record, SENT_TO).unwrap_or_default();
    channels.split(|byte| *byte == b',').any(|it| it == channel.as_bytes())
}

pub(super) fn erase(
    cluster: &Cluster,
    catalog: &Catalog,
    hash: &str,
    channels: &[String],
) -> Result<()> {
    let is_the_subjects = |record: &BorrowedMessage| {
        let read = serde_json::from_slice(record.payload().unwrap_or_default());
        let Ok(Announcement { run_id, original }) = read else { return false };
        let input = original.and_then(|text| serde_json::from_str::<Json>(&text).ok());
        let subjects = input.iter().flat_map(|input| {
            catalog.plans.values().filter_map(move |plan| subject_of(plan, input))
        });
        run_id.is_some_and(|id| cluster.is_erased(&id))
            || subjects.into_iter().any(|subject| subject_hash(&subject) == hash)
    };
    erase_from(cluster, "escalations", channels, &is_the_subjects)?;
    erase_from(cluster, "rejected", &[], &is_the_subjects)
}

fn erase_from(
    cluster: &Cluster,
    topic: &str,
    channels: &[String],
    is_erased: &dyn Fn(&BorrowedMessage) -> bool,
) -> Result<()> {
    let scanner = Scanner::of_committed(cluster)?;
    let partitions = scanner.partitions_of(&cluster.name(topic))?;
    let starts = scanner.offsets(&partitions, Offset::Beginning)?;
    let mut before = PartitionOffsets::new();
    let all = scanner.until_the_end(starts.clone())?;
    scanner.read(all, |record| {
        if is_erased(record) {
            before.insert(metadata::of_record(record), record.offset() + 1);
        }
    })?;

    for (at, end) in &before {
        let mut sent = Vec::new();
        for channel in channels {
            let group = cluster.group_client(&format!("alerts.{channel}"))?;
            let next = group.committed_in([at], REQUEST_TIMEOUT)?.remove(at);
            sent.push((channel.as_str(), next.unwrap_or(0)));
        }
        let mut kept = Vec::new();
        let mut outcome = Ok(());
        Scanner::of_committed(cluster)?.read(
            [(at.clone(), starts[at]..*end)].into(),
            |record| {
                kept.extend((outcome.is_ok() && !is_erased(record)).then(|| record.detach()));
                if kept.len() == RECORDS_AT_ONCE {
                    outcome = copy(cluster, &std::mem::take(&mut kept), &sent);
                }
            },
        )?;
        outcome.and_then(|()| copy(cluster, &kept, &sent))?;
    }
    cluster.delete_before(&before)
}

/// `sent` has each alert channel, with the offset before which it has had the records.
fn copy(cluster: &Cluster, records: &[impl Message], sent: &[(&str, i64)]) -> Result<()> {
    let offsets = cluster.produce_with(|send| {
        for record in records {
            let has_had = |(channel, next): &&(&str, i64)| {
                record.offset() < *next || was_sent_to(record, channel)
            };
            let channels: Vec<_> = sent.iter().filter(has_had).map(|(name, _)| *name).collect();
            let own_offset = record.offset().to_string();
            let original = headers::last(record, COPY_OF).unwrap_or(own_offset.as_bytes());
            let headers = OwnedHeaders::new()
                .insert(Header { key: COPY_OF, value: Some(original) })
                .insert(Header { key: SENT_TO, value: Some(&channels.join(",")) });
            let mut copy =
                FutureRecord::to(record.topic()).partition(record.partition()).headers(headers);
            copy.key = record.key();
            copy.payload = record.payload();
            send(copy)?;
        }
        Ok(())
    });
    offsets.map(drop)
}
