//! `maintenance.toml`: what is particular to one plant.

use std::path::{Path, PathBuf};

use anyhow::Result;
use belay_records::time::{Calendar, DateOrder, time_zone};
use belay_sensors::plant_file::{self, Mistake};
use jiff::tz::TimeZone;
use regex::Regex;
use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};

use crate::language::Language;
use crate::order::{OrderType, Priority, Spellings};

/// The settings of the ticket agents, from `maintenance.toml`.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PlantSettings {
    #[serde(deserialize_with = "whole_word")]
    pub(crate) device_pattern: Option<Regex>,
    /// This is a register that has only ids.
    pub(crate) devices: Option<Vec<String>>,
    #[serde(deserialize_with = "time_zone")]
    pub(crate) timezone: TimeZone,
    pub(crate) date_order: Option<DateOrder>,
    /// The language of the watch's tickets and of the summary.
    pub language: Language,
    /// This and the next two are paths within the project.
    pub(crate) register: Option<PathBuf>,
    pub(crate) abbreviations: Option<PathBuf>,
    pub(crate) code_tables: Option<PathBuf>,
    /// It is a folder, or a hub's `OWNER/NAME`.
    pub(crate) embedding_model: Option<String>,
    use_language_model: bool,
    #[serde(deserialize_with = "share")]
    pub(crate) review_below: f64,
    pub(crate) repeat_within_days: u32,
    pub(crate) duplicate_within_days: u32,
    pub(crate) order_types: Spellings<OrderType>,
    pub(crate) priorities: Spellings<Priority>,
    /// The project's folder.
    #[serde(skip)]
    pub(crate) folder: PathBuf,
    /// These two are read by `belay-sensors`.
    #[serde(rename = "limits")]
    _limits: IgnoredAny,
    #[serde(rename = "sensors")]
    _sensors: IgnoredAny,
}

impl Default for PlantSettings {
    fn default() -> Self {
        Self {
            device_pattern: None,
            devices: None,
            timezone: TimeZone::UTC,
            date_order: None,
            language: Language::En,
            register: None,
            abbreviations: None,
            code_tables: None,
            embedding_model: None,
            use_language_model: true,
            review_below: 0.7,
            repeat_within_days: 365,
            duplicate_within_days: 7,
            order_types: Spellings::new(),
            priorities: Spellings::new(),
            folder: PathBuf::new(),
            _limits: IgnoredAny,
            _sensors: IgnoredAny,
        }
    }
}

impl PlantSettings {
    /// Reads the project's `maintenance.toml`, which is optional.
    pub fn load(project: &Path) -> Result<Self> {
        Ok(Self { folder: project.to_owned(), ..plant_file::parse(&plant_file::read(project)?)? })
    }

    /// Checks the text of `maintenance.toml`, and returns the first mistake in these settings and
    /// the first in the sensors'.
    pub fn mistakes(text: &str, project: &Path) -> Vec<Mistake> {
        let found = [
            plant_file::parse::<Self>(text).err(),
            belay_sensors::Settings::parse(text, project).err(),
        ];
        let mut found: Vec<_> = found.into_iter().flatten().collect();
        found.dedup();
        found
    }

    /// Whether tickets go to a language model. Checking here spares a plant without one a failed
    /// call for each ticket.
    pub(crate) fn asks_a_model(&self) -> bool {
        let settings = std::fs::read_to_string(self.folder.join("belay.toml")).unwrap_or_default();
        let settings: toml::Table = toml::from_str(&settings).unwrap_or_default();
        self.use_language_model
            && settings.get("models").is_some_and(|all| all.get("default").is_some())
    }

    /// Returns the time zone and the order of day and month in which the plant writes dates.
    pub fn calendar(&self) -> Calendar {
        Calendar { timezone: self.timezone.clone(), date_order: self.date_order }
    }
}

fn share<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let share = Some(f64::deserialize(deserializer)?).filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| D::Error::custom("it must be from 0 to 1, such as 0.7"))
}

/// Compiles a pattern to match whole words. They end at ASCII boundaries, since Chinese puts no
/// space around an id.
fn whole_word<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Regex>, D::Error> {
    let pattern = String::deserialize(deserializer)?;
    Regex::new(&format!(r"(?-u:\b)(?:{pattern})(?-u:\b)")).map(Some).map_err(D::Error::custom)
}
