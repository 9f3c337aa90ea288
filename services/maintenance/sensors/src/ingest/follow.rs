//! Copies a Kafka topic into the store. Its offsets are committed together with its readings.

use std::time::{Duration, Instant};

use anyhow::Result;
use belay_protocol::feed::{Offsets, Record};

use super::source_decoder::SourceDecoder;
use super::status::{HEARTBEAT, Status};
use super::{BATCH_TIME, LINGER, POLL, Stop};
use crate::batch::{Batch, Origin, may_be_valid};
use crate::context::{SensorContext, Topic};
use crate::payload::{Message, TopicInfo};
use crate::store::Store;

const END_OFFSETS_TIMEOUT: Duration = Duration::from_secs(5);
/// While catching up, larger batches are quicker.
const BACKLOG_BATCH_TIME: Duration = Duration::from_millis(250);
const KAFKA_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BATCH_READINGS: usize = 200_000;

pub(super) fn copy(context: &SensorContext, topic: &Topic, stop: &Stop) -> Result<()> {
    let mut store = context.store()?;
    let outcome = copy_into(&mut store, context, topic, stop);
    if let (Err(error), Origin::Kafka) = (&outcome, topic.origin) {
        let mut batch = Batch::default();
        Status::load(&store, Origin::Kafka, &topic.name)?.save_in(&mut batch, Some(error));
        store.commit(&batch)?;
    }
    outcome
}

/// Returns early if the topic's partitions change.
fn copy_into(store: &mut Store, context: &SensorContext, topic: &Topic, stop: &Stop) -> Result<()> {
    let feed = topic.feed()?;
    let key = topic.offsets_key()?;
    let mut end = feed.end(END_OFFSETS_TIMEOUT)?;
    let mut follower = feed.follow(&store.metadata(&key)?.unwrap_or_default())?;
    let is_plants = topic.origin == Origin::Kafka;
    let mut source_decoder = is_plants
        .then(|| SourceDecoder::resume(context, store, Origin::Kafka, &topic.name))
        .transpose()?;
    let mut saved = None;
    let mut end_checked_at = Instant::now();
    let mut last_us = 0;
    while !stop.is_requested() {
        if end_checked_at.elapsed() > HEARTBEAT {
            end = feed.end(END_OFFSETS_TIMEOUT)?;
            end_checked_at = Instant::now();
            if !end.0.keys().eq(follower.offsets().0.keys()) {
                break;
            }
            saved = saved.filter(|_| !is_plants);
        }
        let is_behind = !follower.offsets().has_reached(&end);
        let mut batch = Batch::default();
        let mut timeout = POLL;
        let mut began = None;
        while let Some(record) = follower.next(std::mem::replace(&mut timeout, LINGER))? {
            match &mut source_decoder {
                Some(source_decoder) => take(source_decoder, &record, &mut last_us, &mut batch),
                None => {
                    let mut part = Batch::default();
                    match part.add_record(&record.value, &context.keys) {
                        Err(error) if may_be_valid(&error) => return Err(error),
                        Err(error) => {
                            tracing::warn!("a record on {} is passed over: {error}", topic.name)
                        }
                        // An import with `--replace` overwrites earlier readings, so it is
                        // committed by itself.
                        Ok(()) if part.replaces => {
                            store.commit(&std::mem::take(&mut batch))?;
                            store.commit(&part)?;
                        }
                        Ok(()) => batch.extend(part),
                    }
                }
            }
            let time = if is_behind { BACKLOG_BATCH_TIME } else { BATCH_TIME };
            if began.get_or_insert_with(Instant::now).elapsed() > time
                || batch.count > MAX_BATCH_READINGS
            {
                break;
            }
        }
        if saved.as_ref() != Some(follower.offsets()) {
            batch.set_metadata(key.clone(), follower.offsets());
            source_decoder
                .iter_mut()
                .for_each(|source_decoder| source_decoder.status.save_in(&mut batch, None));
            store.commit(&batch)?;
            saved = Some(follower.offsets().clone());
        }
    }
    Ok(())
}

fn take(source_decoder: &mut SourceDecoder, record: &Record, last_us: &mut i64, batch: &mut Batch) {
    // Records of the same millisecond get different times, or they would be in conflict.
    let arrived_us = record.at_ms.map_or_else(crate::now_us, |ms| ms.saturating_mul(1000));
    *last_us =
        if arrived_us / 1000 == *last_us / 1000 { last_us.saturating_add(1) } else { arrived_us };
    let key = String::from_utf8_lossy(&record.key);
    let topic_info = TopicInfo::of_key(&key);
    let arrived_us = Some(*last_us);
    source_decoder.take(&Message { topic_info, payload: &record.value, arrived_us }, batch);
}

/// In a cluster, returns whether the store has all that the topic of live readings holds.
pub(super) fn has_caught_up(context: &SensorContext, store: &Store) -> Result<bool> {
    let Some(topic) = context.relay_topic(Origin::Mqtt) else { return Ok(true) };
    let end = topic.feed()?.end(KAFKA_TIMEOUT)?;
    await_offsets(store, topic, &end, Instant::now() + KAFKA_TIMEOUT)
}

/// Returns whether the store had the topic up to `end` in time.
pub(crate) fn await_offsets(
    store: &Store,
    topic: &Topic,
    end: &Offsets,
    until: Instant,
) -> Result<bool> {
    let key = topic.offsets_key()?;
    while !store.metadata::<Offsets>(&key)?.unwrap_or_default().has_reached(end) {
        if Instant::now() >= until {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(true)
}
