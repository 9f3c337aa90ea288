//! `sensor_reader` and its fallback: what a device's signals did around the time of a ticket.
//!
//! Both read the store, once it has all that Belay's own topics held when the call came. The first
//! waits for the plant's Kafka topics too, and prefers them. The fallback prefers MQTT.

mod browse;
mod history;
mod signals;
mod watch;

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_protocol::agent::Failure;
use belay_records::time;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::batch::Origin;
use crate::context::SensorContext;
use crate::device::{self, Resolved, canonical};
use crate::ingest::{Ingest, Status, await_offsets};
use crate::judge::{Quality, Signal};
use crate::settings::Settings;
use crate::store::Store;
use crate::unused_limits::PlantSignals;
use crate::{SECOND_US, failures, naming, now_us, pins};
use signals::{Checkpoint, DeviceReader};

pub use browse::{Browser, HealthyPeriod, Plots};
pub use watch::{Episode, LastTicket, Watch};

/// The names of the built-in agents that [`serve`] runs.
pub const AGENTS: [&str; 2] = ["sensor_reader", "sensor_reader_mqtt"];
const CONNECTION_TIMEOUT: u16 = 101;
const STILL_CATCHING_UP: u16 = 103;
const DAY_US: i64 = 86_400 * SECOND_US;
/// The plant's topics have a fallback, so they are given up on sooner than the log's.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(3);
const LOG_TIMEOUT: Duration = Duration::from_secs(10);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default, Deserialize)]
struct Query {
    device_id: Option<String>,
    /// Other ids of the device, under which its readings may be stored.
    #[serde(default)]
    aliases: Vec<String>,
    /// The ticket's time. If it is None, the present is used.
    reported_at: Option<Timestamp>,
    #[serde(default)]
    is_whole_day: bool,
    window_seconds: u32,
    #[serde(default)]
    after_seconds: u32,
    /// A time known to be healthy, in place of the days before the window.
    baseline: Option<Period>,
}

#[derive(Deserialize)]
struct Period {
    from: Timestamp,
    to: Timestamp,
}

/// The output of `sensor_reader`: what a device's signals did around a ticket.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Sensors {
    /// The period that was judged. It is None if the device has no recorded signals.
    pub window: Option<Window>,
    /// Each of the device's signals, in order of name.
    pub signals: Vec<Signal>,
    /// Whether any signal was abnormal. It is None if there is no usable data, which is not the
    /// same as normal.
    pub abnormal: Option<bool>,
    /// The sources that had stopped being recorded before the window's end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silent_sources: Vec<String>,
    /// How long the machine was stopped in the window. It is None if no signal shows whether it
    /// runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_seconds: Option<i64>,
    /// The full names of the devices that share the id, if several do. None of them is judged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ambiguous_devices: Vec<String>,
    /// The keys of `[limits]` that seem meant for this device, and match none of its signals.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unused_limits: Vec<String>,
}

/// A period, in RFC 3339 and the plant's time zone.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    /// The first instant of the period.
    pub from: String,
    /// The last instant of the period.
    pub to: String,
    /// The name of the plant's time zone.
    #[serde(default)]
    pub timezone: Option<String>,
}

impl Window {
    fn of(time_us: &Range<i64>, settings: &Settings) -> Option<Self> {
        let calendar = settings.calendar();
        let local = |us| Some(time::local(Timestamp::from_microsecond(us).ok()?, &calendar));
        let timezone = calendar.timezone.iana_name().map(str::to_owned);
        Some(Self { from: local(time_us.start)?, to: local(time_us.end - 1)?, timezone })
    }
}

struct Reader {
    context: Arc<SensorContext>,
    preferred: Origin,
    /// It is opened at the first call, so that a failure is that call's error.
    store: Option<Store>,
    /// Follows the topics that it has had to wait for, in case no other process does.
    standby: (Ingest, HashSet<String>),
    /// When and why a source last failed to answer, so that queued calls need not each wait for it.
    outage: Option<(Instant, String)>,
    plant_signals: RefCell<PlantSignals>,
}

