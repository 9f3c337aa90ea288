//! Stages the events that are to be [carried](crate::carry).

use super::WriteBuffer;
use crate::carry::{CarriedEvent, row_key};
use crate::error::{Result, damaged};

const BYTES_PER_COMMIT: usize = 4 << 20;

impl WriteBuffer {
    /// Stages some of a run's written events from `from_seq` on, and returns where to go on if any
    /// are left. With the last of them, the log before the offset `before` is no longer needed.
    pub fn carry(&mut self, run_id: &str, from_seq: i64, before: i64) -> Result<Option<i64>> {
        let run = self.take(run_id)?;
        let kept = run.as_ref().filter(|run| run.tier.is_none());
        let kept = kept.map(|run| (run.started_at_ms, run.key_name().is_some()));
        self.put(run_id, run, &[]);
        let Some((started_at_ms, is_erasable)) = kept else { return Ok(None) };

        let mut page = Vec::new();
        let mut bytes = 0;
        let mut next_seq = None;
        let events = self.store().events_from(started_at_ms, run_id, from_seq, usize::MAX);
        for (seq, next) in (from_seq.max(1)..).zip(events) {
            let (event, size) = next?;
            if event.seq != seq {
                return Err(damaged(format!("event {seq} of run `{run_id}` is missing")));
            }
            if bytes >= BYTES_PER_COMMIT {
                next_seq = Some(seq);
                break;
            }
            bytes += size;
            page.push(CarriedEvent { event, is_erasable });
        }
        self.carried.extend(page);
        self.staged_bytes += bytes;
        if next_seq.is_none() {
            self.put_row(&row_key(run_id), &before);
        }
        Ok(next_seq)
    }

    /// Lists the events that are to be written again.
    pub fn carried(&self) -> &[CarriedEvent] {
        &self.carried
    }

    /// Deletes the note that a run was carried, once its history has left the store.
    pub fn forget_carry(&mut self, run_id: &str) -> Result<()> {
        if self.row::<i64>(&row_key(run_id))?.is_some() {
            self.delete_row(&row_key(run_id));
        }
        Ok(())
    }
}
