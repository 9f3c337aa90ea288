//! The records of a shared log other than events. Those in Avro mirror the files in `schemas/`.

use std::sync::LazyLock;

use belay_core::avro::{Codec, DecodeError, EVENTS};
use belay_core::schedule::ScheduleState;
use belay_core::thread::Thread;
use belay_core::{Event, Run};
use belay_protocol::Json;
use belay_store::{Row, TopicIds};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The format version of the JSON in commands, tasks, controls and snapshots.
pub(super) const VERSION: u32 = 1;
/// The prefix of the rows' keys in the snapshots.
pub(super) const ROW_KEYS: &str = "row ";
/// This starts an event that is on the log a second time.
const CARRIED: &[u8] = b"\xbe\x1aH\xff";
/// The prefix of every JSON record that this version of Belay writes.
const THIS_VERSION: &[u8] = br#"{"version":1,"#;

pub(super) static DEFINITIONS: LazyLock<Codec<DefinitionRecord>> =
    LazyLock::new(|| Codec::new(include_str!("../../../../schemas/definition.avsc")));
pub(super) static COMMITS: LazyLock<Codec<CommitRecord>> =
    LazyLock::new(|| Codec::new(include_str!("../../../../schemas/commit.avsc")));
pub(super) static TOPICS: LazyLock<Codec<TopicIds>> =
    LazyLock::new(|| Codec::new(include_str!("../../../../schemas/topics.avsc")));
pub(super) static THREADS: LazyLock<Codec<ThreadRecord>> =
    LazyLock::new(|| Codec::new(include_str!("../../../../schemas/thread.avsc")));
pub(super) static ROWS: LazyLock<Codec<Row>> =
    LazyLock::new(|| Codec::new(include_str!("../../../../schemas/row.avsc")));
pub(super) static SCHEDULES: LazyLock<Codec<ScheduleRecord>> =
    LazyLock::new(|| Codec::new(include_str!("../../../../schemas/schedule.avsc")));
/// The Avro codec of the records on the snapshots stream.
pub static SNAPSHOTS: LazyLock<Codec<SnapshotRecord>> =
    LazyLock::new(|| Codec::new(include_str!("../../../../schemas/snapshot.avsc")));

/// Any record on the events stream.
pub enum LogRecord {
    Event(Event),
    /// A copy of an earlier event, with its encoding, which lets the original be trimmed.
    Carried(Event, Vec<u8>),
    Definition(Json),
    /// A run that has moved to another storage tier, or has been superseded. It is encoded like its snapshot.
    Moved(Box<Run>),
    /// A thread has changed, and this is all of its new state.
    Thread(Box<Thread>),
    Row(Row),
    /// A workflow's schedules have moved on, and this is all of their new state.
    Schedules(ScheduleState),
    Topics(TopicIds),
    Commit(CommitRecord),
}

#[derive(Serialize, Deserialize)]
pub(super) struct DefinitionRecord {
    pub definition: Json,
}

/// A thread's state, as the events and the snapshots both carry it.
#[derive(Serialize, Deserialize)]
pub(super) struct ThreadRecord {
    thread: String,
}

impl ThreadRecord {
    pub fn encode(thread: &Thread) -> Vec<u8> {
        THREADS.encode(&Self { thread: Json::of(thread).text().to_owned() })
    }

    pub fn decode(bytes: &[u8]) -> Result<Thread, DecodeError> {
        let thread = THREADS.decode(bytes)?.thread;
        serde_json::from_str(&thread).map_err(|cause| DecodeError::Damaged(cause.to_string()))
    }
}

/// The state of a workflow's schedules, as the events and the snapshots both carry it.
#[derive(Serialize, Deserialize)]
pub(super) struct ScheduleRecord {
    schedules: String,
}

impl ScheduleRecord {
    pub fn encode(state: &ScheduleState) -> Vec<u8> {
        SCHEDULES.encode(&Self { schedules: Json::of(state).text().to_owned() })
    }

    pub fn decode(bytes: &[u8]) -> Result<ScheduleState, DecodeError> {
        let state = SCHEDULES.decode(bytes)?.schedules;
        serde_json::from_str(&state).map_err(|cause| DecodeError::Damaged(cause.to_string()))
    }
}

/// Closes each transaction on the events stream, so that a reader applies all of it or none.
#[derive(Serialize, Deserialize)]
pub struct CommitRecord {
    /// The node that wrote the transaction, with the time at which it took over.
    pub owner: String,
    /// The offset of the next command to read. It is kept in the log because a consumer group's
    /// offsets expire. It is negative in an owner's first record, which is written before it is
    /// known.
    pub next_command: i64,
    /// The offset of the latest snapshot. It is also negative in an owner's first record.
    pub snapshot: i64,
    pub replies: Vec<ReplyRecord>,
}

