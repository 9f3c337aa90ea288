//! Puts tickets in the order in which to work through them.

use std::cmp::Reverse;
use std::collections::HashMap;

use belay_cli::output::csv::Dialect;
use belay_core::redo::generation;
use belay_triage::{History, Review};
use clap::ValueEnum;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Report, Stage, Ticket};

/// A chain of duplicates is followed this far, which also ends a circle.
const MAX_CHAIN: usize = 16;
const IMMEDIATE: i32 = 100;

/// A part of the queue.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Shelf {
    /// Those still to do
    #[default]
    Open,
    /// Those of them that wait for a person, or are marked for review
    Review,
    /// Those that are off the queue, the latest first
    Done,
    /// The open ones, and then the others
    All,
}

/// Where a ticket stands. The first three are on the queue.
#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "TicketState")]
pub enum State {
    /// It waits to be told what was done about a hazard.
    Safety,
    /// It waits for a person for another reason.
    Waiting,
    Open,
    Accepted,
    Corrected,
    /// An import says that its work is done.
    Closed,
    /// It is a duplicate, and left the queue with its original.
    Merged,
}

/// A ticket, with its report as it stands after every correction.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Ticket")]
pub struct TicketLine {
    pub run_id: String,
    pub id: String,
    pub state: State,
    pub device_id: Option<String>,
    pub reported_at: Option<String>,
    /// The first 2,000 bytes of its text.
    pub text: String,
    /// What a waiting ticket waits for.
    pub waits_for: Option<String>,
    pub report: Option<Report>,
    /// What was done about the fault.
    pub action: Option<String>,
    pub reviews: Vec<Review>,
    /// The open tickets for the same fault.
    pub duplicates: Vec<TicketLine>,
}

/// How many entries each part of the queue has. A ticket and its duplicates are one.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TicketCounts")]
pub struct Counts {
    pub open: usize,
    pub review: usize,
    pub done: usize,
}

/// The tickets in order.
pub struct Queue<'a> {
    history: &'a History,
    entries: Vec<Entry<'a>>,
}

struct Entry<'a> {
    ticket: &'a Ticket,
    state: State,
    duplicates: Vec<&'a Ticket>,
}

impl State {
    /// Returns the state that a ticket has by itself, whatever became of its original.
    pub fn of(ticket: &Ticket, history: &History) -> Self {
        let standing = history.standing(&ticket.key);
        match ticket.stage {
            Stage::Safety => Self::Safety,
            Stage::Waiting(_) => Self::Waiting,
            _ if standing.reviews.iter().any(|it| !it.changes.is_empty()) => Self::Corrected,
            _ if !standing.reviews.is_empty() => Self::Accepted,
            _ if standing.is_closed => Self::Closed,
            _ => Self::Open,
        }
    }

    fn is_open(self) -> bool {
        matches!(self, Self::Safety | Self::Waiting | Self::Open)
    }
}

/// A ticket that waits comes before every report but that of a hazard, since its urgency is unknown.
fn score(ticket: &Ticket) -> i32 {
    let Some(Report { recommendation, .. }) = ticket.report() else {
        return if matches!(ticket.stage, Stage::Safety) { IMMEDIATE + 1 } else { IMMEDIATE - 1 };
    };
    recommendation.urgency_score.unwrap_or(match recommendation.urgency.as_str() {
        "immediate" => IMMEDIATE,
        "high" => 60,
        "normal" => 25,
        _ => 0,
    })
}

