//! `duplicate_finder`: whether a ticket reports a fault that an open ticket already has.
//!
//! A ticket is recorded in one step and compared in a later one, so that tickets which are submitted
//! together see each other. Both steps go into a log, from which every worker reaches the same verdicts.

mod ledger;
mod record;

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::coding::classify;
use crate::knowledge::{Cursor, Flush, KnowledgeBase, Log, Storage};
use crate::plant::PlantSettings;
use crate::register::Register;
use crate::text::{AnalyzedText, VAGUE, rich_text};
use crate::ticket::as_text;
use ledger::Ledger;
use record::{Record, ReportedFault};

const DAY_SECONDS: i64 = 86_400;
/// Tickets may arrive long after they were written, so the log outlasts their open time by this much.
const GRACE_SECONDS: i64 = 90 * DAY_SECONDS;

/// The input of `duplicate_finder`.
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
    /// The ticket's time. If it is None, the present is used.
    reported_at: Option<Timestamp>,
}

/// The state of the `duplicate_finder` agent.
pub(crate) struct DuplicateFinder {
    knowledge: KnowledgeBase,
    register: Register,
    log: Log,
    cursor: Cursor,
    ledger: Ledger,
    open_seconds: i64,
    /// When this process last trimmed the log, in seconds since 1970.
    trimmed_at: i64,
}

impl DuplicateFinder {
    pub fn new(storage: &Storage, plant: &PlantSettings) -> Result<Self> {
        let knowledge = KnowledgeBase::open(storage, plant)?;
        let open_seconds = i64::from(plant.duplicate_within_days) * DAY_SECONDS;
        Ok(Self {
            register: Register::load(plant, &knowledge.vocabulary.tables)?,
            knowledge,
            log: storage.ticket_log(Some(retention(open_seconds))),
            cursor: Cursor::default(),
            ledger: Ledger::new(open_seconds),
            open_seconds,
            trimmed_at: 0,
        })
    }

    /// `now` is in seconds since 1970.
    pub fn answer(&mut self, request: Request, now: i64) -> Result<Value> {
        if now - self.trimmed_at >= DAY_SECONDS {
            let cutoff = now - self.open_seconds - GRACE_SECONDS;
            self.log.trim(&|line| Record::has_expired(line, cutoff))?;
            self.forget();
            self.trimmed_at = now;
        }
        Ok(match request {
            Request::Record(ticket) => json!({"key": self.record(ticket, now)?}),
            Request::Find { key } => json!({"duplicate_of": self.find(&key, now)?}),
        })
    }

    /// Returns the key to find it by, or None if the ticket has no device or no fault.
    fn record(&self, ticket: Ticket, now: i64) -> Result<Option<String>> {
        let Some(device_id) = ticket.device_id.filter(|_| self.open_seconds > 0) else {
            return Ok(None);
        };
        let texts = [&ticket.text, &ticket.long_text].map(|it| self.knowledge.vocabulary.read(it));
        let text = texts.iter().find(|text| classify(text).mode.is_some_and(|mode| mode != VAGUE));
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
            at: ticket.reported_at.map_or(now, Timestamp::as_second),
            fault,
            item: text.item_name(),
        };
        let key = reported.key.clone();
        self.append(&key, &Record::Reported(reported), now)?;
        Ok(Some(key))
    }

    /// Returns the id of the ticket for the same fault that this one duplicates, if it is open.
    fn find(&mut self, key: &str, now: i64) -> Result<Option<String>> {
        self.append(key, &Record::Compared { compared: key.to_owned() }, now)?;
        self.catch_up()?;
        ensure!(self.ledger.contains(key), "the ticket is not recorded");
        let Some(duplicate) = self.ledger.duplicate(key) else { return Ok(None) };
        self.knowledge.catch_up()?;
        for ticket in duplicate.must_be_open {
            if self.knowledge.is_closed(&ticket.id)? {
                return Ok(None);
            }
        }
        Ok(Some(duplicate.original.id.clone()))
    }

    fn append(&self, key: &str, record: &Record, now: i64) -> Result<()> {
        let keys = &self.log.keys;
        // The report waits for a comparison's record, and the run's own log has its outcome.
        let flush = if matches!(record, Record::Reported(_)) { Flush::Now } else { Flush::Later };
        self.log.append_records(&[(keys.alias(key), record.encode(now, keys)?)], flush)
    }

    /// Drops what has been read, so that the ledger is rebuilt from what the log still holds.
    fn forget(&mut self) {
        self.cursor = Cursor::default();
        self.ledger = Ledger::new(self.open_seconds);
    }

    fn catch_up(&mut self) -> Result<()> {
        if self.cursor.is_outdated()? {
            self.forget();
        }
        self.log.read_new(&mut self.cursor, &mut |bytes| {
            match Record::decode(bytes, &self.log.keys)? {
                Some(Record::Reported(ticket)) => {
                    let device = self.register.keys(&ticket.device_id).swap_remove(0);
                    self.ledger.record(ticket, device);
                }
                Some(Record::Compared { compared }) => self.ledger.compare(&compared),
                None => eprintln!("a reported fault is damaged, and is passed over"),
            }
            Ok(())
        })
    }
}

