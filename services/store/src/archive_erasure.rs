//! Overwrites erased runs in the archive with zeros, so that the other runs keep their places.
//!
//! An object with runs that have a subject is preceded by a list of where they are. So they are
//! found even in an object that a crash has kept the log from hearing of.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::Run;
use belay_core::erasure::Remnant;
use belay_protocol::Millis;
use belay_protocol::json::digest;

use crate::archive::{FORMAT, OBJECT_SPAN_MS, newest_ms};
use crate::error::{Result, archive_failed};
use crate::store::{decode, encode};
use crate::{Archive, Store};

/// An object's name and this are the name of its list.
const LIST: &str = ".subjects";
/// An object's name, this, an offset and a length are the name of an order to overwrite that range.
const ORDER: &str = ".erased-";
/// No object is longer, and a read ends where its object does.
const WHOLE: std::ops::Range<u64> = 0..1 << 40;

/// An offset and a length in an object.
type Place = (u64, u64);

/// The time tells the run from one with the same id in another log.
fn entry_of(run_id: &str, started_at_ms: Millis) -> String {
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

impl Store {
    /// Overwrites every copy that the archive has of these runs.
    pub fn erase_from_archive(&self, remnants: &[Remnant]) -> Result<()> {
        if self.archive.is_none() && !remnants.iter().any(|it| it.is_archived) {
            return Ok(());
        }
        let archive = self.writable_archive()?;
        let runs = || remnants.iter().filter_map(|it| Some((&it.key_name, it.span_ms?)));
        let erased: Vec<_> = runs().map(|(id, (at_ms, _))| entry_of(id, at_ms)).collect();
        let ends: BTreeSet<_> = runs().map(|(_, (_, ended_at_ms))| ended_at_ms).collect();
        for name in archive.list(FORMAT).map_err(archive_failed)? {
            let may_have_one = |at_ms| ends.range(at_ms - OBJECT_SPAN_MS..=at_ms).next().is_some();
            let object = name.strip_suffix(LIST);
            let Some(object) = object.filter(|it| newest_ms(it).is_some_and(may_have_one)) else {
                continue;
            };
            let list: BTreeMap<String, Place> =
                decode(&archive.get(&name, WHOLE).map_err(archive_failed)?)?;
            let places: Vec<_> = erased.iter().filter_map(|entry| list.get(entry)).collect();
            if !places.is_empty() {
                overwrite(archive, object, &places).map_err(archive_failed)?;
            }
        }
        Ok(())
    }
}

/// Two nodes may rewrite one object at once, and the later would bring back what the earlier had
/// erased. So each leaves its orders beside the object, and goes on until it finds all obeyed.
fn overwrite(archive: &dyn Archive, object: &str, places: &[&Place]) -> std::io::Result<()> {
    let orders = format!("{object}{ORDER}");
    for (offset, length) in places {
        archive.put(&format!("{orders}{offset}-{length}"), Vec::new())?;
    }
    let folder = object.rsplit_once('/').map_or(FORMAT, |(folder, _)| folder);
    let range_in = |name: &String| {
        let (offset, length) = name.strip_prefix(&orders)?.split_once('-')?;
        let offset: usize = offset.parse().ok()?;
        Some(offset..offset.checked_add(length.parse().ok()?)?)
    };
    while archive.has(object)? {
        let mut bytes = archive.get(object, WHOLE)?;
        let mut has_changed = false;
        for range in archive.list(folder)?.iter().filter_map(range_in) {
            let run = bytes.get_mut(range).unwrap_or_default();
            has_changed |= run.iter().any(|byte| *byte != 0);
            run.fill(0);
        }
        if !has_changed {
            break;
        }
        archive.put(object, bytes)?;
    }
    Ok(())
}