impl<'a> Queue<'a> {
    /// Orders the tickets of one asset, or of all. Of a ticket that was forked, the last run counts.
    pub fn of(
        tickets: impl Iterator<Item = &'a Ticket>,
        asset: Option<&str>,
        history: &'a History,
    ) -> Self {
        let asset = asset.map(|id| history.asset_key(id));
        let asset_of = |ticket: &Ticket| ticket.device_id.as_ref().map(|id| history.asset_key(id));
        let tickets = latest_redos(tickets);
        let mut tickets =
            Vec::from_iter(tickets.filter(|it| asset.is_none() || asset_of(it) == asset));
        // A run that waits for a person is never hidden behind a later one.
        tickets.sort_by_key(|it| (it.report().is_none(), it.started_at_ms, &it.run_id));
        let latest = HashMap::<_, _>::from_iter(tickets.into_iter().map(|it| (&it.key, it)));
        let by_id = HashMap::<_, _>::from_iter(latest.values().map(|it| (&it.id, *it)));

        let mut entries = HashMap::<_, Entry>::new();
        for ticket in latest.into_values() {
            let mut state = State::of(ticket, history);
            let mut lead = ticket;
            if let Some(original) = original(ticket, &by_id).filter(|_| state == State::Open) {
                let was_folded = was_folded(ticket, history.standing(&original.key).reviews);
                match State::of(original, history) {
                    State::Open => lead = original,
                    _ if was_folded => state = State::Merged,
                    _ => {}
                }
            } else if let Some(id) = original_id(ticket).filter(|_| state == State::Open)
                && was_folded(ticket, history.standing_of_id(id).reviews)
            {
                // Its original has been reviewed and archived since.
                state = State::Merged;
            }
            let entry = Entry { ticket: lead, state, duplicates: Vec::new() };
            let entry = entries.entry(&lead.key).or_insert(entry);
            entry.duplicates.extend(Some(ticket).filter(|it| it.key != lead.key));
        }
        let mut entries = Vec::from_iter(entries.into_values());
        entries.iter_mut().for_each(|it| it.duplicates.sort_by_key(|it| (&it.reported_at, &it.id)));
        entries.sort_by_cached_key(|entry| {
            let ticket = entry.ticket;
            let reviewed_at_ms =
                history.standing(&ticket.key).reviews.last().and_then(|it| it.at_ms);
            let rank = match entry.state.is_open() {
                true => entry.members().map(score).max().map(i64::from),
                false => reviewed_at_ms.or(Some(ticket.updated_at_ms)),
            };
            (Reverse((entry.state.is_open(), rank)), &ticket.reported_at, &ticket.id)
        });
        Self { history, entries }
    }

    /// Counts the entries of each part.
    pub fn counts(&self) -> Counts {
        let count = |shelf| self.entries.iter().filter(|entry| entry.is_on(shelf)).count();
        Counts { open: count(Shelf::Open), review: count(Shelf::Review), done: count(Shelf::Done) }
    }

    /// Lists one part in order, each ticket with its duplicates inside it.
    pub fn lines(&self, shelf: Shelf) -> impl Iterator<Item = TicketLine> {
        self.entries.iter().filter(move |entry| entry.is_on(shelf)).map(|entry| {
            let line = |ticket| TicketLine::of(ticket, entry.state, self.history);
            let duplicates = entry.duplicates.iter().copied().map(line).collect();
            TicketLine { duplicates, ..line(entry.ticket) }
        })
    }

    /// Writes one part as CSV, with a row for each duplicate too.
    pub fn csv(&self, shelf: Shelf, dialect: Dialect) -> String {
        let rows = self.lines(shelf).flat_map(|line| {
            Vec::from_iter([&line].into_iter().chain(&line.duplicates).map(TicketLine::row))
        });
        dialect.table(&COLUMNS, rows)
    }
}

/// Keeps the last of each chain of redos. A report so stays until a redo has one or waits.
fn latest_redos<'a>(tickets: impl Iterator<Item = &'a Ticket>) -> impl Iterator<Item = &'a Ticket> {
    let place = |ticket: &'a Ticket| generation(&ticket.run_id, ticket.is_redo);
    let mut tickets = Vec::from_iter(tickets);
    tickets.sort_by_key(|ticket| place(ticket).1);
    HashMap::<_, _>::from_iter(tickets.into_iter().map(|it| (place(it).0, it))).into_values()
}

