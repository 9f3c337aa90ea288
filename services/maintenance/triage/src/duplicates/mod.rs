//! `duplicate_finder`: whether a ticket reports a fault that an open ticket already has.
//!
//! A ticket is recorded in one step and compared in a later one. So the tickets of one file see
//! each other, whatever their order.
//!
//! Invariant: the original is earlier by its time, or else by its place in the log. So no ticket is
//! a duplicate of itself, and no two are duplicates of each other.

mod record;

use std::collections::HashMap;

use anyhow::{Context, Result};
use belay_sensors::device_key;
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::coding::judge;
use crate::knowledge::{Cursor, Home, Library, Log};
use crate::plant::Plant;
use crate::register::Register;
use crate::text::{Text, VAGUE, rich_text};
use crate::ticket::as_text;
use record::ReportedFault;

const DAY_SECONDS: i64 = 86_400;

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub(crate) enum Request {
    Record(Ticket),
    Find { key: String },
}

#[derive(Deserialize)]
pub(crate) struct Ticket {
    #[serde(default)]
    ticket_id: Value,
    run_id: String,
    #[serde(deserialize_with = "rich_text")]
    text: String,
    #[serde(default, deserialize_with = "rich_text")]
    long_text: String,
    device_id: Option<String>,
    /// None stands for now.
    reported_at: Option<Timestamp>,
}

pub(crate) struct Finder {
    library: Library,
    register: Register,
    log: Log,
    cursor: Cursor,
    /// By their keys, in the order of the log.
    faults: IndexMap<String, ReportedFault>,
    /// The places in `faults`, by the key of the device.
    by_device: HashMap<String, Vec<usize>>,
    open_seconds: i64,
}

impl Finder {
    pub fn new(home: &Home, plant: &Plant) -> Result<Self> {
        let library = Library::open(home, plant)?;
        Ok(Self {
            register: Register::load(plant, &library.vocabulary.tables)?,
            library,
            log: home.ticket_log(),
            cursor: Cursor::default(),
            faults: IndexMap::new(),
            by_device: HashMap::new(),
            open_seconds: i64::from(plant.duplicate_within_days) * DAY_SECONDS,
        })
    }

    pub fn answer(&mut self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Record(ticket) => json!({"key": self.record(ticket)?}),
            Request::Find { key } => json!({"duplicate_of": self.find(&key)?}),
        })
    }

    /// Returns the key to find it by, or None if the ticket has no device or no fault.
    fn record(&self, ticket: Ticket) -> Result<Option<String>> {
        let Some(device_id) = ticket.device_id.filter(|_| self.open_seconds > 0) else {
            return Ok(None);
        };
        let texts = [&ticket.text, &ticket.long_text].map(|it| self.library.vocabulary.read(it));
        let text = texts.iter().find(|text| judge(text).mode.is_some_and(|mode| mode != VAGUE));
        let text = text.unwrap_or(&texts[0]);
        let Some(fault) = fault_in(text) else { return Ok(None) };

        let id = as_text(&ticket.ticket_id);
        let identity = match &id {
            Some(id) => json!(id),
            None => json!([ticket.text, device_id, ticket.reported_at]),
        };
        let reported = ReportedFault {
            key: format!("{:.32}", blake3::hash(identity.to_string().as_bytes()).to_hex()),
            id: id.unwrap_or(ticket.run_id),
            device_id,
            at: ticket.reported_at.unwrap_or_else(Timestamp::now).as_second(),
            fault,
            item: text.item_name(),
        };
        let keys = &self.log.keys;
        self.log.append_records(&[(keys.alias(&reported.key), reported.encode(keys)?)])?;
        Ok(Some(reported.key))
    }

    /// Returns the id of the first ticket for the same fault that is still open.
    fn find(&mut self, key: &str) -> Result<Option<String>> {
        self.catch_up()?;
        let (place, _, ticket) = self.faults.get_full(key).context("the ticket is not recorded")?;
        let devices = self.register.keys(&ticket.device_id);
        let places = devices.iter().filter_map(|device| self.by_device.get(device)).flatten();
        let others = places.map(|place| (&self.faults[*place], *place));
        let mut earlier = Vec::from_iter(others.filter(|(other, other_place)| {
            (other.at, *other_place) < (ticket.at, place)
                && ticket.at - other.at <= self.open_seconds
                && other.fault == ticket.fault
                && other.item.is_same(&ticket.item)
        }));
        earlier.sort_by_key(|(other, place)| (other.at, *place));
        if !earlier.is_empty() {
            self.library.catch_up()?;
        }
        // Work on any of them mended the fault, so this ticket reports it anew.
        for (other, _) in &earlier {
            if self.library.is_closed(&other.id)? {
                return Ok(None);
            }
        }
        Ok(earlier.first().map(|(original, _)| original.id.clone()))
    }

    fn catch_up(&mut self) -> Result<()> {
        self.log.read_new(&mut self.cursor, &mut |bytes| {
            let Some(reported) = ReportedFault::decode(bytes, &self.log.keys)? else {
                eprintln!("a reported fault is damaged, and is passed over");
                return Ok(());
            };
            let device = device_key(&reported.device_id);
            let (place, replaced) = self.faults.insert_full(reported.key.clone(), reported);
            if let Some(replaced) = replaced {
                let places = self.by_device.entry(device_key(&replaced.device_id)).or_default();
                places.retain(|other| *other != place);
            }
            self.by_device.entry(device).or_default().push(place);
            Ok(())
        })
    }
}

/// Returns the failure mode, or else the work that is asked for. Reporters differ on what is
/// leaking, so all leaks but those of fuel are one.
fn fault_in(text: &Text) -> Option<String> {
    match judge(text).mode {
        Some("ELP" | "ELU") => Some("leak".to_owned()),
        Some(mode) => Some(mode.to_owned()),
        None => text.stated("activity").first().map(|work| format!("activity {}", work.code)),
    }
}
