//! The part of `maintenance.toml` that is about sensors.

pub mod file;
mod sources;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use belay_records::time::{self, Calendar, DateOrder, time_zone};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use file::Mistake;
pub(crate) use sources::{HttpSource, KafkaSource, MqttSource, Protocol};

use crate::batch::Origin;
use crate::device::canonical;

const DAY: Duration = Duration::from_secs(86_400);

/// Other keys are the ticket parser's, which reports those that nobody knows.
#[derive(Deserialize)]
#[serde(default)]
pub struct Settings {
    #[serde(skip)]
    pub(crate) project: PathBuf,
    #[serde(deserialize_with = "time_zone")]
    timezone: TimeZone,
    date_order: Option<DateOrder>,
    /// The register. Without one, any device is accepted.
    pub(crate) devices: Option<Vec<String>>,
    /// By `SIGNAL`, or by `DEVICE/SIGNAL` for one device.
    limits: BTreeMap<String, Limits>,
    pub(crate) sensors: Recording,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Recording {
    /// Of live readings, from when they arrive.
    #[serde(deserialize_with = "duration")]
    pub retention: Duration,
    /// How far before a window the machine's own baseline is taken from.
    #[serde(deserialize_with = "duration")]
    pub baseline: Duration,
    /// The field or tag that names the device, where it is none of the usual ones.
    pub device_key: Option<String>,
    /// Telegraf's tags that go before a field's name, to tell two sensors of a device apart.
    pub signal_tags: Vec<String>,
    pub mqtt: BTreeMap<String, MqttSource>,
    pub kafka: BTreeMap<String, KafkaSource>,
    pub http: BTreeMap<String, HttpSource>,
    /// By device, a period in which it is known to have been healthy.
    healthy: BTreeMap<String, Period>,
}

/// Each end is text, or one of TOML's own dates.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Period {
    from: toml::Value,
    to: toml::Value,
}