/// Whether the ticket was on the queue when its original got one of these reviews.
fn was_folded(ticket: &Ticket, reviews: &[Review]) -> bool {
    reviews.iter().any(|it| it.at_ms >= Some(ticket.updated_at_ms))
}

/// A hazard is never folded away.
fn original_id(ticket: &Ticket) -> Option<&String> {
    ticket.report()?.duplicate_of.as_ref().filter(|_| score(ticket) < IMMEDIATE)
}

/// Follows a duplicate to the first ticket for its fault.
fn original<'a>(ticket: &Ticket, by_id: &HashMap<&String, &'a Ticket>) -> Option<&'a Ticket> {
    let next = |it: &Ticket| by_id.get(original_id(it)?).copied();
    let chain = std::iter::successors(next(ticket), |it| next(it));
    chain.take(MAX_CHAIN).last().filter(|first| next(first).is_none())
}

impl Entry<'_> {
    fn members(&self) -> impl Iterator<Item = &Ticket> {
        [self.ticket].into_iter().chain(self.duplicates.iter().copied())
    }

    fn is_on(&self, shelf: Shelf) -> bool {
        let needs_review = |ticket: &Ticket| ticket.report().is_none_or(|it| it.needs_review);
        match shelf {
            Shelf::Open => self.state.is_open(),
            Shelf::Review => self.state.is_open() && self.members().any(needs_review),
            Shelf::Done => !self.state.is_open(),
            Shelf::All => true,
        }
    }
}

#[rustfmt::skip]
const COLUMNS: [&str; 26] = [
    "id", "device_id", "reported_at", "text", "state", "is_failure", "equipment_class",
    "failure_mode", "mechanism", "cause", "detection_method", "activity", "site_code",
    "failure_mode_name", "action", "reviewed_by", "reviewed_at", "corrected_fields", "needs_review",
    "confidence", "urgency", "urgency_score", "why", "first_check", "duplicate_of", "run_id",
];

impl TicketLine {
    /// Lays a ticket's reviews over its report.
    pub fn of(ticket: &Ticket, state: State, history: &History) -> Self {
        let standing = history.standing(&ticket.key);
        let report = ticket.report().map(|report| Report {
            coding: history.corrected(&ticket.key, &report.coding),
            needs_review: report.needs_review && standing.reviews.is_empty(),
            ..report.clone()
        });
        Self {
            run_id: ticket.run_id.clone(),
            id: ticket.id.clone(),
            state,
            device_id: ticket.device_id.clone(),
            reported_at: ticket.reported_at.clone(),
            text: ticket.text.clone(),
            waits_for: if let Stage::Waiting(cause) = &ticket.stage {
                Some(cause.clone())
            } else {
                None
            },
            report,
            action: standing.action.map(str::to_owned),
            reviews: standing.reviews.to_vec(),
            duplicates: Vec::new(),
        }
    }

    fn row(&self) -> Vec<Value> {
        let last = self.reviews.last();
        let reviewed_at = last.and_then(|it| Timestamp::from_second(it.at_ms? / 1000).ok());
        let mut corrected = Vec::from_iter(self.reviews.iter().flat_map(|it| it.changes.keys()));
        corrected.sort();
        corrected.dedup();
        let report = json!(self.report);
        let codes = self.report.as_ref().map(|report| report.coding.by_field()).unwrap_or_default();
        let of_review = json!({
            "failure_mode_name": report["iso14224"]["failure_mode"]["name"],
            "reviewed_by": last.map(|it| &it.by),
            "reviewed_at": reviewed_at,
            "corrected_fields": corrected,
        });
        let own = json!(self);
        let sources = [&codes.into(), &of_review, &own, &report, &report["recommendation"]];
        let cell = |name: &str| sources.iter().find_map(|source| source.get(name)).cloned();
        COLUMNS.iter().map(|name| cell(name).unwrap_or_default()).collect()
    }
}