/// What a read finds out besides the signals.
#[derive(Default)]
struct Remarks {
    /// The sources that were not being recorded.
    silent: Vec<Status>,
    ambiguous_devices: Vec<String>,
    unused_limits: Vec<String>,
}

/// Runs one of [`AGENTS`] until standard input closes.
pub fn serve(agent: &str, context: SensorContext) -> Result<()> {
    let preferred = if agent == AGENTS[0] { Origin::Kafka } else { Origin::Mqtt };
    let mut reader = Reader::new(Arc::new(context), preferred);
    Ok(belay_protocol::agent::serve(|query, call| {
        reader.answer(&query, call.resumed(), &|checkpoint| call.save(checkpoint))
    })?)
}

fn unreachable(message: String) -> Failure {
    Failure::new(CONNECTION_TIMEOUT, message)
}

impl Query {
    fn names(&self) -> Vec<&str> {
        self.device_id.iter().chain(&self.aliases).map(String::as_str).collect()
    }

    fn begin(&self, settings: &Settings) -> Checkpoint {
        let reported_us = self.reported_at.map_or_else(now_us, Timestamp::as_microsecond);
        let from_us = reported_us - i64::from(self.window_seconds) * SECOND_US;
        let after_us =
            i64::from(self.after_seconds) * SECOND_US + i64::from(self.is_whole_day) * DAY_US;
        let given =
            self.baseline.as_ref().map(|it| it.from.as_microsecond()..it.to.as_microsecond());
        let pinned = given.or_else(|| settings.references.healthy_period(&self.names()));
        let recent = from_us - settings.sensors.baseline.as_micros() as i64..from_us;
        Checkpoint {
            window: from_us..reported_us + after_us + 1,
            is_pinned: pinned.is_some(),
            baseline: pinned.unwrap_or(recent),
            ..Checkpoint::default()
        }
    }
}

impl Reader {
    fn new(context: Arc<SensorContext>, preferred: Origin) -> Self {
        let standby = (Ingest::idle(&context), HashSet::new());
        Self {
            context,
            preferred,
            store: None,
            standby,
            outage: None,
            plant_signals: RefCell::default(),
        }
    }

    /// Does the work once the store has all that the topics hold now.
    fn with_store<T>(
        &mut self,
        work: impl FnOnce(&Self, &Store) -> Result<T>,
    ) -> Result<T, Failure> {
        let store = self.store.take().map_or_else(|| self.context.store()?.for_reading(), Ok);
        let store = store.map_err(failures::data_unreadable)?;
        let caught_up = self.catch_up(&store, Instant::now() + CATCH_UP_TIMEOUT);
        let outcome =
            caught_up.and_then(|()| work(self, &store).map_err(failures::data_unreadable));
        self.store = Some(store);
        outcome
    }

    fn answer(
        &mut self,
        query: &Query,
        resumed: Option<Checkpoint>,
        save: &dyn Fn(&Checkpoint),
    ) -> Result<Sensors, Failure> {
        let Some(device) = &query.device_id else { return Ok(Sensors::default()) };
        let context = self.context.clone();
        let settings = &context.settings;
        let is_listed = |ids: &Vec<String>| ids.iter().any(|id| canonical(id) == canonical(device));
        if settings.devices.as_ref().is_some_and(|register| !is_listed(register)) {
            return Err(failures::invalid_device(format!(
                "device {device} is not in the plant's register"
            )));
        }
        let takes_pin = resumed.is_none() && query.baseline.is_none();
        let mut checkpoint = resumed.unwrap_or_else(|| query.begin(settings));
        let remarks = self.with_store(|reader, store| {
            if takes_pin && let Some(pin) = pins::find(store, device)? {
                checkpoint.baseline = pin.time_us;
                checkpoint.is_pinned = true;
            }
            reader.read(store, device, query, &mut checkpoint, save)
        })?;
        let Remarks { silent, ambiguous_devices, unused_limits } = remarks;
        let Checkpoint { window, signals, stopped_us, .. } = checkpoint;
        if let Some(Status { source, problem, .. }) = silent.first()
            && ambiguous_devices.is_empty()
            && signals.iter().all(|signal| signal.quality == Quality::Missing)
        {
            let problem = problem.as_deref().unwrap_or("it could not be read");
            return Err(unreachable(format!("source {source}: {problem}")));
        }
        Ok(Sensors {
            window: Window::of(&window, settings).filter(|_| !signals.is_empty()),
            abnormal: signals.iter().filter_map(|signal| signal.abnormal).max(),
            signals,
            silent_sources: silent.into_iter().map(|status| status.source).collect(),
            stopped_seconds: stopped_us.map(|us| us / SECOND_US),
            ambiguous_devices,
            unused_limits,
        })
    }

