//! Whose data a run or a thread holds, and the commands that erase it.
//!
//! An erasure lives in one partition, its home. The home has every partition sweep its own runs and
//! threads, and once all have answered, the queues that they share are trimmed.

use std::collections::BTreeMap;

use belay_protocol::json::digest;
use belay_protocol::{Json, Millis};
use belay_spec::Plan;
use belay_spec::expr::Scope;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The hashes of subjects, each with the time at which its data first came to Belay. The time
/// passes to forks and threads with the data, and tells that data from any that follows an erasure.
///
/// A run's [`Turns`] are among them, so that they pass to its forks and are found in the same way.
pub type Subjects = BTreeMap<String, Millis>;

/// Conversations of threads, each with the number of a turn. The numbers count downwards, so that an
/// erasure up to one takes that turn and all that came after it.
pub type Turns = BTreeMap<String, i64>;

/// Marks a run that has no subject yet, and may get one from an amendment or a child workflow.
pub const NO_SUBJECT_YET: &str = "";

/// Gives the hash under which a subject is known. Nothing but a run's own data has its value.
pub fn subject_hash(value: &str) -> String {
    digest(&["subject", value])
}

/// Evaluates a workflow's subject for an input as it was sent.
pub fn subject_of(plan: &Plan, input: &Json) -> Option<String> {
    let subject = plan.root().subject.as_ref()?;
    let input = plan.input_schema().map_or(input.clone(), |it| it.with_defaults(input.clone()));
    subject.text_unless_null(&Scope::of("", &[("input", input)])).ok().flatten()
}

/// Who asked for a subject to be erased, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ErasureRequest {
    pub id: String,
    /// A hash of the subject's value, which itself is not kept.
    pub subject_hash: String,
    pub by: String,
    pub at_ms: Millis,
    /// The conversations that had the subject's data before it was known to be that, each with the
    /// turn from which they are erased.
    #[serde(default, skip_serializing_if = "Turns::is_empty")]
    pub turns: Turns,
}

impl ErasureRequest {
    /// Gives what is erased, if that is the subject's data that has come by this time.
    pub fn reach(&self, until_ms: Millis) -> Subjects {
        self.turns.clone().into_iter().chain([(self.subject_hash.clone(), until_ms)]).collect()
    }
}

/// Whether any of these subjects and turns is within an erasure's reach.
pub fn is_within(subjects: &Subjects, reach: &Subjects) -> bool {
    reach.iter().any(|(hash, until)| subjects.get(hash).is_some_and(|since| since <= until))
}

/// An erasure, and how far it has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Erasure {
    #[serde(flatten)]
    pub request: ErasureRequest,
    pub status: ErasureStatus,
    /// How many runs have been cut to a summary.
    pub runs: usize,
    /// Some of the runs that cannot end until a person answers them.
    pub waiting_for: Vec<String>,
    /// What keeps the erasure from going on, or what it had to leave.
    pub problem: Option<String>,
    pub finished_at_ms: Option<Millis>,
}

/// The stages of an erasure.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ErasureStatus {
    /// Runs are being cancelled and cut to summaries.
    Erasing,
    /// The runs are erased, and their copies in queues, caches and files are being deleted.
    Purging,
    Done,
}

impl Erasure {
    /// The prefix of the keys of the rows that hold erasures.
    pub const ROWS: &str = "erasure/";
    /// The prefix of the keys of the rows that hold the requests of those that are purging.
    pub const PURGING_ROWS: &str = "purging/";

    /// Makes an erasure that has done nothing yet.
    pub fn new(request: ErasureRequest) -> Self {
        Self {
            request,
            status: ErasureStatus::Erasing,
            runs: 0,
            waiting_for: Vec::new(),
            problem: None,
            finished_at_ms: None,
        }
    }

    /// Gives the key of the row that a partition has once it has done its part of an erasure.
    pub fn swept_row(id: &str) -> String {
        format!("swept/{id}")
    }
}

/// A run or a thread that the log has erased, and whose other copies are still to be destroyed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remnant {
    /// The name of the key that its records in a shared log are encrypted with. A run's is its id.
    pub key_name: String,
    /// When the run started and ended. A thread has neither.
    pub span_ms: Option<(Millis, Millis)>,
    /// Whether the archive is known to have the run.
    pub is_archived: bool,
}

impl Remnant {
    /// The prefix of the keys of the rows that hold remnants.
    pub const ROWS: &str = "remnant/";

    /// Gives the key of its row.
    pub fn row_key(&self) -> String {
        format!("{}{}", Self::ROWS, self.key_name)
    }
}

/// What a partition can be told about an erasure. Each command is harmless to repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErasureCommand {
    /// Makes this partition the erasure's home. `partitions` has an address in each partition.
    Begin { request: ErasureRequest, partitions: Vec<String> },
    /// The home asks a partition to erase its own runs and threads.
    Sweep { request: ErasureRequest, home: String },
    /// The partition at the address `from` tells the home how far it has come.
    Swept { id: String, from: String, progress: SweepProgress },
    /// The partition's node has destroyed the other copies of these remnants.
    Destroyed(Vec<Remnant>),
    /// The partition's node cannot destroy its remnants, or now can again.
    CannotDestroy(Option<String>),
    /// The home's node has purged the queues, or says why it has not.
    Purged { id: String, is_done: bool, problem: Option<String> },
}

/// How far one partition has come with an erasure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SweepProgress {
    pub runs: usize,
    pub waiting_for: Vec<String>,
    pub problem: Option<String>,
    pub is_done: bool,
}

impl ErasureCommand {
    /// Returns the length of the longest text that may become the key of a record.
    pub fn longest_name(&self) -> usize {
        let of = |request: &ErasureRequest| {
            request.reach(0).keys().map(String::len).fold(request.id.len(), usize::max)
        };
        match self {
            Self::Begin { request, partitions } => {
                partitions.iter().map(String::len).fold(of(request), usize::max)
            }
            Self::Sweep { request, home } => of(request).max(home.len()),
            Self::Swept { .. }
            | Self::Destroyed(_)
            | Self::CannotDestroy(_)
            | Self::Purged { .. } => 0,
        }
    }
}
