//! Moves the histories of old runs to the archive, and reads them back.
//!
//! An object holds many runs, one after another. Each is its events, framed as in a
//! [group](crate::group), compressed and perhaps sealed. A run's summary says where it is.

use std::io::{self, Read, Write};

use belay_core::avro::EVENTS as EVENT_CODEC;
use belay_core::{ArchiveLocation, Event, Run, Tier};
use belay_protocol::Millis;

use crate::archive_layout::{archive_folder, newest_ms, put_list};
use crate::error::{ArchiveError, Result, archive_failed, damaged};
use crate::keys::{self, EVENTS, RUNS};
use crate::store::{TimedId, split_timed_id};
use crate::{Archive, Store, StoreError};

/// This object tells the archive apart from an empty folder where a share should be mounted.
const MARKER: &str = "belay-archive";
const OBJECT_BYTES: usize = 16 << 20;
const ZSTD_LEVEL: i32 = 3;
/// The zstd window is wide enough to find a repeat of a value of the largest size.
const WIDE_WINDOW_LOG: u32 = 27;
const WIDE_FROM_BYTES: usize = 256 << 10;

impl Store {
    /// Returns up to `limit` runs in scope that started by `until_ms`, oldest first, after the run `after`.
    /// An ended run is given as its summary, and a live one as `None`.
    pub fn summaries(
        &self,
        is_in_scope: &dyn Fn(&str) -> bool,
        after: Option<&TimedId>,
        until_ms: Millis,
        limit: usize,
    ) -> Result<Vec<(TimedId, Option<Run>)>> {
        let start = after.map(|(at_ms, run_id)| keys::after(keys::run(*at_ms, run_id)));
        let mut found = Vec::new();
        for entry in self.scan(RUNS, b"", start.as_deref()) {
            let (key, snapshot) = entry?;
            let (started_at_ms, run_id) = split_timed_id(&key)?;
            if started_at_ms > until_ms || found.len() == limit {
                break;
            }
            if !is_in_scope(run_id) {
                continue;
            }
            let run = (!snapshot.is_empty()).then(|| self.resume(started_at_ms, run_id, &snapshot));
            let ended = run.transpose()?.map(|(run, _)| run).filter(Run::has_ended);
            found.push(((started_at_ms, run_id.to_owned()), ended));
        }
        Ok(found)
    }

    /// Copies the first runs to the archive, as many as fill one object, and returns the location
    /// of each. Nothing in the store changes. `pack` gives a run's [`Self::packed_history`].
    pub fn copy_to_archive(
        &self,
        first_run: Option<&TimedId>,
        runs: &[Run],
        mut pack: impl FnMut(&Run) -> Result<Vec<u8>>,
    ) -> Result<Vec<ArchiveLocation>> {
        let mut bytes = Vec::new();
        let mut ranges = Vec::new();
        let mut name = blake3::Hasher::new();
        for run in runs {
            let packed = pack(run)?;
            ranges.push((bytes.len() as u64, packed.len() as u64));
            name.update(&keys::events_of(run.started_at_ms, &run.id))
                .update(&packed.len().to_le_bytes());
            bytes.extend(packed);
            if bytes.len() >= OBJECT_BYTES {
                break;
            }
        }
        let newest_ms = runs[..ranges.len()].iter().map(|run| run.updated_at_ms).max().unwrap_or(0);
        let object = format!(
            "{}/{newest_ms:013}-{}",
            archive_folder(first_run),
            &name.finalize().to_hex()[..32]
        );
        let archive = self.writable_archive()?;
        put_list(archive, &object, runs, &ranges)?;
        archive.put(&object, bytes).map_err(archive_failed)?;
        let location = |(offset, length)| ArchiveLocation {
            object: object.clone(),
            offset,
            length,
            newest_ms,
        };
        Ok(ranges.into_iter().map(location).collect())
    }

    /// Deletes an object whose runs have all become summaries.
    pub fn delete_from_archive(&self, object: &str) -> Result<()> {
        self.writable_archive()?.delete(object).map_err(archive_failed)
    }

    /// Deletes the objects that a crash orphaned. Call it once every run that ended by `until_ms`
    /// has become a summary.
    pub fn sweep_archive(&self, first_run: Option<&TimedId>, until_ms: Millis) -> Result<()> {
        let Some(archive) = &self.archive else { return Ok(()) };
        let mut objects = archive.list(&archive_folder(first_run)).map_err(archive_failed)?;
        objects.retain(|object| newest_ms(object).is_some_and(|at_ms| at_ms <= until_ms));
        objects.iter().try_for_each(|object| archive.delete(object).map_err(archive_failed))
    }