impl Period {
    /// A date without a time stands for all of that day.
    fn read(&self, calendar: &Calendar) -> Result<Range<i64>, String> {
        let moment = |value: &toml::Value| {
            let written = match value {
                toml::Value::String(text) => text.clone(),
                toml::Value::Datetime(time) => time.to_string(),
                other => other.to_string(),
            };
            time::parse(&written, calendar).map_err(|unclear| unclear.explain(&written, file::NAME))
        };
        let from = moment(&self.from)?;
        let to = moment(&self.to)?;
        let end_us = to.at.as_microsecond() + i64::from(to.is_whole_day) * DAY.as_micros() as i64;
        (Some(from.at.as_microsecond()..end_us).filter(|time| !time.is_empty()))
            .ok_or_else(|| "its `from` is not before its `to`; swap them".into())
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    pub min: Option<f64>,
    pub max: Option<f64>,
}

impl Default for Settings {
    fn default() -> Self {
        let (project, date_order, devices, limits, sensors) = Default::default();
        Self { project, timezone: TimeZone::UTC, date_order, devices, limits, sensors }
    }
}

impl Default for Recording {
    fn default() -> Self {
        Self {
            retention: 90 * DAY,
            baseline: 7 * DAY,
            device_key: None,
            signal_tags: Vec::new(),
            mqtt: BTreeMap::new(),
            kafka: BTreeMap::new(),
            http: BTreeMap::new(),
            healthy: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// The file is optional.
    pub fn load(project: &Path) -> Result<Self> {
        Ok(Self { project: project.to_owned(), ..Self::parse(&file::read(project)?)? })
    }

    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let settings: Self = file::parse(text)?;
        let is_crossed = |it: &Limits| it.min.zip(it.max).is_some_and(|(min, max)| min > max);
        if let Some((name, _)) = settings.limits.iter().find(|(_, limits)| is_crossed(limits)) {
            let cause = format!("the `min` of `{name}` is above its `max`; swap them");
            return Err(Mistake::at(text, text.find(name).unwrap_or(0), &cause));
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        let names = || settings.sources().map(|(_, name)| name);
        if let Some(name) = names().find(|name| name.is_empty() || !name.chars().all(is_plain)) {
            let cause = format!("`{name}` cannot name a source; use a-z, 0-9, _ and -");
            return Err(Mistake::at(text, text.find(name).unwrap_or(0), &cause));
        }
        for (device, period) in &settings.sensors.healthy {
            period.read(&settings.calendar()).map_err(|cause| {
                let table = text.find("healthy").unwrap_or(0);
                let offset = table + text[table..].find(device).unwrap_or(0);
                Mistake::at(text, offset, &format!("the healthy period of `{device}`: {cause}"))
            })?;
        }
        Ok(settings)
    }

    pub fn has_sources(&self) -> bool {
        self.sources().next().is_some()
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = (Origin, &String)> + use<'_> {
        let mqtt = self.sensors.mqtt.keys().map(|name| (Origin::Mqtt, name));
        let kafka = self.sensors.kafka.keys().map(|name| (Origin::Kafka, name));
        mqtt.chain(kafka).chain(self.sensors.http.keys().map(|name| (Origin::Http, name)))
    }

    /// Each was found to be sound when the file was read.
    pub(crate) fn healthy_periods(&self) -> impl Iterator<Item = (&String, Range<i64>)> {
        let periods = self.sensors.healthy.iter();
        periods.filter_map(|(device, period)| Some((device, period.read(&self.calendar()).ok()?)))
    }

    pub(crate) fn healthy_period(&self, device: &str) -> Option<Range<i64>> {
        let wanted = canonical(device);
        let (_, period) = self.sensors.healthy.iter().find(|(id, _)| canonical(id) == wanted)?;
        period.read(&self.calendar()).ok()
    }

    pub(crate) fn calendar(&self) -> Calendar {
        Calendar { timezone: self.timezone.clone(), date_order: self.date_order }
    }

    pub(crate) fn limits(&self, device: &str, signal: &str) -> Option<Limits> {
        let device = canonical(device);
        let is_own = |key: &str| {
            let split = key.len().checked_sub(signal.len() + 1);
            split.and_then(|split| key.split_at_checked(split)).is_some_and(|(id, rest)| {
                rest.strip_prefix('/').is_some_and(|rest| rest.eq_ignore_ascii_case(signal))
                    && canonical(id) == device
            })
        };
        let own = self.limits.iter().find(|(key, _)| is_own(key));
        own.or_else(|| self.limits.iter().find(|(key, _)| key.eq_ignore_ascii_case(signal)))
            .map(|(_, limits)| *limits)
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let written = String::deserialize(deserializer)?;
    let span = written.parse::<Span>().ok();
    let time = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    (time.and_then(|time| Duration::try_from(time).ok()).filter(|time| time.as_secs() > 0))
        .ok_or_else(|| D::Error::custom(format!("`{written}` is not a time such as 12h or 90d")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_are_named_with_their_line_and_never_a_secret() {
        let mqtt = "[sensors.mqtt.a]\nurl = 'mqtt://h'\ntopics = ['#']\n";
        for (text, expected) in [
            ("[sensors]\nretention = 'a while'", ":2: `a while` is not a time"),
            ("[sensors]\nretension = '1d'", ":2: unknown field `retension`"),
            ("[limits]\ntemp = { min = 9, max = 1 }", ":2: the `min` of `temp`"),
            (&format!("{mqtt}password = 'hunter2'"), ":4: a secret must not be in the project"),
            (&mqtt.replace("//h", "//me:hunter2@h"), ":2: a login must not be in the address"),
            (&mqtt.replace("mqtt:", "http:"), ":2: write the address as"),
            (&mqtt.replace('#', "#/x"), ":3: `#/x` is not a topic filter"),
            (&mqtt.replace("'#'", ""), ":3: name at least one topic"),
            (
                "[sensors.http.a]\nurl = 'http://me:hunter2@h'",
                ":2: a login must not be in the address",
            ),
            (
                "[sensors.healthy]\nP1 = { from = 2026-02-01, to = '2026-01-01' }",
                ":2: the healthy period of `P1`: its `from`",
            ),
            (&mqtt.replace(".a]", ".'../a']"), ":1: `../a` cannot name a source"),
        ] {
            let error = Settings::parse(text).err().unwrap().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
        let settings = Settings::parse(&format!("\u{feff}[sensors]\nretention = '2w'\n{mqtt}"));
        assert_eq!(settings.unwrap().sensors.retention, 14 * DAY);
    }
}
