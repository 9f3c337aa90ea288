//! The layout of keys. Numbers are big-endian, so that keys sort by them.
//!
//! Snapshots and events are keyed by when their run started. New keys then land at the end, and
//! compaction has little to rewrite however many runs are stored. Only [`IDS`] is in random order.

use belay_protocol::Millis;

/// This is raised whenever keys or values change in a way that an older Belay could misread.
pub(crate) const FORMAT_VERSION: u32 = 2;

/// Maps a run's id to the time that it started.
pub const IDS: &str = "ids";
/// Maps [`run`] to a snapshot, which is empty until the run has had enough events to need one.
pub const RUNS: &str = "runs";
/// Maps [`events`] to a [group](crate::group).
pub const EVENTS: &str = "events";
/// Maps a hash to a [chunk](crate::chunks) of some large value.
pub const CHUNKS: &str = "chunks";
/// Holds everything else, under the keys and prefixes below.
pub const INDEXES: &str = "default";

pub const FORMAT: &[u8] = b"format";
/// This key exists once a run has been archived.
pub const HAS_ARCHIVED: &[u8] = b"shelved";
pub const ALERTS: &[u8] = b"a";
pub const LAST_GOOD: &[u8] = b"g";
/// This prefix is followed by the id of each encryption key that has sealed anything here.
pub const SEALED_WITH: &[u8] = b"sealed ";
pub const CLASSES: &[u8] = b"r";
pub const DEFINITIONS: &[u8] = b"d";
pub const GAPS: &[u8] = b"h";
/// This index and the next are described in [`crate::outputs`].
pub const OUTPUTS_BY_RUN: &[u8] = b"o";
pub const LATEST_OUTPUTS: &[u8] = b"u";
/// This key exists once those two indexes list every output that is kept for `stale_ok`.
pub const HAS_LISTED_OUTPUTS: &[u8] = b"ix outputs";
pub const LIVE: &[u8] = b"l";
pub const LABELS: &[u8] = b"L";
/// This index is described in [`crate::queued`].
pub const QUEUED: &[u8] = b"Q";
/// A partition and the key of a [`crate::Row`] follow this.
pub const ROWS: &[u8] = b"R";
/// Lists the partitions that the store may have a part of, without a position.
pub const UNFINISHED: &[u8] = b"U";
pub const POSITIONS: &[u8] = b"p";
/// Maps the id of a large run to the peak size of its state.
pub const PEAK_SIZES: &[u8] = b"w";
/// A thread's id follows each of these, and leads to its state or to when that was last saved.
pub const THREADS: &[u8] = b"c";
pub const THREAD_TIMES: &[u8] = b"m";
/// The id of a workflow's schedules follows this, and leads to how far they have come.
pub const SCHEDULES: &[u8] = b"schedule ";
/// A subject's hash and a thread's id follow this. An entry stays once the thread has lost the subject.
pub const THREADS_BY_SUBJECT: &[u8] = b"S";
/// Lists the erased runs and threads whose bytes may still be in RocksDB's files.
pub const UNPURGED: &[u8] = b"x";
pub const TIMERS: &[u8] = b"t";
/// The length of the index's byte and the partition, which come before a time and a run id.
pub const INDEX_PREFIX_BYTES: usize = 3;

pub fn run(started_at_ms: Millis, run_id: &str) -> Vec<u8> {
    [&started_at_ms.to_be_bytes(), run_id.as_bytes()].concat()
}

/// Splits the end of a key into its time and run id.
pub fn split_timed_id(key: &[u8]) -> Option<(Millis, &str)> {
    let (at_ms, run_id) = key.split_first_chunk()?;
    Some((Millis::from_be_bytes(*at_ms), std::str::from_utf8(run_id).ok()?))
}

/// The id's length comes before it, so that no id is a prefix of another.
pub fn events_of(started_at_ms: Millis, run_id: &str) -> Vec<u8> {
    let length = (run_id.len() as u32).to_be_bytes();
    [&started_at_ms.to_be_bytes()[..], &length, run_id.as_bytes()].concat()
}