    /// Whether any run is known to have gone to the archive.
    pub fn has_archived(&self) -> Result<bool> {
        Ok(self.db.get(keys::HAS_ARCHIVED)?.is_some())
    }

    /// Records that a run in another node's store has gone to the archive.
    pub fn note_archived(&self) -> Result<()> {
        Ok(self.db.put(keys::HAS_ARCHIVED, [])?)
    }

    pub(crate) fn writable_archive(&self) -> Result<&dyn Archive> {
        let archive = self.archive()?;
        match archive.has(MARKER).map_err(archive_failed)? {
            true => {}
            false if self.has_archived()? => {
                return Err(StoreError::Archive(ArchiveError::MissingMarker(MARKER)));
            }
            false => archive
                .put(MARKER, b"Belay keeps old runs here.\n".into())
                .map_err(archive_failed)?,
        }
        Ok(archive)
    }

    /// Returns a run's events as an object of the archive holds them.
    pub fn packed_history(&self, run: &Run) -> Result<Vec<u8>> {
        let mut packer = None;
        let mut seq = 0;
        let groups = self.scan(EVENTS, &keys::events_of(run.started_at_ms, &run.id), None);
        let is_large = groups.flatten().any(|(_, stored)| {
            self.unpack(&stored).is_ok_and(|group| group.len() >= WIDE_FROM_BYTES)
        });
        // The events are decoded and encoded again, so that a damaged one is never archived.
        for next in self.events_from(run.started_at_ms, &run.id, 1, usize::MAX) {
            let event = next?.0;
            if event.seq != seq + 1 {
                break;
            }
            let encoded = EVENT_CODEC.encode(&event);
            let packer = packer.get_or_insert_with(|| compressor(is_large));
            let packer = packer.as_mut().map_err(damaged)?;
            let framed = packer.write_all(&(encoded.len() as u32).to_le_bytes());
            framed.and_then(|()| packer.write_all(&encoded)).map_err(damaged)?;
            seq = event.seq;
        }
        let whole = packer.filter(|_| seq == run.seq);
        let whole = whole
            .ok_or_else(|| damaged(format!("event {} of run `{}` is missing", seq + 1, run.id)))?;
        Ok(self.keys.seal(whole.and_then(zstd::Encoder::finish).map_err(damaged)?).into_owned())
    }

    /// Like [`Store::events`], for a run that has moved to this tier.
    pub(crate) fn archived_events(
        &self,
        run: &Run,
        tier: &Tier,
        from_seq: i64,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let Tier::Archived(ArchiveLocation { object, offset, length, .. }) = tier else {
            return Err(StoreError::OnlySummary(run.id.clone()));
        };
        let unreadable = |cause: &dyn std::fmt::Display| {
            StoreError::Archive(ArchiveError::UnreadableRun {
                run_id: run.id.clone(),
                object: object.clone(),
                cause: cause.to_string(),
            })
        };
        let range = *offset..offset.saturating_add(*length);
        let stored = self.archive()?.get(object, range).map_err(|cause| unreadable(&cause))?;
        let packed = self.keys.open(stored).map_err(|cause| match cause.into() {
            StoreError::Damaged(cause) => unreadable(&cause),
            other => other,
        })?;
        let mut frames = zstd::Decoder::new(&*packed).map_err(|cause| unreadable(&cause))?;
        let mut events = Vec::new();
        for seq in 1..=run.seq {
            if events.len() == limit {
                break;
            }
            let frame = next_frame(&mut frames).map_err(|cause| unreadable(&cause))?;
            if seq >= from_seq || seq == 1 {
                let event = EVENT_CODEC.decode(&frame).map_err(|cause| unreadable(&cause))?;
                let is_its_own =
                    event.run_id == run.id && (seq > 1 || event.at_ms == run.started_at_ms);
                if !is_its_own || event.seq != seq {
                    return Err(unreadable(&"that holds another run"));
                }
                events.extend((seq >= from_seq).then_some(event));
            }
        }
        Ok(events)
    }

    fn archive(&self) -> Result<&dyn Archive> {
        self.archive.as_deref().ok_or(StoreError::Archive(ArchiveError::NotConfigured))
    }
}

fn compressor(is_large: bool) -> io::Result<zstd::Encoder<'static, Vec<u8>>> {
    let mut compressor = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
    compressor.include_checksum(true)?;
    if is_large {
        compressor.long_distance_matching(true)?;
        compressor.window_log(WIDE_WINDOW_LOG)?;
    }
    Ok(compressor)
}

fn next_frame(frames: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    let mut frame = Vec::new();
    frames.read_exact(&mut length)?;
    frames.take(u32::from_le_bytes(length).into()).read_to_end(&mut frame)?;
    Ok(frame)
}
