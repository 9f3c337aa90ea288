//! What the plant says is normal for a device: `[limits]` and `[sensors.healthy]`.
//!
//! Invariant: an entry applies under every name of its device, and no entry hides another.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use belay_records::time::{self, Calendar};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::DAY;
use super::file::Mistake;
use crate::aliases::Aliases;
use crate::catalog::SignalMetadata;
use crate::units;

/// A table of `maintenance.toml` whose keys remember where in the file they are.
pub(super) type Entries<T> = BTreeMap<Spanned<String>, T>;

/// The range within which the plant wants a signal to stay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SignalLimits")]
pub struct Limits {
    /// The lowest value that is allowed.
    pub min: Option<f64>,
    /// The highest value that is allowed.
    pub max: Option<f64>,
}

/// A healthy period as it is written. Each end is text, or one of TOML's own dates.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Period {
    from: toml::Value,
    to: toml::Value,
}

/// The limits and healthy periods, each with the key that it was first written under.
#[derive(Default)]
pub(crate) struct References {
    aliases: Aliases,
    /// The key is the device's, or None for every device, and the signal's name in lower case.
    limits: HashMap<(Option<String>, String), (String, Limits)>,
    healthy: HashMap<String, (String, Range<i64>)>,
}

impl References {
    pub(super) fn new(aliases: Aliases) -> Self {
        Self { aliases, ..Self::default() }
    }

    /// `text` is the whole file, in which a mistake's line is counted.
    pub(super) fn add_limits(&mut self, all: &Entries<Limits>, text: &str) -> Result<(), Mistake> {
        for (key, limits) in in_file_order(all) {
            let name = key.get_ref();
            let mistake = |cause: String| Mistake::at(text, key.span().start, &cause);
            if limits.is_crossed() {
                return Err(mistake(format!(
                    "the `min` of `{name}` is above its `max`; swap them"
                )));
            }
            // Both a device's name and a signal's may contain a slash, so any slash may divide them.
            let splits = name
                .match_indices('/')
                .map(|(slash, _)| (Some(self.aliases.key(&name[..slash])), &name[slash + 1..]));
            for (device, signal) in splits.chain([(None, name.as_str())]) {
                let entry = self.limits.entry((device, signal.to_ascii_lowercase()));
                let (first, known) = entry.or_insert_with(|| (name.clone(), *limits));
                *known = known.merge(*limits).ok_or_else(|| {
                    mistake(format!(
                        "`{name}` and `{first}` are one signal, and their limits conflict; keep one of them"
                    ))
                })?;
            }
        }
        Ok(())
    }

    /// `text` is the whole file, in which a mistake's line is counted.
    pub(super) fn add_healthy_periods(
        &mut self,
        all: &Entries<Period>,
        calendar: &Calendar,
        text: &str,
    ) -> Result<(), Mistake> {
        for (key, period) in in_file_order(all) {
            let name = key.get_ref();
            let mistake = |cause: String| Mistake::at(text, key.span().start, &cause);
            let period = (period.read(calendar))
                .map_err(|cause| mistake(format!("the healthy period of `{name}`: {cause}")))?;
            let entry = self.healthy.entry(self.aliases.key(name));
            let (first, known) = entry.or_insert_with(|| (name.clone(), period.clone()));
            if *known != period {
                return Err(mistake(format!(
                    "`{name}` and `{first}` are one device, and their healthy periods differ; keep one of them"
                )));
            }
        }
        Ok(())
    }

    /// Returns the device's id in the register and then its aliases, or else only this name.
    pub fn names<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        self.aliases.names(name)
    }

    /// Returns a signal's limits: those of the device that has these names, or else those for every
    /// device. On each side, a limit that names the unit comes first.
    pub fn limits(&self, names: &[&str], signal: &str, details: &SignalMetadata) -> Limits {
        let devices = names.iter().map(|name| Some(self.aliases.key(name))).chain([None]);
        let devices = Vec::from_iter(devices);
        let under = |keys: Vec<String>| {
            devices.iter().find_map(|device| {
                let found =
                    keys.iter().filter_map(|it| self.limits.get(&(device.clone(), it.clone())));
                found.map(|(_, limits)| *limits).reduce(Limits::or)
            })
        };
        limit_keys(signal, details).into_iter().find_map(under).unwrap_or_default()
    }

    /// Lists the limits that are written for this device alone, or with None for every device. Each
    /// is its signal in lower case, and its key as it is written.
    pub fn written_for(&self, name: Option<&str>) -> impl Iterator<Item = (&str, &str)> {
        let device = name.map(|name| self.aliases.key(name));
        let entries = self.limits.iter().filter(move |((own, _), _)| *own == device);
        entries.map(|((_, signal), (key, _))| (signal.as_str(), key.as_str()))
    }

    /// Returns the pinned period of the device that has these names.
    pub fn healthy_period(&self, names: &[&str]) -> Option<Range<i64>> {
        let found = names.iter().find_map(|name| self.healthy.get(&self.aliases.key(name)));
        found.map(|(_, period)| period.clone())
    }

    /// Lists each pinned period under every name that its readings may be stored by.
    pub fn healthy_periods(&self) -> impl Iterator<Item = (&str, &Range<i64>)> {
        self.healthy.values().flat_map(|(device, period)| {
            self.aliases.names(device).into_iter().map(move |name| (name, period))
        })
    }
}

