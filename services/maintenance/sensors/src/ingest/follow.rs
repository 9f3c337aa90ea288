//! Copies a Kafka topic into the store. Its offsets are committed together with its readings.

use std::time::{Duration, Instant};

use anyhow::Result;
use belay_protocol::feed::{Offsets, Record};

use super::status::{HEARTBEAT, Intake, Status};
use super::{BATCH_TIME, LULL, POLL, Stop};
use crate::batch::{Batch, Origin, may_be_sound};
use crate::payload::{Message, Place};
use crate::site::{Site, Topic};
use crate::store::Store;

const SURVEY_TIME: Duration = Duration::from_secs(5);
/// While catching up, larger batches are quicker.
const BACKLOG_BATCH_TIME: Duration = Duration::from_millis(250);
const KAFKA_PATIENCE: Duration = Duration::from_secs(10);
const MAX_BATCH_READINGS: usize = 200_000;

pub(super) fn copy(site: &Site, topic: &Topic, stop: &Stop) -> Result<()> {
    let mut store = site.store()?;
    let outcome = copy_into(&mut store, site, topic, stop);
    if let (Err(error), Origin::Kafka) = (&outcome, topic.origin) {
        let mut batch = Batch::default();
        Status::load(&store, Origin::Kafka, &topic.name)?.note_in(&mut batch, Some(error));
        store.commit(&batch)?;
    }
    outcome
}

/// Returns early if the topic's partitions change.
fn copy_into(store: &mut Store, site: &Site, topic: &Topic, stop: &Stop) -> Result<()> {
    let feed = topic.feed()?;
    let key = topic.offsets_key()?;
    let mut end = feed.end(SURVEY_TIME)?;
    let mut follower = feed.follow(&store.note(&key)?.unwrap_or_default())?;
    let is_plants = topic.origin == Origin::Kafka;
    let mut intake =
        is_plants.then(|| Intake::resume(site, store, Origin::Kafka, &topic.name)).transpose()?;
    let mut saved = None;
    let mut surveyed = Instant::now();
    let mut last_us = 0;
    while !stop.is_asked() {
        if surveyed.elapsed() > HEARTBEAT {
            end = feed.end(SURVEY_TIME)?;
            surveyed = Instant::now();
            if !end.0.keys().eq(follower.offsets().0.keys()) {
                break;
            }
            saved = saved.filter(|_| !is_plants);
        }
        let is_behind = !follower.offsets().has_reached(&end);
        let mut batch = Batch::default();
        let mut patience = POLL;
        let mut began = None;
        while let Some(record) = follower.next(std::mem::replace(&mut patience, LULL))? {
            match &mut intake {
                Some(intake) => take(intake, &record, &mut last_us, &mut batch),
                None => {
                    let mut part = Batch::default();
                    match part.add_record(&record.value, &site.keys) {
                        Err(error) if may_be_sound(&error) => return Err(error),
                        Err(error) => {
                            tracing::warn!("a record on {} is passed over: {error}", topic.name)
                        }
                        // A correction replaces what came before it, so it is committed by itself.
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
            batch.note(key.clone(), follower.offsets());
            intake.iter_mut().for_each(|intake| intake.status.note_in(&mut batch, None));
            store.commit(&batch)?;
            saved = Some(follower.offsets().clone());
        }
    }
    Ok(())
}

fn take(intake: &mut Intake, record: &Record, last_us: &mut i64, batch: &mut Batch) {
    // Records of one millisecond are set apart, or each would replace the one before.
    let arrived_us = record.at_ms.map_or_else(crate::now_us, |ms| ms.saturating_mul(1000));
    *last_us =
        if arrived_us / 1000 == *last_us / 1000 { last_us.saturating_add(1) } else { arrived_us };
    let key = String::from_utf8_lossy(&record.key);
    let place = Place::of_key(&key);
    let arrived_us = Some(*last_us);
    intake.take(&Message { place, payload: &record.value, arrived_us }, batch);
}

/// In a cluster, returns whether the store has all that the topic of live readings holds.
pub(super) fn has_caught_up(site: &Site, store: &Store) -> Result<bool> {
    let Some(topic) = site.carrier(Origin::Mqtt) else { return Ok(true) };
    let end = topic.feed()?.end(KAFKA_PATIENCE)?;
    await_offsets(store, topic, &end, Instant::now() + KAFKA_PATIENCE)
}

/// Returns whether the store had the topic up to `end` in time.
pub(crate) fn await_offsets(
    store: &Store,
    topic: &Topic,
    end: &Offsets,
    until: Instant,
) -> Result<bool> {
    let key = topic.offsets_key()?;
    while !store.note::<Offsets>(&key)?.unwrap_or_default().has_reached(end) {
        if Instant::now() >= until {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(true)
}
