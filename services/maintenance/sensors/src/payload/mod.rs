//! Turns one message, in any of the known forms, into readings.
//!
//! Invariant: a message gives what readings it can, and the first reason why it could not give
//! more. Nothing in one can stop the ingest.

mod json;
mod json_value;
mod kepware;
mod non_finite;
mod opc_ua;
mod sparkplug;
#[cfg(test)]
mod tests;
mod topic;

use std::collections::HashMap;
use std::ops::RangeInclusive;

use belay_records::time::Calendar;
use serde_json::Value;

pub(crate) use json::is_bad_quality;
pub(crate) use sparkplug::{Births, rebirth_request};
pub(crate) use topic::{Pattern, TopicInfo};

use crate::SECOND_US;
use crate::batch::{Batch, Origin, Reading};
use crate::catalog::{Catalog, SignalId};
use crate::clock::{Sequence, Time};
use crate::settings::{Recording, Settings};

pub(crate) const MAX_PAYLOAD_BYTES: usize = 4 << 20;
/// Times must be from 2000 to 2200. A device whose clock is not set sends 0, or its uptime.
const PLAUSIBLE_US: RangeInclusive<i64> = 946_684_800 * SECOND_US..=7_258_118_400 * SECOND_US;

/// The error says why a message was rejected, and what to do about it.
type Outcome<T = ()> = Result<T, String>;

/// A message from any kind of source.
pub(crate) struct Message<'a> {
    pub topic_info: TopicInfo<'a>,
    pub payload: &'a [u8],
    /// This is the time of any reading that has none. It is None for a retained message, which may
    /// be old.
    pub arrived_us: Option<i64>,
}

/// Reads one source's messages, and remembers what later ones depend on.
pub(crate) struct Decoder<'a> {
    settings: &'a Recording,
    calendar: Calendar,
    origin: Origin,
    pub births: Births,
    catalog: Catalog,
    /// Follows each topic's times through a repeated hour.
    sequences: HashMap<String, Sequence>,
}

/// One value in a message, with what the payload says of it.
#[derive(Clone, Copy, Default)]
struct Sample<'a> {
    device: Option<&'a str>,
    /// It is None for a bare value, which is named by its topic.
    signal: Option<&'a str>,
    at_us: Option<i64>,
    value: f64,
    unit: Option<&'a str>,
    /// Anything else in the payload that tells the signal from another of the same name.
    sender: Option<&'a str>,
    is_on_change: bool,
}

/// The state of a decoder while it reads one message.
struct Decoding<'a> {
    message: &'a Message<'a>,
    settings: &'a Recording,
    calendar: &'a Calendar,
    origin: Origin,
    batch: &'a mut Batch,
    catalog: &'a mut Catalog,
    sequences: &'a mut HashMap<String, Sequence>,
}

impl<'a> Decoder<'a> {
    pub fn new(settings: &'a Settings, origin: Origin, births: Births, catalog: Catalog) -> Self {
        let calendar = settings.calendar();
        let sequences = HashMap::new();
        Self { settings: &settings.sensors, calendar, origin, births, catalog, sequences }
    }

    pub fn decode(&mut self, message: &Message, batch: &mut Batch) -> Outcome {
        let Self { settings, calendar, origin, births, catalog, sequences } = self;
        let bytes = message.payload.len();
        if bytes > MAX_PAYLOAD_BYTES {
            return Err(format!("it is {bytes} bytes; keep messages under {MAX_PAYLOAD_BYTES}"));
        }
        let mut decoding =
            Decoding { message, settings, calendar, origin: *origin, batch, catalog, sequences };
        if let Some(topic) = message.topic_info.path.strip_prefix(sparkplug::PREFIX) {
            return decoding.sparkplug(topic, births);
        }
        let text = str::from_utf8(message.payload)
            .map_err(|_| "it is neither UTF-8 nor on a Sparkplug topic; send a number or JSON")?;
        // Firmware in C often sends the end of its string too.
        match text.trim_start_matches('\u{feff}').trim_end_matches('\0').trim() {
            // This is how a retained message is cleared.
            "" => Ok(()),
            json if json.starts_with(['{', '[']) => {
                let parsed = serde_json::from_str(json)
                    .or_else(|_| serde_json::from_str(&non_finite::quoted(json)));
                decoding.json(&parsed.map_err(|error| format!("it is not JSON: {error}"))?)
            }
            plain => {
                let value = number_in(plain.trim_matches('"'))
                    .ok_or_else(|| format!("`{plain:.40}` is not a number such as 85.3"))?;
                decoding.add(Sample { value, ..Sample::default() })
            }
        }
    }
}