/// Returns the names by which a limit can mean a signal: its own, and then the one that it was sent
/// under.
pub(crate) fn limit_keys(signal: &str, details: &SignalMetadata) -> [Vec<String>; 2] {
    let with_unit = details.unit.iter().flat_map(|unit| {
        let name = units::split(signal).map_or(signal, |it| it.name);
        [format!("{name} [{unit}]"), format!("{name} ({unit})")]
    });
    let whole = details.stored_as.iter().filter(|name| *name != signal).cloned();
    let own = whole.chain(with_unit).chain([signal.to_owned()]);
    let own = own.map(|name| name.to_ascii_lowercase()).collect();
    [own, details.sent_as.iter().map(|name| name.to_ascii_lowercase()).collect()]
}

fn in_file_order<T>(entries: &Entries<T>) -> Vec<(&Spanned<String>, &T)> {
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_key(|(key, _)| key.span().start);
    entries
}

impl Limits {
    pub(crate) fn is_empty(&self) -> bool {
        self.min.is_none() && self.max.is_none()
    }

    fn is_crossed(self) -> bool {
        self.min.zip(self.max).is_some_and(|(min, max)| min > max)
    }

    fn or(self, other: Self) -> Self {
        Self { min: self.min.or(other.min), max: self.max.or(other.max) }
    }

    /// Returns None if the two give different values for one side, or leave no range.
    fn merge(self, other: Self) -> Option<Self> {
        let differ =
            |a: Option<f64>, b: Option<f64>| a.zip(b).is_some_and(|(a, b)| a.total_cmp(&b).is_ne());
        let merged = self.or(other);
        let conflicts = differ(self.min, other.min) || differ(self.max, other.max);
        (!conflicts && !merged.is_crossed()).then_some(merged)
    }
}

impl Period {
    fn read(&self, calendar: &Calendar) -> Result<Range<i64>, String> {
        let written = |value: &toml::Value| match value {
            toml::Value::String(text) => text.clone(),
            toml::Value::Datetime(time) => time.to_string(),
            other => other.to_string(),
        };
        read_period(&written(&self.from), &written(&self.to), calendar)
    }
}

/// Returns a period in microseconds since 1970. A date without a time stands for all of that day.
pub(crate) fn read_period(from: &str, to: &str, calendar: &Calendar) -> Result<Range<i64>, String> {
    let moment = |written| {
        time::parse(written, calendar).map_err(|it| it.explain(written, super::file::NAME))
    };
    let from = moment(from)?;
    let to = moment(to)?;
    let end_us = to.at.as_microsecond() + i64::from(to.is_whole_day) * DAY.as_micros() as i64;
    (Some(from.at.as_microsecond()..end_us).filter(|time| !time.is_empty()))
        .ok_or_else(|| "its `from` is not before its `to`; swap them".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    fn load(text: &str) -> Result<References, Mistake> {
        let project = tempfile::tempdir().unwrap();
        std::fs::write(project.path().join("a.csv"), "id,aliases\nP-1,4711;Feed\nP-2,\n").unwrap();
        let text = format!("register = 'a.csv'\n{text}");
        Settings::parse(&text, project.path()).map(|settings| settings.references)
    }

    #[test]
    fn an_entry_applies_under_every_name_of_its_device() {
        let references = load(
            "[limits]\ntemp = { max = 9 }\n'feed/Temp' = { max = 5 }\n'0004711/temp' = { min = 1 }\n\
             [sensors.healthy]\nFEED = { from = 2026-01-05, to = 2026-01-11 }",
        )
        .unwrap();
        for name in ["p-1", "04711", "Feed"] {
            let expected = Limits { min: Some(1.0), max: Some(5.0) };
            assert_eq!(references.limits(&[name], "TEMP", &Default::default()), expected);
            assert!(references.healthy_period(&[name]).is_some());
        }
        assert_eq!(
            references.limits(&["P-2"], "temp", &Default::default()),
            Limits { min: None, max: Some(9.0) }
        );
        assert_eq!(references.healthy_period(&["P-2"]), None);
        let spared: Vec<_> = references.healthy_periods().map(|(name, _)| name).collect();
        assert_eq!(spared, ["P-1", "4711", "Feed"]);
    }

    #[test]
    fn two_entries_that_conflict_are_a_mistake() {
        let period = |to| format!("{{ from = 2026-01-05, to = 2026-01-{to} }}");
        for (table, first, second) in [
            ("limits", "'P-1/t' = { max = 5 }", "'feed/T' = { max = 6 }"),
            ("limits", "'4711/t' = { max = 5 }", "'004711/t' = { min = 6 }"),
            ("limits", "temp = { max = 5 }", "Temp = { max = 6 }"),
            (
                "sensors.healthy",
                &format!("p-1 = {}", period(11)),
                &format!("4711 = {}", period(12)),
            ),
        ] {
            let mistake = load(&format!("[{table}]\n{first}\n{second}")).err().unwrap();
            assert!(mistake.line == 4 && mistake.cause.contains("keep one of them"), "{mistake}");
        }
    }
}