    /// Judges the signals into the checkpoint.
    fn read(
        &self,
        store: &Store,
        id: &str,
        query: &Query,
        checkpoint: &mut Checkpoint,
        save: &dyn Fn(&Checkpoint),
    ) -> Result<Remarks> {
        let settings = &self.context.settings;
        let mut silent = Status::all(store, settings)?;
        // `sensor_reader` has just reached Kafka, and its fallback is called only when that has
        // failed.
        silent.retain(|status| {
            let is_down = if status.is_kafka() {
                self.preferred != Origin::Kafka
            } else {
                status.problem.is_some()
            };
            is_down && status.heard_at.is_none_or(|at| at.as_microsecond() < checkpoint.window.end)
        });
        let since_us = checkpoint.window.start - settings.sensors.baseline.as_micros() as i64;
        let time = since_us..checkpoint.window.end;
        let device = match device::resolve(store, id, &query.aliases, &time)? {
            Resolved::Stored(device) => device,
            Resolved::Ambiguous(ambiguous_devices) => {
                return Ok(Remarks { silent, ambiguous_devices, ..Remarks::default() });
            }
        };
        let (view, details) = &naming::signals(store, &device)?;
        let names = &query.names();
        let unused_limits =
            self.plant_signals.borrow_mut().unused_limits(store, settings, names, details)?;
        let device_reader = DeviceReader {
            view,
            details,
            settings,
            names,
            preferred: self.preferred,
            is_recording: silent.is_empty(),
        };
        device_reader.finish(checkpoint, &mut |checkpoint| {
            save(checkpoint);
            Ok(())
        })?;
        Ok(Remarks { silent, unused_limits, ..Remarks::default() })
    }

    fn catch_up(&mut self, store: &Store, deadline: Instant) -> Result<(), Failure> {
        if let Some((_, cause)) =
            self.outage.as_ref().filter(|(at, _)| at.elapsed() < SOURCE_TIMEOUT)
        {
            return Err(unreachable(cause.clone()));
        }
        for topic in &self.context.topics {
            let timeout = match topic.origin {
                Origin::Kafka if self.preferred != Origin::Kafka => continue,
                Origin::Kafka => SOURCE_TIMEOUT,
                _ => LOG_TIMEOUT,
            };
            let end = topic.feed().and_then(|feed| feed.end(timeout)).map_err(|error| {
                unreachable(self.outage.insert((Instant::now(), format!("{error:#}"))).1.clone())
            })?;
            let (ingest, followed) = &mut self.standby;
            let mut wait = || {
                if !await_offsets(store, topic, &end, Instant::now())?
                    && followed.insert(topic.name.clone())
                {
                    ingest.follow(topic)?;
                }
                await_offsets(store, topic, &end, deadline)
            };
            if !wait().map_err(failures::data_unreadable)? {
                let message =
                    format!("this worker is still copying the readings of {}", topic.name);
                return Err(Failure::new(STILL_CATCHING_UP, message));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
