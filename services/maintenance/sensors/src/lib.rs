//! Records a plant's sensor readings, and judges them for a ticket.
//!
//! ```text
//! MQTT, HTTP
//!      --> ingest --+--------------------> store -> reader -> judge
//! file --> import --+-> own topics -+       ^
//!                       (a cluster) +-> follower
//! the plant's Kafka topics ---------+
//! ```
//!
//! The readers are ordinary agents: they speak the line protocol, and use nothing of the engine.

#![warn(missing_docs)]

mod aliases;
mod batch;
mod catalog;
mod clock;
mod context;
mod device;
pub mod failures;
mod import;
mod ingest;
mod judge;
mod naming;
mod payload;
mod pins;
mod reader;
mod settings;
mod store;
mod units;
mod unused_limits;

pub use aliases::Aliases;
pub use context::SensorContext;
pub use device::canonical as device_key;
pub use import::{Destination, import};
pub use ingest::{Ingest, Rejection, Status, rejections, reread, statuses};
pub use judge::{Finding, Quality, Side, Signal};
pub use reader::{
    AGENTS, Browser, Episode, HealthyPeriod, LastTicket, Plots, Sensors, Watch, Window, serve,
};
pub use settings::{Limits, Settings, file as plant_file};
pub use store::{FOLDER, copy_readings};

fn now_us() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

const SECOND_US: i64 = 1_000_000;
