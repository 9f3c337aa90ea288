//! The part of `maintenance.toml` that is about sensors.

pub mod file;
mod references;
mod sources;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use belay_records::time::{Calendar, DateOrder, time_zone};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use file::Mistake;
pub use references::Limits;
use references::{Entries, Period, References};
pub(crate) use references::{limit_keys, read_period};
pub(crate) use sources::{HttpSource, KafkaSource, MqttSource, Protocol};

use crate::aliases::Aliases;
use crate::batch::Origin;

const DAY: Duration = Duration::from_secs(86_400);

/// The settings for recording and judging readings. Other keys are ignored here, since
/// `belay-triage` reports unknown ones.
#[derive(Deserialize)]
#[serde(default)]
pub struct Settings {
    #[serde(skip)]
    pub(crate) project: PathBuf,
    #[serde(deserialize_with = "time_zone")]
    timezone: TimeZone,
    date_order: Option<DateOrder>,
    /// A register that has only ids. Without one, any device is accepted.
    pub(crate) devices: Option<Vec<String>>,
    register: Option<Spanned<PathBuf>>,
    /// The key is `SIGNAL`, or `DEVICE/SIGNAL` for one device.
    limits: Entries<Limits>,
    pub(crate) sensors: Recording,
    #[serde(skip)]
    pub(crate) references: References,
}

/// The `[sensors]` table.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Recording {
    /// How long live readings are kept after they arrive.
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
    /// Gives a device a period in which it is known to have been healthy.
    healthy: Entries<Period>,
    pub watch: Option<Spanned<WatchSettings>>,
}

/// The `[sensors.watch]` table, which opens tickets for abnormal live readings.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WatchSettings {
    /// How often each device is judged.
    #[serde(deserialize_with = "duration")]
    pub every: Duration,
    /// How much of the latest readings is judged each time.
    #[serde(deserialize_with = "duration")]
    pub window: Duration,
    /// Without a list, every device that sends live readings is watched.
    pub devices: Option<Vec<String>>,
    /// Whether only `[limits]` open a ticket, and not a change from the baseline.
    pub only_limits: bool,
}

impl Default for WatchSettings {
    fn default() -> Self {
        let every = Duration::from_secs(60);
        Self { every, window: 60 * every, devices: None, only_limits: false }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            project: PathBuf::new(),
            timezone: TimeZone::UTC,
            date_order: None,
            devices: None,
            register: None,
            limits: Entries::new(),
            sensors: Recording::default(),
            references: References::default(),
        }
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
            watch: None,
        }
    }
}

impl Settings {
    /// Reads the project's `maintenance.toml`, which is optional.
    pub fn load(project: &Path) -> Result<Self> {
        Ok(Self::parse(&file::read(project)?, project)?)
    }

    /// Checks the text of `maintenance.toml`. The files that it names are read from `project`.
    pub fn parse(text: &str, project: &Path) -> Result<Self, Mistake> {
        let settings = Self { project: project.to_owned(), ..file::parse(text)? };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        let names = || settings.sources().map(|(_, name)| name);
        if let Some(name) = names().find(|name| name.is_empty() || !name.chars().all(is_plain)) {
            let cause = format!("`{name}` cannot name a source; use a-z, 0-9, _ and -");
            return Err(Mistake::at(text, text.find(name).unwrap_or(0), &cause));
        }
        settings.check_watch(text)?;
        let mut references = References::new(settings.aliases(text)?);
        references.add_limits(&settings.limits, text)?;
        references.add_healthy_periods(&settings.sensors.healthy, &settings.calendar(), text)?;
        Ok(Self { references, ..settings })
    }

    fn check_watch(&self, text: &str) -> Result<(), Mistake> {
        let Some(table) = &self.sensors.watch else { return Ok(()) };
        let watch = table.get_ref();
        let cause = if !self.has_sources() {
            "the watch has no live readings; add a source such as [sensors.mqtt.NAME]"
        } else if watch.only_limits && self.limits.is_empty() {
            "the watch has `only_limits`, and there are none; add [limits]"
        } else if watch.every > watch.window || watch.window > DAY {
            "the watch's `window` must be from `every` to a day; change one of them"
        } else {
            return Ok(());
        };
        Err(Mistake::at(text, table.span().start, cause))
    }

    /// Reads the register only if some setting is about one device.
    fn aliases(&self, text: &str) -> Result<Aliases, Mistake> {
        let mut aliases = Aliases::default();
        let names_a_device = !self.sensors.healthy.is_empty()
            || self.sensors.watch.is_some()
            || self.limits.keys().any(|key| key.get_ref().contains('/'));
        if let Some(register) = self.register.as_ref().filter(|_| names_a_device) {
            let add = |[id, others]: [String; 2]| aliases.add(&id, &others);
            file::read_table(&self.project, register.get_ref(), ["id", "aliases"], 1, add)
                .map_err(|cause| Mistake::at(text, register.span().start, &format!("{cause:#}")))?;
        }
        Ok(aliases)
    }

    pub(crate) fn has_sources(&self) -> bool {
        self.sources().next().is_some()
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = (Origin, &String)> + use<'_> {
        let mqtt = self.sensors.mqtt.keys().map(|name| (Origin::Mqtt, name));
        let kafka = self.sensors.kafka.keys().map(|name| (Origin::Kafka, name));
        mqtt.chain(kafka).chain(self.sensors.http.keys().map(|name| (Origin::Http, name)))
    }

    /// Whether live readings are to open tickets.
    pub fn has_watch(&self) -> bool {
        self.sensors.watch.is_some()
    }

    pub(crate) fn calendar(&self) -> Calendar {
        Calendar { timezone: self.timezone.clone(), date_order: self.date_order }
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
            ("\n[sensors.watch]", ":2: the watch has no live readings"),
            (&format!("{mqtt}[sensors.watch]\nevery = '2h'"), ":4: the watch's `window`"),
            (&mqtt.replace(".a]", ".'../a']"), ":1: `../a` cannot name a source"),
        ] {
            let error = Settings::parse(text, Path::new("")).err().unwrap().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
        let text = format!("\u{feff}[sensors]\nretention = '2w'\n{mqtt}");
        let settings = Settings::parse(&text, Path::new(""));
        assert_eq!(settings.unwrap().sensors.retention, 14 * DAY);
    }
}