impl Decoding<'_> {
    /// Names the reading by its topic and its payload together.
    fn add(&mut self, sample: Sample) -> Outcome {
        let topic_info = self.message.topic_info;
        let (bare_device, bare_signal) = topic_info.of_bare_value();
        let in_path = bare_device.filter(|_| sample.signal.is_none());
        let device = topic_info.device.or(sample.device).or(in_path).or(topic_info.key).ok_or(
            "it names no device; put {device} in the source's topic, or set `device_key` under [sensors]",
        )?;
        let joined;
        let signal = match (topic_info.signal, sample.signal) {
            (Some(outer), Some(inner)) if !inner.eq_ignore_ascii_case(outer) => {
                joined = format!("{outer}/{inner}");
                &joined
            }
            (outer, inner) => outer.or(inner).unwrap_or(bare_signal),
        };
        // A name that is put together from a part of the topic may be another topic's too.
        let is_named_by_topic =
            topic_info.device.is_some() || sample.device.is_none() || sample.signal.is_none();
        let topic =
            Some(topic_info.path).filter(|_| self.origin == Origin::Mqtt && is_named_by_topic);
        let both = topic.zip(sample.sender).map(|(topic, sender)| format!("{topic}/{sender}"));
        let sender = both.as_deref().or(topic).or(sample.sender);
        // A poll gets a value each time, whether or not it has changed.
        let is_on_change = sample.is_on_change && self.origin != Origin::Http;
        let label = SignalId { device, signal, unit: sample.unit, sender, is_on_change };
        self.record(label, sample.at_us, sample.value)
    }

    fn record(&mut self, label: SignalId, at_us: Option<i64>, value: f64) -> Outcome {
        let Some(at_us) = at_us.or(self.message.arrived_us) else { return Ok(()) };
        self.catalog.add(self.batch, self.origin, label, Reading { at_us, value })
    }

    fn time(&mut self, written: Option<&Value>) -> Outcome<Option<i64>> {
        let time = match written {
            None | Some(Value::Null) => return Ok(None),
            // This is a device's time since it started, and no spreadsheet's count of days.
            Some(small) if number(small).is_some_and(|count| count < 1e8) => Time::exactly(0),
            Some(Value::String(text)) => Time::read(text, self.calendar)?,
            Some(other) => Time::read(&other.to_string(), self.calendar)?,
        };
        if !time.is_repeated() {
            return plausible(time.first_us).map(Some);
        }
        let sequence = self.sequences.entry(self.message.topic_info.path.to_owned()).or_default();
        plausible(sequence.resolve_live(time, self.message.arrived_us)).map(Some)
    }
}

/// Reads every item, even after an error, and returns the first error.
fn each<T>(items: impl IntoIterator<Item = T>, read: impl FnMut(T) -> Outcome) -> Outcome {
    let mut outcome = Ok(());
    for result in items.into_iter().map(read) {
        outcome = outcome.and(result);
    }
    outcome
}

fn number_in(text: &str) -> Option<f64> {
    let switches = [("false", 0.0), ("off", 0.0), ("true", 1.0), ("on", 1.0)];
    let switch = || switches.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    text.trim().parse().ok().or_else(|| switch().map(|(_, value)| *value))
}

pub(crate) fn number(value: &Value) -> Option<f64> {
    value.as_f64().or(value.as_bool().map(f64::from)).or_else(|| number_in(value.as_str()?))
}

/// An id may be written as a number.
pub(crate) fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}

fn plausible(at_us: i64) -> Outcome<i64> {
    (PLAUSIBLE_US.contains(&at_us).then_some(at_us))
        .ok_or_else(|| "its time is before 2000 or after 2200; set the device's clock".into())
}
