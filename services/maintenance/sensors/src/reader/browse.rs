//! Reads a device's signals over a long period for a person, and pins its healthy period.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use belay_protocol::agent::Failure;
use schemars::JsonSchema;
use serde::Serialize;

use super::signals::DeviceReader;
use super::{DAY_US, Reader, Window, history};
use crate::batch::Origin;
use crate::context::SensorContext;
use crate::device::{self, Resolved};
use crate::judge::{Grid, WindowReadings};
use crate::pins::{self, Pin};
use crate::settings::{Limits, Settings, read_period};
use crate::store::Store;
use crate::{SECOND_US, naming, now_us};

const POINTS: i64 = 240;
const MAX_SIGNALS: usize = 24;
const PAGE_CHUNKS: usize = 64;

/// Reads the store from inside a node. Each `names` is a device's id, followed by its aliases.
pub struct Browser {
    /// The second is used while the plant's Kafka does not answer.
    readers: [Reader; 2],
    pub(super) context: Arc<SensorContext>,
}

/// A device's signals over one period.
#[derive(Default, Serialize, JsonSchema)]
pub struct Plots {
    /// The period, which ends at the last reading. It is null if there are no readings.
    window: Option<Window>,
    signals: Vec<Plot>,
    /// How many more signals the device has.
    left_out: usize,
    /// The full names of the devices that share the id, if several do. None of them is shown.
    ambiguous_devices: Vec<String>,
    healthy: Option<HealthyPeriod>,
}

/// One signal, with the fields that it has in a report.
#[derive(Serialize, JsonSchema)]
struct Plot {
    name: String,
    unit: Option<String>,
    limits: Limits,
    min: Option<f64>,
    max: Option<f64>,
    series: Vec<(i64, f64)>,
    spread: Vec<(f64, f64)>,
}

/// The period that a device's readings are compared with.
#[derive(Serialize, JsonSchema)]
pub struct HealthyPeriod {
    #[serde(flatten)]
    window: Window,
    /// Who pinned it. It is null for a period in `maintenance.toml`.
    by: Option<String>,
}

impl Browser {
    /// Connects to nothing yet. On a node without a worker, the first read copies the topics.
    pub fn new(context: SensorContext) -> Result<Self> {
        let context = Arc::new(context);
        let mut readers = [Origin::Kafka, Origin::Mqtt].map(|it| Reader::new(context.clone(), it));
        if !context.topics.is_empty() {
            readers[0].standby.0.apply_retention()?;
        }
        Ok(Self { readers, context })
    }

    pub(super) fn with_reader<T>(
        &mut self,
        work: impl Fn(&mut Reader) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let has_fallback = !self.context.settings.sensors.kafka.is_empty();
        let [first, fallback] = &mut self.readers;
        work(first).or_else(|failure| if has_fallback { work(fallback) } else { Err(failure) })
    }

    pub(super) fn with_store<T>(&mut self, work: impl Fn(&Store) -> Result<T>) -> Result<T> {
        let outcome = self.with_reader(|reader| reader.with_store(|_, store| work(store)));
        outcome.map_err(|failure| anyhow!(failure.message))
    }

    /// Returns the signals of the last so many days that have readings.
    pub fn plots(&mut self, names: &[String], days: u16) -> Result<Plots> {
        let context = self.context.clone();
        self.with_store(|store| {
            let plots = plots(store, &context.settings, names, days)?;
            Ok(Plots { healthy: healthy_period(store, &context.settings, names)?, ..plots })
        })
    }

    /// Pins a period. The inner error says why it cannot be a baseline.
    pub fn pin(
        &mut self,
        names: &[String],
        (from, to): (&str, &str),
        by: String,
    ) -> Result<Result<(), String>> {
        let time_us = match read_period(from, to, &self.context.settings.calendar()) {
            Ok(time_us) => time_us.start..time_us.end.min(now_us()),
            Err(cause) => return Ok(Err(cause)),
        };
        let has_readings = |store: &Store| match resolve(store, names, &time_us)? {
            Resolved::Stored(device) => store.view(&device)?.has_readings_in(&time_us),
            Resolved::Ambiguous(_) => Ok(false),
        };
        if time_us.is_empty() || !self.with_store(has_readings)? {
            let cause = "the asset has no readings in that period; choose one that its plots show";
            return Ok(Err(cause.into()));
        }
        pins::set(&self.context, names, Some(Pin { time_us, by })).map(Ok)
    }

    /// Removes a pin. A period in `maintenance.toml` then counts again.
    pub fn unpin(&self, names: &[String]) -> Result<()> {
        pins::set(&self.context, names, None)
    }

    /// Returns the device's healthy period, if it has one.
    pub fn healthy_period(&mut self, names: &[String]) -> Result<Option<HealthyPeriod>> {
        let context = self.context.clone();
        self.with_store(|store| healthy_period(store, &context.settings, names))
    }
}

pub(super) fn resolve(store: &Store, names: &[String], time_us: &Range<i64>) -> Result<Resolved> {
    device::resolve(store, &names[0], &names[1..], time_us)
}

fn healthy_period(
    store: &Store,
    settings: &Settings,
    names: &[String],
) -> Result<Option<HealthyPeriod>> {
    let pinned = pins::find(store, &names[0])?.map(|pin| (pin.time_us, Some(pin.by)));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let found = pinned.or_else(|| Some((settings.references.healthy_period(&names)?, None)));
    Ok(found
        .and_then(|(time, by)| Some(HealthyPeriod { window: Window::of(&time, settings)?, by })))
}

fn plots(store: &Store, settings: &Settings, names: &[String], days: u16) -> Result<Plots> {
    let ever = 0..now_us();
    let device = match resolve(store, names, &ever)? {
        Resolved::Stored(device) => device,
        Resolved::Ambiguous(ambiguous_devices) => {
            return Ok(Plots { ambiguous_devices, ..Plots::default() });
        }
    };
    let (view, details) = &naming::signals(store, &device)?;
    let all_series = Vec::from_iter(view.signals.values().flatten());
    let Some(last) = history::last_before(view, &all_series, ever.end)? else {
        return Ok(Plots::default());
    };
    let asked = last.at_us - i64::from(days) * DAY_US..last.at_us + 1;
    let first_us = history::first_in(view, &all_series, asked.clone())?.unwrap_or(asked.start);
    let time = first_us.min(last.at_us - SECOND_US)..asked.end;
    let reader = DeviceReader {
        view,
        details,
        settings,
        names: &Vec::from_iter(names.iter().map(String::as_str)),
        preferred: Origin::Kafka,
        is_recording: true,
    };
    let mut signals = Vec::new();
    for (name, series) in view.signals.iter().take(MAX_SIGNALS) {
        let (chosen, ..) = reader.choose(series, &time, time.end)?;
        let mut recorded = WindowReadings::new(Grid::of(POINTS, &time));
        let mut unread = time.clone();
        while !unread.is_empty() {
            recorded.add(view.page(&chosen, &mut unread, PAGE_CHUNKS)?);
        }
        let details = &details[name];
        let (min, max) = recorded.range().unzip();
        signals.push(Plot {
            name: name.clone(),
            limits: settings.references.limits(reader.names, name, details),
            unit: details.unit.clone(),
            min,
            max,
            series: recorded.series(),
            spread: recorded.spread(),
        });
    }
    let left_out = view.signals.len() - signals.len();
    Ok(Plots { window: Window::of(&time, settings), signals, left_out, ..Plots::default() })
}
