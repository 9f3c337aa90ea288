//! Rebuilds a partition from the first record of its log, with no snapshot, and reports each gap.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use belay_core::Event;
use belay_store::{Audit, Durability, Store, WriteBuffer};

use super::records::LogRecord;
use super::{Cursor, Read, SharedLog, Stream};

const TIMEOUT: Duration = Duration::from_secs(30);

/// A replay of one partition's events into a scratch store, for `belay verify`.
pub struct Rebuild<'a> {
    log: &'a dyn SharedLog,
    records: Box<dyn Cursor>,
    buffer: WriteBuffer,
    offset: i64,
    is_at_end: bool,
    runs: u64,
    events: u64,
    /// The first gap in each run, after which its events are ignored. A gap is not a problem if the
    /// run has since moved to another tier, as the log may then be trimmed.
    broken: BTreeMap<String, String>,
}

impl<'a> Rebuild<'a> {
    /// Starts a rebuild at the first event that the log still has.
    pub fn new(log: &'a dyn SharedLog, scratch: Arc<Store>, partition: u16) -> Result<Self> {
        let records = log.read(Stream::Events, log.start(Stream::Events)?)?;
        let buffer = WriteBuffer::new(scratch, partition);
        Ok(Self {
            log,
            records,
            buffer,
            offset: -1,
            is_at_end: false,
            runs: 0,
            events: 0,
            broken: BTreeMap::new(),
        })
    }

    /// Applies the records up to offset `last`, or up to the end of the log if that comes first.
    pub fn through(&mut self, last: i64, audit: &mut Audit) -> Result<()> {
        let mut ended_at = None;
        while self.offset < last && !self.is_at_end {
            let read = self.records.next(TIMEOUT)?;
            // The cursor reads ahead, so the end that it reports may be from before `last` was written.
            if matches!(read, Read::End)
                && self.records.end()? > last
                && ended_at.get_or_insert_with(Instant::now).elapsed() < TIMEOUT
            {
                continue;
            }
            ensure!(!matches!(read, Read::Nothing), "the log did not answer a read");
            let Read::Record { offset, bytes } = read else {
                self.is_at_end = true;
                if last < i64::MAX {
                    let location = self.log.location(Stream::Events, last);
                    audit.add_problem(
                        None,
                        format!("the store has come to {location}, and the log ends before that"),
                    );
                }
                break;
            };
            self.offset = offset;
            ended_at = None;
            let location = || self.log.location(Stream::Events, offset);
            match LogRecord::decode(&bytes) {
                Ok(LogRecord::Event(event)) if !self.broken.contains_key(&event.run_id) => {
                    self.runs += u64::from(event.seq == 1);
                    match self.buffer.replay(&event, &bytes, false)? {
                        Ok(()) => self.events += 1,
                        Err(gap) => {
                            self.broken.insert(event.run_id, format!("at {}: {gap}", location()));
                        }
                    }
                }
                Ok(LogRecord::Carried(event, encoded)) => self.take_carried(&event, &encoded)?,
                Ok(LogRecord::Moved(run)) => {
                    if run.tier.is_some() {
                        self.broken.remove(&run.id);
                    }
                    self.buffer.restore(*run)?;
                }
                Ok(LogRecord::Thread(thread)) => self.buffer.restore_thread(*thread)?,
                Ok(LogRecord::Row(row)) => self.buffer.restore_row(row),
                Ok(LogRecord::Schedules(state)) => self.buffer.put_schedule_state(state)?,
                Ok(LogRecord::Commit(_)) => self.write()?,
                Ok(_) => {}
                Err(cause) => audit.add_problem(None, format!("at {}: {cause}", location())),
            }
        }
        if self.is_at_end {
            std::mem::take(&mut self.broken)
                .into_iter()
                .for_each(|(id, gap)| audit.add_problem(Some(&id), gap));
        }
        self.write()
    }

    /// A carried history mends a run whose first events have been trimmed. If it stops short of the
    /// run's later events, the first of those is a gap again.
    fn take_carried(&mut self, event: &Event, encoded: &[u8]) -> Result<()> {
        if self.buffer.replay(event, encoded, false)?.is_ok() {
            self.runs += u64::from(event.seq == 1);
            self.events += 1;
            self.broken.remove(&event.run_id);
        }
        Ok(())
    }

    /// Returns the number of runs and the number of events applied so far.
    pub fn counts(&self) -> (u64, u64) {
        (self.runs, self.events)
    }

    fn write(&mut self) -> Result<()> {
        Ok(self.buffer.write(Durability::Provisional, |_| {}).map(drop)?)
    }
}
