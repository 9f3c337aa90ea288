//! Takes records out of a log for good, by writing the others again.
//!
//! A file is replaced. A topic gets a mark, copies of the records before the mark, and a closing
//! mark, and is then trimmed to the first mark. Copies count only while their mark is the topic's
//! first record, so the trim is what commits them, and a crash before it changes nothing.
//!
//! Positions from before a rewrite mean nothing after it, so each rewrite begins a generation.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use belay_protocol::feed::{Feed, Offsets};

use super::log::{BROKER_TIMEOUT, Backend, Log, Next, is_mark, open_locked};

/// Each of these is followed by the id of a rewrite.
const BEGIN: &[u8] = b"#rewrite ";
const COPY: &[u8] = b"#copy ";
const END: &[u8] = b"#rewritten ";
const COPIES_AT_ONCE: usize = 1000;
const MAX_ROUNDS: usize = 5;
/// A rewrite that another process has all but committed may bring records back within this time.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// Says whether a record is to go.
pub(crate) type Removes<'a> = &'a dyn Fn(&[u8]) -> Result<bool>;

fn new_id() -> u64 {
    jiff::Timestamp::now().as_nanosecond() as u64
}

impl Log {
    /// Returns a number that each rewrite changes. It is zero before the first.
    pub fn generation(&self) -> Result<u64> {
        let path = match &self.backend {
            Backend::Topic(feed) => return start_of(&**feed),
            Backend::File(path) => path,
        };
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
            file => file?,
        };
        let mut line = Vec::new();
        BufReader::new(file.take(64)).read_until(b'\n', &mut line)?;
        let id = line.strip_prefix(BEGIN).and_then(|id| str::from_utf8(id).ok());
        Ok(id.and_then(|id| id.trim().parse().ok()).unwrap_or(0))
    }

    /// Whether a rewrite may have come between two moments at which the log had these ends. A topic
    /// grows with each, and is not asked needlessly.
    pub fn may_be_rewritten(&self, earlier_end: u64, end: u64) -> bool {
        end != earlier_end || matches!(self.backend, Backend::File(_))
    }

    /// Reads the records from a position on, without marks, and with the copies that count.
    pub(super) fn records(&self, from: u64) -> Result<Box<Next>> {
        let mut written = self.written_records(from)?;
        let mut copies = match &self.backend {
            Backend::Topic(feed) if (from.max(1)..).contains(&start_of(&**feed)?) => {
                Some((self.written_records(from)?, self.end()?))
            }
            _ => None,
        };
        let mut id = None;
        Ok(Box::new(move || {
            while let Some((next, end)) = &mut copies {
                let (record, after) = next()?;
                let record = record.unwrap_or_default();
                let id = id.get_or_insert_with(|| record.strip_prefix(BEGIN).map(<[u8]>::to_vec));
                let after_id = |mark| record.strip_prefix(mark)?.strip_prefix(id.as_deref()?);
                let copy = after_id(COPY).map(<[u8]>::to_vec);
                if id.is_none() || after_id(END).is_some() || after >= *end {
                    copies = None;
                }
                if copy.is_some() {
                    return Ok((copy, from));
                }
            }
            let (record, after) = written()?;
            Ok((record.filter(|record| !is_mark(record)), after))
        }))
    }

    /// Removes the records that `removes` chooses, and returns how many there were.
    pub fn remove(&self, removes: Removes) -> Result<usize> {
        let mut first_count = None;
        for _ in 0..MAX_ROUNDS {
            let mut count = 0;
            self.each_record(self.end()?, &mut |record| {
                count += usize::from(removes(&record)?);
                Ok(())
            })?;
            let removed = *first_count.get_or_insert(count);
            match &self.backend {
                _ if count == 0 => return Ok(removed),
                Backend::Topic(feed) => self.rewrite_topic(&**feed, removes)?,
                Backend::File(path) => rewrite_file(path, removes)
                    .with_context(|| format!("{} cannot be written again", path.display()))?,
            }
        }
        bail!("other processes keep writing the removed records again; try once more")
    }

    fn each_record(&self, end: u64, take: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        if end == 0 || matches!(self.backend, Backend::Topic(_)) && self.generation()? >= end {
            return Ok(());
        }
        let mut next = self.records(0)?;
        let mut position = 0;
        while position < end {
            let (record, after) = next()?;
            record.map_or(Ok(()), &mut *take)?;
            position = after;
        }
        Ok(())
    }

    fn rewrite_topic(&self, feed: &dyn Feed, removes: Removes) -> Result<()> {
        let id = format!("{} ", new_id()).into_bytes();
        let marked = |mark: &[u8], rest: &[u8]| (String::new(), [mark, &id, rest].concat());
        let generation = self.generation()?;
        let earlier_end = self.end()?;
        let begin = marked(BEGIN, b"");
        feed.publish(std::slice::from_ref(&begin))?;
        let mut next = self.written_records(earlier_end)?;
        let after_mark = loop {
            match next()? {
                (Some(record), after) if record == begin.1 => break after,
                _ => {}
            }
        };

        let mut copies = Vec::new();
        self.each_record(after_mark, &mut |record| {
            if !removes(&record)? {
                copies.push(marked(COPY, &record));
            }
            if copies.len() == COPIES_AT_ONCE {
                feed.publish(&std::mem::take(&mut copies))?;
            }
            Ok(())
        })?;
        copies.push(marked(END, b""));
        feed.publish(&copies)?;
        // If another rewrite has been committed meanwhile, the copies lack what it has trimmed.
        if self.generation()? == generation {
            feed.delete_before(&Offsets([(0, i64::try_from(after_mark - 1)?)].into()))?;
            // Readers look at the generation only when the topic has grown.
            feed.publish(&[marked(END, b"")])?;
        }
        std::thread::sleep(SETTLING_TIME);
        Ok(())
    }
}

fn start_of(feed: &dyn Feed) -> Result<u64> {
    Ok(feed.start(BROKER_TIMEOUT)?.0.into_values().sum::<i64>().try_into()?)
}

fn rewrite_file(path: &Path, removes: Removes) -> Result<()> {
    let mut old = BufReader::new(open_locked(path)?);
    let unfinished = path.with_extension("new");
    let file = File::create(&unfinished)?;
    // Nothing may be appended to the new file until its name is durable.
    file.lock()?;
    let mut new = BufWriter::new(&file);
    new.write_all(&[BEGIN, format!("{}\n", new_id()).as_bytes()].concat())?;
    let mut line = Vec::new();
    // Half a line is what a killed import left, and was never acknowledged.
    while old.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        if !is_mark(&line) && !removes(&line)? {
            new.write_all(&line)?;
        }
        line.clear();
    }
    new.flush()?;
    file.sync_all()?;
    std::fs::rename(unfinished, path)?;
    Ok(File::open(path.parent().unwrap_or(path))?.sync_all()?)
}
