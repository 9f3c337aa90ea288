//! Readings on their way to a store, and their form on a topic.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use belay_encryption::{Keys, OpenError};
use prost::Message;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// A record of this version has only `sealed`, which holds a whole record, encrypted.
const SEALED_VERSION: u32 = 2;
/// A new record is begun once the last one has this many bytes.
const RECORD_BYTES: usize = 400_000;
const SEGMENT_READINGS: usize = 10_000;
const MAX_NAME_BYTES: usize = 200;
/// A device whose clock has stopped would otherwise fill one time without end.
const MAX_VALUES_AT_A_TIME: usize = 250;
/// Values that differ by less than this share are one value, written with other digits.
const SAME_VALUE: f64 = 1e-7;

/// One value of a signal, at a time in microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reading {
    pub at_us: i64,
    /// It is NaN if the source marks the reading as bad.
    pub value: f64,
}

impl Reading {
    pub fn is_good(&self) -> bool {
        self.value.is_finite()
    }

    pub fn repeats(&self, other: &Self) -> bool {
        (!self.is_good() && !other.is_good())
            || (self.value - other.value).abs() / self.value.abs().max(f64::MIN_POSITIVE)
                < SAME_VALUE
    }
}

/// Sorts by time, and drops repeats. Different values of one time all stay, in the order they came.
pub(crate) fn sort_and_dedup(readings: &mut Vec<Reading>) {
    if readings.is_sorted_by(|earlier, later| earlier.at_us < later.at_us) {
        return;
    }
    readings.sort_by_key(|reading| reading.at_us);
    let mut kept = Vec::with_capacity(readings.len());
    for moment in readings.chunk_by(|a, b| a.at_us == b.at_us) {
        let start = kept.len();
        for reading in moment {
            let others = &kept[start..];
            if others.len() < MAX_VALUES_AT_A_TIME && !others.iter().any(|it| reading.repeats(it)) {
                kept.push(*reading);
            }
        }
    }
    *readings = kept;
}

/// Merges two sorted lists. Where they share a time, only `over` counts.
pub(crate) fn overlay(mut under: Vec<Reading>, over: &[Reading]) -> Vec<Reading> {
    under.retain(|reading| !has_time(over, reading.at_us));
    under.extend(over);
    under.sort_by_key(|reading| reading.at_us);
    under
}

fn has_time(readings: &[Reading], at_us: i64) -> bool {
    readings.binary_search_by_key(&at_us, |reading| reading.at_us).is_ok()
}

/// The first two values that one signal has for one time, and how many such values there are.
pub(crate) struct Conflict {
    pub signal: String,
    pub at_us: i64,
    pub values: [f64; 2],
    pub count: usize,
}

impl Conflict {
    /// Finds the conflicts in `all` at the times that `new` has. Both must be sorted.
    pub fn among(signal: &str, all: &[Reading], new: &[Reading]) -> Option<Self> {
        let mut pairs = all.windows(2).filter(|pair| {
            pair[0].at_us == pair[1].at_us
                && pair.iter().all(Reading::is_good)
                && has_time(new, pair[0].at_us)
        });
        let first = pairs.next()?;
        Some(Self {
            signal: signal.to_owned(),
            at_us: first[0].at_us,
            values: [first[0].value, first[1].value],
            count: 1 + pairs.count(),
        })
    }
}

/// How readings reached Belay. Each origin is stored apart, since Kafka often carries averages of
/// what MQTT carries raw.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// They were imported from a file.
    File = 0,
    /// They came from an MQTT broker.
    Mqtt = 1,
    /// They came from one of the plant's Kafka topics.
    Kafka = 2,
    /// They were polled over HTTP.
    Http = 3,
}

impl Origin {
    pub(crate) fn numbered(number: u32) -> Result<Self> {
        let known = [Self::File, Self::Mqtt, Self::Kafka, Self::Http].get(number as usize).copied();
        known.with_context(|| format!("readings are from source {number}, which is unknown"))
    }
}

/// Readings and metadata that are committed atomically.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    /// The key is the origin, the device and the signal.
    pub signals: HashMap<(Origin, String, String), Vec<Reading>>,
    /// Holds JSON by key, such as a topic's offsets, a source's status and Sparkplug's births.
    pub metadata: BTreeMap<String, String>,
    pub count: usize,
    /// Whether its imported readings take the place of those that have their times.
    pub replaces: bool,
}

#[derive(Message)]
struct Record {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(message, repeated, tag = "2")]
    segments: Vec<Segment>,
    #[prost(btree_map = "string, string", tag = "3")]
    metadata: BTreeMap<String, String>,
    #[prost(bytes = "vec", tag = "4")]
    sealed: Vec<u8>,
    #[prost(bool, tag = "5")]
    replaces: bool,
}

#[derive(Message)]
struct Segment {
    #[prost(uint32, tag = "1")]
    origin: u32,
    #[prost(string, tag = "2")]
    device: String,
    #[prost(string, tag = "3")]
    signal: String,
    #[prost(sfixed64, repeated, tag = "4")]
    times_us: Vec<i64>,
    #[prost(double, repeated, tag = "5")]
    values: Vec<f64>,
}

pub(crate) fn check_name(kind: &str, name: &str) -> Result<(), String> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(()),
        bytes => {
            Err(format!("a {kind}'s name is {bytes} bytes; keep it from 1 to {MAX_NAME_BYTES}"))
        }
    }
}