/// Removes the faults of the tickets whose ids `is_removed` chooses, and returns how many there were.
pub(crate) fn remove(
    storage: &Storage,
    plant: &PlantSettings,
    is_removed: &dyn Fn(&str) -> bool,
) -> Result<usize> {
    storage
        .ticket_log(Some(retention(i64::from(plant.duplicate_within_days) * DAY_SECONDS)))
        .remove(&|line| {
            let record = Record::decode(line, &storage.keys)?;
            Ok(matches!(record, Some(Record::Reported(ticket)) if is_removed(&ticket.id)))
        })
}

fn retention(open_seconds: i64) -> Duration {
    Duration::from_secs((open_seconds + GRACE_SECONDS).unsigned_abs())
}

/// Returns the failure mode, or else the work that is asked for. Reporters differ on what is
/// leaking, so all leaks but those of fuel are one.
fn fault_in(text: &AnalyzedText) -> Option<String> {
    match classify(text).mode {
        Some("ELP" | "ELU") => Some("leak".to_owned()),
        Some(mode) => Some(mode.to_owned()),
        None => text.affirmed("activity").first().map(|work| format!("activity {}", work.code)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_tickets_are_trimmed_and_another_process_reads_on() {
        let folder = tempfile::tempdir().unwrap();
        let storage =
            Storage { data: folder.path().into(), brokers: None, keys: Default::default() };
        let mut finders =
            [(); 2].map(|()| DuplicateFinder::new(&storage, &PlantSettings::default()).unwrap());
        let mut report = |finder: usize, id: &str, device: &str, hours: i64| {
            let mut ask = |request| {
                let request = serde_json::from_value(request).unwrap();
                finders[finder].answer(request, 1_800_000_000 + hours * 3600).unwrap()
            };
            let recorded = ask(json!({
                "action": "record", "ticket_id": id, "run_id": "r", "text": "seal leaking",
                "device_id": device, "reported_at": "2026-03-02T00:00:00Z",
            }));
            ask(json!({"action": "find", "key": recorded["key"]}))["duplicate_of"].take()
        };
        let kept_hours = 97 * 24;
        assert_eq!(report(0, "old", "P1", 0), Value::Null);
        assert_eq!(report(0, "kept", "P2", kept_hours - 1), Value::Null);
        assert_eq!(report(1, "b", "P2", kept_hours + 1), "kept");
        assert_eq!(report(0, "c", "P2", kept_hours + 2), "kept");
        assert_eq!(report(0, "d", "P1", kept_hours + 2), Value::Null);
        let log = folder.path().join(crate::embedded_folder()).join("tickets.jsonl");
        assert!(!std::fs::read_to_string(log).unwrap().contains("\"old\""));
    }
}
