//! Keeps the messages that could not be read, so that they can be read again with other settings.
//!
//! They are stored as metadata, so they are encrypted, backed up and shared in a cluster as the
//! readings are. Each source has a ring buffer of them. Those that have since been read are listed
//! under another key, so that a retry never writes to a slot that the ingest may be filling.

use std::collections::BTreeSet;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::status::{Status, source_name};
use crate::batch::{Batch, Origin};
use crate::catalog::Catalog;
use crate::context::SensorContext;
use crate::payload::{Births, Decoder, Message, TopicInfo};
use crate::store::Store;

const SLOTS: u64 = 1000;
/// A large message has one of a few slots, so that a source's ring stays under 30 MB.
const SMALL_BYTES: usize = 16 << 10;
const LARGE_SLOTS: u64 = 16;
/// A larger message is not kept, since it must fit one record of a topic.
const LARGE_BYTES: usize = 256 << 10;

/// A message that could not be read, wholly or in part.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rejection {
    /// The source that sent it, such as `mqtt.gateway`.
    pub source: String,
    /// Its serial number among the source's rejected messages.
    pub number: u64,
    /// The MQTT topic, or the Kafka record's key.
    pub topic: String,
    /// When it arrived. It is None for a retained message.
    pub arrived_at: Option<Timestamp>,
    /// Why it could not be read, and what to do about it.
    pub cause: String,
    /// The message itself. It is None if the message was too large to keep.
    pub payload_base64: Option<String>,
}

/// Stores a rejected message, which `status` must already have counted.
pub(super) fn keep(status: &Status, message: &Message, cause: &str, batch: &mut Batch) {
    let number = status.rejected;
    let topic = message.topic_info.path;
    let bytes = message.payload.len() + topic.len();
    let is_kept = bytes <= LARGE_BYTES;
    let slot =
        if is_kept && bytes > SMALL_BYTES { SLOTS + number % LARGE_SLOTS } else { number % SLOTS };
    let rejection = Rejection {
        source: status.source.clone(),
        number,
        topic: if is_kept { topic.to_owned() } else { format!("{topic:.200}") },
        arrived_at: message.arrived_us.and_then(|us| Timestamp::from_microsecond(us).ok()),
        cause: cause.to_owned(),
        payload_base64: is_kept.then(|| BASE64_STANDARD.encode(message.payload)),
    };
    batch.set_metadata(format!("rejected/{}/{slot}", status.source), &rejection);
}

/// Returns the messages that are still unread, oldest first, and the numbers of those that have
/// been read.
fn load(store: &Store, source: &str) -> Result<(Vec<Rejection>, BTreeSet<u64>)> {
    let done: BTreeSet<u64> = store.metadata(&format!("reread/{source}"))?.unwrap_or_default();
    let kept = store.metadata_under::<Rejection>(&format!("rejected/{source}/"))?;
    let (read, mut unread): (Vec<_>, Vec<_>) =
        kept.into_iter().map(|(_, it)| it).partition(|it| done.contains(&it.number));
    unread.sort_by_key(|rejection| rejection.number);
    Ok((unread, read.iter().map(|rejection| rejection.number).collect()))
}

/// Lists the rejected messages of every source in the settings.
pub fn rejections(context: &SensorContext) -> Result<Vec<Rejection>> {
    let store = context.store()?;
    let mut all = Vec::new();
    for (origin, name) in context.settings.sources() {
        all.extend(load(&store, &source_name(origin, name))?.0);
    }
    Ok(all)
}

/// Tries the rejected messages again. Returns how many were read, and the others with their present
/// cause.
pub fn reread(context: &SensorContext) -> Result<(usize, Vec<Rejection>)> {
    let store = context.store()?;
    let mut count = 0;
    let mut left = Vec::new();
    for (origin, name) in context.settings.sources() {
        let source = source_name(origin, name);
        let (unread, mut done) = load(&store, &source)?;
        let births = Births::load(&store, &source)?.for_old_messages();
        let mut decoder = Decoder::new(&context.settings, origin, births, Catalog::load(&store)?);
        let mut batch = Batch::default();
        for rejection in unread {
            let Some(payload) = &rejection.payload_base64 else {
                left.push(rejection);
                continue;
            };
            let payload = &BASE64_STANDARD.decode(payload)?;
            let arrived_us = rejection.arrived_at.map(Timestamp::as_microsecond);
            let outcome = locate(context, origin, name, &rejection.topic)
                .ok_or_else(|| "none of the source's `topics` matches it; add one".to_owned())
                .and_then(|topic_info| {
                    decoder.decode(&Message { topic_info, payload, arrived_us }, &mut batch)
                });
            match outcome {
                Ok(()) => count += usize::from(done.insert(rejection.number)),
                Err(cause) => left.push(Rejection { cause, ..rejection }),
            }
        }
        batch.set_metadata(format!("reread/{source}"), &done);
        context.sink(origin)?.commit(&batch)?;
    }
    Ok((count, left))
}

fn locate<'a>(
    context: &'a SensorContext,
    origin: Origin,
    name: &str,
    topic: &'a str,
) -> Option<TopicInfo<'a>> {
    let sources = &context.settings.sensors;
    match origin {
        Origin::Mqtt => sources.mqtt[name].topics.iter().find_map(|pattern| pattern.locate(topic)),
        Origin::Http => Some(TopicInfo::of_http(&sources.http[name])),
        Origin::Kafka | Origin::File => Some(TopicInfo::of_key(topic)),
    }
}
