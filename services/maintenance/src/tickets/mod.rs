//! The tickets that an engineer works through, which are the runs of the maintenance workflow.
//!
//! Invariant: a run's report is never changed. A review is a run of `correct`, and what it changes
//! is laid over the report wherever a ticket is shown.

pub mod commands;
pub mod index;
pub mod queue;
pub mod review;
pub mod revisions;

use belay_core::Status;
use belay_node::RunView;
use belay_protocol::text::{MASK, shorten};
use belay_records::time;
use belay_store::Filter;
use belay_triage::{Coding, History};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The workflow whose runs are tickets.
pub const WORKFLOW: &str = "maintenance";
const SAFETY_MATTER: i64 = 110;
/// Every ticket is held in memory, so a long text is cut short.
const MAX_TEXT_BYTES: usize = 2000;

/// A run that waits for a person or has a report, with its sensitive values masked.
pub struct Ticket {
    pub run_id: String,
    /// The ticket's own id, or else its run's.
    pub id: String,
    /// The key of its case in the history.
    pub key: String,
    pub text: String,
    pub device_id: Option<String>,
    /// It is in the plant's time zone. A ticket without a time has that of its first run's start.
    pub reported_at: Option<String>,
    pub started_at_ms: i64,
    pub updated_at_ms: i64,
    /// Whether its run is a redo of an earlier one.
    pub is_redo: bool,
    pub stage: Stage,
}

/// How far a ticket has got.
pub enum Stage {
    /// It speaks of a hazard, and waits to be told what was done.
    Safety,
    /// It waits for a person for this other reason.
    Waiting(String),
    Reported(Box<Report>),
}

/// The parts of a report that the queue and its exports show.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "TicketReport")]
pub struct Report {
    #[serde(flatten)]
    pub coding: Coding,
    pub confidence: f64,
    pub needs_review: bool,
    #[serde(default)]
    pub review_reasons: Vec<String>,
    #[serde(default)]
    pub repeat_of: Vec<String>,
    pub duplicate_of: Option<String>,
    pub recommendation: Recommendation,
}

/// How urgent a ticket is, and what to look at first.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Recommendation {
    pub urgency: String,
    /// A report of the first release has none.
    pub urgency_score: Option<i32>,
    pub first_check: String,
    pub why: String,
}

/// Selects the runs that are tickets.
pub fn filter() -> Filter {
    Filter { workflow: Some(WORKFLOW.to_owned()), ..Filter::default() }
}

/// Whether a run may have something for the queue, so that its input is worth reading.
pub fn is_at_rest(run: &RunView) -> bool {
    run.line.status == Status::Succeeded || !run.line.waiting.is_empty()
}

/// Whether a run's id is enough to show that its ticket is off the queue. That spares a read from
/// the archive.
pub fn is_done(run_id: &str, history: &History) -> bool {
    let standing = history.standing_of_id(run_id.split_once(':').map_or(run_id, |(_, id)| id));
    standing.is_closed || !standing.reviews.is_empty()
}

impl Ticket {
    /// Returns None for a run that has neither a report nor a request.
    pub fn of(run: &RunView, input: &Value, history: &History) -> Option<Self> {
        let stage = match run.line.waiting.first() {
            Some(request) if request.error_code == Some(SAFETY_MATTER) => Stage::Safety,
            Some(request) => Stage::Waiting(belay_node::requests::cause(request)),
            None => Stage::Reported(serde_json::from_str(run.line.output.text()).ok()?),
        };
        let run_id = run.line.run_id.clone()?;
        let subject = subject(run, input, history);
        let field = |name: &str| subject[name].as_str().map(str::to_owned);
        Some(Self {
            id: field("ticket_id").unwrap_or_else(|| run_id.clone()),
            key: history.case_key(&subject).ok()?,
            text: shorten(field("text").unwrap_or_default(), MAX_TEXT_BYTES),
            device_id: field("device_id"),
            reported_at: field("reported_at"),
            started_at_ms: run.started_at_ms,
            updated_at_ms: run.updated_at_ms,
            is_redo: run.line.supersedes.is_some(),
            run_id,
            stage,
        })
    }

    /// Returns its report, if it has got that far.
    pub fn report(&self) -> Option<&Report> {
        match &self.stage {
            Stage::Reported(report) => Some(report),
            _ => None,
        }
    }
}

/// Returns the fields by which a correction names a run's ticket. `input` is the one that the run
/// started with, so what a later step saw comes first.
fn subject(run: &RunView, input: &Value, history: &History) -> Value {
    let later = run.line.waiting.first().map_or(&run.line.output, |it| &it.original_input).value();
    let field = |name: &str| text_of(&later[name]).or_else(|| text_of(&input[name]));
    let calendar = history.calendar();
    let reported_at = match field("reported_at") {
        Some(written) => time::parse(&written, &calendar).ok().map(|moment| {
            let is_whole_day = moment.is_whole_day || later["is_whole_day"] == true;
            match is_whole_day {
                true => calendar.timezone.to_datetime(moment.at).date().to_string(),
                false => time::local(moment.at, &calendar),
            }
        }),
        None => Timestamp::from_second(run.first_started_at_ms.unwrap_or(run.started_at_ms) / 1000)
            .ok()
            .map(|it| time::local(it, &calendar)),
    };
    json!({
        "ticket_id": text_of(&input["id"]),
        "text": field("text").unwrap_or_else(|| MASK.to_owned()),
        "device_id": field("device_id"),
        "reported_at": reported_at,
    })
}

/// A value that is wholly masked must not stand for one ticket or one device.
fn text_of(value: &Value) -> Option<String> {
    let text = value.as_str().map(str::trim).map(str::to_owned);
    let text = text.or_else(|| value.as_number().map(ToString::to_string));
    text.filter(|text| !text.is_empty() && text != MASK)
}
