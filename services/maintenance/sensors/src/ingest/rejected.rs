//! Keeps the messages that could not be read, so that they can be read again with other settings.
//!
//! They are notes, so they are sealed, backed up and shared in a cluster as the readings are. Each
//! source has a ring of them. Those that have been read since are listed in a note of their own,
//! so that a retry never writes to a slot that the ingest may be filling.

use std::collections::BTreeSet;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::http;
use super::status::{Status, source_name};
use crate::batch::{Batch, Origin};
use crate::catalog::Catalog;
use crate::payload::{Births, Decoder, Message, Place};
use crate::site::Site;
use crate::store::Store;

const SLOTS: u64 = 1000;
/// A large message has one of a few slots, so that a source's ring stays under 30 MB.
const SMALL_BYTES: usize = 16 << 10;
const LARGE_SLOTS: u64 = 16;
/// A note must fit one record of a topic.
const LARGE_BYTES: usize = 256 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct Rejection {
    pub source: String,
    /// It counts the source's rejected messages.
    pub number: u64,
    /// For Kafka, the record's key.
    pub topic: String,
    /// None for a retained message.
    pub arrived_at: Option<Timestamp>,
    pub cause: String,
    /// None if the message was too large to keep.
    pub payload_base64: Option<String>,
}

/// `status` has counted the message already.
pub(super) fn keep(status: &Status, message: &Message, cause: &str, batch: &mut Batch) {
    let number = status.rejected;
    let topic = message.place.path;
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
    batch.note(format!("rejected/{}/{slot}", status.source), &rejection);
}

/// Returns those still unread, oldest first, and the numbers of the others in the ring.
fn load(store: &Store, source: &str) -> Result<(Vec<Rejection>, BTreeSet<u64>)> {
    let done: BTreeSet<u64> = store.note(&format!("reread/{source}"))?.unwrap_or_default();
    let kept = store.notes_under::<Rejection>(&format!("rejected/{source}/"))?;
    let (read, mut unread): (Vec<_>, Vec<_>) =
        kept.into_iter().map(|(_, it)| it).partition(|it| done.contains(&it.number));
    unread.sort_by_key(|rejection| rejection.number);
    Ok((unread, read.iter().map(|rejection| rejection.number).collect()))
}

/// Returns those of every source in the settings.
pub fn rejections(site: &Site) -> Result<Vec<Rejection>> {
    let store = site.store()?;
    let mut all = Vec::new();
    for (origin, name) in site.settings.sources() {
        all.extend(load(&store, &source_name(origin, name))?.0);
    }
    Ok(all)
}

/// Returns how many were read, and the others with their present cause.
pub fn reread(site: &Site) -> Result<(usize, Vec<Rejection>)> {
    let store = site.store()?;
    let mut count = 0;
    let mut left = Vec::new();
    for (origin, name) in site.settings.sources() {
        let source = source_name(origin, name);
        let (unread, mut done) = load(&store, &source)?;
        let births = Births::load(&store, &source)?.for_old_messages();
        let mut decoder = Decoder::new(&site.settings, origin, births, Catalog::load(&store)?);
        let mut batch = Batch::default();
        for rejection in unread {
            let Some(payload) = &rejection.payload_base64 else {
                left.push(rejection);
                continue;
            };
            let payload = &BASE64_STANDARD.decode(payload)?;
            let arrived_us = rejection.arrived_at.map(Timestamp::as_microsecond);
            let outcome = locate(site, origin, name, &rejection.topic)
                .ok_or_else(|| "none of the source's `topics` matches it; add one".to_owned())
                .and_then(|place| {
                    decoder.decode(&Message { place, payload, arrived_us }, &mut batch)
                });
            match outcome {
                Ok(()) => count += usize::from(done.insert(rejection.number)),
                Err(cause) => left.push(Rejection { cause, ..rejection }),
            }
        }
        batch.note(format!("reread/{source}"), &done);
        site.sink(origin)?.commit(&batch)?;
    }
    Ok((count, left))
}

fn locate<'a>(site: &'a Site, origin: Origin, name: &str, topic: &'a str) -> Option<Place<'a>> {
    let sources = &site.settings.sensors;
    match origin {
        Origin::Mqtt => sources.mqtt[name].topics.iter().find_map(|pattern| pattern.locate(topic)),
        Origin::Http => Some(http::place(&sources.http[name])),
        Origin::Kafka | Origin::File => Some(Place::of_key(topic)),
    }
}
