//! What is known of each source: when it was last heard, and what it has sent.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Origin};
use crate::context::SensorContext;
use crate::settings::Settings;
use crate::store::Store;

/// A connected source's status is updated this often, even if it sends nothing.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(10);

/// The health and the totals of one source.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// The source's name: `mqtt.NAME`, `kafka.NAME` or `http.NAME`.
    pub source: String,
    /// When the source was last known to be connected.
    pub heard_at: Option<Timestamp>,
    /// Why the source is not being recorded, if it is not.
    pub problem: Option<String>,
    /// How many messages it has sent.
    pub messages: u64,
    /// How many readings those messages held.
    pub readings: u64,
    /// How many messages could not be read, wholly or in part.
    pub rejected: u64,
    /// The topic and the cause of the latest rejection.
    pub last_rejection: Option<String>,
}

/// Returns the status of every source in the settings.
pub fn statuses(context: &SensorContext) -> Result<Vec<Status>> {
    Status::all(&context.store()?, &context.settings)
}

pub(super) fn source_name(origin: Origin, name: &str) -> String {
    let kind = match origin {
        Origin::File => "file",
        Origin::Mqtt => "mqtt",
        Origin::Kafka => "kafka",
        Origin::Http => "http",
    };
    format!("{kind}.{name}")
}

impl Status {
    pub(crate) fn all(store: &Store, settings: &Settings) -> Result<Vec<Self>> {
        let overdue =
            |at: Timestamp| Timestamp::now().duration_since(at).unsigned_abs() > 3 * HEARTBEAT;
        let judge = |mut status: Self| {
            if status.problem.is_none() && status.heard_at.is_none_or(overdue) {
                let idle =
                    "nothing is recording it; start `belay serve` or `belay maintenance ingest`";
                status.problem = Some(idle.into());
            }
            status
        };
        settings
            .sources()
            .map(|(origin, name)| Self::load(store, origin, name).map(judge))
            .collect()
    }

    pub(super) fn load(store: &Store, origin: Origin, name: &str) -> Result<Self> {
        let source = source_name(origin, name);
        Ok(store
            .metadata(&format!("status/{source}"))?
            .unwrap_or(Self { source, ..Self::default() }))
    }

    pub(crate) fn is_kafka(&self) -> bool {
        self.source.starts_with("kafka.")
    }

    pub(super) fn save_in(&mut self, batch: &mut Batch, problem: Option<&anyhow::Error>) {
        self.problem = problem.map(|error| format!("{error:#}"));
        if problem.is_none() {
            self.heard_at = Some(Timestamp::now());
        }
        let is_down = f64::from(problem.is_some());
        metrics::gauge!("belay_sensor_source_down", "source" => self.source.clone()).set(is_down);
        batch.set_metadata(format!("status/{}", self.source), self);
    }
}
