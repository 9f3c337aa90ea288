//! The options of `belay runs`, `show`, `replay`, `fork` and `export`.

use belay_core::Status;
use belay_node::Pagination;
use belay_protocol::{Json, Millis};
use belay_spec::units::Duration;
use belay_store::{Awaited, Filter, LabelSelector, Order};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args};
use jiff::tz::TimeZone;

use super::By;

const STATUSES: [Status; 6] = [
    Status::Queued,
    Status::Running,
    Status::Waiting,
    Status::Succeeded,
    Status::Failed,
    Status::Cancelled,
];

#[derive(Args)]
#[command(next_help_heading = "Which runs")]
#[group(id = "choice")]
pub struct RunSelection {
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    #[arg(long, value_parser = PossibleValuesParser::new(STATUSES.map(Status::name)).try_map(status))]
    status: Option<Status>,
    /// The state that a run is in, or ended in
    #[arg(long, value_name = "NAME")]
    state: Option<String>,
    /// An error that a run ended with or waits over, by number or name
    #[arg(long, value_name = "CODE")]
    error: Option<String>,
    /// Those with a request open, even while other branches go on
    #[arg(long, value_name = "WHOM", value_parser = PossibleValuesParser::new(["person", "signal"]).map(awaited))]
    waits_for: Option<Awaited>,
    /// A label that a run has. Repeat the option to ask for several
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = LabelSelector::label)]
    labels: Vec<(String, String)>,
    /// Started at or after this: a date, a time, or how long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
    /// Started before this
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Time>,
    /// The newest first
    #[arg(long)]
    newest: bool,
    /// Go on after this run, the last of an earlier page
    #[arg(long, value_name = "RUN")]
    after: Option<String>,
    /// At most this many runs [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(Clone)]
struct Time {
    typed: String,
    at_ms: Millis,
}

impl RunSelection {
    pub fn filter(&self) -> Filter {
        Filter {
            workflow: self.workflow.clone(),
            workflows: None,
            status: self.status,
            state: self.state.clone(),
            error: self.error.clone(),
            waits_for: self.waits_for,
            label: LabelSelector::of(self.labels.clone()),
            since_ms: self.since.as_ref().map(|time| time.at_ms),
            until_ms: self.until.as_ref().map(|time| time.at_ms),
        }
    }

    /// Whether any of these options is given.
    pub fn is_used(&self) -> bool {
        Json::of(&(self.filter(), self.pagination()))
            != Json::of(&(Filter::default(), Pagination::default()))
    }

    /// Returns `--since` and `--until` as they were typed.
    pub fn typed_times(&self) -> [Option<&str>; 2] {
        [&self.since, &self.until].map(|time| time.as_ref().map(|time| time.typed.as_str()))
    }

    pub fn pagination(&self) -> Pagination {
        let order = if self.newest { Order::Newest } else { Order::Oldest };
        Pagination { after: self.after.clone(), limit: self.limit, order }
    }
}

#[derive(Args)]
pub struct Runs {
    /// Words that are all in a run's id or its input
    #[arg(long, value_name = "WORDS")]
    pub search: Option<String>,
    #[command(flatten)]
    pub choice: RunSelection,
}

#[derive(Args)]
pub struct Show {
    pub run: String,
    /// One state in full: its context, input, output, attempts and logs
    #[arg(long, value_name = "STATE")]
    pub step: Option<String>,
    /// Only this visit to it, counting from 1 [default: the latest 100]
    #[arg(long, value_name = "N", requires = "step")]
    pub visit: Option<u32>,
    /// The run as it stood after this event, by its number in `belay events`
    #[arg(long, value_name = "EVENT", conflicts_with = "step")]
    pub at: Option<i64>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["run", "all"])))]
pub struct Replay {
    #[arg(conflicts_with = "choice")]
    pub run: Option<String>,
    /// Every run, or all that the options below choose
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub choice: RunSelection,
}

#[derive(Args)]
pub struct Fork {
    pub run: String,
    /// The new run is WORKFLOW:NEW
    #[arg(long, value_name = "NEW")]
    pub id: String,
    /// Run this state and all later ones again, even if nothing has changed
    #[arg(long, value_name = "STATE")]
    pub from: Option<String>,
    /// A JSON merge patch for the input
    #[arg(long, value_parser = super::json)]
    pub patch: Option<Json>,
    #[command(flatten)]
    pub by: By,
}

#[derive(Args)]
pub struct Export {
    /// [default: all that the options below choose]
    #[arg(conflicts_with = "choice")]
    pub run: Option<String>,
    /// Models' conversations as {"messages", "tools"}, for fine-tuning, in place of steps
    #[arg(long)]
    pub conversations: bool,
    /// Only the calls of this agent
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    #[command(flatten)]
    pub choice: RunSelection,
}

fn status(name: String) -> Result<Status, &'static str> {
    STATUSES.into_iter().find(|status| status.name() == name).ok_or("there is no such status")
}

fn awaited(name: String) -> Awaited {
    if name == "signal" { Awaited::Signal } else { Awaited::Person }
}

/// Reads a time or an age. A time without an offset is local.
fn time(text: &str) -> Result<Time, &'static str> {
    let ago = || Duration::try_from(serde_json::Value::from(text)).ok();
    let local = || TimeZone::system().to_timestamp(text.parse().ok()?).ok();
    (text.parse::<jiff::Timestamp>().ok())
        .or_else(local)
        .map(|at| at.as_millisecond())
        .or_else(|| Some(belay_orchestrator::now_ms() - ago()?.ms))
        .map(|at_ms| Time { typed: text.to_owned(), at_ms })
        .ok_or("write it as 2027-05-04, 2027-05-04T13:30, 2027-05-04T13:30:00Z, or 2h for that long ago")
}
