//! The history of runs that have left the store.
//!
//! An object holds many runs, one after another. Each is its events, framed as in a
//! [group](crate::group), compressed and perhaps sealed. A run's summary says where it is.

use std::io::{self, Read, Write};
use std::ops::Range;

use belay_core::avro::EVENTS as EVENT_CODEC;
use belay_core::{ArchiveLocation, Event, Run, Tier};
use belay_protocol::Millis;

use crate::error::{ArchiveError, Result, archive_failed, damaged};
use crate::keys::{self, EVENTS, RUNS};
use crate::store::{Timed, timed};
use crate::{Store, StoreError};

/// The first part of each object's name.
const FORMAT: &str = "runs-1";
/// An object that tells the archive from an empty folder where a share should be mounted.
const MARKER: &str = "belay-archive";
const OBJECT_BYTES: usize = 16 << 20;
const ZSTD_LEVEL: i32 = 3;
/// Wide enough to see one value of the largest size again in the next.
const WIDE_WINDOW_LOG: u32 = 27;
const WIDE_FROM_BYTES: usize = 256 << 10;

/// A folder or a bucket. Each call blocks, and gives its cause in words if it fails.
pub trait Archive: Send + Sync {
    /// Returns once the object is durable.
    fn put(&self, object: &str, bytes: Vec<u8>) -> io::Result<()>;
    fn get(&self, object: &str, range: Range<u64>) -> io::Result<Vec<u8>>;
    fn has(&self, object: &str) -> io::Result<bool>;
    /// The whole names of the objects in a folder.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// One that is not there counts as deleted.
    fn delete(&self, object: &str) -> io::Result<()>;
}

impl Store {
    /// Up to `limit` runs that started in this time, oldest first, after the run `after`. They come
    /// as they are stored: one that has ended is its summary, and a live one is None.
    pub fn summaries(
        &self,
        after: Option<&Timed>,
        until_ms: Millis,
        limit: usize,
    ) -> Result<Vec<(Timed, Option<Run>)>> {
        let start = after.map(|(at_ms, run_id)| keys::after(keys::run(*at_ms, run_id)));
        let mut found = Vec::new();
        for entry in self.scan(RUNS, b"", start.as_deref()).take(limit) {
            let (key, checkpoint) = entry?;
            let (started_at_ms, run_id) = timed(&key)?;
            if started_at_ms > until_ms {
                break;
            }
            let run =
                (!checkpoint.is_empty()).then(|| self.resume(started_at_ms, run_id, &checkpoint));
            let ended = run.transpose()?.map(|(run, _)| run).filter(Run::has_ended);
            found.push(((started_at_ms, run_id.to_owned()), ended));
        }
        Ok(found)
    }

    /// Copies as many of the first runs as fill one object, and returns the place of each. Nothing
    /// in the store changes.
    pub fn copy_to_archive(&self, runs: &[Run]) -> Result<Vec<ArchiveLocation>> {
        let mut bytes = Vec::new();
        let mut ranges = Vec::new();
        let mut name = blake3::Hasher::new();
        for run in runs {
            let packed = self.packed_history(run)?;
            ranges.push((bytes.len() as u64, packed.len() as u64));
            name.update(&keys::events_of(run.started_at_ms, &run.id))
                .update(&packed.len().to_le_bytes());
            bytes.extend(packed);
            if bytes.len() >= OBJECT_BYTES {
                break;
            }
        }
        let newest_ms = runs[..ranges.len()].iter().map(|run| run.updated_at_ms).max().unwrap_or(0);
        let object =
            format!("{}/{newest_ms:013}-{}", self.own_folder()?, &name.finalize().to_hex()[..32]);
        self.archive_to_change()?.put(&object, bytes).map_err(archive_failed)?;
        let shelf = |(offset, length)| ArchiveLocation {
            object: object.clone(),
            offset,
            length,
            newest_ms,
        };
        Ok(ranges.into_iter().map(shelf).collect())
    }

    pub fn delete_from_archive(&self, object: &str) -> Result<()> {
        self.archive_to_change()?.delete(object).map_err(archive_failed)
    }

    /// Deletes the objects that a crash left without runs. Call it once every run that ended by this
    /// time has been cut to a summary.
    pub fn sweep_archive(&self, until_ms: Millis) -> Result<()> {
        let Some(archive) = &self.archive else { return Ok(()) };
        let newest_ms = |object: &str| object.rsplit('/').next()?.split('-').next()?.parse().ok();
        let mut objects = archive.list(&self.own_folder()?).map_err(archive_failed)?;
        objects.retain(|object| newest_ms(object).is_some_and(|at_ms: Millis| at_ms <= until_ms));
        objects.iter().try_for_each(|object| archive.delete(object).map_err(archive_failed))
    }

    /// Named after the first run, which every node knows, so that two logs can share an archive.
    fn own_folder(&self) -> Result<String> {
        let first = self.scan(RUNS, b"", None).next().transpose()?.map(|(key, _)| key);
        Ok(format!("{FORMAT}/{}", &blake3::hash(&first.unwrap_or_default()).to_hex()[..16]))
    }

    fn archive_to_change(&self) -> Result<&dyn Archive> {
        let archive = self.archive()?;
        match archive.has(MARKER).map_err(archive_failed)? {
            true => {}
            false if self.db.get(keys::HAS_ARCHIVED)?.is_some() => {
                return Err(StoreError::Archive(ArchiveError::MissingMarker(MARKER)));
            }
            false => archive
                .put(MARKER, b"Belay keeps old runs here.\n".into())
                .map_err(archive_failed)?,
        }
        Ok(archive)
    }

    fn packed_history(&self, run: &Run) -> Result<Vec<u8>> {
        let mut packer = None;
        let mut seq = 0;
        let groups = self.scan(EVENTS, &keys::events_of(run.started_at_ms, &run.id), None);
        let is_large = groups.flatten().any(|(_, stored)| {
            self.unpack(&stored).is_ok_and(|group| group.len() >= WIDE_FROM_BYTES)
        });
        // From the events and not their bytes, so that what goes to the archive is known to be whole.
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

    /// As [`Store::events`], for a run that has moved to this tier.
    pub(crate) fn shelved_events(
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
