//! The names of the archive's objects, and the lists that are kept beside them.
//!
//! An object with runs that have a subject is preceded by a list of where they are. So they are
//! found even in an object that a crash has kept the log from hearing of.

use std::collections::BTreeMap;

use belay_core::Run;
use belay_protocol::Millis;
use belay_protocol::json::digest;

use crate::error::{Result, archive_failed};
use crate::keys;
use crate::object_storage::Archive;
use crate::store::{TimedId, encode};

/// The first part of each object's name.
pub(crate) const FORMAT: &str = "runs-1";
/// An object is deleted whole, so its runs must have ended within this of each other.
pub const OBJECT_SPAN_MS: Millis = 86_400_000;
/// An object's name and this are the name of its list.
pub(crate) const LIST: &str = ".subjects";

/// An offset and a length in an object.
pub(crate) type Place = (u64, u64);

/// The folder is named after the log's first run, so two logs can share an archive.
pub(crate) fn archive_folder(first_run: Option<&TimedId>) -> String {
    let first = first_run.map(|(at_ms, run_id)| keys::run(*at_ms, run_id));
    format!("{FORMAT}/{}", &blake3::hash(&first.unwrap_or_default()).to_hex()[..16])
}

/// Reads from an object's name when the last of its runs ended.
pub(crate) fn newest_ms(object: &str) -> Option<Millis> {
    object.rsplit('/').next()?.split('-').next()?.parse().ok()
}

/// The time tells the run from one with the same id in another log.
pub(crate) fn entry_of(run_id: &str, started_at_ms: Millis) -> String {
    digest(&[run_id, &started_at_ms.to_string()])
}

/// Writes the list of an object that is about to be written, if any of its runs has a subject.
pub(crate) fn put_list(
    archive: &dyn Archive,
    object: &str,
    runs: &[Run],
    places: &[Place],
) -> Result<()> {
    let erasable = runs.iter().zip(places).filter(|(run, _)| !run.subjects.is_empty());
    let list: BTreeMap<_, _> =
        erasable.map(|(run, place)| (entry_of(&run.id, run.started_at_ms), place)).collect();
    if list.is_empty() {
        return Ok(());
    }
    archive.put(&format!("{object}{LIST}"), encode(&list)).map_err(archive_failed)
}
