//! Overwrites erased runs in the archive with zeros, so that the other runs keep their places.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::erasure::Remnant;

use crate::archive_layout::{FORMAT, LIST, OBJECT_SPAN_MS, Place, entry_of, newest_ms};
use crate::error::{Result, archive_failed};
use crate::store::decode;
use crate::{Archive, Store};

/// An object's name, this, an offset and a length are the name of an order to overwrite that range.
const ORDER: &str = ".erased-";
/// No object is longer, and a read ends where its object does.
const WHOLE: std::ops::Range<u64> = 0..1 << 40;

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