impl Batch {
    pub fn add(
        &mut self,
        origin: Origin,
        (device, signal): (&str, &str),
        reading: Reading,
    ) -> Result<(), String> {
        let device = device.trim();
        let signal = signal.trim();
        check_name("device", device).and(check_name("signal", signal))?;
        self.signals.entry((origin, device.into(), signal.into())).or_default().push(reading);
        self.count += 1;
        Ok(())
    }

    pub fn extend(&mut self, other: Self) {
        for (key, readings) in other.signals {
            self.signals.entry(key).or_default().extend(readings);
        }
        self.metadata.extend(other.metadata);
        self.count += other.count;
    }

    pub fn set_metadata(&mut self, key: String, value: &impl Serialize) {
        self.metadata.insert(key, serde_json::json!(value).to_string());
    }

    /// Returns the conflicts among this batch's own imported readings.
    pub fn conflicts(&self) -> Vec<Conflict> {
        let imported = self.signals.iter().filter(|((origin, ..), _)| *origin == Origin::File);
        let conflicts = imported.filter_map(|((_, _, signal), readings)| {
            let mut readings = readings.clone();
            sort_and_dedup(&mut readings);
            Conflict::among(signal, &readings, &readings)
        });
        conflicts.collect()
    }

    /// Encodes the batch for a topic. The metadata comes last, so that none of it refers to
    /// readings that have not arrived.
    pub fn to_records(&self, keys: &Keys) -> Vec<(String, Vec<u8>)> {
        let segments = self.signals.iter().flat_map(|((origin, device, signal), readings)| {
            readings.chunks(SEGMENT_READINGS).map(|readings| Segment {
                origin: *origin as u32,
                device: device.clone(),
                signal: signal.clone(),
                times_us: readings.iter().map(|reading| reading.at_us).collect(),
                values: readings.iter().map(|reading| reading.value).collect(),
            })
        });
        let segments =
            segments.map(|segment| Record { segments: vec![segment], ..Record::default() });
        let metadata = (self.metadata.clone().into_iter())
            .map(|entry| Record { metadata: [entry].into(), ..Record::default() });
        // In protobuf, messages written one after another are read as one.
        let header = Record { version: VERSION, replaces: self.replaces, ..Record::default() }
            .encode_to_vec();
        let mut records: Vec<(String, Vec<u8>)> = Vec::new();
        for part in segments.chain(metadata).map(|part| part.encode_to_vec()) {
            match records.last_mut().filter(|(_, open)| open.len() < RECORD_BYTES) {
                Some((_, open)) => open.extend(part),
                None => records.push((String::new(), [&header[..], &part].concat())),
            }
        }
        if !keys.is_empty() {
            for (_, record) in &mut records {
                let sealed = keys.seal(&*record).into_owned();
                *record =
                    Record { version: SEALED_VERSION, sealed, ..Record::default() }.encode_to_vec();
            }
        }
        records
    }

    pub fn add_record(&mut self, bytes: &[u8], keys: &Keys) -> Result<()> {
        let Record { version, segments, metadata, sealed, replaces } = Record::decode(bytes)?;
        if version == SEALED_VERSION {
            return self.add_record(&keys.open_sealed(&sealed)?, keys);
        }
        ensure!(version != 0, "a record was not written by Belay");
        ensure!(version == VERSION, NewerFormat(version));
        self.replaces = replaces;
        for Segment { origin, device, signal, times_us, values } in segments {
            let key = (Origin::numbered(origin)?, device, signal);
            self.count += values.len();
            let readings = times_us.into_iter().zip(values);
            (self.signals.entry(key).or_default())
                .extend(readings.map(|(at_us, value)| Reading { at_us, value }));
        }
        self.metadata.extend(metadata);
        Ok(())
    }
}

/// Whether a record that gave this error may be valid, so that skipping it would lose readings.
pub(crate) fn may_be_valid(error: &anyhow::Error) -> bool {
    error.is::<NewerFormat>() || matches!(error.downcast_ref(), Some(OpenError::MissingKey))
}

#[derive(Debug, thiserror::Error)]
#[error("the topic has readings in format {0}, which this Belay does not know; upgrade it")]
struct NewerFormat(u32);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_batch_travels_whole_in_small_records() {
        let mut sent = Batch::default();
        for at_us in 0..100_000 {
            let signal = format!("温度{}", at_us % 3);
            let value = at_us as f64 / 7.0;
            sent.add(Origin::Mqtt, ("P1", &signal), Reading { at_us, value }).unwrap();
        }
        sent.set_metadata("key".into(), &[1, 2]);
        let key = Keys::parse(&"0a".repeat(32)).unwrap();
        for keys in [&Keys::default(), &key] {
            let mut received = Batch::default();
            for (_, record) in &sent.to_records(keys) {
                assert!(record.len() < 600_000);
                received.add_record(record, &key).unwrap();
            }
            assert!(received.signals == sent.signals && received.metadata == sent.metadata);
        }
        let error =
            |record: &[u8]| Batch::default().add_record(record, &Keys::default()).unwrap_err();
        assert!(error(&[8, 3]).is::<NewerFormat>());
        assert!(may_be_valid(&error(&sent.to_records(&key)[0].1)));
        assert!(!may_be_valid(&error(&[8, 2])));
    }
}