/// A reply inside a commit record, which lets any node answer the caller that waits on it.
#[derive(Serialize, Deserialize)]
pub struct ReplyRecord {
    pub token: String,
    /// Why the command was refused, or null if it was accepted.
    pub refusal: Json,
}

/// A record on the snapshots stream.
#[derive(Serialize, Deserialize)]
pub struct SnapshotRecord {
    /// The offset of the commit record before this record's transaction.
    pub after: i64,
    pub content: Content,
}

/// What a [`SnapshotRecord`] holds.
#[derive(Serialize, Deserialize)]
pub enum Content {
    Definition {
        definition: Json,
    },
    Checkpoint {
        version: u32,
        run: String,
    },
    /// Marks that the snapshots now have every run as it was at this commit record, or later.
    Marker {
        offset: i64,
        owner: String,
        next_command: i64,
    },
    /// Marks that the stream has every run. A stream without it was recreated, and lacks some.
    Origin {
        owner: String,
    },
}

impl Content {
    pub(super) fn of_run(run: &Run) -> Self {
        let run = String::from_utf8(run.snapshot()).expect("JSON is text");
        Self::Checkpoint { version: VERSION, run }
    }

    pub(super) fn into_run(self) -> Result<Run, DecodeError> {
        let Self::Checkpoint { version: VERSION, run } = self else {
            return Err(DecodeError::UnknownSchema);
        };
        serde_json::from_str(&run).map_err(|cause| DecodeError::Damaged(cause.to_string()))
    }
}

impl LogRecord {
    /// Decodes a record by the fingerprint of its schema.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        if let Some(encoded) = bytes.strip_prefix(CARRIED) {
            EVENTS.decode(encoded).map(|event| Self::Carried(event, encoded.to_vec()))
        } else if COMMITS.recognises(bytes) {
            COMMITS.decode(bytes).map(Self::Commit)
        } else if DEFINITIONS.recognises(bytes) {
            DEFINITIONS.decode(bytes).map(|record| Self::Definition(record.definition))
        } else if THREADS.recognises(bytes) {
            ThreadRecord::decode(bytes).map(|thread| Self::Thread(Box::new(thread)))
        } else if ROWS.recognises(bytes) {
            ROWS.decode(bytes).map(Self::Row)
        } else if SCHEDULES.recognises(bytes) {
            ScheduleRecord::decode(bytes).map(Self::Schedules)
        } else if TOPICS.recognises(bytes) {
            TOPICS.decode(bytes).map(Self::Topics)
        } else if SNAPSHOTS.recognises(bytes) {
            SNAPSHOTS.decode(bytes)?.content.into_run().map(|run| Self::Moved(Box::new(run)))
        } else {
            EVENTS.decode(bytes).map(Self::Event)
        }
    }
}

pub(super) fn carried_record(event: &Event) -> Vec<u8> {
    let mut bytes = CARRIED.to_vec();
    EVENTS.encode_into(event, &mut bytes);
    bytes
}

/// Returns the record that a tombstone in the snapshots stands for, if a restore needs to see it.
pub fn of_tombstone(key: &[u8]) -> Option<Vec<u8>> {
    let key = str::from_utf8(key).ok()?.strip_prefix(ROW_KEYS)?.to_owned();
    Some(ROWS.encode(&Row { key, value: None }))
}

/// Encodes a value as a JSON object with a `version` field beside its own.
pub fn versioned(body: &impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        version: u32,
        #[serde(flatten)]
        body: &'a T,
    }
    let mut bytes = Vec::with_capacity(1024);
    serde_json::to_writer(&mut bytes, &Versioned { version: VERSION, body })
        .expect("records have string keys");
    bytes
}

pub(super) fn is_newer(bytes: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    let is_newer = |record: Versioned| record.version > VERSION.into();
    !bytes.starts_with(THIS_VERSION) && serde_json::from_slice(bytes).is_ok_and(is_newer)
}

/// Decodes a record that only Belay writes, such as a task or a control. A record from a newer
/// Belay is an error, since skipping it would lose it. A malformed one is logged and gives `None`,
/// since waiting would not help.
pub fn read_versioned<T: DeserializeOwned>(
    bytes: &[u8],
    location: impl FnOnce() -> String,
) -> Result<Option<T>, DecodeError> {
    if is_newer(bytes) {
        return Err(DecodeError::UnknownSchema);
    }
    let complain = |error| {
        metrics::counter!("belay_unreadable_records_total").increment(1);
        tracing::error!("{} is skipped, as it cannot be read: {error}", location());
    };
    Ok(serde_json::from_slice(bytes).map_err(complain).ok())
}