/// A group is keyed by its last event, so that a seek finds the group that holds any event.
pub fn events(started_at_ms: Millis, run_id: &str, last_seq: i64) -> Vec<u8> {
    [&events_of(started_at_ms, run_id)[..], &last_seq.to_be_bytes()].concat()
}

/// Returns the run id in a key that [`events`] has made.
pub fn run_of_events(key: &[u8]) -> Option<&str> {
    let (length, rest) = key.get(size_of::<Millis>()..)?.split_first_chunk()?;
    std::str::from_utf8(rest.get(..u32::from_be_bytes(*length) as usize)?).ok()
}

pub fn in_partition(index: &[u8], partition: u16) -> Vec<u8> {
    [index, &partition.to_be_bytes()].concat()
}

/// Lists the runs that have not ended. The value is a [`crate::Activity`].
pub fn live(partition: u16, started_at_ms: Millis, run_id: &str) -> Vec<u8> {
    [in_partition(LIVE, partition), run(started_at_ms, run_id)].concat()
}

/// Lists the runs by when their next timer is due.
pub fn timer(partition: u16, due_ms: Millis, run_id: &str) -> Vec<u8> {
    [in_partition(TIMERS, partition), run(due_ms, run_id)].concat()
}

/// Lists the runs of one class; see [`crate::class`].
pub fn class(class: &[u8]) -> Vec<u8> {
    [CLASSES, class, b"\0"].concat()
}

pub fn run_in_class(class: &[u8], started_at_ms: Millis, run_id: &str) -> Vec<u8> {
    [CLASSES, class, b"\0", &started_at_ms.to_be_bytes(), run_id.as_bytes()].concat()
}

/// Lists the runs that have one label. Keys are not encrypted, so the value is there as a hash.
pub fn label(name: &str, value: &str) -> Vec<u8> {
    [LABELS, belay_protocol::json::digest(&[name, value]).as_bytes()].concat()
}

pub fn class_in(key: &[u8]) -> Option<Vec<u8>> {
    Some(key.strip_prefix(CLASSES)?.split(|byte| *byte == 0).next()?.to_vec())
}

/// Returns the first key after all those of a [`class`].
pub fn past_class(mut class: Vec<u8>) -> Vec<u8> {
    class.pop();
    class.push(1);
    class
}

/// Each partition has its own copy, so that each can be read without the others.
pub fn definition(partition: u16, hash: &str) -> Vec<u8> {
    [&in_partition(DEFINITIONS, partition), hash.as_bytes()].concat()
}

pub fn last_good(reuse_key: &str) -> Vec<u8> {
    [LAST_GOOD, reuse_key.as_bytes()].concat()
}

/// Lists a run's outputs for `stale_ok`. A time and a reuse key follow this prefix.
pub fn outputs_of(partition: u16, run_id: &str) -> Vec<u8> {
    let length = (run_id.len() as u32).to_be_bytes();
    [&in_partition(OUTPUTS_BY_RUN, partition)[..], &length, run_id.as_bytes()].concat()
}

pub fn latest_output(partition: u16, reuse_key: &str) -> Vec<u8> {
    [&in_partition(LATEST_OUTPUTS, partition), reuse_key.as_bytes()].concat()
}

pub fn peak_size(run_id: &str) -> Vec<u8> {
    [PEAK_SIZES, run_id.as_bytes()].concat()
}

pub fn position(partition: u16) -> Vec<u8> {
    in_partition(POSITIONS, partition)
}

/// Lists the escalations not yet sent to one alert channel, oldest first.
pub fn alerts_for(channel: &str) -> Vec<u8> {
    [ALERTS, channel.as_bytes(), b"\0"].concat()
}

pub fn alert(channel: &str, at_ms: Millis, id: &str) -> Vec<u8> {
    [&alerts_for(channel)[..], &at_ms.to_be_bytes(), id.as_bytes()].concat()
}

/// Returns the run id of an alert, whose own id is `RUN/REQUEST`.
pub fn run_of_alert(key: &[u8]) -> Option<&str> {
    let (_, id) = split_timed_id(key.splitn(2, |byte| *byte == 0).nth(1)?)?;
    Some(id.rsplit_once('/')?.0)
}

/// Returns the first key after this one.
pub fn after(mut key: Vec<u8>) -> Vec<u8> {
    key.push(0);
    key
}
